package planner

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

const (
	// One try lasts until the phase's deadline, but for no less and no longer than these.
	minPatience = 2 * time.Second
	maxPatience = time.Minute
)

// phasesAhead lists what is left of an undisturbed remediation, from its present phase on.
func (m *model) phasesAhead(x *machine, release schema.Release) []world.Phase {
	all := []world.Phase{world.PhaseOff, world.PhaseRelease, world.PhaseOn, world.PhaseAwait, world.PhaseRestore, world.PhaseClear}
	replaced := x.record.Released && m.nodesUnknown() == "" && (x.kube == nil || x.kube.UID != x.record.UID)
	return filter(all[max(0, slices.Index(all, x.record.Phase)):], func(p world.Phase) bool {
		return p == x.record.Phase || (p != world.PhaseRelease || release != "") && (p != world.PhaseRestore || release == schema.ReleaseDeleteNode || replaced)
	})
}

// machineSteps forecasts the phases that are left. None is due yet.
func (m *model) machineSteps(x *machine, release schema.Release) []world.Step {
	var steps []world.Step
	for _, phase := range m.phasesAhead(x, release) {
		s := m.phaseStep(x, phase, release)
		if x.record.Attempt > 1 && phase == x.record.Phase {
			s.Reason += fmt.Sprintf("; attempt %d of %d", x.record.Attempt, max(x.record.Attempt, m.cfg.Remediation.MaxAttempts))
		}
		steps = append(steps, s)
	}
	return steps
}

func (m *model) machineStep(x *machine, action world.Action, reason string) world.Step {
	change := &world.MachineChange{From: x.record, BMC: *x.BMC, Patience: min(max(m.cfg.Remediation.PhaseTimeout, minPatience), maxPatience)}
	if m.cfg.Kubernetes == nil {
		change.Address, change.Port = x.Address, m.cfg.Remediation.ProbePort
	} else if x.kube != nil {
		change.UID = x.kube.UID
	}
	return world.Step{Action: action, Lane: world.LaneRemediation, Node: x.Name, Reason: reason, Cluster: m.identity.ID, Machine: change}
}

func (m *model) phaseStep(x *machine, phase world.Phase, release schema.Release) world.Step {
	switch {
	case phase == world.PhaseOff:
		return m.powerOffStep(x)
	case phase == world.PhaseRelease:
		s := m.machineStep(x, world.NodeTaint, "as out of service, once it is off, so that its pods and volumes move")
		if s.Disruptive = true; release == schema.ReleaseDeleteNode {
			s.Action, s.Reason = world.NodeDelete, "once it is off, so that its pods and volumes move"
		}
		return s
	case phase == world.PhaseOn:
		return m.machineStep(x, world.MachinePowerOn, "through its BMC")
	case phase == world.PhaseAwait && m.cfg.Kubernetes == nil:
		return m.machineStep(x, world.MachineAwait, fmt.Sprintf("until port %d accepts connections", m.cfg.Remediation.ProbePort))
	case phase == world.PhaseAwait:
		return m.machineStep(x, world.MachineAwait, "until its Node is Ready")
	case phase == world.PhaseRestore:
		return m.machineStep(x, world.NodeRestore, "the labels, annotations and taints that its new Node lacks")
	}
	s := m.machineStep(x, world.MachineClear, "end the remediation")
	tainted := release == schema.ReleaseTaint && (x.record.Released || x.record.Phase != world.PhaseClear)
	// An attempt from before a retry may have had the other kind of release.
	if tainted || x.record.Released && x.record.Phase == world.PhaseClear && x.kube != nil && x.kube.OutOfService {
		s.Reason = "take the taint off, and end the remediation"
	} else {
		s.Machine.UID = ""
	}
	return s
}

func (m *model) powerOffStep(x *machine) world.Step {
	s := m.machineStep(x, world.MachinePowerOff, "through its BMC, and confirm it")
	s.Disruptive, s.Proof = true, m.proof(nil, 1)
	aboard := m.aboard(x)
	if len(aboard) == 0 {
		return s
	}
	target := cmp.Or(find(aboard, m.leads), aboard[0])
	s.Member, s.Proof = target.ID, m.proof(target, world.Quorum(len(m.voters())))
	s.Proof.Witnesses = slices.DeleteFunc(s.Proof.Witnesses, func(w world.Witness) bool { return slices.Contains(aboard, m.memberByID(w.ID)) })
	s.Reason += fmt.Sprintf("; without its member, %d of %s serve", len(s.Proof.Witnesses), world.Count(len(m.voters()), "voter"))
	return s
}

