package remediation

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/quorate/quorate/reconciler/internal/planner/cluster"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

const (
	// One try lasts until the phase's deadline, but for no less and no longer than these.
	minPatience = 2 * time.Second
	maxPatience = time.Minute
)

// phasesAhead lists what is left of an undisturbed remediation, from its present phase on.
func (rm *Machines) phasesAhead(x *machine, release schema.Release) []world.Phase {
	all := []world.Phase{world.PhaseOff, world.PhaseRelease, world.PhaseOn, world.PhaseAwait, world.PhaseRestore, world.PhaseClear}
	replaced := x.record.Released && rm.nodesUnknown() == "" && (x.kube == nil || x.kube.UID != x.record.UID)
	return world.Filter(all[max(0, slices.Index(all, x.record.Phase)):], func(p world.Phase) bool {
		return p == x.record.Phase || (p != world.PhaseRelease || release != "") && (p != world.PhaseRestore || release == schema.ReleaseDeleteNode || replaced)
	})
}

// machineSteps forecasts the phases that are left. None is due yet.
func (rm *Machines) machineSteps(x *machine, release schema.Release) []world.Step {
	var steps []world.Step
	for _, phase := range rm.phasesAhead(x, release) {
		s := rm.phaseStep(x, phase, release)
		if x.record.Attempt > 1 && phase == x.record.Phase {
			s.Reason += fmt.Sprintf("; attempt %d of %d", x.record.Attempt, max(x.record.Attempt, rm.Config.Remediation.MaxAttempts))
		}
		steps = append(steps, s)
	}
	return steps
}

func (rm *Machines) machineStep(x *machine, action world.Action, reason string) world.Step {
	change := &world.MachineChange{From: x.record, BMC: *x.BMC, Patience: min(max(rm.Config.Remediation.PhaseTimeout, minPatience), maxPatience)}
	if rm.Config.Kubernetes == nil {
		change.Address, change.Port = x.Address, rm.Config.Remediation.ProbePort
	} else if x.kube != nil {
		change.UID = x.kube.UID
	}
	return world.Step{Action: action, Node: x.Name, Reason: reason, Cluster: rm.Identity.ID, Payload: change}
}

func (rm *Machines) phaseStep(x *machine, phase world.Phase, release schema.Release) world.Step {
	switch {
	case phase == world.PhaseOff:
		return rm.powerOffStep(x)
	case phase == world.PhaseRelease:
		s := rm.machineStep(x, world.NodeTaint, "as out of service, once the machine is off, so that its pods and volumes move")
		if release == schema.ReleaseDeleteNode {
			s.Action, s.Reason = world.NodeDelete, "once the machine is off, so that its pods and volumes move"
		}
		return s
	case phase == world.PhaseOn:
		return rm.machineStep(x, world.MachinePowerOn, "through the BMC")
	case phase == world.PhaseAwait && rm.Config.Kubernetes == nil:
		return rm.machineStep(x, world.MachineAwait, fmt.Sprintf("until port %d accepts connections", rm.Config.Remediation.ProbePort))
	case phase == world.PhaseAwait:
		return rm.machineStep(x, world.MachineAwait, "until the Node is Ready")
	case phase == world.PhaseRestore:
		return rm.machineStep(x, world.NodeRestore, "the labels, annotations and taints that the new Node lacks")
	}
	s := rm.machineStep(x, world.MachineClear, "end the remediation")
	tainted := release == schema.ReleaseTaint && (x.record.Released || x.record.Phase != world.PhaseClear)
	// An attempt from before a retry may have had the other kind of release.
	if tainted || x.record.Released && x.record.Phase == world.PhaseClear && x.kube != nil && x.kube.OutOfService {
		s.Reason = "take the taint off, and end the remediation"
	} else {
		s.Machine().UID = ""
	}
	return s
}

func (rm *Machines) powerOffStep(x *machine) world.Step {
	s := rm.machineStep(x, world.MachinePowerOff, "through the BMC, and confirm that the power is off")
	// Where the gate refuses, the step has no grant, and waits.
	c, _ := rm.clearPowerOff(x)
	s.Grant, s.Proof = c.Grant, rm.Proof(nil, 1)
	aboard := rm.aboard(x)
	if len(aboard) == 0 {
		return s
	}
	target := cmp.Or(world.Find(aboard, rm.Leads), aboard[0])
	s.Member, s.Proof = target.ID, rm.Proof(target, 1)
	s.Proof.Witnesses = slices.DeleteFunc(s.Proof.Witnesses, func(w world.Witness) bool { return slices.Contains(aboard, rm.MemberByID(w.ID)) })
	s.Reason += fmt.Sprintf("; without this machine's member, %d of %s serve", len(s.Proof.Witnesses), world.Count(len(rm.Voters()), "voter"))
	return s
}

