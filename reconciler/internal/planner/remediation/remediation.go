// Package remediation decides which unhealthy machines are power-cycled, and takes each through its phases.
package remediation

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/quorate/quorate/reconciler/internal/planner/cluster"
	"github.com/quorate/quorate/reconciler/internal/planner/draft"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

const leaveAlone = `To have Quorate leave the machine alone, set the node's state to "maintenance".`

// Machines is the planning of all machines in one plan.
type Machines struct {
	*draft.Plan

	machines []*machine
	silences map[string]world.Silence
	rests    map[string]world.Rest
	// nodesUnknownSince and nodesKnownAgain are remembered under the same names.
	nodesUnknownSince, nodesKnownAgain time.Time
	// disrupted is the member's machine that is being remediated, if there is one. It has the one disruption that is allowed at a time.
	disrupted *machine
	// expired are the steps whose phases have just run out, and held what stands in the way of remediations.
	expired []cluster.Failure
	held    []world.Problem
	// ready are the new remediations that only the membership lane may still hold up.
	ready []firstSteps
}

// Follow adds the steps of the remediations that are under way. It must run before any prediction.
func Follow(plan *draft.Plan, res *draft.Result) *Machines {
	all := &Machines{Plan: plan}
	all.ready = all.followRemediations(res)
	return all
}

// DisruptsMember reports whether a member's machine is being remediated, which is the one disruption that is allowed at a time.
func (rm *Machines) DisruptsMember() bool { return rm.disrupted != nil }

// Finish begins new remediations. It must run once the other lanes are planned.
func (rm *Machines) Finish() {
	rm.awaitSubnets()
	rm.startRemediations(rm.ready)
	rm.Blocked = append(rm.Blocked, rm.held...)
}

// followRemediations adds the steps of those that are under way, and returns the
// new ones that only the membership lane may still hold up. It must run before any prediction.
func (rm *Machines) followRemediations(res *draft.Result) []firstSteps {
	if rm.Options.Recovering {
		rm.Warnings = append(rm.Warnings, UnfinishedRemediations(rm.Observed.Memory, "waits for the recovery", "You need to do nothing. A watcher, or the next apply, continues the remediation.")...)
		return nil
	}
	records := maps.Clone(rm.Observed.Memory.Machines)
	if rm.Config.Remediation != nil {
		rm.judgeMachines()
		for _, x := range rm.machines {
			if rm.Identity != nil {
				rm.advance(x)
			}
			delete(records, x.Name)
		}
		res.View.Machines = rm.viewMachines()
	}
	// The records that are left have no node in the files, or the files have no remediation.
	for _, node := range slices.Sorted(maps.Keys(records)) {
		switch {
		case !Unfinished(records[node]):
			delete(records, node)
		case rm.Config.Remediation == nil:
			rm.reportOrphan(node, records[node], "`remediation`")
		default:
			rm.reportOrphan(node, records[node], "this node")
		}
	}
	for _, x := range rm.machines {
		if x.record.Phase != "" {
			records = With(records, x.Name, x.record)
			rm.followRecord(x)
		}
	}
	if len(records) == 0 {
		records = nil
	}
	res.Memory.Machines, res.Expired = records, rm.expired
	res.Memory.Watermarks.Silent, res.Memory.Watermarks.Rested = rm.silences, rm.rests
	res.Memory.Watermarks.NodesUnknownSince, res.Memory.Watermarks.NodesKnownAgain = rm.nodesUnknownSince, rm.nodesKnownAgain
	return rm.candidates()
}

// With sets the node's record, in a map that may be nil.
func With[T world.Remediation | world.Silence | world.Rest](records map[string]T, node string, record T) map[string]T {
	if records == nil {
		records = map[string]T{}
	}
	records[node] = record
	return records
}

func (rm *Machines) followRecord(x *machine) {
	switch r := x.record; {
	case rm.Identity == nil:
	case rm.orphaned(x) != "":
		if Unfinished(r) {
			rm.reportOrphan(x.Name, r, rm.orphaned(x))
		}
	case x.State == schema.StateMaintenance:
		if r.Held {
			rm.hold(world.NodeMaintenance, x.Name, "the machine's remediation is held, since the node is in maintenance"+Leftovers(r), rm.EndMaintenance(x.Name))
		} else if Unfinished(r) {
			rm.Warn(world.NodeMaintenance, x.Name, "the machine stays as its remediation has left it, since the node is in maintenance"+Leftovers(r), rm.EndMaintenance(x.Name))
		}
	case r.Phase.UnderWay():
		rm.goOn(x)
		if len(rm.aboard(x)) > 0 {
			rm.disrupted = x
		}
	default:
		rm.restorePower(x)
		rm.reportFailure(x)
	}
}

// Leftovers says what an unfinished remediation may have left behind.
func Leftovers(r world.Remediation) string {
	var left []string
	if r.OwesPower {
		left = append(left, "the machine may be off")
	}
	switch {
	case r.Released && r.Release == schema.ReleaseTaint:
		left = append(left, "the Node may have the out-of-service taint")
	case r.Released:
		left = append(left, "the Node may have been deleted, with its labels")
	}
	if len(left) == 0 {
		return ""
	}
	return "; " + strings.Join(left, ", and ")
}

// hold records a blocker that outlasts the rounds of the forecast, each of which begins with no blockers.
func (rm *Machines) hold(code world.Code, node, message, remedy string) {
	rm.held = append(rm.held, world.Problem{Code: code, Node: node, Message: message, Remedy: remedy})
}

func (rm *Machines) reportOrphan(node string, r world.Remediation, lack string) {
	rm.hold(world.RemediationOrphaned, node, fmt.Sprintf("the machine's remediation cannot go on, since the files no longer have %s%s", lack, Leftovers(r)),
		fmt.Sprintf("Put %s back in the files until the remediation has ended. Or repair the machine yourself, and run %s.", lack, rm.ForgetCommand(node)))
}

// UnfinishedRemediations reports each unfinished remediation, for a goal that takes none of them further. why completes "its remediation ...".
func UnfinishedRemediations(memory world.Memory, why, remedy string) (problems []world.Problem) {
	for _, node := range slices.Sorted(maps.Keys(memory.Machines)) {
		if r := memory.Machines[node]; Unfinished(r) {
			problems = append(problems, world.Problem{Code: world.RemediationHeld, Node: node, Message: "the machine's remediation " + why + Leftovers(r), Remedy: remedy})
		}
	}
	return problems
}

func retryCommand(cl *cluster.Cluster, node string) string {
	return cl.Command("retry", "--node", world.ShellWord(node))
}

func (rm *Machines) reportFailure(x *machine) {
	r := x.record
	if r.Phase != world.PhaseFailed {
		return
	}
	power := "the power is unknown"
	if x.power.Power != "" {
		power = "the power is " + string(x.power.Power)
	}
	if r.OwesPower = false; x.power.Power == "" && x.record.OwesPower {
		power += ", and may be off"
	}
	rm.hold(world.RemediationFailed, x.Name,
		fmt.Sprintf("the machine's remediation failed at %s, after %s: %s; %s%s", r.Since.Format(time.RFC3339), world.Count(r.Attempt, "attempt"), r.Cause, power, Leftovers(r)),
		fmt.Sprintf("Fix the cause, then run %s. %s", retryCommand(rm.Cluster, x.Name), leaveAlone))
}
