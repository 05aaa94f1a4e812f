package loop

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/quorate/quorate/reconciler/internal/execute"
	"github.com/quorate/quorate/reconciler/internal/observe"
	"github.com/quorate/quorate/reconciler/internal/site"
	"github.com/quorate/quorate/reconciler/internal/subnet"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// stepTimeout bounds one attempt at a step. Waits that take longer happen between rounds.
const stepTimeout = 2 * time.Minute

func (r *run) executor() execute.Executor {
	return execute.Executor{Etcd: r.Observer.Etcd, Sites: r.Observer.Sites, Guards: r.keeper.lease.Guards()}
}

// uncut lets a step that has begun run to its end: a restart that was cut short would leave its member down.
func uncut(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), stepTimeout)
}

// perform runs the lanes of one round side by side, and reports on them in the order of the plan.
func (r *run) perform(ctx context.Context, obs *observe.Observation, due []world.Step) (verdict, error) {
	var reports []func() (advanced bool, err error)
	for len(due) > 0 {
		// Each cleanup is on a host of its own, and so is a lane of its own.
		n := 1
		for n < len(due) && due[n].Lane == due[0].Lane && due[0].Lane != world.LaneCleanup {
			n++
		}
		if due[0].Lane == world.LaneSubnets {
			reports = append(reports, r.writeSubnets(ctx, obs, due[:n]))
		} else {
			reports = append(reports, r.runLane(ctx, obs, due[:n]))
		}
		due = due[n:]
	}
	next, fatal := pause, error(nil)
	for _, report := range reports {
		advanced, err := report()
		if fatal = errors.Join(fatal, err); advanced {
			next = goOn
		}
	}
	return next, fatal
}

var errNotBegun = errors.New("the run was interrupted")

// runLane starts on the steps, one after another, and returns the function that awaits them.
func (r *run) runLane(ctx context.Context, obs *observe.Observation, steps []world.Step) func() (bool, error) {
	x := r.executor()
	results := make(chan error, len(steps))
	r.tracker.begin(steps[0])
	go func() {
		var superseded error
		for _, step := range steps {
			err := superseded
			if err == nil {
				err = attemptStep(ctx, x, step)
			}
			if errors.Is(err, site.ErrSuperseded) {
				superseded = errNotBegun
			}
			results <- err
		}
	}()
	return func() (advanced bool, fatal error) {
		for _, step := range steps {
			a := r.tracker.begin(step)
			err := r.tracker.await(a, results)
			switch {
			case errors.Is(err, errNotBegun):
			case errors.Is(err, site.ErrSuperseded):
				fatal = err
			case step.Memory != nil:
				if fatal = r.keeper.save(obs, *step.Memory); fatal == nil {
					r.tracker.finish(a)
					advanced, r.concluded = true, !r.Converges
				}
			default:
				advanced = r.tracker.attempted(a, err) || advanced
			}
		}
		return advanced, fatal
	}
}

func attemptStep(ctx context.Context, x execute.Executor, step world.Step) error {
	switch {
	case ctx.Err() != nil:
		return errNotBegun
	case step.Waiting != "":
		return &execute.NotYetError{Cause: step.Waiting}
	case step.Memory != nil:
		return nil
	}
	ctx, cancel := uncut(ctx)
	defer cancel()
	return x.Do(ctx, step)
}

// writeSubnets starts on the batch, and returns the function that awaits it.
func (r *run) writeSubnets(ctx context.Context, obs *observe.Observation, steps []world.Step) func() (bool, error) {
	x, began := r.executor(), time.Now()
	result := make(chan error, 1)
	var written []world.Step
	var unsure bool
	go func() {
		ctx, cancel := uncut(ctx)
		defer cancel()
		var err error
		unsure, err = x.WriteSubnets(ctx, obs.Endpoints()[0], subnet.Batch{
			Network: *r.Observer.Config.Network, Store: *obs.Subnets, Steps: steps, Now: obs.At,
			Done: func(done []world.Step) { written = append(written, done...) },
		})
		result <- err
	}()
	return func() (bool, error) {
		err := r.tracker.await(&attempt{step: steps[0], wait: wait{since: began}}, result)
		r.tracker.wrote(written, slices.Clone(steps[len(written):]), unsure, err)
		return len(written) > 0, nil
	}
}
