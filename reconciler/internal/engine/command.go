package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/quorate/quorate/reconciler/internal/observe"
	"github.com/quorate/quorate/reconciler/internal/planner"
	"github.com/quorate/quorate/reconciler/internal/planner/cluster"
	"github.com/quorate/quorate/reconciler/internal/planner/draft"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/reconciler/report"
	"github.com/quorate/quorate/schema"
)

// Job is one run of a person's command that changes something.
type Job struct {
	// Command names the run to whoever finds its locks taken, and By is the user@host who runs it.
	Command, By string
	Config      *schema.Config
	// Goal plans one round.
	Goal    func(context.Context, *world.Observed, cluster.Options) (draft.Result, error)
	Options cluster.Options
	// Accepting is the cluster that the person has named, if any.
	Accepting world.ClusterID
	// Converges is true for apply.
	Converges bool
	// Maintains is true for maintain, which takes the lock in etcd and copies the memory there as apply does, but ends no hold.
	Maintains bool
	// Holds is true for a goal that watchers would undo. The watchers are held until the next apply.
	Holds bool
	// Recovers is true for recover, which holds the watchers while it runs, and converges once the new cluster serves.
	Recovers bool
	// Timeout does not count the time that Confirm takes. Zero means no limit.
	Timeout time.Duration
	// Confirm is shown the plan before the first change, and again before a disruptive step that was not in that plan.
	Confirm func(*observe.Observation, draft.Result) error
	// Permit, if set, is shown the plan of every round before anything is written. An error from it ends the run.
	Permit func(*observe.Observation, draft.Result) error
	// Progress is never called concurrently.
	Progress func(report.Record)
}

// End is the last observation and plan of a run, and the number of steps that the run did.
type End struct {
	Observation *observe.Observation
	Result      draft.Result
	Done        int
}

const (
	// slowAfter is how long the other lanes wait for a lane, so that ordinary steps are reported in the order of the plan.
	slowAfter = 5 * time.Second
	// stepGrace is how long a running step may go on after the timeout, and timeoutGrace how long a round may.
	stepGrace    = 2 * time.Second
	timeoutGrace = 3 * time.Second
	// reviveGrace is how long after the timeout the run tries to get the lock that it needs to start a member that it has stopped.
	reviveGrace = 2 * leaseTimeout
)

// command is the policy of a Job: a person consents, nothing that failed is tried again, and the run ends.
type command struct {
	*engine
	job      Job
	end      End
	deadline time.Time
	// approved are the disruptive steps that the person has seen. It is nil until a plan has been confirmed.
	approved map[consent]bool
	// idle is the wait for a step to become due, and proving the wait for a change that an earlier run began.
	idle, proving wait
	// holdSwitched is true once the hold on the watchers has been put on or taken off.
	holdSwitched bool
	// awaitsAll is true if no further round is of use until every running step has finished.
	awaitsAll bool
}

// Drive works until the goal is reached, until only blocked work is left, or until the timeout.
// When ctx ends, it lets the running steps finish and starts no other.
func (job Job) Drive(ctx context.Context, parts Parts) (End, error) {
	return newCommand(job, parts).drive(ctx)
}

func newCommand(job Job, parts Parts) *command {
	e := newEngine(parts, job.Options, newTracker(parts.Clock, job.Progress, job.Config.Policy.JoinTimeout))
	e.converges = job.Converges || job.Maintains
	return &command{engine: e, job: job, deadline: e.now().Add(job.Timeout)}
}

func (c *command) drive(ctx context.Context) (End, error) {
	c.options.Began = c.now()
	err := c.run(ctx, c)
	if err == nil && c.job.Recovers && c.converges {
		err = c.endRecovery(ctx)
	}
	if err != nil {
		err = c.withMachinesLeftOff(err)
	}
	c.end.Done, c.end.Result.Warnings = c.tracker.done, append(c.end.Result.Warnings, c.warnings...)
	return c.end, err
}

// late reports whether the timeout ran out more than grace ago.
func (c *command) late(grace time.Duration) bool {
	return c.job.Timeout > 0 && !c.now().Before(c.deadline.Add(grace))
}

func (c *command) begin(ctx context.Context) (context.Context, context.CancelFunc, error) {
	// While the run has a member down, it needs a whole observation to learn whether that member must be started again.
	if c.job.Timeout == 0 || len(c.tracker.down) > 0 {
		return ctx, func() {}, nil
	}
	bounded, cancel := context.WithTimeout(ctx, max(c.deadline.Sub(c.now()), 0)+timeoutGrace)
	return bounded, cancel, nil
}

// concluded is true after the last step of a goal that only records a decision.
func (c *command) concluded() bool { return c.decided && !c.converges && !c.job.Recovers }

func (c *command) plan(ctx context.Context, obs *observe.Observation, opts cluster.Options) (draft.Result, error) {
	if c.concluded() {
		return planner.Converge(c.job.Config, &obs.Observed, opts)
	}
	return c.job.Goal(ctx, &obs.Observed, opts)
}

func (c *command) admit(ctx context.Context, r *round) (bool, error) {
	if c.concluded() {
		c.conclude(ctx, r)
		return false, nil
	}
	// A run that has seen the cluster serve revives nothing, and must be able to start a member that it has stopped.
	c.options.Unasked = c.options.Unasked && !r.plan.View.Quorum
	if c.end.Observation, c.end.Result = r.obs, r.plan; c.job.Recovers {
		c.converges = r.plan.Sources.Regrowing
	}
	if agreed, err := c.seekConsent(r); !agreed || c.outOfTime(r) {
		return false, err
	}
	if !c.converges && len(r.plan.Steps) > 0 {
		if free, err := c.awaitRival(ctx, r.obs); !free {
			return false, err
		}
	}
	if !c.holdSwitched && len(c.running) == 0 && c.switchesHold(r.obs, r.plan) {
		// Every write to a host raises its fence, so the steps must be planned again.
		r.again = true
		return false, c.switchHold(ctx, r.obs, r.plan)
	}
	return true, nil
}

