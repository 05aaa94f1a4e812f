package planner

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

// maxNamed keeps a wide outage from filling the status with a line for each machine.
const maxNamed = 10

func (m *model) overBudget() bool {
	return len(filter(m.machines, (*machine).ailing)) > m.maxUnhealthy()
}

// candidates reports on each machine that is not healthy and has no remediation, and returns those that may get one.
func (m *model) candidates() (ready []firstSteps) {
	if m.cfg.Remediation == nil {
		return nil
	}
	m.warnOfUnknownMachines()
	m.warnOfUnfitBMCs()
	m.warnOfTaints()
	waiting := filter(m.machines, func(x *machine) bool {
		return x.ailing() && !x.record.Phase.UnderWay() && x.record.Phase != world.PhaseFailed &&
			!slices.ContainsFunc(m.steps, func(s world.Step) bool { return s.Node == x.Name })
	})
	if len(waiting) > 0 && m.overBudget() {
		ailing := filter(m.machines, (*machine).ailing)
		m.hold(world.RemediationBudget, "",
			fmt.Sprintf("no remediation starts while more than %s unhealthy (remediation.maxUnhealthy); unhealthy are %s", isOrAre(m.maxUnhealthy()), named(ailing)),
			fmt.Sprintf(`Look for what they share, such as a switch or a power feed. Set the state of those that are known to be down to "maintenance", or raise the limit to %d.`, len(ailing)))
		return nil
	}
	for _, x := range waiting {
		if problem := m.startHold(x); problem != nil {
			m.hold(problem.Code, x.Name, x.detail+"; "+problem.Message, problem.Remedy)
		} else {
			ready = append(ready, firstSteps{x, len(m.aboard(x)) > 0, m.newRemediation(x)})
		}
	}
	return ready
}

func isOrAre(machines int) string {
	if machines == 1 {
		return "1 machine is"
	}
	return fmt.Sprintf("%d machines are", machines)
}

func named(machines []*machine) string {
	var names []string
	for _, x := range machines[:min(len(machines), maxNamed)] {
		names = append(names, x.Name)
	}
	if more := len(machines) - maxNamed; more > 0 {
		return fmt.Sprintf("%s and %d more", strings.Join(names, ", "), more)
	}
	return strings.Join(names, ", ")
}

func (m *model) warnOfUnknownMachines() {
	const untouched = " Until then, no power is cut."
	if why := m.nodesUnknown(); why != "" {
		m.warn(world.MachineUnknown, "", "the machines' health is unknown: "+why, "Mend the way to the API server, or kubernetes.kubeconfig."+untouched)
		return
	}
	unknown := filter(m.machines, func(x *machine) bool { return x.health == HealthUnknown && x.State == schema.StatePresent })
	remedy := "Mend the management host's network, or the node's address."
	if m.cfg.Kubernetes != nil {
		remedy = "Check that its kubelet has registered, under the name that the files give it."
	}
	for _, x := range unknown[:min(len(unknown), maxNamed)] {
		m.warn(world.MachineUnknown, x.Name, "its health is unknown: "+x.detail, remedy+untouched)
	}
	if len(unknown) > maxNamed {
		m.warn(world.MachineUnknown, "", "the health of these is unknown too: "+named(unknown[maxNamed:]), remedy+untouched)
	}
}

// warnOfTaints names the Ready Nodes that run no pods, and whose taint no remediation will take off.
func (m *model) warnOfTaints() {
	tainted := filter(m.machines, func(x *machine) bool {
		return x.health == Healthy && x.kube != nil && x.kube.OutOfService && !unfinished(x.record)
	})
	for _, x := range tainted[:min(len(tainted), maxNamed)] {
		m.warn(world.MachineOff, x.Name, "its Node is Ready, but tainted as out of service, so it runs no pods",
			fmt.Sprintf("Take the taint off with `kubectl taint node %s node.kubernetes.io/out-of-service-`, or set its state to \"maintenance\".", world.ShellWord(x.Name)))
	}
}

// warnOfUnfitBMCs speaks while the machines are healthy, since their BMCs are first used in an outage.
func (m *model) warnOfUnfitBMCs() {
	if m.obs.Machines == nil {
		return
	}
	unfit := filter(m.machines, func(x *machine) bool { return m.obs.Machines.Unfit[x.Name] != "" })
	if len(unfit) > 0 {
		first := unfit[0].Name
		m.warn(world.BMCUnusable, "", fmt.Sprintf("%s could not be power-cycled from here. For %s: %s", named(unfit), first, m.obs.Machines.Unfit[first]),
			"Mend that on the management host, or correct the node's `bmc`.")
	}
}

// startHold says why an unhealthy machine gets no remediation although the budget has room, or is nil.
func (m *model) startHold(x *machine) *world.Problem {
	return cmp.Or(m.machineHold(x), m.quorumHold(x))
}

