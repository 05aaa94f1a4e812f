package engine

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/quorate/quorate/reconciler/internal/observe"
	"github.com/quorate/quorate/reconciler/internal/planner"
	"github.com/quorate/quorate/reconciler/internal/planner/draft"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// giveUp ends the run with a blocker that says what the run was waiting for.
func (c *command) giveUp(r *round, why, remedy string) {
	problem := world.Problem{Code: world.TimedOut, Message: fmt.Sprintf("%s, with %s left", why, world.Count(len(c.end.Result.Steps), "step")), Remedy: remedy}
	switch {
	case c.end.Observation == nil:
		// The timeout has cut the first round short. What that round saw is shown, but not the plan, which may be wrong.
		partial, _ := planner.Converge(c.job.Config, &r.obs.Observed, c.options)
		c.end.Observation, c.end.Result = r.obs, draft.Result{View: partial.View}
		problem.Message = why + " before a plan could be made"
	case len(c.tracker.open) > 0:
		a := c.tracker.open[0]
		problem.Node, problem.Message = a.step.Node, fmt.Sprintf("%s while %s was waiting: %s", why, a.step.Action, a.cause)
	case c.mirrorFault != nil:
		problem.Message = "the memory could not be copied to etcd, so the state folder has the only current copy: " + c.mirrorFault.Error()
	case c.rival.cause != "" || c.locking.cause != "":
		problem.Message += ", and the lock in etcd could not be taken: " + cmp.Or(c.rival.cause, c.locking.cause)
	}
	c.tracker.abandon(why)
	c.end.Result.Blocked = append(c.end.Result.Blocked, problem)
}

// abandon ends the run for an error or an interrupt, once the running steps have finished.
func (c *command) abandon(ctx context.Context, err error) error {
	if c.drain(ctx, c.enforceTimeout); ctx.Err() == nil {
		c.tracker.abandon("the run has ended")
		return err
	}
	c.tracker.abandon("interrupted")
	err = fmt.Errorf("interrupted after %s (%w). Run the command again to go on", world.Count(c.tracker.done, "step"), context.Cause(ctx))
	if m := c.State.Memory().Maintenance; m.Holds() {
		err = fmt.Errorf("%w. Until you do, etcd on %s may be stopped, and no watcher will start that member", err, m.Node)
	}
	return err
}

// withMachinesLeftOff adds to the error that ends a run the machines that a remediation has yet to switch on again.
func (c *command) withMachinesLeftOff(err error) error {
	machines := c.State.Memory().Machines
	if c.end.Observation != nil && c.converges {
		machines = c.end.Result.Memory.Machines
	}
	off := slices.DeleteFunc(slices.Sorted(maps.Keys(machines)), func(node string) bool { return !machines[node].OwesPower })
	if len(off) == 0 {
		return err
	}
	return fmt.Errorf("%w\nA remediation may have left %s switched off. An active watcher switches the power on again. If no watcher is active, run %s", err, strings.Join(off, ", "), world.Command("apply", c.options.Target))
}

// conclude copies a decision to etcd, in one attempt. If that fails, the next apply copies it.
func (c *command) conclude(ctx context.Context, r *round) {
	c.end.Observation, c.end.Result = r.obs, draft.Result{View: r.plan.View}
	if !r.plan.Writable {
		return
	}
	decided := r.obs.Memory
	decided.Watermarks = r.plan.Memory.Watermarks
	if err := c.mirrorOnce(ctx, r.obs, decided); err != nil {
		c.warnings = append(c.warnings, world.Problem{
			Code: world.StepPending, Message: "the change is recorded in the state folder, but not yet in etcd: " + err.Error(),
			Remedy: "The next " + world.Command("apply", c.options.Target) + " copies the change to etcd.",
		})
	}
}

func (c *command) mirrorOnce(ctx context.Context, obs *observe.Observation, next world.Memory) error {
	if err := c.State.Save(obs, next); err != nil || obs.Mirror == nil {
		return err
	}
	if holder := c.State.Rival(ctx, obs); holder != nil {
		return fmt.Errorf("the cluster is locked by %s", holder)
	}
	if err := c.State.Lock(ctx, obs); err != nil {
		return err
	}
	return c.State.Mirror(ctx, obs)
}

// endRecovery lets the watchers go, and forgets the recovery. While anything is left to do, the
// recovery stays in the memory, so that the same command goes on with it instead of beginning another.
func (c *command) endRecovery(ctx context.Context) error {
	obs, res := c.end.Observation, c.end.Result
	if len(res.Steps) > 0 {
		return nil
	}
	if obs.Control.Stop.On {
		if err := c.switchHold(ctx, obs, res); err != nil {
			return err
		}
	}
	if len(res.Blocked) > 0 {
		return nil
	}
	ended := c.State.Memory()
	ended.Recovery = nil
	return c.State.Save(obs, ended)
}
