package planner

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

const leaveAlone = `To have it left alone, set its state to "maintenance".`

// followRemediations adds the steps of those that are under way, and returns the
// new ones that only the membership lane may still hold up. It must run before any prediction.
func (m *model) followRemediations(res *Result) []firstSteps {
	if m.opts.recovering {
		m.warnings = append(m.warnings, UnfinishedRemediations(m.obs.Memory, "waits for the recovery", "Nothing: watch, or the next apply, goes on with it.")...)
		return nil
	}
	records := maps.Clone(m.obs.Memory.Machines)
	if m.cfg.Remediation != nil {
		m.judgeMachines()
		for _, x := range m.machines {
			if m.identity != nil {
				m.advance(x)
			}
			delete(records, x.Name)
		}
		res.View.Machines = m.viewMachines()
	}
	// What is left has no node in the files, or they have no remediation.
	for _, node := range slices.Sorted(maps.Keys(records)) {
		switch {
		case !unfinished(records[node]):
			delete(records, node)
		case m.cfg.Remediation == nil:
			m.reportOrphan(node, records[node], "`remediation`")
		default:
			m.reportOrphan(node, records[node], "its node")
		}
	}
	for _, x := range m.machines {
		if x.record.Phase != "" {
			records = with(records, x.Name, x.record)
			m.follow(x)
		}
	}
	if len(records) == 0 {
		records = nil
	}
	res.Memory.Machines, res.Expired = records, m.expired
	res.Memory.Marks.Silent, res.Memory.Marks.Rested = m.silences, m.rests
	res.Memory.Marks.BlindSince, res.Memory.Marks.Sighted = m.blindSince, m.sighted
	return m.candidates()
}

func with[T world.Remediation | world.Silence | world.Rest](records map[string]T, node string, record T) map[string]T {
	if records == nil {
		records = map[string]T{}
	}
	records[node] = record
	return records
}

func (m *model) follow(x *machine) {
	switch r := x.record; {
	case m.identity == nil:
	case m.orphaned(x) != "":
		if unfinished(r) {
			m.reportOrphan(x.Name, r, m.orphaned(x))
		}
	case x.State == schema.StateMaintenance:
		if r.Held {
			m.hold(world.NodeMaintenance, x.Name, "its remediation is held, since the node is in maintenance"+leftovers(r), endMaintenance)
		} else if unfinished(r) {
			m.warn(world.NodeMaintenance, x.Name, "what its remediation has left stays as it is, since the node is in maintenance"+leftovers(r), endMaintenance)
		}
	case r.Phase.UnderWay():
		m.goOn(x)
		if len(m.aboard(x)) > 0 {
			m.fenced = x
		}
	default:
		m.restorePower(x)
		m.reportFailure(x)
	}
}

// leftovers says what an unfinished remediation may have left behind.
func leftovers(r world.Remediation) string {
	var left []string
	if r.OwesPower {
		left = append(left, "the machine may be off")
	}
	switch {
	case r.Released && r.Release == schema.ReleaseTaint:
		left = append(left, "its Node may have the out-of-service taint")
	case r.Released:
		left = append(left, "its Node may have been deleted, with its labels")
	}
	if len(left) == 0 {
		return ""
	}
	return "; " + strings.Join(left, ", and ")
}

// hold is block for what the rounds of the forecast do not change.
func (m *model) hold(code world.Code, node, message, remedy string) {
	m.held = append(m.held, world.Problem{Code: code, Node: node, Message: message, Remedy: remedy})
}

func (m *model) reportOrphan(node string, r world.Remediation, lack string) {
	m.hold(world.RemediationOrphaned, node, fmt.Sprintf("its remediation cannot go on, since the files no longer have %s%s", lack, leftovers(r)),
		fmt.Sprintf("Put that back until it has ended. Or see to the machine yourself, and run %s.", m.forgetCommand(node)))
}

// UnfinishedRemediations is for whatever takes none of them further. why completes "its remediation ...".
func UnfinishedRemediations(memory world.Memory, why, remedy string) (problems []world.Problem) {
	for _, node := range slices.Sorted(maps.Keys(memory.Machines)) {
		if r := memory.Machines[node]; unfinished(r) {
			problems = append(problems, world.Problem{Code: world.RemediationHeld, Node: node, Message: "its remediation " + why + leftovers(r), Remedy: remedy})
		}
	}
	return problems
}

func (m *model) retryCommand(node string) string {
	return m.command("retry", "--node", world.ShellWord(node))
}

func (m *model) reportFailure(x *machine) {
	r := x.record
	if r.Phase != world.PhaseFailed {
		return
	}
	power := "its power is unknown"
	if x.power.Power != "" {
		power = "its power is " + string(x.power.Power)
	}
	if r.OwesPower = false; x.power.Power == "" && x.record.OwesPower {
		power += ", and may be off"
	}
	m.hold(world.RemediationFailed, x.Name,
		fmt.Sprintf("its remediation failed at %s, after %s: %s; %s%s", r.Since.Format(time.RFC3339), world.Count(r.Attempt, "attempt"), r.Cause, power, leftovers(r)),
		fmt.Sprintf("Mend the cause, then run %s. %s", m.retryCommand(x.Name), leaveAlone))
}