// goOn adds the steps of a remediation that is under way.
func (m *model) goOn(x *machine) {
	steps := m.machineSteps(x, x.record.Release)
	now, deadline := &steps[0], m.deadline(x)
	now.Due, now.Waiting = true, m.phaseWait(x, *now)
	now.Machine.Deadline, now.Machine.Patience = deadline, min(max(deadline.Sub(m.obs.At), minPatience), maxPatience)
	if x.record.FailedIn == x.record.Phase {
		now.Machine.Hitch = x.record.Cause
	}
	if try := m.try(x); try != nil && !try.Refused.IsZero() {
		if now.Machine.Hitch = try.Cause; m.obs.At.Sub(try.Refused) < world.Pace(m.cfg.Remediation.PhaseTimeout) {
			now.Waiting = cmp.Or(now.Waiting, try.Cause)
		}
	}
	m.steps = append(m.steps, steps...)
}

// phaseWait says what the phase's step must wait for, or is "".
func (m *model) phaseWait(x *machine, s world.Step) string {
	r := x.record
	switch {
	case r.Phase == world.PhaseOn:
		// Power is given back whatever else is the matter.
		return ""
	case r.Phase == world.PhaseAwait && x.returned():
		return ""
	case r.Phase == world.PhaseAwait && x.health == Healthy:
		return "for a sign of life from after its boot"
	case r.Phase == world.PhaseAwait:
		return x.detail
	case r.Phase == world.PhaseClear && !r.Released:
		return ""
	case m.cfg.Kubernetes != nil && m.nodesUnknown() != "":
		return m.nodesUnknown()
	case r.Phase == world.PhaseOff:
		return m.powerOffWait(x)
	case r.Phase == world.PhaseRestore && (x.kube == nil || x.kube.Terminating):
		return x.detail
	case s.Action == world.NodeDelete && x.kube != nil && x.kube.Terminating:
		return x.kube.Termination()
	}
	return ""
}

func (m *model) powerOffWait(x *machine) string {
	switch hold := m.quorumHold(x); {
	case !x.record.OwesPower:
		return cmp.Or(x.power.Unknown, "for its BMC to say whether it is on")
	case hold != nil:
		return hold.Message
	case x.health == HealthUnknown:
		return "its health is unknown: " + x.detail
	}
	return ""
}

// restorePower is for a machine that a remediation which is over has left off. After a retry, the new one does that, unless it must wait.
func (m *model) restorePower(x *machine) {
	if !x.record.OwesPower || x.power.Power == world.PowerOn {
		return
	}
	if x.record.Phase == world.PhaseQueued && x.ailing() && !m.overBudget() && m.startHold(x) == nil {
		return
	}
	s := m.machineStep(x, world.MachinePowerOn, "its remediation is over, and may have left it off")
	if f := m.failure(func(f world.Step) bool { return f.Key() == s.Key() }); f != nil {
		problem := m.failed(f)
		problem.Remedy += fmt.Sprintf(" If the machine is gone for good, run %s.", m.forgetCommand(x.Name))
		m.held = append(m.held, problem)
		return
	}
	s.Due = true
	m.steps = append(m.steps, s)
}

// newRemediation returns all the steps of one.
func (m *model) newRemediation(x *machine) []world.Step {
	reason, release := fmt.Sprintf("%s, since %s", x.detail, x.since.UTC().Format(time.RFC3339)), schema.Release("")
	if x.kube != nil || x.record.Released {
		release = m.cfg.Remediation.Release
	}
	if x.kube != nil && (!x.record.Released || x.kube.UID == x.record.UID) {
		reason += "; keep the Node's identity, labels and annotations"
	}
	record := m.machineStep(x, world.MachineRecord, reason)
	record.Due = true
	return append([]world.Step{record}, m.machineSteps(x, release)...)
}

// awaitSubnets keeps a remediation open until its node has its subnet back.
func (m *model) awaitSubnets() {
	for i, s := range m.steps {
		if s.Action == world.MachineClear && s.Due && slices.ContainsFunc(m.steps, func(o world.Step) bool { return o.Lane == world.LaneSubnets && o.Node == s.Node }) {
			m.steps[i].Waiting = "for its subnet"
		}
	}
}
