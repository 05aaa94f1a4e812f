package remediation

import (
	"cmp"
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/quorate/quorate/reconciler/internal/planner/cluster"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

const (
	// leastTry is how long a run tries a phase whose deadline passed while nobody was at work.
	leastTry = 30 * time.Second
	// powerGrace is how long after a request to cut the power a BMC may still act on it.
	powerGrace = time.Minute
)

// try returns this run's work on the machine's present phase, or nil.
func (rm *Machines) try(x *machine) *cluster.Try {
	if try, tried := rm.Options.Tries[x.Name]; tried && try.Step.Machine().From.SamePhase(x.record) {
		return &try
	}
	return nil
}

func (rm *Machines) enter(x *machine, phase world.Phase) {
	x.record.Phase, x.record.Since = phase, rm.Observed.At
}

func (rm *Machines) deadline(x *machine) time.Time {
	timeout := rm.Config.Remediation.PhaseTimeout
	deadline := x.record.Since.Add(timeout)
	if try := rm.try(x); try != nil {
		if least := try.Began.Add(min(timeout/2, leastTry)); least.After(deadline) {
			return least
		}
	}
	return deadline
}

// orphaned says what the files lack for the remediation to go on, or is "".
func (rm *Machines) orphaned(x *machine) string {
	switch {
	case x.BMC == nil:
		return "the node's bmc"
	case x.record.Release != "" && rm.Config.Kubernetes == nil:
		return "`kubernetes`"
	}
	return ""
}

// advance brings a machine's record up to date with what this run has done, and with what is observed.
func (rm *Machines) advance(x *machine) {
	if try := rm.try(x); try != nil && try.Done {
		rm.finishPhase(x, try)
	}
	r := &x.record
	if r.Phase == "" || rm.orphaned(x) != "" && Unfinished(*r) {
		return
	}
	switch held := x.State == schema.StateMaintenance; {
	case held:
		r.Held = r.Phase.UnderWay()
		return
	case r.Held:
		if r.Held, r.Since = false, rm.Observed.At; r.Phase == world.PhaseOff {
			rm.letBoot(x)
		}
	}
	if try := rm.try(x); try != nil && try.Running {
		return
	}
	if x.State == schema.StateAbsent {
		rm.windUp(x)
	} else {
		rm.followMachine(x)
	}
	if try := rm.try(x); try != nil && r.Phase.UnderWay() && rm.Observed.At.After(rm.deadline(x)) && !rm.overdueIsDone(x) {
		rm.expire(x, try)
	}
	rm.settlePower(x)
	if r.Phase == world.PhaseEnded && !r.OwesPower && !rm.Observed.At.Before(r.Since.Add(rm.Config.Remediation.Cooldown)) {
		*r = world.Remediation{}
	}
}

// letBoot is for a machine whose maintenance has ended before its power was cut. Someone may have just mended it.
func (rm *Machines) letBoot(x *machine) {
	switch r := &x.record; {
	case r.OwesPower:
		rm.enter(x, world.PhaseOn)
	case r.Released:
		rm.enter(x, world.PhaseAwait)
	default:
		*r = world.Remediation{}
	}
}

// Unfinished reports whether the machine may still lack its power, or its Node something.
func Unfinished(r world.Remediation) bool {
	return r.Phase.UnderWay() || r.OwesPower || r.Released
}

// overdueIsDone keeps a machine that has just come back from losing its power again.
func (rm *Machines) overdueIsDone(x *machine) bool {
	return x.record.Phase == world.PhaseAwait && x.returned()
}

func (rm *Machines) finishPhase(x *machine, try *cluster.Try) {
	r := &x.record
	switch try.Step.Action { //nolint:exhaustive // These are the steps of the lane.
	case world.MachineRecord:
		rm.begin(x, try.Found)
	case world.MachinePowerOff:
		rm.confirmOff(x)
	case world.NodeTaint, world.NodeDelete:
		rm.enter(x, world.PhaseOn)
	case world.MachinePowerOn:
		x.power = world.PowerReading{At: rm.Observed.At, Power: world.PowerOn}
		if r.OwesPower = false; r.Phase == world.PhaseOn {
			rm.enter(x, world.PhaseAwait)
		}
	case world.MachineAwait:
		rm.tidyUp(x)
	case world.NodeRestore:
		rm.enter(x, world.PhaseClear)
	case world.MachineClear:
		*r = world.Remediation{Phase: world.PhaseEnded, Since: rm.Observed.At, OwesPower: r.OwesPower}
	}
}

func (rm *Machines) confirmOff(x *machine) {
	r := &x.record
	if x.kube != nil {
		r.Heartbeat = x.kube.Heartbeat
	}
	if rm.enter(x, world.PhaseOn); r.Release != "" {
		r.Phase, r.Released = world.PhaseRelease, true
	}
}

// begin records a new remediation. After a retry it keeps the Node's labels and annotations from before, if the Node is gone by now or is a
// bare new Node.
func (rm *Machines) begin(x *machine, node *world.KubeNode) {
	r := &x.record
	if !r.Released {
		r.Release, r.UID, r.Traits = "", "", nil
	}
	if node != nil && (!r.Released || node.UID == r.UID) {
		r.UID, r.Traits, r.Heartbeat = node.UID, lasting(node.Traits), node.Heartbeat
	}
	if node != nil || r.Released {
		r.Release = rm.Config.Remediation.Release
	}
	r.Attempt, r.FailedIn, r.Cause = 1, "", ""
	rm.enter(x, world.PhaseOff)
}

// lasting leaves out the annotations and taints that belong to one boot or to the fault. A controller sets those again if they still hold.
func lasting(traits *world.NodeTraits) *world.NodeTraits {
	if traits == nil {
		return nil
	}
	kept := *traits
	kept.Annotations = maps.Clone(traits.Annotations)
	maps.DeleteFunc(kept.Annotations, func(key, _ string) bool {
		return strings.HasPrefix(key, "flannel.alpha.coreos.com/backend-") || key == "csi.volume.kubernetes.io/nodeid"
	})
	kept.Taints = world.Filter(traits.Taints, func(t world.Taint) bool {
		return !strings.HasPrefix(t.Key, "node.kubernetes.io/") && !strings.HasPrefix(t.Key, "node.cloudprovider.kubernetes.io/")
	})
	return &kept
}

// tidyUp moves a machine that is healthy again on to the last phases.
func (rm *Machines) tidyUp(x *machine) {
	if rm.enter(x, world.PhaseClear); x.record.Traits != nil && (x.kube == nil || x.kube.UID != x.record.UID) {
		x.record.Phase = world.PhaseRestore
	}
}

// windUp ends the remediation of a node that has been retired. Its taint is taken off and its power given back, but Quorate does not wait for
// it.
func (rm *Machines) windUp(x *machine) {
	switch r := &x.record; {
	case r.Phase == world.PhaseEnded, r.Phase == world.PhaseClear, r.Phase == world.PhaseFailed && r.FailedIn == world.PhaseClear:
	default:
		r.Attempt = 1
		rm.enter(x, world.PhaseClear)
	}
}

// followMachine takes account of what the machine, or a person, has done unasked.
func (rm *Machines) followMachine(x *machine) {
	r := &x.record
	switch r.Phase { //nolint:exhaustive // The others end by their steps alone.
	case world.PhaseOff:
		rm.followRunning(x)
	case world.PhaseRelease:
		switch {
		case x.powerIs(world.PowerOn):
			r.OwesPower = false
			rm.enter(x, world.PhaseAwait)
		case !rm.Quorum && len(rm.aboard(x)) > 0:
			// The quorum may need its member, and the API server needs the quorum.
			rm.enter(x, world.PhaseOn)
		case !rm.nodesUnknownSince.IsZero() && rm.Observed.At.Sub(later(rm.nodesUnknownSince, r.Since)) >= min(rm.Config.Remediation.PhaseTimeout/2, time.Minute):
			// The API server may be on this very machine.
			rm.enter(x, world.PhaseOn)
		}
	case world.PhaseQueued, world.PhaseFailed:
		// A restore or clear that has failed would fail again, for ever.
		stuck := r.Phase == world.PhaseFailed && (r.FailedIn == world.PhaseRestore || r.FailedIn == world.PhaseClear)
		switch {
		case !x.returned() || stuck || x.powerIs(world.PowerOff):
		case r.Attempt == 0 && !Unfinished(*r):
			// The retry has only ended a cooldown, and must not begin another.
			*r = world.Remediation{}
		default:
			r.Attempt = 1
			rm.tidyUp(x)
		}
	}
}

// followRunning follows a machine whose power has not been seen to go yet.
func (rm *Machines) followRunning(x *machine) {
	r := &x.record
	switch {
	case x.health == cluster.Healthy && (x.kube != nil || x.returned()):
		rm.tidyUp(x)
	case r.OwesPower && x.powerIs(world.PowerOff) && cmp.Or(rm.nodesUnknown(), rm.powerOffWait(x)) != "":
		// A reason not to cut the power must not keep a machine off that has lost its power already.
		rm.confirmOff(x)
	case r.OwesPower:
	case x.powerIs(world.PowerOff) && (r.Released || r.Attempt > 1):
		rm.giveUp(x, "someone else has switched the machine off")
	case !r.Released && r.Attempt == 1 && (x.powerIs(world.PowerOff) || rm.overBudget() || !rm.mayCutPower(x)):
		// Nothing has been touched, so the machine goes back to waiting for its turn.
		*r = world.Remediation{}
	case x.powerIs(world.PowerOn), x.powerIs(world.PowerChanging):
		r.OwesPower = true
	}
}

func (rm *Machines) expire(x *machine, try *cluster.Try) {
	r, limits := &x.record, rm.Config.Remediation
	cause := fmt.Sprintf("%s did not finish within %s (remediation.phaseTimeout): %s", try.Step.Action, limits.PhaseTimeout, cmp.Or(try.Cause, "the step was not carried out"))
	rm.expired = append(rm.expired, cluster.Failure{Step: try.Step, Cause: fmt.Sprintf("attempt %d of %d: %s", r.Attempt, limits.MaxAttempts, cause)})
	if r.Attempt >= limits.MaxAttempts {
		rm.giveUp(x, cause)
		return
	}
	r.Attempt++
	r.FailedIn, r.Cause = r.Phase, cause
	// A machine is not power-cycled again if it is back and only the API server failed, or if its health is unknown.
	if r.Phase == world.PhaseRestore || r.Phase == world.PhaseClear || r.Phase == world.PhaseAwait && x.health != cluster.Unhealthy {
		rm.enter(x, r.Phase)
	} else {
		rm.enter(x, world.PhaseOff)
	}
}

func (rm *Machines) giveUp(x *machine, cause string) {
	x.record.FailedIn, x.record.Cause = x.record.Phase, cause
	rm.enter(x, world.PhaseFailed)
}

// settlePower records that the machine need not be switched on, once it is on and a request to cut its power can no longer take effect.
func (rm *Machines) settlePower(x *machine) {
	r := &x.record
	if !r.OwesPower || r.Phase != world.PhaseEnded && r.Phase != world.PhaseFailed {
		return
	}
	safe := r.Since.Add(min(rm.Config.Remediation.PhaseTimeout, powerGrace))
	if x.power.Power == world.PowerOn && x.power.At.After(safe) {
		r.OwesPower = false
	} else {
		rm.WakeAt(rm.Observed.At.Add(world.Pace(rm.Config.Remediation.PhaseTimeout)))
	}
}