// goOn adds the steps of a remediation that is under way.
func (rm *Machines) goOn(x *machine) {
	steps := rm.machineSteps(x, x.record.Release)
	now, deadline := &steps[0], rm.deadline(x)
	now.Due, now.Waiting = true, rm.phaseWait(x, *now)
	now.Machine().Deadline, now.Machine().Patience = deadline, min(max(deadline.Sub(rm.Observed.At), minPatience), maxPatience)
	if x.record.FailedIn == x.record.Phase {
		now.Machine().Hitch = x.record.Cause
	}
	if try := rm.try(x); try != nil && !try.Refused.IsZero() {
		if now.Machine().Hitch = try.Cause; rm.Observed.At.Sub(try.Refused) < world.Pace(rm.Config.Remediation.PhaseTimeout) {
			now.Waiting = cmp.Or(now.Waiting, try.Cause)
		}
	}
	rm.Steps = append(rm.Steps, steps...)
}

// phaseWait says what the phase's step must wait for, or is "".
func (rm *Machines) phaseWait(x *machine, s world.Step) string {
	r := x.record
	switch {
	case r.Phase == world.PhaseOn:
		// Power is given back whatever else is the matter.
		return ""
	case r.Phase == world.PhaseAwait && x.returned():
		return ""
	case r.Phase == world.PhaseAwait && x.health == cluster.Healthy:
		return "for the machine to show that it has booted again"
	case r.Phase == world.PhaseAwait:
		return x.detail
	case r.Phase == world.PhaseClear && !r.Released:
		return ""
	case rm.Config.Kubernetes != nil && rm.nodesUnknown() != "":
		return rm.nodesUnknown()
	case r.Phase == world.PhaseOff:
		return rm.powerOffWait(x)
	case r.Phase == world.PhaseRestore && (x.kube == nil || x.kube.Terminating):
		return x.detail
	case s.Action == world.NodeDelete && x.kube != nil && x.kube.Terminating:
		return x.kube.Termination()
	}
	return ""
}

func (rm *Machines) powerOffWait(x *machine) string {
	switch _, hold := rm.clearPowerOff(x); {
	case !x.record.OwesPower:
		return cmp.Or(x.power.Unknown, "for the BMC to say whether the machine is on")
	case hold != nil:
		return hold.Message
	case x.health == cluster.HealthUnknown:
		return "the machine's health is unknown: " + x.detail
	}
	return ""
}

// restorePower switches on a machine that a finished remediation has left off. After a retry the new remediation does that, unless it has to
// wait.
func (rm *Machines) restorePower(x *machine) {
	if !x.record.OwesPower || x.power.Power == world.PowerOn {
		return
	}
	if x.record.Phase == world.PhaseQueued && x.ailing() && !rm.overBudget() && rm.startHold(x) == nil {
		return
	}
	s := rm.machineStep(x, world.MachinePowerOn, "the remediation is over, and may have left the machine off")
	if f := rm.Failure(func(f world.Step) bool { return f.Key() == s.Key() }); f != nil {
		problem := rm.FailureProblem(f)
		problem.Remedy += fmt.Sprintf(" If the machine is gone for good, run %s.", rm.ForgetCommand(x.Name))
		rm.held = append(rm.held, problem)
		return
	}
	s.Due = true
	rm.Steps = append(rm.Steps, s)
}

// newRemediation returns all the steps of a new remediation.
func (rm *Machines) newRemediation(x *machine) []world.Step {
	reason, release := fmt.Sprintf("%s, since %s", x.detail, x.since.UTC().Format(time.RFC3339)), schema.Release("")
	if x.kube != nil || x.record.Released {
		release = rm.Config.Remediation.Release
	}
	if x.kube != nil && (!x.record.Released || x.kube.UID == x.record.UID) {
		reason += "; keep the Node's identity, labels and annotations"
	}
	record := rm.machineStep(x, world.MachineRecord, reason)
	record.Due = true
	return append([]world.Step{record}, rm.machineSteps(x, release)...)
}

// awaitSubnets keeps a remediation open until its node has its subnet back.
func (rm *Machines) awaitSubnets() {
	for i, s := range rm.Steps {
		if s.Action == world.MachineClear && s.Due && slices.ContainsFunc(rm.Steps, func(o world.Step) bool { return o.Lane() == world.LaneSubnets && o.Node == s.Node }) {
			rm.Steps[i].Waiting = "for the node's subnet"
		}
	}
}
