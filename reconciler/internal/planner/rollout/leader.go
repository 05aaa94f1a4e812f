package rollout

import (
	"fmt"
	"slices"

	"github.com/quorate/quorate/reconciler/internal/planner/cluster"
	"github.com/quorate/quorate/reconciler/internal/planner/draft"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// oldestHandover is the first minor version of etcd whose leader can hand over.
const oldestHandover = 3

// MoveLeader takes the leadership from a node in maintenance, which may be switched off at any moment. The step belongs to the node that
// takes over, since nothing on the host in maintenance is touched.
func MoveLeader(plan *draft.Plan) bool {
	if len(plan.InMaintenance) == 0 {
		return false
	}
	voters := plan.ServingVoters()
	leader := world.Find(voters, plan.Leads)
	if leader == nil || leader.Answer == nil || !plan.InMaintenance[leader.Node] || world.Minor(leader.Version) < oldestHandover {
		return false
	}
	heir := Heir(plan.Cluster, leader)
	if heir == nil {
		return false
	}
	proof := plan.Proof(leader, 1)
	proof.Witnesses = world.Filter(proof.Witnesses, func(w world.Witness) bool { return w.ID == heir.ID })
	if !plan.Add(world.Step{
		Action: world.LeaderMove, Node: heir.Node, Member: leader.ID, Proof: proof,
		Reason: fmt.Sprintf("this member takes the leadership from %s, which is in maintenance", leader.Node),
	}) {
		return false
	}
	plan.PredictLeader(heir)
	return true
}

// Heir returns another voter outside maintenance that can be trusted with the leadership, or nil. It stays, has its data and a proved configuration,
// and is connected to every serving voter.
func Heir(cl *cluster.Cluster, leader *cluster.Member) *cluster.Member {
	voters := cl.ServingVoters()
	broken := cl.BrokenLinks(voters)
	return world.Find(voters, func(x *cluster.Member) bool {
		return x != leader && x.Fate == cluster.Kept && x.Condition == cluster.Running && x.Answer != nil && !cl.InMaintenance[x.Node] && x.Pending.State == cluster.PendingNone &&
			!slices.ContainsFunc(broken, func(l cluster.Link) bool { return l.From == x || l.To == x })
	})
}
