package remediation

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/quorate/quorate/reconciler/internal/planner/budget"
	"github.com/quorate/quorate/reconciler/internal/planner/cluster"
	"github.com/quorate/quorate/reconciler/internal/planner/draft"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

// maxNamed keeps a wide outage from filling the status with a line for each machine.
const maxNamed = 10

func (rm *Machines) overBudget() bool {
	return len(world.Filter(rm.machines, (*machine).ailing)) > rm.maxUnhealthy()
}

// candidates reports on each machine that is not healthy and has no remediation, and returns those that may get one.
func (rm *Machines) candidates() (ready []firstSteps) {
	if rm.Config.Remediation == nil {
		return nil
	}
	rm.warnOfUnknownMachines()
	rm.warnOfUnfitBMCs()
	rm.warnOfTaints()
	waiting := world.Filter(rm.machines, func(x *machine) bool {
		return x.ailing() && !x.record.Phase.UnderWay() && x.record.Phase != world.PhaseFailed &&
			!slices.ContainsFunc(rm.Steps, func(s world.Step) bool { return s.Node == x.Name })
	})
	if len(waiting) > 0 && rm.overBudget() {
		ailing := world.Filter(rm.machines, (*machine).ailing)
		rm.hold(world.RemediationBudget, "",
			fmt.Sprintf("no remediation starts while more than %s unhealthy (remediation.maxUnhealthy); the unhealthy machines are %s", isOrAre(rm.maxUnhealthy()), named(ailing)),
			fmt.Sprintf(`Look for what those machines share, such as a switch or a power feed. Set the state of the nodes that are known to be down to "maintenance", or raise remediation.maxUnhealthy to %d.`, len(ailing)))
		return nil
	}
	for _, x := range waiting {
		if problem := rm.startHold(x); problem != nil {
			rm.hold(problem.Code, x.Name, x.detail+"; "+problem.Message, problem.Remedy)
		} else {
			ready = append(ready, firstSteps{x, len(rm.aboard(x)) > 0, rm.newRemediation(x)})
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

func (rm *Machines) warnOfUnknownMachines() {
	const untouched = " Until then, no power is cut."
	if why := rm.nodesUnknown(); why != "" {
		rm.Warn(world.MachineUnknown, "", "the machines' health is unknown: "+why, "Fix the connection to the API server, or correct kubernetes.kubeconfig."+untouched)
		return
	}
	unknown := world.Filter(rm.machines, func(x *machine) bool { return x.health == cluster.HealthUnknown && x.State == schema.StatePresent })
	remedy := "Fix the management host's network, or correct the node's address."
	if rm.Config.Kubernetes != nil {
		remedy = "Check that the node's kubelet has registered under the name that the files give to the node."
	}
	for _, x := range unknown[:min(len(unknown), maxNamed)] {
		rm.Warn(world.MachineUnknown, x.Name, "the machine's health is unknown: "+x.detail, remedy+untouched)
	}
	if len(unknown) > maxNamed {
		rm.Warn(world.MachineUnknown, "", "the health of these machines is unknown too: "+named(unknown[maxNamed:]), remedy+untouched)
	}
}

// warnOfTaints names the Ready Nodes that run no pods, and whose taint no remediation will take off.
func (rm *Machines) warnOfTaints() {
	tainted := world.Filter(rm.machines, func(x *machine) bool {
		return x.health == cluster.Healthy && x.kube != nil && x.kube.OutOfService && !Unfinished(x.record)
	})
	for _, x := range tainted[:min(len(tainted), maxNamed)] {
		rm.Warn(world.MachineOff, x.Name, "the machine's Node is Ready, but is tainted as out of service, so the machine runs no pods",
			fmt.Sprintf("Take the taint off with `kubectl taint node %s node.kubernetes.io/out-of-service-`, or set the state of %s to \"maintenance\".", world.ShellWord(x.Name), x.Name))
	}
}

// warnOfUnfitBMCs warns while the machines are healthy, since their BMCs are otherwise first used in an outage.
func (rm *Machines) warnOfUnfitBMCs() {
	if rm.Observed.Machines == nil {
		return
	}
	unfit := world.Filter(rm.machines, func(x *machine) bool { return rm.Observed.Machines.Unfit[x.Name] != "" })
	if len(unfit) > 0 {
		first := unfit[0].Name
		rm.Warn(world.BMCUnusable, "", fmt.Sprintf("%s could not be power-cycled from this management host. For %s: %s", named(unfit), first, rm.Observed.Machines.Unfit[first]),
			"Fix that fault on the management host, or correct the node's `bmc`.")
	}
}

// startHold says why an unhealthy machine gets no remediation although the budget has room, or is nil.
func (rm *Machines) startHold(x *machine) *world.Problem {
	if problem := rm.machineHold(x); problem != nil {
		return problem
	}
	_, problem := rm.clearPowerOff(x)
	return problem
}

// machineHold says why the machine itself is not power-cycled now, or is nil.
func (rm *Machines) machineHold(x *machine) *world.Problem {
	r, limits := x.record, rm.Config.Remediation
	problem := func(code world.Code, message, remedy string) *world.Problem {
		return &world.Problem{Code: code, Message: message, Remedy: remedy}
	}
	// A port counts as silent only up to the last time that it was tried.
	since, seen := later(rm.rests[x.Name].Ended, rm.nodesKnownAgain), cmp.Or(x.checked, rm.Observed.At)
	// A person's retry overrides all the holds below, except for the time that a machine is given to boot.
	queued := r.Phase == world.PhaseQueued
	if !queued {
		since = later(since, x.since)
	}
	due := since.Add(limits.UnhealthyFor)
	switch cool := r.Since.Add(limits.Cooldown); {
	case x.BMC == nil:
		return problem(world.MachineUnhealthy, "the node has no `bmc`, so Quorate cannot power-cycle the machine", fmt.Sprintf("Repair %s yourself, or give the node a `bmc`. ", x.Name)+leaveAlone)
	case rm.isOwn(x.Name):
		return problem(world.RemediationHeld, "this machine is the management host, which could not switch itself on again", fmt.Sprintf("Repair %s yourself, or run Quorate from another machine. ", x.Name)+leaveAlone)
	case !queued && x.power.Power == world.PowerOff && !r.OwesPower:
		return problem(world.MachineOff, "the machine is switched off, and Quorate did not switch it off, so Quorate leaves it alone", fmt.Sprintf(`Switch %s on, or set its state to "maintenance" or "absent".`, x.Name))
	case !queued && x.kube != nil && x.kube.OutOfService:
		return problem(world.MachineOff, "someone else has tainted the Node as out of service, so Quorate leaves the machine alone", fmt.Sprintf(`Take the taint off, or set the state of %s to "maintenance" or "absent".`, x.Name))
	case seen.Before(due):
		rm.WakeAt(later(due, rm.Observed.At.Add(world.Pace(limits.UnhealthyFor))))
		return problem(world.MachineUnhealthy, fmt.Sprintf("if the machine is still unhealthy at %s (remediation.unhealthyFor), a watcher or the next apply power-cycles it", cluster.Clock(due)), fmt.Sprintf("Wait, or repair %s yourself. ", x.Name)+leaveAlone)
	case r.Phase == world.PhaseEnded && rm.Observed.At.Before(cool):
		rm.WakeAt(cool)
		return problem(world.RemediationHeld, fmt.Sprintf("the machine's last remediation ended at %s, and the next may start at %s (remediation.cooldown)", r.Since.Format(time.RFC3339), cluster.Clock(cool)),
			fmt.Sprintf("Find out why %s keeps failing. To power-cycle the machine sooner, run %s.", x.Name, retryCommand(rm.Cluster, x.Name)))
	}
	return nil
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

// clearPowerOff returns the gate's consent to cutting the machine's power, or else why that is not done now.
func (rm *Machines) clearPowerOff(x *machine) (draft.Clearance, *world.Problem) {
	held := func(message string) (draft.Clearance, *world.Problem) {
		return draft.Clearance{}, &world.Problem{Code: world.RemediationHeld, Message: message, Remedy: fmt.Sprintf("Fix the problems that are reported for the cluster. Quorate then power-cycles %s.", x.Name)}
	}
	switch {
	case rm.Identity == nil || !rm.Writable():
		return held("no power is cut while etcd accepts no writes, since Quorate could not record the remediation")
	case rm.Observed.Control.Stop.On || rm.Operation != nil && !rm.Operation.Is(world.Joining):
		return held("no power is cut while the cluster is being founded, stopped or recovered")
	}
	d := budget.Disruption{Kind: budget.PowerOff, Node: x.Name}
	for _, member := range rm.aboard(x) {
		d.Members = append(d.Members, member.ID)
	}
	c, refusal := rm.Ask(d)
	switch {
	case refusal != nil:
		refusal.Remedy += " Or repair the machine yourself."
		return c, &refusal.Problem
	case c.Waiting != "":
		return held(c.Waiting)
	}
	return c, nil
}

func (rm *Machines) mayCutPower(x *machine) bool {
	_, problem := rm.clearPowerOff(x)
	return problem == nil
}

// firstSteps is the part of a new remediation that must be planned from the observed members.
type firstSteps struct {
	machine *machine
	member  bool
	steps   []world.Step
}

// startRemediations adds the new remediations. A member's machine waits for the membership lane, whose whole forecast is known by now, because
// only one disruption is allowed at a time.
func (rm *Machines) startRemediations(ready []firstSteps) {
	busy := ""
	if i := slices.IndexFunc(rm.Steps, func(s world.Step) bool { return s.Lane() == world.LaneMembership }); i >= 0 {
		busy = strings.TrimSpace(fmt.Sprintf("%s %s", rm.Steps[i].Action, rm.Steps[i].Node))
	}
	for _, first := range ready {
		x := first.machine
		if rm.disrupted != nil {
			busy = "the remediation of " + rm.disrupted.Name
		}
		switch f := rm.Failure(func(f world.Step) bool { return f.Key() == first.steps[0].Key() }); {
		case f != nil:
			rm.Report(rm.FailureProblem(f))
		case first.member && busy != "":
			rm.Block(world.RemediationHeld, x.Name, fmt.Sprintf("%s; the machine runs an etcd member, and %s comes first", x.detail, busy), fmt.Sprintf("You need to do nothing. A watcher or the next apply power-cycles %s afterwards.", x.Name))
		default:
			if rm.Steps = append(rm.Steps, first.steps...); first.member {
				rm.disrupted = x
			}
		}
	}
}
