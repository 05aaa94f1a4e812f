package rollout

import (
	"fmt"
	"slices"
	"strings"

	"github.com/quorate/quorate/reconciler/internal/planner/budget"
	"github.com/quorate/quorate/reconciler/internal/planner/clients"
	"github.com/quorate/quorate/reconciler/internal/planner/cluster"
	"github.com/quorate/quorate/reconciler/internal/planner/draft"
	"github.com/quorate/quorate/reconciler/internal/planner/preflight"
	"github.com/quorate/quorate/reconciler/internal/planner/upkeep"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// move gives a member the name and the addresses in the files. The member keeps its ID and its data.
// A change of how the member runs goes along with the same restart.
func move(plan *draft.Plan, x *cluster.Member) bool {
	if x.Moved() && !plan.Check(newURLProblem(plan, x)) || !checkDeclaredAddresses(plan, x) {
		return false
	}
	changes := append(plan.ChangesNeedingRestart(x), plan.Retuning(x)...)
	if !x.Moved() {
		return RestartMember(plan, x, changes)
	}
	// The cluster is told a new address only if the restart that makes the member listen there can follow.
	if len(changes) > 0 {
		if _, allowed := plan.ClearFor(restartOf(plan.Cluster, x)); !allowed {
			return false
		}
	}
	return updatePeerURLs(plan, x, x.Spec.Etcd.PeerURLs, false)
}

// newURLProblem reports another member or cluster at the member's new peer URL, or returns nil.
func newURLProblem(plan *draft.Plan, x *cluster.Member) *world.Problem {
	if other := otherMemberAt(plan.Cluster, x, x.Spec.Etcd.PeerURLs); other != nil {
		return world.NewProblem(world.AddressTaken, x.Node, fmt.Sprintf("this member's new peer URL is already used by member %s (%s)", other.ID, other.Node),
			fmt.Sprintf("Give %s a peer URL that no member has. To swap two members' peer URLs, first move one of the members to a third URL.", x.Node))
	}
	for _, s := range plan.ClusterAnswers() {
		if s.Cluster != plan.Identity.ID && slices.Contains(x.Spec.Etcd.PeerURLs, s.URL) && !foreseesStopOf(plan, s) {
			return world.NewProblem(world.AddressTaken, x.Node, fmt.Sprintf("a member of cluster %s answers at this member's new peer URL, %s", s.Cluster, s.URL),
				fmt.Sprintf("Stop that etcd, or give %s a peer URL that no etcd uses.", x.Node))
		}
	}
	return nil
}

// checkDeclaredAddresses blocks unless the member could run at the addresses in the files.
func checkDeclaredAddresses(plan *draft.Plan, x *cluster.Member) bool {
	return plan.Check(moveProblem(plan.Cluster, x)) && plan.Check(listenProblem(plan.Cluster, x, plan.DeclaredConfig(x))) &&
		plan.Check(clients.SharedPortProblem(plan.Cluster, x))
}

// moveProblem returns why the member cannot be given its declared addresses, or nil.
func moveProblem(cl *cluster.Cluster, x *cluster.Member) *world.Problem {
	want := x.Spec.Etcd.PeerURLs
	if x.DataDir.RunExternally() && !cl.PeerAnswers(want) {
		return world.NewProblem(world.ExternallyRun, x.Node, fmt.Sprintf("the files give this member the peer URL %s, but the member does not answer there, and Quorate does not configure its etcd", cluster.URLs(want)),
			fmt.Sprintf("First make the etcd of %s listen at that URL. Then run %s, which tells the other members.", x.Node, cl.Command("apply")))
	}
	return preflight.CertificateProblem(cl, x.Spec)
}

// otherMemberAt returns the member other than x that the cluster knows by one of those URLs, or nil.
func otherMemberAt(cl *cluster.Cluster, x *cluster.Member, urls []string) *cluster.Member {
	return world.Find(cl.Members, func(o *cluster.Member) bool {
		return o != x && (world.Overlap(o.PeerURLs, urls) || world.Overlap(o.ClientURLs, urls))
	})
}

func updatePeerURLs(plan *draft.Plan, x *cluster.Member, peerURLs []string, rollback bool) bool {
	d := draft.Disruption(budget.Readdress, x)
	d.Undoes = rollback
	c, allowed := plan.ClearFor(d)
	step := world.Step{
		Action: world.MemberUpdate, Node: x.Node, Member: x.ID, Payload: &world.MemberChange{PeerURLs: peerURLs}, Rollback: rollback,
		Reason: fmt.Sprintf("the peer URL becomes %s (was %s)", cluster.URLs(peerURLs), cluster.URLs(x.PeerURLs)), Proof: plan.Proof(nil, 1),
	}
	if rollback {
		step.Reason = fmt.Sprintf("the peer URL is %s again, where the member has listened since its rollback (was %s)", cluster.URLs(peerURLs), cluster.URLs(x.PeerURLs))
	}
	if !allowed || !plan.Add(draft.Cleared(plan.Cluster, step, c)) {
		return false
	}
	x.PredictUpdated(peerURLs)
	return true
}

func restartOf(cl *cluster.Cluster, x *cluster.Member) budget.Disruption {
	d := draft.Disruption(budget.Restart, x)
	d.NoComeback, d.WayBack = preflight.ComebackProblem(cl, x), LastGood(cl, x) != nil || !x.Started()
	d.Dependents = clients.Dependents(cl, x)
	return d
}

// RestartMember restarts the member as the files say, if the gate allows it. changes are the reasons for the restart.
func RestartMember(plan *draft.Plan, x *cluster.Member, changes []string) bool {
	c, allowed := plan.ClearFor(restartOf(plan.Cluster, x))
	if !allowed {
		return false
	}
	before := len(plan.Steps)
	if plan.ChangesVersion(x) && !x.Learner && plan.Check(plan.Withheld(world.EtcdRestart, x.Node)) && !upkeep.SnapshotFirst(plan, "changing the version of "+x.Node, x.Node) {
		return len(plan.Steps) > before
	}
	config := plan.DeclaredConfig(x)
	former := LastGood(plan.Cluster, x)
	if former != nil && !x.Learner {
		config.Pending = &world.PendingConfig{Former: *former}
	}
	step := world.Step{
		Action: world.EtcdRestart, Node: x.Node, Member: x.ID,
		Reason: "for " + strings.Join(changes, " and ") + sideEffects(plan.Cluster, x) + clients.Note(plan.Cluster, x), Join: x.Learner, Waiting: versionWait(plan.Cluster, x),
		Payload: plan.LaunchAt(x, &world.Launch{Config: config}), Proof: plan.Proof(x, 1),
	}
	if step.Host().Former = former; plan.ChangesMinor(x) {
		step.RewriteAt = plan.RewriteAt(x.Spec)
	}
	// Until a learner has announced itself, its log may not say enough to start from.
	if x.Learner && x.Answer == nil && !x.Started() {
		step.Waiting = fmt.Sprintf("%s is %s", x.Node, plan.DescribeState(x))
	}
	if x.Suspended() {
		step.Reason += fmt.Sprintf("; etcd is suspended (process %d), and the restart ends that process", x.DataDir.Host.Process.PID)
	}
	if c.Downtime() {
		step.Reason += draft.DowntimeNote(plan.Cluster)
	} else if plan.Leads(x) && len(plan.Retuning(x)) > 0 {
		step.Reason += "; the member hands over the leadership first"
	}
	if !plan.Add(draft.Cleared(plan.Cluster, step, c)) {
		return false
	}
	plan.PredictRunning(x, config)
	return true
}

// foreseesStopOf reports whether an earlier round of the forecast has stopped the etcd that was sighted at a peer URL.
func foreseesStopOf(plan *draft.Plan, s cluster.Answer) bool {
	return plan.Predicted && slices.ContainsFunc(plan.DataDirs, func(p *cluster.DataDir) bool {
		was := plan.Observed.Hosts[p.HostSpec.Key()]
		return p.Host.Config == nil && was.Process.Running && was.Config != nil && was.Config.Cluster == s.Cluster && slices.Contains(was.Config.PeerURLs, s.URL)
	})
}
