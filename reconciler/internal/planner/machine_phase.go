package planner

import (
	"cmp"
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

const (
	// leastTry is how long a run tries a phase whose deadline passed while nobody was at work.
	leastTry = 30 * time.Second
	// powerGrace is how long after a request to cut the power a BMC may still act on it.
	powerGrace = time.Minute
)

// Try is this run's work on a machine's step.
type Try struct {
	Step  world.Step
	Began time.Time
	// Flying is true while a lane is at work on it, and Done once it has succeeded.
	Flying, Done bool
	// Cause is what it waits for, and Refused when it last failed outright.
	Cause   string
	Refused time.Time
	// Found is the Node that a machine.record has read.
	Found *world.KubeNode
}

// try returns this run's work on the machine's present phase, or nil.
func (m *model) try(x *machine) *Try {
	if try, tried := m.opts.Tries[x.Name]; tried && try.Step.Machine.From.SamePhase(x.record) {
		return &try
	}
	return nil
}

func (m *model) enter(x *machine, phase world.Phase) {
	x.record.Phase, x.record.Since = phase, m.obs.At
}

func (m *model) deadline(x *machine) time.Time {
	timeout := m.cfg.Remediation.PhaseTimeout
	deadline := x.record.Since.Add(timeout)
	if try := m.try(x); try != nil {
		if least := try.Began.Add(min(timeout/2, leastTry)); least.After(deadline) {
			return least
		}
	}
	return deadline
}

// orphaned says what the files lack for the remediation to go on, or is "".
func (m *model) orphaned(x *machine) string {
	switch {
	case x.BMC == nil:
		return "its bmc"
	case x.record.Release != "" && m.cfg.Kubernetes == nil:
		return "`kubernetes`"
	}
	return ""
}

// advance brings a machine's record up to date with what this run has done, and with what is observed.
func (m *model) advance(x *machine) {
	if try := m.try(x); try != nil && try.Done {
		m.finishPhase(x, try)
	}
	r := &x.record
	if r.Phase == "" || m.orphaned(x) != "" && unfinished(*r) {
		return
	}
	switch held := x.State == schema.StateMaintenance; {
	case held:
		r.Held = r.Phase.UnderWay()
		return
	case r.Held:
		if r.Held, r.Since = false, m.obs.At; r.Phase == world.PhaseOff {
			m.letBoot(x)
		}
	}
	if try := m.try(x); try != nil && try.Flying {
		return
	}
	if x.State == schema.StateAbsent {
		m.windUp(x)
	} else {
		m.followMachine(x)
	}
	if try := m.try(x); try != nil && r.Phase.UnderWay() && m.obs.At.After(m.deadline(x)) && !m.overdueIsDone(x) {
		m.expire(x, try)
	}
	m.settlePower(x)
	if r.Phase == world.PhaseEnded && !r.OwesPower && !m.obs.At.Before(r.Since.Add(m.cfg.Remediation.Cooldown)) {
		*r = world.Remediation{}
	}
}

// letBoot is for a machine whose maintenance has ended before its power was cut. Someone may have just mended it.
func (m *model) letBoot(x *machine) {
	switch r := &x.record; {
	case r.OwesPower:
		m.enter(x, world.PhaseOn)
	case r.Released:
		m.enter(x, world.PhaseAwait)
	default:
		*r = world.Remediation{}
	}
}

// unfinished reports whether the machine may still lack its power, or its Node something.
func unfinished(r world.Remediation) bool {
	return r.Phase.UnderWay() || r.OwesPower || r.Released
}

// overdueIsDone keeps a machine that has just come back from losing its power again.
func (m *model) overdueIsDone(x *machine) bool {
	return x.record.Phase == world.PhaseAwait && x.returned()
}

func (m *model) finishPhase(x *machine, try *Try) {
	r := &x.record
	switch try.Step.Action { //nolint:exhaustive // These are the steps of the lane.
	case world.MachineRecord:
		m.begin(x, try.Found)
	case world.MachinePowerOff:
		m.confirmOff(x)
	case world.NodeTaint, world.NodeDelete:
		m.enter(x, world.PhaseOn)
	case world.MachinePowerOn:
		x.power = world.PowerReading{At: m.obs.At, Power: world.PowerOn}
		if r.OwesPower = false; r.Phase == world.PhaseOn {
			m.enter(x, world.PhaseAwait)
		}
	case world.MachineAwait:
		m.tidyUp(x)
	case world.NodeRestore:
		m.enter(x, world.PhaseClear)
	case world.MachineClear:
		*r = world.Remediation{Phase: world.PhaseEnded, Since: m.obs.At, OwesPower: r.OwesPower}
	}
}

func (m *model) confirmOff(x *machine) {
	r := &x.record
	if x.kube != nil {
		r.Heartbeat = x.kube.Heartbeat
	}
	if m.enter(x, world.PhaseOn); r.Release != "" {
		r.Phase, r.Released = world.PhaseRelease, true
	}
}

// begin keeps the traits that were recorded before a retry if the Node is gone by now, or is a bare new one.
func (m *model) begin(x *machine, node *world.KubeNode) {
	r := &x.record
	if !r.Released {
		r.Release, r.UID, r.Traits = "", "", nil
	}
	if node != nil && (!r.Released || node.UID == r.UID) {
		r.UID, r.Traits, r.Heartbeat = node.UID, lasting(node.Traits), node.Heartbeat
	}
	if node != nil || r.Released {
		r.Release = m.cfg.Remediation.Release
	}
	r.Attempt, r.FailedIn, r.Cause = 1, "", ""
	m.enter(x, world.PhaseOff)
}

// lasting leaves out what belongs to one boot, or to the fault: a controller sets that again if it still holds.
func lasting(traits *world.NodeTraits) *world.NodeTraits {
	if traits == nil {
		return nil
	}
	kept := *traits
	kept.Annotations = maps.Clone(traits.Annotations)
	maps.DeleteFunc(kept.Annotations, func(key, _ string) bool {
		return strings.HasPrefix(key, "flannel.alpha.coreos.com/backend-") || key == "csi.volume.kubernetes.io/nodeid"
	})
	kept.Taints = filter(traits.Taints, func(t world.Taint) bool {
		return !strings.HasPrefix(t.Key, "node.kubernetes.io/") && !strings.HasPrefix(t.Key, "node.cloudprovider.kubernetes.io/")
	})
	return &kept
}

// tidyUp is for a machine that is healthy again.
func (m *model) tidyUp(x *machine) {
	if m.enter(x, world.PhaseClear); x.record.Traits != nil && (x.kube == nil || x.kube.UID != x.record.UID) {
		x.record.Phase = world.PhaseRestore
	}
}

// windUp is for a node that has been retired. Its mark is taken off, and its power given back, but it is not waited for.
func (m *model) windUp(x *machine) {
	switch r := &x.record; {
	case r.Phase == world.PhaseEnded, r.Phase == world.PhaseClear, r.Phase == world.PhaseFailed && r.FailedIn == world.PhaseClear:
	default:
		r.Attempt = 1
		m.enter(x, world.PhaseClear)
	}
}

// followMachine takes account of what the machine, or a person, has done unasked.
func (m *model) followMachine(x *machine) {
	r := &x.record
	switch r.Phase { //nolint:exhaustive // The others end by their steps alone.
	case world.PhaseOff:
		m.followRunning(x)
	case world.PhaseRelease:
		switch {
		case x.powerIs(world.PowerOn):
			r.OwesPower = false
			m.enter(x, world.PhaseAwait)
		case !m.quorum && len(m.aboard(x)) > 0:
			// The quorum may need its member, and the API server needs the quorum.
			m.enter(x, world.PhaseOn)
		case !m.blindSince.IsZero() && m.obs.At.Sub(later(m.blindSince, r.Since)) >= min(m.cfg.Remediation.PhaseTimeout/2, time.Minute):
			// The API server may be on this very machine.
			m.enter(x, world.PhaseOn)
		}
	case world.PhaseQueued, world.PhaseFailed:
		// A tidying that has failed would fail again, for ever.
		stuck := r.Phase == world.PhaseFailed && (r.FailedIn == world.PhaseRestore || r.FailedIn == world.PhaseClear)
		switch {
		case !x.returned() || stuck || x.powerIs(world.PowerOff):
		case r.Attempt == 0 && !unfinished(*r):
			// The retry has only ended a cooldown, and must not begin another.
			*r = world.Remediation{}
		default:
			r.Attempt = 1
			m.tidyUp(x)
		}
	}
}

// followRunning is for a machine whose power has not been seen to go yet.
func (m *model) followRunning(x *machine) {
	r := &x.record
	switch {
	case x.health == Healthy && (x.kube != nil || x.returned()):
		m.tidyUp(x)
	case r.OwesPower && x.powerIs(world.PowerOff) && cmp.Or(m.nodesUnknown(), m.powerOffWait(x)) != "":
		// What forbids cutting the power must not keep a machine off that has lost it already.
		m.confirmOff(x)
	case r.OwesPower:
	case x.powerIs(world.PowerOff) && (r.Released || r.Attempt > 1):
		m.giveUp(x, "someone else has switched it off")
	case !r.Released && r.Attempt == 1 && (x.powerIs(world.PowerOff) || m.overBudget() || m.quorumHold(x) != nil):
		// Nothing has been touched, so it goes back to waiting for its turn.
		*r = world.Remediation{}
	case x.powerIs(world.PowerOn), x.powerIs(world.PowerChanging):
		r.OwesPower = true
	}
}

func (m *model) expire(x *machine, try *Try) {
	r, limits := &x.record, m.cfg.Remediation
	cause := fmt.Sprintf("%s did not finish within %s (remediation.phaseTimeout): %s", try.Step.Action, limits.PhaseTimeout, cmp.Or(try.Cause, "it was not carried out"))
	m.expired = append(m.expired, Failure{Step: try.Step, Cause: fmt.Sprintf("attempt %d of %d: %s", r.Attempt, limits.MaxAttempts, cause)})
	if r.Attempt >= limits.MaxAttempts {
		m.giveUp(x, cause)
		return
	}
	r.Attempt++
	r.FailedIn, r.Cause = r.Phase, cause
	// A machine that is back is not power-cycled for a fault of the API server's, nor one whose health is unknown.
	if r.Phase == world.PhaseRestore || r.Phase == world.PhaseClear || r.Phase == world.PhaseAwait && x.health != Unhealthy {
		m.enter(x, r.Phase)
	} else {
		m.enter(x, world.PhaseOff)
	}
}

func (m *model) giveUp(x *machine, cause string) {
	x.record.FailedIn, x.record.Cause = x.record.Phase, cause
	m.enter(x, world.PhaseFailed)
}

// settlePower cancels a debt of power once a request to cut it can no longer take effect.
func (m *model) settlePower(x *machine) {
	r := &x.record
	if !r.OwesPower || r.Phase != world.PhaseEnded && r.Phase != world.PhaseFailed {
		return
	}
	safe := r.Since.Add(min(m.cfg.Remediation.PhaseTimeout, powerGrace))
	if x.power.Power == world.PowerOn && x.power.At.After(safe) {
		r.OwesPower = false
	} else {
		m.wakeAt(m.obs.At.Add(world.Pace(m.cfg.Remediation.PhaseTimeout)))
	}
}
