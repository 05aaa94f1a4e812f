package draft

import (
	"fmt"
	"slices"

	"github.com/quorate/quorate/reconciler/internal/planner/budget"
	"github.com/quorate/quorate/reconciler/internal/planner/cluster"
	"github.com/quorate/quorate/reconciler/internal/planner/guard"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// Budget describes the cluster to the gate, as far as the forecast has come.
func (plan *Plan) Budget() budget.Budget {
	members := make([]budget.Member, len(plan.Members))
	for i, x := range plan.Members {
		members[i] = budget.Member{
			ID: x.ID, Node: x.Node, Learner: x.Learner, Serving: x.Serving, Maintenance: plan.InMaintenance[x.Node],
			DataOnlyOpen: plan.RunsWithoutData(x), Open: plan.openChange(x),
		}
	}
	for _, link := range plan.BrokenLinks(plan.ServingVoters()) {
		from := &members[slices.Index(plan.Members, link.From)]
		from.Unreached = append(from.Unreached, link.To.ID)
	}
	return budget.Budget{Members: members, Quorum: plan.Quorum, TurnedAway: plan.TurnedAway, Unattended: plan.Options.Unattended != nil, Target: plan.Options.Target}
}

// openChange returns what keeps the last disruption of a serving voter from being over, or nil.
// A voter that does not serve needs no such entry, since the gate does not count on it.
func (plan *Plan) openChange(x *cluster.Member) *budget.OpenChange {
	switch {
	case !x.Serving:
	case x.Pending.State == cluster.PendingFailed || x.Pending.State == cluster.PendingWithdrawn || x.Pending.State == cluster.PendingInconclusive:
		return &budget.OpenChange{Detail: x.Pending.Detail, Failed: true}
	// The forecast takes it that the member proves itself within a round.
	case x.Pending.State == cluster.PendingUnproven && plan.Round == 1:
		return &budget.OpenChange{Detail: x.Pending.Detail}
	case plan.certificateOpen(x) != nil:
		return plan.certificateOpen(x)
	case plan.DefragOpen(x, cluster.DefragOnset):
		return &budget.OpenChange{Detail: x.Node + " was asked to defragment, and may not have finished"}
	}
	return nil
}

// Disruption describes a disruption of one member to the gate.
func Disruption(kind budget.Kind, x *cluster.Member) budget.Disruption {
	return budget.Disruption{Kind: kind, Node: x.Node, Members: []world.MemberID{x.ID}}
}

// Clearance is the gate's consent to a step that may enter the plan. A step that has to wait gets no grant until its wait is over.
type Clearance struct {
	budget.Grant
	Waiting string
}

// Ask puts a disruption to the gate, and returns the refusal unless that ends by itself.
func (plan *Plan) Ask(d budget.Disruption) (Clearance, *budget.Refusal) {
	grant, refusal := plan.Budget().Allow(d)
	if refusal != nil && refusal.Passing {
		return Clearance{grant, refusal.Message}, nil
	}
	return Clearance{Grant: grant}, refusal
}

// ClearFor is Ask, and records a refusal as a blocker.
func (plan *Plan) ClearFor(d budget.Disruption) (Clearance, bool) {
	c, refusal := plan.Ask(d)
	if refusal != nil {
		plan.Report(refusal.Problem)
	}
	return c, refusal == nil
}

// Cleared returns the step with the gate's decision in it.
func Cleared(cl *cluster.Cluster, step world.Step, c Clearance) world.Step {
	if step.Grant, step.Downtime = c.Grant, c.Downtime(); step.Downtime && step.Proof != nil {
		step.Proof = cl.Proof(nil, 1)
	}
	if c.Waiting != "" {
		// An open change has a deadline of its own, so the wait for it always counts as progress.
		step.Waiting, step.Progress = c.Waiting, uint64(cl.Observed.At.UnixNano()) //nolint:gosec // The time is after 1970.
	}
	return step
}

// StopForShutdown adds the stop of a data dir's etcd, for a command with which a person has asked for the whole cluster to stop.
func (plan *Plan) StopForShutdown(p *cluster.DataDir, change *world.HostChange, reason string) bool {
	c, allowed := plan.ClearFor(budget.Disruption{Kind: budget.Shutdown, Node: p.Node})
	return allowed && plan.Add(Cleared(plan.Cluster, world.Step{Action: world.EtcdStop, Node: p.Node, Reason: reason, Payload: change}, c))
}

// DowntimeNote is added to the reason of a step during which the cluster does not serve.
func DowntimeNote(cl *cluster.Cluster) string {
	return fmt.Sprintf("; with %s, the cluster is down meanwhile", world.Count(len(cl.Voters()), "voter"))
}

// IfSpared returns advice that has a person stop the member, if the gate allows that stop in the cluster
// as it was observed. Otherwise it says why the member must stay up.
func (plan *Plan) IfSpared(x *cluster.Member, advice string) string {
	b := plan.observedBudget
	b.Unattended = false
	d := Disruption(budget.Restart, x)
	d.WayBack = true
	switch grant, refusal := b.Allow(d); {
	case !x.Alive && x.Condition != cluster.Running:
		return advice
	case !b.Quorum:
		return fmt.Sprintf("Do not stop %s while the cluster has no quorum.", x.Node)
	case guard.Forbids("a remedy passes the gate", refusal != nil):
		return fmt.Sprintf("Do not stop %s now: %s.", x.Node, refusal.Message)
	case grant.Downtime():
		return advice + " The cluster is down meanwhile, since its quorum needs every voter."
	}
	return advice
}

// certificateOpen tells the gate of a member whose new certificate has yet to be proved, or taken back.
func (plan *Plan) certificateOpen(x *cluster.Member) *budget.OpenChange {
	if x.DataDir == nil || x.DataDir.Certificates == (world.MemberCertificates{}) {
		return nil
	}
	if x.DataDir.HasUnprovenCertificate() {
		return &budget.OpenChange{Detail: "the new certificate of " + x.Node + " has been neither proved nor rolled back", Failed: true}
	}
	// The forecast takes it that a certificate is proved within its round.
	if guard.Forbids("nothing is disrupted beside a new certificate", plan.Round == 1 && slices.ContainsFunc(plan.Steps, func(s world.Step) bool {
		return s.Node == x.Node && s.Waiting == "" && (s.Action == world.CertificateRestore || s.Action == world.CertificateIssue && s.Requests()[0].InUse)
	})) {
		return &budget.OpenChange{Detail: "the certificate of " + x.Node + " is being replaced"}
	}
	return nil
}