// outOfTime reports whether the timeout has run out with work left, none of which brings back a member that the run has stopped.
func (c *command) outOfTime(r *round) bool {
	return c.late(0) && !slices.ContainsFunc(r.plan.Steps, c.tracker.revives) && (len(r.plan.Steps) > 0 || c.tracker.booting() || r.plan.Proving() != "")
}

// timedOut reports whether the run must end for its timeout. It keeps watch over a member that it has stopped for a little longer.
func (c *command) timedOut(r *round) bool {
	if slices.ContainsFunc(r.plan.Steps, c.tracker.revives) {
		return c.late(reviveGrace) && !r.again
	}
	return c.late(timeoutGrace) || c.outOfTime(r) && len(c.tracker.down) == 0
}

// choose keeps the starts of several members in one batch. Of two runs that race without a lock in etcd, only one then gets past the first host.
func (c *command) choose(_ *round, due []world.Step) [][]world.Step {
	if c.late(0) {
		due = slices.DeleteFunc(due, func(s world.Step) bool { return !c.tracker.revives(s) })
		// Each member gets one such attempt, so that the run does end.
		for _, s := range due {
			c.tracker.down[s.Node] = false
		}
	}
	return byLane(due)
}

func (c *command) next(ctx context.Context, r *round, err error) (bool, error) {
	if r.obs != nil && errors.Is(err, context.DeadlineExceeded) && c.late(timeoutGrace) {
		err = nil
	}
	switch {
	case err != nil:
	case len(c.running) > 0:
		c.idle = wait{}
		err = c.awaitSteps(ctx, r)
	case c.concluded() && c.end.Observation == r.obs, r.recorded && !c.awaitsWorld(r):
		return true, nil
	case ctx.Err() != nil:
	case c.timedOut(r):
		c.giveUp(r, fmt.Sprintf("the time allowed, %s, ran out", c.job.Timeout), "Run the command again. The command continues where it stopped. To allow more time, raise --timeout.")
		return true, nil
	}
	if err != nil || ctx.Err() != nil {
		return true, c.abandon(ctx, err)
	}
	if r.again {
		c.progressed = c.now()
	} else {
		c.Clock.Sleep(ctx, c.pause(), nil)
	}
	return false, nil
}

// awaitSteps returns once every running step has finished, or once the only lanes still at work are slow and others could go on.
func (c *command) awaitSteps(ctx context.Context, r *round) error {
	defer func() { c.awaitsAll = false }()
	since, busy, someEnded := c.now(), len(c.running), false
	for leaving := false; ; {
		advanced, err := c.collect(true)
		if r.again = r.again || advanced; leaving || err != nil || len(c.running) == 0 || ctx.Err() != nil {
			return err
		}
		unfinished := c.unfinished()
		if len(unfinished) < busy {
			since, busy, someEnded = c.now(), len(unfinished), true
		}
		c.remind()
		// Only the planner of a goal that converges knows how to treat a step that is half done.
		leaving = c.converges && !c.awaitsAll && !c.late(0) && (someEnded || c.hasOtherWork(r)) &&
			(c.now().Sub(since) >= slowAfter || !slices.ContainsFunc(unfinished, func(b *Batch) bool { return !b.slow }))
		if leaving {
			for _, b := range unfinished {
				b.slow = true
			}
			continue
		}
		c.enforceTimeout()
		c.Clock.Sleep(ctx, pollEvery, c.finished)
	}
}

// hasOtherWork reports whether anything is due or awaited that does not depend on the running steps.
func (c *command) hasOtherWork(r *round) bool {
	return c.tracker.booting() || slices.ContainsFunc(r.plan.Steps, func(s world.Step) bool { return s.Due && !conflicts(s, c.running) })
}

func (c *command) enforceTimeout() {
	if c.late(stepGrace) {
		for _, b := range c.running {
			b.abortIfSafe()
		}
	}
}

// awaitsWorld follows a round that started no step. It reports what the run waits for, or returns false if the run is over.
func (c *command) awaitsWorld(r *round) bool {
	booting, proving := c.tracker.booting(), r.plan.Proving()
	c.proving.during(c.now(), proving != "")
	stalled := c.idle.during(c.now(), !booting && !r.settling && proving == "")
	switch {
	case booting:
	case r.settling:
		c.tracker.note(&c.unsettled, "cluster.settle", r.plan.Unsettled)
	case proving != "":
		c.tracker.note(&c.proving, "cluster.settle", proving)
	case len(r.plan.Steps) == 0 && c.mirrorFault == nil:
		return false
	case stalled > patience:
		c.giveUp(r, "Quorate could not observe the facts that the next step depends on", "Check what "+world.Command("status", c.options.Target)+" reports, then run the command again.")
		return false
	case c.mirrorFault != nil:
		c.tracker.note(&c.idle, "memory.mirror", c.mirrorFault.Error())
	default:
		c.tracker.note(&c.idle, "cluster.observe", fmt.Sprintf("for %s to become due", r.plan.Steps[0].Action))
	}
	return true
}
