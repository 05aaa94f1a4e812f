package engine

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/quorate/quorate/reconciler/internal/observe"
	"github.com/quorate/quorate/reconciler/internal/planner/draft"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// staleAfter is how long a person may take to answer before the cluster is observed again.
const staleAfter = time.Second

// consent is what a person agrees to in a disruptive step.
type consent struct {
	key world.StepKey
	// paths are part of it, so that a deletion cannot grow after it was shown.
	paths string
}

func consentTo(s world.Step) consent {
	c := consent{key: s.Key()}
	if s.Salvage() != nil {
		// The person agrees to the source of a recovery, whichever host gets its data first.
		if c.paths = s.Salvage().Snapshot; s.Action == world.RecoveryPrepare {
			c.key.Node = ""
		}
	} else if s.Host() != nil {
		c.paths = fmt.Sprintf("%q", s.Host().Paths)
	}
	return c
}

// seekConsent reports whether the round may go on, after it has asked Job.Permit and, if need be, the person.
func (c *command) seekConsent(r *round) (agreed bool, err error) {
	r.plan, err = c.permitted(r.obs, r.plan)
	ask := c.approved == nil && (len(r.plan.Steps) > 0 || r.plan.Adopts) ||
		slices.ContainsFunc(r.plan.Steps, func(s world.Step) bool { return s.Disruptive() && !c.approved[consentTo(s)] })
	if (ask || err != nil) && len(c.running) > 0 {
		// The unexpected step may be planned only because a running step is half done.
		c.awaitsAll = true
		return false, nil
	}
	if !ask || err != nil {
		return err == nil, err
	}
	asked := c.now()
	if err := c.job.Confirm(r.obs, r.plan); err != nil {
		return false, err
	}
	c.approved = map[consent]bool{}
	for _, s := range r.plan.Steps {
		if s.Disruptive() {
			c.approved[consentTo(s)] = true
		}
	}
	took := c.now().Sub(asked)
	c.deadline, r.again = c.deadline.Add(took), took > staleAfter
	return !r.again, nil
}

// permitted returns the part of the plan that Job.Permit allows. If Permit refuses the plan while a machine
// may be switched off, the steps that give the power back are done first, provided that Permit allows those.
func (c *command) permitted(obs *observe.Observation, res draft.Result) (draft.Result, error) {
	if c.job.Permit == nil {
		return res, nil
	}
	refusal := c.job.Permit(obs, res)
	if refusal == nil {
		return res, nil
	}
	res.Memory.Operation = obs.Memory.Operation
	res.Steps = slices.DeleteFunc(slices.Clone(res.Steps), func(s world.Step) bool { return s.Machine() == nil || !s.Machine().From.OwesPower })
	if !slices.ContainsFunc(res.Steps, func(s world.Step) bool { return s.Action == world.MachinePowerOn }) || c.job.Permit(obs, res) != nil {
		return res, refusal
	}
	return res, nil
}

// switchesHold reports whether the run must hold the watchers before it goes on, or may let them go.
func (c *command) switchesHold(obs *observe.Observation, res draft.Result) bool {
	hold := obs.Control.Stop
	switch {
	case c.job.Maintains:
		return false
	case c.job.Recovers:
		return !c.converges && len(res.Steps) > 0
	case c.converges:
		return hold.On && !slices.ContainsFunc(res.Blocked, func(p world.Problem) bool { return p.Code == world.RecoveryUnfinished })
	case c.job.Accepting != 0:
		// The hold of a recovery keeps even apply from starting members. To accept a cluster gives the recovery up, and leaves an ordinary hold.
		return hold.On && hold.Command == world.RecoverCommand && len(res.Steps) > 0
	}
	// The hold is needed even if there is no step, because members that are down already must stay down.
	return c.job.Holds && res.View.Cluster != 0 && (len(res.Steps) > 0 || len(res.Blocked) == 0)
}

func (c *command) switchHold(ctx context.Context, obs *observe.Observation, res draft.Result) error {
	c.holdSwitched = true
	control := obs.Control
	control.Stop = world.Hold{On: !c.converges, At: world.Later(control.Stop.At, c.now()), Command: c.job.Command, By: c.job.By}
	if c.job.Command == "destroy" {
		// The last applied commit is forgotten, because the next cluster of this name may come from another repository.
		control.Applied = world.Anchor{At: world.Later(control.Applied.At, c.now())}
	}
	missed, err := c.State.Hold(ctx, obs, res, control)
	if err != nil {
		return fmt.Errorf("cannot record the order that holds the watchers, so nothing was changed: %w", err)
	}
	if c.job.Holds {
		c.warnings = append(c.warnings, missed...)
	}
	return nil
}
