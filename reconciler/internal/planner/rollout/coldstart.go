package rollout

import (
	"fmt"
	"slices"
	"strings"

	"github.com/quorate/quorate/reconciler/internal/planner/cleanup"
	"github.com/quorate/quorate/reconciler/internal/planner/cluster"
	"github.com/quorate/quorate/reconciler/internal/planner/draft"
	"github.com/quorate/quorate/reconciler/internal/planner/guard"
	"github.com/quorate/quorate/reconciler/internal/planner/preflight"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// saidOf returns a further clause about those members, or "" if there are none.
func saidOf(members []*cluster.Member, one, several string) string {
	switch last := len(members) - 1; last {
	case -1:
		return ""
	case 0:
		return fmt.Sprintf("; %s %s", members[0].Node, one)
	default:
		return fmt.Sprintf("; %s and %s %s", cluster.Nodes(members[:last]), members[last].Node, several)
	}
}

func explainNoQuorum(plan *draft.Plan) {
	voters := plan.Voters()
	// Members that turn Quorate away may well have a quorum. Their refusals are what there is to report.
	if plan.TurnedAway && len(world.Filter(voters, func(x *cluster.Member) bool { return x.Alive })) >= world.Quorum(len(voters)) {
		return
	}
	if plan.Operation.Is(world.Bootstrapping) && !plan.FoundersAsDeclared() {
		plan.Block(world.BootstrapChanged, "", "the members in the files have changed since the bootstrap was begun, and too few of the original members can start",
			fmt.Sprintf("Put the nodes back as they were until the cluster has formed, or start over with %s.", plan.Command("destroy")))
		return
	}
	startOver := ""
	if noDataIsLeft(plan.Cluster) {
		startOver = fmt.Sprintf(" Quorate finds no data and no backup. If you have no copy either, start over with an empty cluster: run %s, and then run %s.", plan.Command("destroy"), plan.Command("apply"))
	}
	if len(voters) == 0 {
		plan.Block(world.QuorumLost, "", fmt.Sprintf("the hosts have the marker of cluster %s, but no host has that cluster's data", plan.Identity.ID),
			fmt.Sprintf("Put the data dirs back, or go back to a snapshot with %s.%s", plan.Command("recover"), startOver))
		return
	}
	states := make([]string, len(voters))
	for i, x := range voters {
		states[i] = fmt.Sprintf("%s is %s", x.Node, plan.DescribeState(x))
	}
	remedy := fmt.Sprintf("Fix whatever keeps those members down or keeps them from reaching each other. Then run %s, which starts the members that are stopped. If the members will not return, or all have new addresses, run %s.", plan.Command("apply"), plan.Command("recover"))
	gone := world.Filter(voters, func(x *cluster.Member) bool { return x.Condition == cluster.Lost })
	if len(voters)-len(gone) < world.Quorum(len(voters)) {
		remedy = fmt.Sprintf("Put back the data dirs of %s as they last were. If you cannot, run %s, which rebuilds the cluster from the freshest data dir or snapshot, and keeps the writes that --force-new-cluster would drop.%s",
			cluster.Nodes(gone), plan.Command("recover"), startOver)
		// The old copies can be accepted only if every data dir was rolled back. Otherwise those members would forget what they have told the others.
		if len(world.Filter(gone, func(x *cluster.Member) bool {
			return plan.Holds(x.DataDir, x) && x.DataDir.Host.Disk.State == world.DiskIntact
		})) == len(voters) {
			remedy = fmt.Sprintf("If all the data dirs were put back to one older copy on purpose, run %s, then run %s, and restart the clients. If they were not, do the following. %s", plan.AcceptCommand(plan.Identity.ID), plan.Command("apply"), remedy)
		}
	}
	lost := fmt.Sprintf("there is no quorum, which takes %d of %s", world.Quorum(len(voters)), world.Count(len(voters), "voter"))
	silent := world.Filter(voters, func(x *cluster.Member) bool { return !x.Alive && !slices.Contains(gone, x) })
	brief := lost + saidOf(gone, "has lost its data", "have lost their data") + saidOf(silent, "does not answer", "do not answer")
	plan.Report(world.Problem{Code: world.QuorumLost, Message: lost + ": " + strings.Join(states, "; "), Brief: brief, Remedy: remedy})
}

// noDataIsLeft reports whether a recovery is known to have nothing to start from. A bucket is not listed for a repair, so it may hold anything.
func noDataIsLeft(cl *cluster.Cluster) bool {
	if b := cl.Observed.Backups; cl.Config.Backup.S3 != nil || b != nil && (b.Unknown != "" || len(b.Standing) > 0 || len(cl.OwnSnapshots()) > 0) {
		return false
	}
	return !slices.ContainsFunc(cl.DataDirs, func(p *cluster.DataDir) bool {
		return cl.Content(p) != cluster.Empty || len(p.Host.Quarantined) > 0
	})
}

// ColdStart starts members only if that brings back a quorum. Otherwise their
// data stays exactly as it is, for whoever recovers from it.
func ColdStart(plan *draft.Plan) {
	if restartLockedOut(plan) || rollBackRunning(plan) {
		return
	}
	voters := plan.Voters()
	up := world.Filter(voters, func(x *cluster.Member) bool {
		return !x.Suspended() && (x.Condition == cluster.Running || x.Condition == cluster.Stuck && x.Alive || x.Alive && plan.CanPutBack(x) && x.DataDir.PutsBack())
	})
	need := world.Quorum(len(voters)) - len(up)

	type start struct {
		member *cluster.Member
		config world.MemberConfig
	}
	var starts, reserves []start
	oneMoved := slices.ContainsFunc(up, plan.Misplaced)
	for _, x := range voters {
		if !CheckStartable(plan, x) {
			continue
		}
		switch config, known := formerConfig(plan.Cluster, x); {
		case x.Fate == cluster.Kept && !x.Moved() && plan.Check(listenProblem(plan.Cluster, x, plan.DeclaredConfig(x))):
			starts = append(starts, start{x, NextConfig(plan, x)})
		case x.Condition == cluster.Fresh:
		case x.Fate == cluster.Kept && !oneMoved && !plan.StartFailed(x) && preflight.LaunchProblem(plan.Cluster, x.Spec) == nil && otherMemberAt(plan.Cluster, x, slices.Concat(x.Spec.Etcd.PeerURLs, x.Spec.Etcd.ClientURLs)) == nil && plan.Check(listenProblem(plan.Cluster, x, plan.DeclaredConfig(x))):
			// A member at a new address still reaches the others, which is
			// enough for raft. Two such members could not reach each other.
			oneMoved = true
			reserves = slices.Insert(reserves, 0, start{x, plan.DeclaredConfig(x)})
		case known && !plan.StartFailed(x) && plan.Check(listenProblem(plan.Cluster, x, config)):
			reserves = append(reserves, start{x, config})
		}
	}
	if len(voters) == 0 || len(starts)+len(reserves) < need {
		explainNoQuorum(plan)
		return
	}
	starts = append(starts, reserves[:max(0, need-len(starts))]...)
	if len(starts) == 0 {
		explainNoQuorum(plan)
		return
	}
	if !checkColdStart(plan) {
		return
	}
	// A predecessor may free an address, so the starts are chosen again in the next round.
	before := len(plan.Steps)
	if stopPredecessors(plan); len(plan.Steps) > before {
		return
	}
	// The members need each other for a quorum, so none starts while another still waits for its host.
	plan.Predicted = plan.Predicted || len(plan.Steps) > 0
	for _, s := range starts {
		StartMember(plan, s.member, s.config)
	}
	plan.PredictColdStart(voters, up)
}

// IDsOf returns the successors' cluster IDs.
func IDsOf(successors []cluster.Successor) []world.ClusterID {
	ids := make([]world.ClusterID, len(successors))
	for i, s := range successors {
		ids[i] = s.ID
	}
	return ids
}

// unreadHosts are the nodes whose hosts cannot be read, and so may hold a recovered cluster. A recovery stops the old member on the host that
// it uses, and replaces the marker there. So an old member that answers, or the old marker, proves that no recovery has used that host.
func unreadHosts(cl *cluster.Cluster) []string {
	var names []string
	for _, p := range cl.DataDirs {
		x, marker := cl.Resident(p), p.Host.Marker
		if !cl.Content(p).Obscure() || !cl.MayHaveMember(p) || marker != nil && marker.Cluster == cl.Identity.ID {
			continue
		}
		if x == nil || !slices.ContainsFunc(cl.ClusterAnswers(), func(s cluster.Answer) bool {
			return s.Cluster == cl.Identity.ID && (slices.Contains(x.PeerURLs, s.URL) || slices.Contains(x.ClientURLs, s.URL))
		}) {
			names = append(names, p.Node)
		}
	}
	return slices.Compact(names)
}

// startsUnseen reports whether a start now would rest on a person's word that there is no successor.
func startsUnseen(cl *cluster.Cluster) bool {
	return !cl.Quorum && !cl.Operation.Is(world.Bootstrapping) && !cl.Operation.Is(world.Recovering) && len(unreadHosts(cl)) > 0
}

// checkUnreadHosts comes before a cold start. While a host cannot be read, no observation tells a dead host from a host on which
// the cluster was recovered, with the other members fenced. Only a person can know, so a watcher blocks, and apply asks or needs the node
// named. A plain --yes is not that knowledge.
func checkUnreadHosts(plan *draft.Plan) bool {
	if !startsUnseen(plan.Cluster) {
		return true
	}
	unread := unreadHosts(plan.Cluster)
	doubt := fmt.Sprintf("the host of %s cannot be read, so the cluster may have been recovered there, and the old members would then take writes beside the new ones", strings.Join(unread, ", "))
	if guard.Forbids("a watcher starts no cluster that may have a successor", plan.Options.Unattended != nil) {
		plan.Block(world.QuorumLost, "", cluster.TooFewRun(plan.Observed.Control.Stop)+", and a watcher does not start them: "+doubt,
			fmt.Sprintf("Bring that host back. Or make sure that nobody has recovered the cluster from another management host, and run %s.", plan.Command("apply")))
		return false
	}
	named := plan.Options.NoSuccessor
	if recovery := plan.Observed.Memory.Recovery; recovery != nil {
		named = slices.Concat(named, recovery.Fenced)
	}
	const otherwise = "If somebody has, use the state folder of that recovery, and leave these members down."
	if plan.Options.Unasked && slices.ContainsFunc(unread, func(node string) bool { return !slices.Contains(named, node) }) {
		plan.Block(world.SuccessorUnknown, "", "no member is started: "+doubt, fmt.Sprintf("Make sure that nobody has recovered the cluster from another management host, and run %s. %s",
			plan.Command("apply", "--yes", "--no-successor", world.ShellWord(strings.Join(unread, ","))), otherwise))
		return false
	}
	plan.Warn(world.SuccessorUnknown, "", doubt, "Go on only if nobody has recovered the cluster from another management host. "+otherwise)
	return true
}

// stopPredecessors comes before a cold start, which would otherwise have the replaced cluster take writes beside this one.
// Their data is set aside only once this cluster has a quorum.
func stopPredecessors(plan *draft.Plan) {
	for _, p := range plan.DataDirs {
		if guard.Forbids("a predecessor is stopped before a cold start", p.Host.Process.Running && plan.Content(p) == cluster.Removed && p.Owner() != plan.Identity.ID) {
			cleanup.StopOldMember(plan, p, plan.DescribeDataDir(p)+", and its member may take writes")
		}
	}
}

// coldStartIntervals is how long a watcher sees the quorum stopped before it starts
// the members. Whoever has stopped them may be about to work on their data.
const coldStartIntervals = 2

// checkColdStart blocks until the quorum has been stopped for long enough, and while only a person may start it.
func checkColdStart(plan *draft.Plan) bool {
	if !checkUnreadHosts(plan) {
		return false
	}
	until := plan.WaitFor(cluster.Concern{Kind: cluster.AllStopped}, coldStartIntervals*plan.Config.Policy.Interval)
	if !until.IsZero() {
		message, remedy := cluster.TooFewRun(plan.Observed.Control.Stop), fmt.Sprintf("To start the members now, run %s.", plan.Command("apply"))
		if plan.Observed.Control.Held() == nil {
			message += "; an active watcher starts the members at " + cluster.Clock(until)
			remedy += fmt.Sprintf(" If they were stopped on purpose, run %s.", plan.Command("pause"))
		}
		plan.Block(world.QuorumLost, "", message, remedy)
	}
	return until.IsZero()
}
