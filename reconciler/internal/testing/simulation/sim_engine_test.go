package simulation

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/quorate/quorate/reconciler/internal/engine"
	"github.com/quorate/quorate/reconciler/internal/execute"
	"github.com/quorate/quorate/reconciler/internal/observe"
	facts "github.com/quorate/quorate/reconciler/internal/planner/cluster"
	"github.com/quorate/quorate/reconciler/internal/planner/draft"
	"github.com/quorate/quorate/reconciler/internal/state/memory"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/reconciler/report"
	"github.com/quorate/quorate/schema"
)

// driver is the engine's clock, observer, executor and state writer for one run. It does each step at once, so a history has no goroutine.
type driver struct {
	*sim
	run
	cfg    *schema.Config
	pursue draft.Goal
	// budget is how many more steps the run does before it crashes.
	budget int
	// rounds counts the observations, and pauses counts the engine's pauses since the last step.
	rounds, pauses int
	// waiting are the steps that are in run.done already, although they have only waited so far.
	waiting []world.StepKey
	// unsaved is true from a plan until its memory is written down.
	unsaved bool
}

// crash ends a run as a kill does: the engine gets no chance to write anything more.
type crash struct{}

var errHeld = errors.New("the watchers are held")

// apply runs the engine, and crashes when it is about to do more than that many steps. In a drill, the command may be recover.
func (s *sim) apply(steps int) run {
	if s.drill != nil && s.drill.command == world.RecoverCommand {
		return s.drive(engine.Job{Command: world.RecoverCommand, Recovers: true}, s.goal, steps)
	}
	return s.drive(engine.Job{Command: "apply", Converges: true}, s.goal, steps)
}

func (s *sim) drive(job engine.Job, goal draft.Goal, steps int) (r run) {
	d := &driver{sim: s, cfg: s.files.config(), pursue: goal, budget: steps}
	job.Config, job.Options, job.Goal, job.Permit, job.Progress = d.cfg, s.options(), d.planRound, d.permit, d.progress
	job.Confirm = func(*observe.Observation, draft.Result) error { return nil }
	s.surprised = false
	defer func() {
		if cause := recover(); cause != nil && cause != (crash{}) {
			panic(cause)
		}
		r, s.writeTests = d.run, nil
		s.settle()
	}()
	end, err := job.Drive(context.Background(), engine.Parts{Clock: d, Observer: d, Executor: d, State: d})
	if err != nil && !errors.Is(err, errHeld) {
		s.t.Fatalf("the run ends in an error: %v", err)
	}
	if blocks(end.Result.Plan, world.TimedOut) {
		s.t.Fatalf("the run gives up: %v; left: %v", end.Result.Blocked, summary(d.last.Steps))
	}
	return d.run
}

func (d *driver) Now() time.Time { return time.Unix(0, 0).Add(time.Duration(d.ticks) * tick).UTC() }

// Sleep oversleeps, more each time, so that a deadline passes within a few rounds. It does not while a change may have to last for minReady.
func (d *driver) Sleep(context.Context, time.Duration, <-chan struct{}) {
	beyond := d.pauses - int(2*d.files.minReady/tick)
	if d.pauses++; beyond >= 0 {
		d.ticks += 5 << min(beyond, 8)
	}
}

func (d *driver) Observe(_ context.Context, _ world.Memory, writeTests []world.MemberID) (*observe.Observation, error) {
	if d.rounds++; d.rounds > maxRounds {
		d.t.Fatalf("the run has not ended after %d rounds; left: %v", maxRounds, summary(d.last.Steps))
	}
	d.passChores()
	d.settle()
	d.writeTests = writeTests
	obs := &observe.Observation{Observed: *d.observe(d.cfg)}
	d.seen = &obs.Observed
	return obs, nil
}