// machineHold says why the machine itself is not power-cycled now, or is nil.
func (m *model) machineHold(x *machine) *world.Problem {
	r, limits := x.record, m.cfg.Remediation
	problem := func(code world.Code, message, remedy string) *world.Problem {
		return &world.Problem{Code: code, Message: message, Remedy: remedy}
	}
	// A port counts as silent only up to the last time that it was tried.
	since, seen := later(m.rests[x.Name].Ended, m.sighted), cmp.Or(x.checked, m.obs.At)
	// A person's retry overrides all that follows, but for the time that a machine is given to boot.
	queued := r.Phase == world.PhaseQueued
	if !queued {
		since = later(since, x.since)
	}
	due := since.Add(limits.UnhealthyFor)
	switch cool := r.Since.Add(limits.Cooldown); {
	case x.BMC == nil:
		return problem(world.MachineUnhealthy, "it has no bmc, so it is not power-cycled", "See to the machine, or give it a `bmc`. "+leaveAlone)
	case m.isOwn(x.Name):
		return problem(world.RemediationHeld, "it is the management host, which could not switch itself on again", "See to the machine, or run Quorate from another. "+leaveAlone)
	case !queued && x.power.Power == world.PowerOff && !r.OwesPower:
		return problem(world.MachineOff, "it is switched off, and not by Quorate, so it is left alone", `Switch it on, or set its state to "maintenance" or "absent".`)
	case !queued && x.kube != nil && x.kube.OutOfService:
		return problem(world.MachineOff, "someone else has tainted it as out of service, so it is left alone", `Take the taint off, or set its state to "maintenance" or "absent".`)
	case seen.Before(due):
		m.wakeAt(later(due, m.obs.At.Add(world.Pace(limits.UnhealthyFor))))
		return problem(world.MachineUnhealthy, fmt.Sprintf("if that lasts until %s (remediation.unhealthyFor), watch or the next apply power-cycles it", clock(due)), "Wait, or see to the machine. "+leaveAlone)
	case r.Phase == world.PhaseEnded && m.obs.At.Before(cool):
		m.wakeAt(cool)
		return problem(world.RemediationHeld, fmt.Sprintf("its last remediation ended at %s, and the next may start at %s (remediation.cooldown)", r.Since.Format(time.RFC3339), clock(cool)),
			fmt.Sprintf("Find why it keeps failing. To power-cycle it sooner, run %s.", m.retryCommand(x.Name)))
	}
	return nil
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

// quorumHold says why etcd cannot spare the machine now, or is nil.
func (m *model) quorumHold(x *machine) *world.Problem {
	held := func(message string) *world.Problem {
		return &world.Problem{Code: world.RemediationHeld, Message: message, Remedy: "Clear that; it is power-cycled afterwards."}
	}
	if m.identity == nil || !m.writable() {
		return held("no power is cut while etcd accepts no writes, since that could not be recorded")
	}
	aboard := m.aboard(x)
	elsewhere := filter(m.members, func(o *member) bool { return !slices.Contains(aboard, o) })
	up := filter(elsewhere, func(o *member) bool { return o.serving && !m.inMaintenance[o.node] })
	switch learner := find(elsewhere, func(o *member) bool { return o.Learner }); {
	case m.obs.Control.Stop.On || m.op != nil && !m.op.Is(world.Joining):
		return held("no power is cut while the cluster is being founded, stopped or recovered")
	case len(aboard) == 0:
	case learner != nil:
		return held(fmt.Sprintf("it runs an etcd member, and %s is joining", learner.node))
	case len(up) < world.Quorum(len(m.voters())):
		problem := &world.Problem{
			Code: world.QuorumAtRisk, Remedy: "See to the machine yourself, or first grow the cluster to three.",
			Message: fmt.Sprintf("power-cycling it would leave %d of %s serving outside maintenance, and a quorum takes %d", len(up), world.Count(len(m.voters()), "voter"), world.Quorum(len(m.voters()))),
		}
		if down := filter(elsewhere, func(o *member) bool { return !slices.Contains(up, o) }); len(down) > 0 {
			problem.Remedy = fmt.Sprintf("Bring back %s, or see to the machine yourself.", nodes(down))
		}
		return problem
	}
	return nil
}

// firstSteps is the part of a new remediation that must be planned from the observed members.
type firstSteps struct {
	machine *machine
	member  bool
	steps   []world.Step
}

// startRemediations gives way to the membership lane, whose whole forecast is known by now. All lanes share one disruption.
func (m *model) startRemediations(ready []firstSteps) {
	busy := ""
	if i := slices.IndexFunc(m.steps, func(s world.Step) bool { return s.Lane == world.LaneMembership }); i >= 0 {
		busy = strings.TrimSpace(fmt.Sprintf("%s %s", m.steps[i].Action, m.steps[i].Node))
	}
	for _, first := range ready {
		x := first.machine
		if m.fenced != nil {
			busy = "the remediation of " + m.fenced.Name
		}
		switch f := m.failure(func(f world.Step) bool { return f.Key() == first.steps[0].Key() }); {
		case f != nil:
			m.report(m.failed(f))
		case first.member && busy != "":
			m.block(world.RemediationHeld, x.Name, fmt.Sprintf("%s; it runs an etcd member, and %s comes first", x.detail, busy), "Nothing: it is power-cycled afterwards, by watch or apply.")
		default:
			if m.steps = append(m.steps, first.steps...); first.member {
				m.fenced = x
			}
		}
	}
}
