package loop

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/quorate/quorate/reconciler/internal/execute"
	"github.com/quorate/quorate/reconciler/internal/observe"
	"github.com/quorate/quorate/reconciler/internal/site"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// stepTimeout bounds one attempt at a step, from its last advance. Waits that take longer happen between rounds.
const stepTimeout = 2 * time.Minute

func (r *run) executor() execute.Executor {
	return execute.Executor{Etcd: r.Observer.Etcd, Sites: r.Observer.Sites, Kube: r.Observer.Kube(), Guards: r.keeper.lease.Load().Guards()}
}

// flight is one lane at work. A step that has begun runs to its end, even if the
// run is interrupted: a restart that was cut short would leave its member down.
type flight struct {
	steps []world.Step
	began time.Time
	// landed is closed when the work is over, and abort cuts that short.
	landed chan struct{}
	abort  context.CancelFunc
	// settle awaits the work and tells the tracker of it. It must be called once.
	settle func() (advanced bool, err error)
}

// takeOff starts work, whose context outlasts the run's.
func takeOff(ctx context.Context, steps []world.Step, work func(uncut context.Context)) *flight {
	uncut, abort := context.WithCancel(context.WithoutCancel(ctx))
	f := &flight{steps: steps, began: time.Now(), landed: make(chan struct{}), abort: abort}
	go func() {
		defer close(f.landed)
		defer abort()
		work(uncut)
	}()
	return f
}

// launch starts the lanes of one round side by side, in the order of the plan.
func (r *run) launch(ctx context.Context, obs *observe.Observation, due []world.Step) []*flight {
	var flights []*flight
	for len(due) > 0 {
		// Each cleanup or remediation is on a host of its own, and so is a lane of its own.
		n := 1
		for n < len(due) && due[n].Lane == due[0].Lane && due[0].Lane != world.LaneCleanup && due[0].Lane != world.LaneRemediation {
			n++
		}
		if due[0].Lane == world.LaneSubnets {
			flights = append(flights, r.writeSubnets(ctx, obs, due[:n]))
		} else {
			flights = append(flights, r.runLane(ctx, obs, due[:n]))
		}
		due = due[n:]
	}
	return flights
}

// perform awaits all the lanes, so that their steps are reported in the order in which they were printed.
func (r *run) perform(ctx context.Context, obs *observe.Observation, due []world.Step) (verdict, error) {
	next, fatal := pause, error(nil)
	for _, f := range r.launch(ctx, obs, due) {
		advanced, err := f.settle()
		if fatal = errors.Join(fatal, err); advanced {
			next = goOn
		}
	}
	return next, fatal
}

var errNotBegun = errors.New("the run was interrupted")

// runLane starts on the steps, one after another.
func (r *run) runLane(ctx context.Context, obs *observe.Observation, steps []world.Step) *flight {
	x := r.executor()
	// Each finding is written before its result is sent.
	results, findings := make(chan error, len(steps)), make([]string, len(steps))
	found := make([]*world.KubeNode, len(steps))
	progress := new(atomic.Pointer[string])
	first := r.tracker.begin(steps[0])
	first.flying, first.progress = true, progress
	f := takeOff(ctx, steps, func(uncut context.Context) {
		var superseded error
		for i, step := range steps {
			x.Conclude = func(finding string) { findings[i] = finding }
			x.Learn = func(node world.KubeNode) { found[i] = &node }
			err := superseded
			if err == nil {
				err = attemptStep(ctx, uncut, x, step, progress)
			}
			if errors.Is(err, site.ErrSuperseded) {
				superseded = errNotBegun
			}
			results <- err
		}
	})
	f.settle = func() (advanced bool, fatal error) {
		for i, step := range steps {
			a := r.tracker.begin(step)
			a.progress = progress
			err := r.tracker.await(a, results)
			switch a.flying, a.finding, a.found = false, findings[i], found[i]; {
			case errors.Is(err, errNotBegun):
				a.skipped = a.cause == ""
			case errors.Is(err, site.ErrSuperseded):
				a.cause, fatal = err.Error(), err
			case step.Memory != nil && err == nil:
				if fatal = r.keeper.save(obs, *step.Memory); fatal == nil {
					r.tracker.finish(a)
					advanced, r.concluded = true, !r.Converges && !r.Recovers
				}
			default:
				advanced = r.tracker.attempted(a, err) || advanced
			}
		}
		return advanced, fatal
	}
	return f
}

func attemptStep(ctx, uncut context.Context, x execute.Executor, step world.Step, progress *atomic.Pointer[string]) error {
	switch {
	case ctx.Err() != nil:
		return errNotBegun
	case step.Waiting != "":
		return &execute.NotYetError{Cause: step.Waiting}
	case step.Memory != nil && step.Salvage == nil:
		return nil
	}
	bounded, cancel := context.WithCancelCause(uncut)
	defer cancel(nil)
	if step.Long {
		defer context.AfterFunc(ctx, func() { cancel(errNotBegun) })()
	}
	deadline := time.AfterFunc(stepTimeout, func() { cancel(context.DeadlineExceeded) })
	defer deadline.Stop()
	progress.Store(nil)
	x.Advance = func(text string) {
		progress.Store(&text)
		deadline.Reset(stepTimeout)
	}
	switch err, cause := x.Do(bounded, step), context.Cause(bounded); {
	case err == nil || cause == nil:
		return err
	case errors.Is(cause, context.DeadlineExceeded):
		return fmt.Errorf("no progress for %s: %s", stepTimeout, err.Error())
	}
	return errNotBegun
}
