// Package membership decides on the founding of a cluster, and on which members join and leave.
package membership

import (
	"fmt"
	"slices"

	"github.com/quorate/quorate/reconciler/internal/planner/budget"
	"github.com/quorate/quorate/reconciler/internal/planner/cluster"
	"github.com/quorate/quorate/reconciler/internal/planner/draft"
	"github.com/quorate/quorate/reconciler/internal/planner/guard"
	"github.com/quorate/quorate/reconciler/internal/planner/preflight"
	"github.com/quorate/quorate/reconciler/internal/planner/rollout"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// Join adds a learner for the first wanted node that has no member and is ready for one.
func Join(plan *draft.Plan) bool {
	for _, s := range plan.Wanted() {
		if s.Member != nil || s.Disputed || s.JoinsExternally() {
			continue
		}
		if f := joinFailure(plan.Cluster, s.Node); f != nil {
			plan.Report(plan.FailureProblem(f))
			continue
		}
		// The next round makes its host ready. A later node must not overtake it, or the run would join them in another order than the forecast.
		if s.DataDir.BusyRound == plan.Round {
			return true
		}
		if plan.Check(learnersProblem(plan.Cluster, s)) && guard.Requires("a new member's address is free", plan.Check(addressProblem(plan, s))) && guard.Requires("a new member's data dir is empty", checkReadyForMember(plan, s)) && plan.Check(plan.TakenAddress(s.Node, s.DataDir, s.Etcd.PeerURLs, s.Etcd.ClientURLs)) && guard.Requires("members join one at a time", plan.Check(addProblem(plan.Cluster, s))) && addLearner(plan, s) {
			return true
		}
	}
	return false
}

func joinFailure(cl *cluster.Cluster, node string) *cluster.Failure {
	return cl.Failure(func(s world.Step) bool { return s.Join && s.Node == node })
}

// addressProblem reports a member that has, or may have, the peer URL or the data dir of a node that is to join. Otherwise it returns nil.
func addressProblem(plan *draft.Plan, s *cluster.Spec) *world.Problem {
	if x := plan.InTheWay(s); x != nil && x.DataDir != nil && x.DataDir != s.DataDir && plan.Holds(s.DataDir, x) {
		own := x.DataDir.HostSpec
		return world.NewProblem(world.DataDirCopy, s.Node,
			fmt.Sprintf("%s holds a copy of the data of %s (member %s), as on a machine that was cloned; the original is %s",
				s.HostSpec.Path(s.HostSpec.DataDir), x.Node, x.ID, own.Path(own.DataDir)),
			fmt.Sprintf("Leave %s as it is. To have %s join as a new member, %sstop any etcd that uses the copy and run `%s`.", x.Node, s.Node, s.DataDir.There(), s.DataDir.MoveAside()))
	} else if x != nil {
		return world.NewProblem(world.AddressTaken, s.Node,
			fmt.Sprintf("this node cannot join while member %s (%s) has the same peer URL or the same data dir", x.ID, x.Node),
			fmt.Sprintf("Give %s a port and a data dir of its own, or retire %s first.", s.Node, x.Node))
	}
	// The etcd that answered is no obstacle if it is that of a member which the forecast has since moved or removed.
	left := plan.Predicted && slices.ContainsFunc(plan.Roster(), func(x world.Member) bool { return world.Overlap(x.PeerURLs, s.Etcd.PeerURLs) })
	if left || s.JoinsExternally() || !plan.PeerAnswers(s.Etcd.PeerURLs) {
		return nil
	}
	x := world.Find(plan.Members, func(o *cluster.Member) bool {
		return o.Alive && o.DataDir != nil && plan.Content(o.DataDir) == cluster.Unknown && !plan.PeerAnswers(o.PeerURLs)
	})
	if x != nil {
		return world.NewProblem(world.AddressTaken, s.Node, fmt.Sprintf("an etcd already answers at this node's peer URL; it may be the etcd of %s, which does not answer at its own peer URL", x.Node),
			fmt.Sprintf("Fix the problems that are reported for %s, or give %s ports that no etcd uses.", x.Node, s.Node))
	}
	return nil
}

// learnersProblem returns a problem if the cluster is too old to have learners. Such an etcd ignores the request for a learner, and adds a voter.
func learnersProblem(cl *cluster.Cluster, s *cluster.Spec) *world.Problem {
	version := preflight.ClusterMinor(cl)
	// The forecast of a cold start may not know the version yet. A member that serves always tells its version.
	if version == 0 && len(cl.ServedBy(cl.Identity.ID)) == 0 {
		return nil
	}
	if version < preflight.OldestMinor {
		return world.NewProblem(world.NoLearners, s.Node, fmt.Sprintf("this node cannot join: etcd 3.%d has no learners, and a voter that fails to start can cost the quorum", version),
			fmt.Sprintf(`Upgrade the cluster to etcd 3.4, or add the member yourself and set etcd.join of %s to "external".`, s.Node))
	}
	return nil
}

// checkReadyForMember blocks unless a new member could start on the node's host now.
func checkReadyForMember(plan *draft.Plan, s *cluster.Spec) bool {
	if !plan.Check(plan.Obstacle(s.DataDir)) {
		return false
	}
	if p := s.DataDir; plan.Content(p) == cluster.Empty && p.Host.Process.Running {
		plan.Block(world.ProcessUnknown, s.Node, fmt.Sprintf("%s, but an etcd still runs from that folder", plan.DescribeDataDir(p)), fmt.Sprintf("If that etcd's data was deleted on purpose, %sstop and disable that etcd.", p.There()))
	}
	// Anything else in the dir is waiting for a cleanup, which reports its own failure.
	return plan.Check(preflight.LaunchProblem(plan.Cluster, s)) && plan.Content(s.DataDir) == cluster.Empty && !s.DataDir.Host.Process.Running && plan.Check(preflight.CertificateProblem(plan.Cluster, s))
}

// addProblem returns why the cluster cannot take a learner now, or nil. It follows etcd's strict reconfiguration check, on better evidence than etcd has.
func addProblem(cl *cluster.Cluster, s *cluster.Spec) *world.Problem {
	if x := world.Find(cl.Members, func(x *cluster.Member) bool { return x.Learner }); x != nil {
		return world.NewProblem(world.JoinRefused, s.Node, fmt.Sprintf("this node cannot join while %s is a learner, since members join one at a time", x.Node),
			fmt.Sprintf("Fix the problems that are reported for %s.", x.Node))
	}
	if need := neededForAdd(cl); len(cl.ServingVoters()) < need {
		away := world.Filter(cl.Voters(), func(x *cluster.Member) bool { return !x.Serving })
		down := cluster.Nodes(away)
		return world.NewProblem(world.JoinRefused, s.Node,
			fmt.Sprintf("etcd accepts a new member only while %d of its %d voters are up, and these voters are not serving: %s", need, len(cl.Voters()), down),
			budget.BringBack(down, !slices.ContainsFunc(away, func(x *cluster.Member) bool { return !cl.InMaintenance[x.Node] })))
	}
	return unprovenCertificate(cl, s.Node)
}

// unprovenCertificate reports a voter whose new certificate the forecast could not take back, or returns nil.
// A new voter could refuse that certificate, and the larger quorum may need both members.
func unprovenCertificate(cl *cluster.Cluster, joining string) *world.Problem {
	x := world.Find(cl.ServingVoters(), func(x *cluster.Member) bool { return x.DataDir.HasUnprovenCertificate() })
	if x == nil {
		return nil
	}
	return world.NewProblem(world.RollStopped, joining, fmt.Sprintf("this node must wait to join, because the new certificate of %s has been neither proved nor rolled back", x.Node),
		fmt.Sprintf("Fix the problems that are reported for %s.", x.Node))
}

func neededForAdd(cl *cluster.Cluster) int {
	voters := len(cl.Voters())
	if voters == 1 || preflight.ClusterMinor(cl) == preflight.OldestMinor {
		return voters
	}
	return world.Quorum(voters + 1)
}

func addLearner(plan *draft.Plan, s *cluster.Spec) bool {
	if !plan.Add(world.Step{
		Action: world.MemberAdd, Node: s.Node, Join: true, RewriteAt: plan.RewriteAt(s),
		Reason: "as a learner at " + cluster.URLs(s.Etcd.PeerURLs), Payload: &world.MemberChange{PeerURLs: s.Etcd.PeerURLs}, Proof: plan.Proof(nil, neededForAdd(plan.Cluster)),
	}) {
		return false
	}
	plan.PredictAdded(s)
	return true
}

// FinishJoin takes a wanted learner one step further, whoever added it.
func FinishJoin(plan *draft.Plan) bool {
	for _, x := range plan.Members {
		if !x.Learner || x.Fate != cluster.Kept || plan.Joining(x) {
			continue
		}
		switch f := joinFailure(plan.Cluster, x.Node); {
		case f != nil:
			plan.Report(plan.FailureProblem(f))
		case x.Moved():
		case x.Condition == cluster.Running && x.KeepsFirstStart():
			if rollout.RestartMember(plan, x, []string{cluster.LastingConfiguration}) {
				return true
			}
		// The learner gets no vote until it has been restarted at the address where the others look for it.
		case len(plan.ChangesNeedingRestart(x)) > 0:
		case x.Condition == cluster.Running || x.Condition == cluster.Fresh && x.DataDir.RunExternally():
			if plan.Check(unprovenCertificate(plan.Cluster, x.Node)) && promote(plan, x) {
				return true
			}
		case rollout.CheckStartable(plan, x) && rollout.StartMember(plan, x, plan.DeclaredConfig(x)):
			return true
		}
	}
	return false
}

func promote(plan *draft.Plan, x *cluster.Member) bool {
	voters := len(plan.Voters()) + 1
	step := world.Step{
		Action: world.MemberPromote, Node: x.Node, Member: x.ID, Join: true,
		Reason: "once caught up; " + thenTolerates(len(plan.ServingVoters())+1-world.Quorum(voters)),
		Proof:  plan.Proof(x, world.Quorum(voters-1)),
	}
	// If the larger quorum can spare no voter, the promotion waits for the next observation, which shows whether a voter's change of certificate has worked.
	if guard.Forbids("a promotion waits for a change of certificate", len(plan.ServingVoters())+1 <= world.Quorum(voters)) && slices.ContainsFunc(plan.Steps, func(s world.Step) bool {
		return s.Due && s.Waiting == "" && s.Node != x.Node && (s.Action == world.CertificateIssue || s.Action == world.CertificateRestore)
	}) {
		plan.Predicted = true
	}
	// etcd would promote a learner that is dead, or that serves no clients.
	switch fault := plan.LinkFault(x); {
	case guard.Forbids("only a learner that answers is promoted", x.Answer == nil):
		step.Waiting = fmt.Sprintf("%s is %s", x.Node, plan.DescribeState(x))
	case guard.Forbids("a learner is promoted once its peers reach it", fault != nil):
		step.Waiting = fault.String()
		if voters := plan.ServedBy(plan.Identity.ID); len(voters) > 0 && x.Applied() < voters[0].Applied {
			step.Waiting += fmt.Sprintf(", and the learner has applied entry %d of %d", x.Applied(), voters[0].Applied)
		}
	case x.Pending.State == cluster.PendingFailed:
		step.Waiting = x.Pending.Detail
	case x.Pending.State == cluster.PendingUnproven:
		step = draft.Cleared(plan.Cluster, step, draft.Clearance{Waiting: x.Pending.Detail})
	default:
		step.Progress = x.Applied()
	}
	if !plan.Add(step) {
		return false
	}
	x.PredictPromoted()
	return true
}

func thenTolerates(failures int) string {
	return fmt.Sprintf("then tolerates %s", world.Count(failures, "failure"))
}