func (d *driver) planRound(_ context.Context, obs *world.Observed, opts facts.Options) (draft.Result, error) {
	for _, f := range opts.Failed[len(d.failed):] {
		// Only a crash may undo a step. Any other repetition must end by itself.
		if launch := f.Step.Host(); strings.Contains(f.Cause, "undid") && (launch == nil || launch.Launch == nil || !tuned(&launch.Launch.Config, crashesSoon)) {
			d.t.Fatalf("%s %s is done again and again", f.Step.Action, f.Step.Node)
		}
	}
	res, err := d.pursue(d.cfg, obs, opts)
	if err != nil {
		return res, err
	}
	d.tally[plans]++
	if d.last, d.failed, d.unsaved = res, opts.Failed, true; d.rounds == 1 {
		d.forecast = d.last
	}
	d.checkPendingConfigs(d.last)
	d.notePlan(d.last)
	return d.last, nil
}

// permit ends the run of a watcher that finds a hold, since a watcher then stands by.
func (d *driver) permit(obs *observe.Observation, _ draft.Result) error {
	if d.unattended && obs.Control.Stop.On {
		return errHeld
	}
	return nil
}

func (d *driver) progress(r report.Record) {
	if r.Result == report.Failed {
		d.logf("    failed: %s %s: %s", r.Action, r.Node, r.Message)
	}
}

func (d *driver) Start(_ context.Context, b *engine.Batch) {
	if b.Steps[0].Lane() != world.LaneSubnets {
		for _, step := range b.Steps {
			b.Finish(engine.Outcome{Err: d.carryOut(step)})
		}
		return
	}
	var o engine.Outcome
	for _, step := range b.Steps {
		if o.Err = d.carryOut(step); o.Err != nil {
			break
		}
		o.Written = append(o.Written, step)
	}
	o.Unsure = execute.IsNotYet(o.Err)
	b.Finish(o)
}

func (d *driver) carryOut(step world.Step) error {
	// The wait for a member's proof is only time that passes.
	if step.Progress == uint64(d.seen.At.UnixNano()) {
		return &execute.NotYetError{Cause: step.Waiting}
	}
	if !slices.Contains(d.waiting, step.Key()) {
		if d.budget--; d.budget < 0 {
			d.tally[crashes]++
			panic(crash{})
		}
		if !d.quiet {
			d.t.Logf("    %s %s: %s", step.Action, step.Node, step.Reason)
		}
		d.done, d.waiting = append(d.done, step), append(d.waiting, step.Key())
	}
	if step.Waiting == "" {
		d.pauses, d.waiting = 0, slices.DeleteFunc(d.waiting, func(key world.StepKey) bool { return key == step.Key() })
	}
	if step.Action == world.SubnetRenumber {
		d.vacate(d.last.Steps)
	}
	d.ticks++
	switch refusal := d.perform(step); {
	case refusal == "":
		return nil
	case refusal == timedOut || step.Waiting != "":
		return &execute.NotYetError{Cause: refusal}
	default:
		return errors.New(refusal)
	}
}

func (d *driver) Mark(_ context.Context, changes []world.HostChange) []error {
	d.mark(changes)
	return make([]error, len(changes))
}

func (d *driver) Memory() world.Memory { return d.memory }

func (d *driver) Save(_ *observe.Observation, next world.Memory) error {
	if d.unsaved {
		d.writeDown(draft.Result{Memory: next, View: d.last.View})
	}
	d.memory = next
	return nil
}

// Record asks for the lock only if the run could not get it, which spares every other run a round.
func (d *driver) Record(_ *observe.Observation, res draft.Result) (engine.Recorded, error) {
	if res.Writable && !d.takesWrites(res.View.Cluster) {
		d.surprised = true
		return engine.NeedsLock, nil
	}
	d.writeDown(res)
	return engine.UpToDate, nil
}

func (d *driver) writeDown(res draft.Result) {
	d.unsaved = false
	d.noteRecord(&res)
	d.keep(res)
}

func (d *driver) Lock(context.Context, *observe.Observation) error {
	return errors.New("no member takes a write")
}

// Mirror has nothing left to do, since Record writes both copies.
func (d *driver) Mirror(context.Context, *observe.Observation) error { return nil }

func (d *driver) Rival(context.Context, *observe.Observation) *memory.Holder { return nil }

func (d *driver) Hold(_ context.Context, _ *observe.Observation, res draft.Result, control world.Control) ([]world.Problem, error) {
	d.hold(&res, control.Stop.On)
	return nil, nil
}
