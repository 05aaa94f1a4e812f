package recovery

import (
	"fmt"
	"slices"
	"strings"

	"github.com/quorate/quorate/reconciler/internal/planner/cluster"
	"github.com/quorate/quorate/reconciler/internal/planner/draft"
	"github.com/quorate/quorate/reconciler/internal/planner/explain"
	"github.com/quorate/quorate/reconciler/internal/planner/guard"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// unknownName refuses a name in --fenced or --accept-loss that is no member's, since a typing error would vouch for nothing.
func (r *recovery) unknownName() error {
	var known, accepted []string
	for _, p := range r.DataDirs {
		known = append(known, p.Node)
	}
	for _, x := range r.Members {
		known = append(known, x.Node)
	}
	if stored := r.Observed.Memory.Recovery; stored != nil {
		known = append(known, stored.Fenced...)
		accepted = stored.AcceptedLoss
	}
	slices.Sort(known)
	for _, name := range r.req.Fenced {
		if !slices.Contains(known, name) {
			return fmt.Errorf("--fenced names %q, which neither has nor had a member. Give names from: %s", name, strings.Join(slices.Compact(known), ", "))
		}
	}
	losses := union(append(known, world.LossOfV2, world.LossOfBackups), accepted)
	for _, name := range r.req.AcceptedLoss {
		if !slices.Contains(losses, name) {
			return fmt.Errorf("--accept-loss names %q, which is neither a node nor anything else that a recovery can lose. Give names from: %s", name, strings.Join(losses, ", "))
		}
	}
	return nil
}

// checkNeeded blocks unless a recovery is called for.
func (r *recovery) checkNeeded() bool {
	if r.resumed || r.record.Snapshot != "" || r.Identity == nil {
		return true
	}
	voters := r.Voters()
	need := world.Quorum(len(voters))
	onPurpose := fmt.Sprintf("To go back to older data on purpose, run %s or %s.", r.Command("recover", "--from-snapshot", "FILE"), r.Command("recover", "--at", "TIME"))
	moved := func(x *cluster.Member) bool { return x.Spec != nil && x.Spec.Wanted && x.Moved() }
	whole := world.Filter(voters, func(x *cluster.Member) bool {
		return !x.Suspended() && (x.Condition == cluster.Stopped || x.Condition == cluster.Running || x.Condition == cluster.Stuck && x.Alive)
	})
	// One member at a new address still reaches the others. Two could not reach each other.
	able := world.Filter(whole, func(x *cluster.Member) bool { return !moved(x) })
	if x := world.Find(whole, moved); x != nil {
		able = append(able, x)
	}

	suspended := world.Filter(voters, func(x *cluster.Member) bool { return x.Suspended() && x.Condition == cluster.Running && !moved(x) })

	switch down := world.Filter(able, func(x *cluster.Member) bool { return x.Condition == cluster.Stopped }); {
	case r.Quorum:
		r.Block(world.QuorumAlive, "", fmt.Sprintf("the cluster has a quorum: %s serve, out of %d voters", cluster.Nodes(r.ServingVoters()), len(voters)),
			fmt.Sprintf("Run %s, which repairs members without losing a write. %s", r.Command("apply"), onPurpose))
	case r.TurnedAway && len(world.Filter(voters, func(x *cluster.Member) bool { return x.Alive })) >= need:
		r.Block(world.QuorumAlive, "", "the cluster may have a quorum: enough members run, but they refuse Quorate's connections",
			fmt.Sprintf("Fix the certificate or login problems that %s reports. %s", r.Command("status"), onPurpose))
	case len(able)-len(down) >= need:
		r.Block(world.QuorumAlive, "", fmt.Sprintf("the cluster may have a quorum, or may soon form one: %s are running and have their data", cluster.Nodes(world.Filter(able, func(x *cluster.Member) bool { return x.Condition != cluster.Stopped }))),
			fmt.Sprintf("Fix the network between those members, and from the management host to them. If a member is cut off for good, power its host off and name its node in --fenced. %s", onPurpose))
	case len(able) >= need && r.HeldForRecovery():
		r.Block(world.RecoveryUnneeded, "", fmt.Sprintf("starting %s brings the quorum back, but a recovery was begun and is not recorded in this state folder", cluster.Nodes(down)),
			fmt.Sprintf("Finish the recovery on the management host where it was begun. To give up the recovery, run %s, and then run %s.", r.AcceptCommand(r.Identity.ID), r.Command("apply")))
	case len(able) >= need:
		r.Block(world.RecoveryUnneeded, "", fmt.Sprintf("starting %s brings the quorum back, and loses nothing", cluster.Nodes(down)),
			fmt.Sprintf("Run %s. If a member cannot start from its data, move the folder \"member\" out of its data dir, and run %s again. %s", r.Command("apply"), r.Command("recover"), onPurpose))
	case len(able)+len(suspended) >= need:
		for _, x := range suspended {
			r.Block(world.RecoveryUnneeded, x.Node, fmt.Sprintf("the member's etcd is only suspended, and resuming %s loses nothing", cluster.Nodes(suspended)),
				fmt.Sprintf("%s Then run %s. %s", x.HowToResume(), r.Command("apply"), onPurpose))
		}
	case len(whole) >= need:
		r.Warn(world.RecoveryUnneeded, "", fmt.Sprintf("%s have their data, but cannot find each other at their new addresses", cluster.Nodes(whole)),
			fmt.Sprintf("If the old addresses still work, %s moves the members one at a time, and the cluster keeps its ID.", r.Command("apply")))
		return true
	default:
		return true
	}
	return false
}

// explainFences blocks unless every old member can be stopped, or is vouched for.
func (r *recovery) explainFences() {
	var unfenced []string
	var problems []world.Problem
	demand := func(node, why string) {
		if guard.Forbids("every old member is stopped or fenced", !slices.Contains(r.record.Fenced, node)) {
			unfenced, problems = append(unfenced, node), append(problems, world.Problem{Code: world.FenceNeeded, Node: node, Message: why})
		}
	}
	for _, p := range r.DataDirs {
		if !r.MayHaveMember(p) {
			continue
		}
		if content := r.Content(p); content == cluster.Unknown {
			demand(p.Node, "this node's old member may still run, and may have the newest data: "+r.DescribeDataDir(p))
		} else if content == cluster.Unreadable || content == cluster.NotMounted {
			demand(p.Node, "this node may have the newest data: "+r.DescribeDataDir(p))
		}
	}
	for _, x := range r.Members {
		switch unseen := x.DataDir == nil || r.Content(x.DataDir) == cluster.Unknown; {
		case unseen && x.Alive:
			r.Block(world.FenceBroken, x.Node, fmt.Sprintf("member %s still answers, and Quorate cannot reach its host to stop it", x.ID),
				fmt.Sprintf("Stop the etcd of %s by hand, power its host off, or restore Quorate's access to that host.", x.Node))
		case x.DataDir == nil:
			demand(x.Node, fmt.Sprintf("member %s (%s) may still run, and its host is not known", x.ID, cluster.URLs(x.PeerURLs)))
		}
	}
	for _, p := range problems {
		p.Remedy = fmt.Sprintf("Make the host and the data dir of %s available to Quorate. Or make sure that the etcd of %s is down or cut off from all clients, and run %s.", p.Node, p.Node, r.again(unfenced, nil))
		r.Report(p)
	}
	if r.Identity != nil && len(r.Blocked) == 0 {
		explain.Unstoppable(r.Plan)
	}
}

// explainDataInMemory blocks if stopping a member would end the last copy of some writes, and reports whether it does.
func (r *recovery) explainDataInMemory(source *draft.Candidate) bool {
	x := r.FurthestWithoutData()
	if guard.Requires("a recovery stops no last copy in open files", x == nil) || r.record.Snapshot != "" {
		return false
	}
	// A member that asks for a login does not tell how far it is, since that takes a quorum.
	if source != nil && source.Cluster == r.Identity.ID && x.Answer != nil && source.Index >= x.Applied() {
		return false
	}
	problem := r.Rescue(x)
	problem.Remedy += " To give those writes up, stop this member's etcd yourself, or name an older snapshot."
	r.Report(problem)
	return true
}

// explainFresher blocks a resumed recovery if a host has come back with more than the new cluster was made from.
// Which to keep is a person's choice, since the new cluster may have taken writes of its own.
func (r *recovery) explainFresher(source *draft.Candidate) {
	fresher := r.fresherThan(source)
	if guard.Requires("a resumed recovery stops for a fresher log", fresher == nil) || r.record.Snapshot != "" || !r.seedIsGood() {
		return
	}
	// Whether a member that runs can serve as a damaged log's base shows only once that member is stopped. Members that serve are stopped
	// to find that out only if the loss is accepted.
	mayStop := r.accepts(fresher.Node) || len(r.ServedBy(r.record.From)) == 0
	if damaged(fresher) && mayStop && slices.ContainsFunc(r.DataDirs, func(p *cluster.DataDir) bool { return r.runsOldMember(p) && p.Owner() == r.record.From }) {
		return
	}
	r.Block(world.SourceOutdone, fresher.Node,
		fmt.Sprintf("the new cluster was made from %s, and this node has later writes: %s", source.Path, lead(*fresher, source)),
		fmt.Sprintf("To keep those writes, and give up any that the new cluster has taken, run %s. Then run %s or, if that finds no quorum, %s. To go on without those writes, first %sstop the etcd of %s and run `%s`.",
			r.AcceptCommand(r.record.From), r.Command("apply"), r.Command("recover"), fresher.DataDir.There(), fresher.Node, fresher.DataDir.MoveAside()))
}
