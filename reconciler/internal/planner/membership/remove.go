package membership

import (
	"fmt"
	"slices"

	"github.com/quorate/quorate/reconciler/internal/planner/budget"
	"github.com/quorate/quorate/reconciler/internal/planner/clients"
	"github.com/quorate/quorate/reconciler/internal/planner/cluster"
	"github.com/quorate/quorate/reconciler/internal/planner/draft"
	"github.com/quorate/quorate/reconciler/internal/planner/guard"
	"github.com/quorate/quorate/reconciler/internal/planner/preflight"
	"github.com/quorate/quorate/reconciler/internal/planner/upkeep"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// RemoveCorrupt removes a member that the files retire while a CORRUPT alarm stands, since that is the alarm's remedy. It need not be the
// member that the alarm names, because a leader whose own data is wrong blames the others.
func RemoveCorrupt(plan *draft.Plan) bool {
	if !plan.Alarmed(cluster.AlarmCorrupt) {
		return false
	}
	return slices.ContainsFunc(plan.Members, func(x *cluster.Member) bool {
		why := whyRemove(plan.Cluster, x)
		return x.Fate == cluster.Retired && x.Spec != nil && why != "" && (!x.Serving || checkRemoval(plan, x) && checkSizeWithout(plan, x)) && removeMember(plan, x, why)
	})
}

// ClearWayToSpace removes dead members and finishes a join under NOSPACE. Both remedies of that alarm need every member to serve.
func ClearWayToSpace(plan *draft.Plan) bool {
	return !plan.Alarmed(cluster.AlarmCorrupt) && (RemoveDead(plan) || FinishJoin(plan))
}

// ReplaceOpenData removes a member whose files were deleted and are not put back, so that it is replaced. It comes before a rollout, which
// should not rest on such a member.
func ReplaceOpenData(plan *draft.Plan) bool {
	for _, x := range plan.ServingVoters() {
		if why := whyRemove(plan.Cluster, x); why != "" && x.Fate == cluster.Kept && x.OpenFiles() != nil && removeServing(plan, x, why) {
			return true
		}
	}
	return false
}

// RemoveDead removes a member that must go and adds nothing to the quorum. etcd accepts no new member while such a member is listed.
func RemoveDead(plan *draft.Plan) bool {
	for _, x := range plan.Members {
		if why := whyRemove(plan.Cluster, x); why != "" && !x.Serving && removeMember(plan, x, why) {
			return true
		}
	}
	return false
}

// RemoveLive removes a serving voter, once every replacement that can join has.
func RemoveLive(plan *draft.Plan) bool {
	for _, x := range plan.ServingVoters() {
		if why := whyRemove(plan.Cluster, x); why != "" && removeServing(plan, x, why) {
			return true
		}
	}
	return false
}

func removeServing(plan *draft.Plan, x *cluster.Member, why string) bool {
	return checkRemoval(plan, x) && plan.Check(plan.Withheld(world.MemberRemove, x.Node)) && guard.Requires("a live member outlasts its replacement's join", checkSizeWithout(plan, x)) && removeMember(plan, x, why)
}

// whyRemove gives the reason to remove the member, or "" if the member stays.
func whyRemove(cl *cluster.Cluster, x *cluster.Member) string {
	switch {
	case cl.RepairsInPlace(x):
		return ""
	case x.Fate == cluster.Kept && x.Condition == cluster.Lost:
		return x.Trouble
	case cl.Joining(x):
		return ""
	case x.Fate == cluster.Kept && x.Condition == cluster.Fresh && x.Moved():
		return "the member never started, and its node has another peer URL now"
	case x.Fate == cluster.Kept && cl.OwnLearner(x) && joinFailure(cl, x.Node) != nil:
		return "the join failed, so the learner is withdrawn"
	case x.Fate != cluster.Retired:
		return ""
	}
	why := "retired"
	if x.Spec == nil {
		why = "missing from the files"
	}
	if !x.Alive {
		why += " and not answering"
	}
	return why
}

// checkRemoval blocks unless the gate allows the member's removal. It leaves the clients out, which have nowhere to go until the replacement has joined.
func checkRemoval(plan *draft.Plan, x *cluster.Member) bool {
	_, allowed := clearRemoval(plan, x, nil)
	return allowed
}

func clearRemoval(plan *draft.Plan, x *cluster.Member, dependents []budget.Dependent) (draft.Clearance, bool) {
	if !x.Learner && len(plan.Voters()) == 1 {
		remedy := "Declare another node, with a port and a data dir of its own, and fix whatever keeps that node from joining."
		if x.Fate == cluster.Retired {
			remedy += fmt.Sprintf(" To take the cluster down, run %s.", plan.Command("destroy"))
		}
		plan.Block(world.LastMember, x.Node, fmt.Sprintf("this member should be removed (%s), but stays because it is the only voter", whyRemove(plan.Cluster, x)), remedy)
		return draft.Clearance{}, false
	}
	d := draft.Disruption(budget.Remove, x)
	d.Dependents = dependents
	return plan.ClearFor(d)
}

// checkSizeWithout blocks the removal of a working voter until the cluster has its declared size without that voter.
// The exception is a voter whose own address or data dir is needed by its replacement.
func checkSizeWithout(plan *draft.Plan, x *cluster.Member) bool {
	voters, wanted := len(plan.Voters()), plan.Wanted()
	if voters > len(wanted) {
		return true
	}
	waiting := world.Filter(wanted, func(s *cluster.Spec) bool { return s.Member == nil || s.Member.Learner || s.Member == x })
	if voters == len(wanted) && slices.ContainsFunc(waiting, func(s *cluster.Spec) bool {
		return (s.Member == x || plan.InTheWay(s) == x) && plan.Obstacle(s.DataDir) == nil && checkReplacement(plan, s)
	}) {
		return true
	}
	if len(waiting) == 0 {
		return true
	}
	plan.Block(world.ReplacementPending, x.Node, fmt.Sprintf("this member stays until %s has joined", waiting[0].Node),
		fmt.Sprintf("Fix the problems that are reported for %s, or take %s out of the files.", waiting[0].Node, waiting[0].Node))
	return false
}

// checkReplacement blocks unless only the member that it replaces keeps the node from joining.
func checkReplacement(plan *draft.Plan, s *cluster.Spec) bool {
	if s.Maintenance {
		return false
	}
	return s.JoinsExternally() || plan.Check(learnersProblem(plan.Cluster, s)) && plan.Check(preflight.LaunchProblem(plan.Cluster, s)) && (s.HostSpec.TLS.Issued || plan.Check(preflight.CertificateProblem(plan.Cluster, s)))
}

func removeMember(plan *draft.Plan, x *cluster.Member, why string) bool {
	c, allowed := clearRemoval(plan, x, clients.Dependents(plan.Cluster, x))
	if !allowed {
		return false
	}
	// Taking out a member whose data is lost or corrupt is a repair, which no snapshot may hold up.
	if x.Serving && x.Condition != cluster.Lost && !plan.IsSuspect(x) && !upkeep.SnapshotFirst(plan, "removing "+x.Node, x.Node) {
		return false
	}
	if !plan.Add(draft.Cleared(plan.Cluster, world.Step{
		Action: world.MemberRemove, Node: x.Node, Member: x.ID,
		NeedsConsent: !plan.OwnLearner(x), Reason: fmt.Sprintf("%s (ID %s)%s", why, x.ID, clients.Note(plan.Cluster, x)), Proof: plan.Proof(x, 1),
	}, c)) {
		return false
	}
	plan.PredictRemoved(x)
	return true
}

// NoteBroken finds the nodes whose replacement must wait. It must run before any prediction.
// The node, not the member, is the subject, so that one wait covers the removal, the cleanup and the join.
func NoteBroken(cl *cluster.Cluster) {
	for _, s := range cl.Wanted() {
		var trouble string
		switch x, record := s.Member, s.DataDir.Record; {
		case s.Maintenance || !cl.Quorum:
		case x != nil && x.Condition == cluster.Lost && !x.Learner:
			trouble = x.Trouble
		// Only a member that lived there has left its URLs in the record. Data that a new node has brought along is no reason to wait.
		case x == nil && record != nil && record.Node == s.Node && record.PeerURLs != nil && cl.Owed(s.DataDir):
			trouble = fmt.Sprintf("the node's member %s was removed from the cluster", record.Member)
		}
		if trouble == "" {
			continue
		}
		if until := cl.WaitFor(cluster.Concern{Kind: cluster.NodeBroken, Subject: s.Node}, cl.Config.Policy.RepairAfter); !until.IsZero() {
			cl.Broken[s.Node] = world.Problem{
				Code: world.RepairPending, Node: s.Node,
				Message: fmt.Sprintf("%s; an active watcher replaces the member at %s (policy.repairAfter)", trouble, cluster.Clock(until)),
				Remedy:  fmt.Sprintf(`To replace %s now, run %s. To keep the watcher from replacing the member, set the node's state to "maintenance".`, s.Node, cl.Command("apply")),
			}
		}
	}
}
