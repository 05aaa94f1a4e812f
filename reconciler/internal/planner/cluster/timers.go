package cluster

import (
	"fmt"
	"time"

	"github.com/quorate/quorate/reconciler/internal/planner/guard"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// WaitFor notes a concern, and returns when it will have lasted that long, or the zero time if it has.
func (cl *Cluster) WaitFor(c Concern, length time.Duration) time.Time {
	if cl.Options.Unattended == nil {
		return time.Time{}
	}
	since, known := cl.Options.Unattended.Since[c]
	if !known {
		since = cl.Observed.At
	}
	cl.Concerns[c] = since
	if until := since.Add(length); until.After(cl.Observed.At) {
		cl.WakeAt(until)
		return until
	}
	return time.Time{}
}

// WakeAt notes a time at which the plan changes without any new event, so that a watcher plans again then.
func (cl *Cluster) WakeAt(at time.Time) {
	if cl.Wake.IsZero() || at.Before(cl.Wake) {
		cl.Wake = at
	}
}

// PruneAt says when something that is missing from the files is pruned, and is "" once it may be.
func (cl *Cluster) PruneAt(c Concern) string {
	if u := cl.Options.Unattended; u != nil && u.Doubtful {
		return "a watcher prunes nothing while the newest files cannot be used"
	}
	if until := cl.WaitFor(c, cl.Config.Policy.PruneAfter); !until.IsZero() {
		return fmt.Sprintf("an active watcher prunes it at %s (policy.pruneAfter)", Clock(until))
	}
	return ""
}

// Clock formats a time for a message. It rounds up, so that the time named is never too early.
func Clock(at time.Time) string {
	return at.Add(time.Second - 1).UTC().Format(time.RFC3339)
}

// Withheld returns why a step of that kind is not taken on the node, or nil.
func (cl *Cluster) Withheld(action world.Action, node string) *world.Problem {
	if guard.Forbids("maintenance is left alone", cl.InMaintenance[node]) {
		return &world.Problem{Code: world.NodeMaintenance, Node: node, Message: fmt.Sprintf("the step %s is held back, since the node is in maintenance", action), Remedy: cl.EndMaintenance(node)}
	}
	if action == world.EtcdStart {
		if problem := cl.strayCommand(node); problem != nil {
			return problem
		}
	}
	if problem := cl.IssuerProblem(); problem != nil && action == world.CertificateIssue {
		return problem
	}
	if problem, waits := cl.Broken[node]; waits && action != world.CertificateIssue && action != world.CertificateRestore {
		return new(problem)
	}
	if cl.Options.Unattended == nil {
		return nil
	}
	undoing := cl.Options.Unattended.Undone[Repair{action, node}]
	if !undoing.Until.After(cl.Observed.At) {
		return nil
	}
	cl.WakeAt(undoing.Until)
	remedy := fmt.Sprintf("Find the program or person that undoes this step on %s, and stop them from doing so.", node)
	if action == world.EtcdStart {
		remedy = fmt.Sprintf("Read the etcd log of %s to see why etcd exits, or find out what stops it.", node)
	}
	return &world.Problem{
		Code: world.RepairUndone, Node: node, Message: fmt.Sprintf("%s %s", action, undoing.Describe()),
		Remedy: remedy + ` To keep watch off the node, set its state to "maintenance".`,
	}
}

// Describe completes a sentence that begins with the step's action.
func (u Undoing) Describe() string {
	return fmt.Sprintf("was done %d times, and something undid it each time; the watcher tries again at %s", u.Times, Clock(u.Until))
}
