package budget

import (
	"slices"

	"github.com/quorate/quorate/reconciler/internal/world"
)

// Grant is the gate's permission for one disruption. The Grant that comes with a refusal, like the zero Grant, permits nothing.
type Grant struct {
	disruption *Disruption
	// members are as they were when the grant was given.
	members  []Member
	downtime bool
}

// Downtime reports whether the cluster stops serving during the disruption.
func (g Grant) Downtime() bool { return g.downtime }

var actions = [...]world.Action{
	Restart: world.EtcdRestart, Readdress: world.MemberUpdate, Retrust: world.CertificateIssue,
	Remove: world.MemberRemove, Defragment: world.MemberDefrag, PowerOff: world.MachinePowerOff, Maintain: world.EtcdStop, Shutdown: world.EtcdStop,
}

// Covers reports whether the grant was given for that action on that member.
func (g Grant) Covers(step world.Step) bool {
	d := g.disruption
	return d != nil && (actions[d.Kind] == step.Action || d.Kind == Maintain && step.Action == world.HostCommand) && (step.Member == 0 || slices.Contains(d.Members, step.Member))
}

// Recheck asks the gate's question about the quorum again. serving has the voters that have just served a read,
// each with the peers that it does not reach. The members that the step disrupts need not be among them.
func (g Grant) Recheck(serving map[world.MemberID][]world.MemberID) *Refusal {
	members := slices.Clone(g.members)
	for i, x := range members {
		if unreached, serves := serving[x.ID]; !g.disruption.hits(x) {
			members[i].Serving, members[i].Unreached = serves, slices.Concat(x.Unreached, unreached)
		}
	}
	return Budget{Members: members, Quorum: true}.keepsQuorum(g)
}

// Permits reports whether the step may be carried out. The planner asks before it adds a step, and the executor before it acts.
func Permits(step world.Step) bool {
	// Certificates disrupt only a member that serves with the old ones, and the step then names that member.
	if step.Action.Traits().Harmless || step.Action == world.CertificateIssue && step.Member == 0 {
		return true
	}
	grant, isGrant := step.Grant.(Grant)
	return isGrant && grant.Covers(step)
}
