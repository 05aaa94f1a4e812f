package planner

import (
	"fmt"
	"slices"

	"github.com/quorate/quorate/reconciler/internal/world"
)

// removeDead removes a member that must go and adds nothing to the quorum. etcd accepts no new member until it has.
func (m *model) removeDead() bool {
	for _, x := range m.members {
		if why := m.whyRemove(x); why != "" && !x.serving && m.remove(x, why) {
			return true
		}
	}
	return false
}

// removeLive removes a serving voter, once every replacement that can join has.
func (m *model) removeLive() bool {
	for _, x := range m.servingVoters() {
		if why := m.whyRemove(x); why != "" && m.removalIsSafe(x) && m.allows(world.MemberRemove, x.node) && m.replacementsAllow(x) && m.remove(x, why) {
			return true
		}
	}
	return false
}

// whyRemove is "" for a member that stays.
func (m *model) whyRemove(x *member) string {
	switch {
	case x.fate == kept && x.condition == lost:
		return x.trouble
	case m.joining(x):
		return ""
	case x.fate == kept && x.condition == fresh && x.moved():
		return "it never started, and its node has another peer URL now"
	case x.fate == kept && m.ownLearner(x) && m.joinFailure(x.node) != nil:
		return "its join failed, so the learner is withdrawn"
	case x.fate != retired:
		return ""
	}
	why := "retired"
	if x.seat == nil {
		why = "missing from the files"
	}
	if !x.alive {
		why += " and not answering"
	}
	return why
}

// removalIsSafe reports whether the voters that remain hold a quorum of members that have just served.
func (m *model) removalIsSafe(x *member) bool {
	if x.Learner {
		return true
	}
	rest := filter(m.voters(), func(o *member) bool { return o != x })
	if len(rest) == 0 {
		remedy := "Declare another node, with a port and a data dir of its own, and clear what keeps it from joining."
		if x.fate == retired {
			remedy += fmt.Sprintf(" To take the cluster down, run %s.", m.command("destroy"))
		}
		m.block(world.LastMember, x.node, fmt.Sprintf("it is the only voter, so it stays, although it should go (%s)", m.whyRemove(x)), remedy)
		return false
	}
	return m.restHoldsQuorum(x, "removing", len(rest)) && m.restHasData(x)
}

// restHasData reports whether a removal leaves every write on some voter's disk. A member that was wiped serves on from memory, until it is restarted.
func (m *model) restHasData(x *member) bool {
	up := filter(m.servingVoters(), func(o *member) bool { return o != x })
	if m.runsWithoutData(x) || slices.ContainsFunc(up, func(o *member) bool { return !m.runsWithoutData(o) }) {
		return true
	}
	m.block(world.LastMember, x.node, fmt.Sprintf("it stays, since the voters that would be left to serve have lost their data: %s", nodes(up)),
		fmt.Sprintf("Clear what is reported for %s.", nodes(up)))
	return false
}

func (m *model) runsWithoutData(x *member) bool {
	return x.condition == lost || slices.ContainsFunc(m.places, func(p *place) bool { return p.runs(x) && !m.holds(p, x) && !m.content(p).obscure() })
}

// restHoldsQuorum reports whether, without x, enough of that many voters serve.
func (m *model) restHoldsQuorum(x *member, doing string, voters int) bool {
	up := filter(m.servingVoters(), func(o *member) bool { return o != x })
	if len(up) >= world.Quorum(voters) {
		// A member in maintenance may be switched off at any moment. Taking away one that does not serve leaves that risk as it is.
		shaky := filter(up, func(o *member) bool { return x.serving && m.inMaintenance[o.node] })
		if len(up)-len(shaky) < world.Quorum(voters) {
			m.block(world.NodeMaintenance, x.node, fmt.Sprintf("%s it would leave the quorum resting on %s, in maintenance", doing, nodes(shaky)), endMaintenance)
		}
		return len(up)-len(shaky) >= world.Quorum(voters) && m.restCanMeet(x, doing, voters)
	}
	down := nodes(filter(m.voters(), func(o *member) bool { return o != x && !o.serving }))
	m.block(world.QuorumAtRisk, x.node,
		fmt.Sprintf("%s it would leave %d of %s serving, and a quorum takes %d; not serving: %s",
			doing, len(up), world.Count(voters, "voter"), world.Quorum(voters), down),
		fmt.Sprintf(`Bring back %s, or retire what will not return with state: "absent".`, down))
	return false
}

// replacementsAllow keeps a working voter until the cluster has its declared size without it.
// The exception is one whose own address or data dir its replacement needs.
func (m *model) replacementsAllow(x *member) bool {
	voters, wanted := len(m.voters()), m.wanted()
	if voters > len(wanted) {
		return true
	}
	waiting := filter(wanted, func(s *seat) bool { return s.member == nil || s.member.Learner || s.member == x })
	if voters == len(wanted) && slices.ContainsFunc(waiting, func(s *seat) bool {
		return (s.member == x || m.inTheWay(s) == x) && m.obstacle(s.place) == nil && m.couldJoin(s)
	}) {
		return true
	}
	if len(waiting) == 0 {
		return true
	}
	m.block(world.ReplacementPending, x.node, fmt.Sprintf("it stays until %s has joined", waiting[0].Node),
		fmt.Sprintf("Clear what is reported for %s, or take that node out of the files.", waiting[0].Node))
	return false
}

// couldJoin reports whether only its predecessor keeps the seat from joining.
func (m *model) couldJoin(s *seat) bool {
	if s.Maintenance {
		return false
	}
	return s.joinsExternally() || m.hasLearners(s) && m.binaryFits(s) && (s.Site.TLS.Issued || m.certificatesFit(s))
}

func (m *model) remove(x *member, why string) bool {
	if !m.removalIsSafe(x) {
		return false
	}
	// Taking out a member whose data is lost or corrupt is a repair, which no snapshot may hold up.
	if x.serving && x.condition != lost && !m.suspect(x) && !m.snapshotFirst("removing "+x.node, x.node) {
		return false
	}
	rest := filter(m.members, func(o *member) bool { return o != x })
	voters := len(filter(rest, func(o *member) bool { return !o.Learner }))
	if !m.add(world.Step{
		Action: world.MemberRemove, Lane: world.LaneMembership, Node: x.node, Member: x.ID,
		Disruptive: !m.ownLearner(x), Reason: fmt.Sprintf("%s (ID %s)", why, x.ID), Proof: m.proof(x, world.Quorum(voters)),
	}) {
		return false
	}
	m.members = rest
	if x.seat != nil {
		x.seat.member = nil
	}
	if x.home != nil {
		if x.home.departed = true; x.home.seat == nil && m.holds(x.home, x) {
			x.home.node = x.node
		}
	}
	m.reassess(x)
	return true
}

// reassess foresees what the next observation makes of the members that the removed one kept from a seat or a data dir.
func (m *model) reassess(removed *member) {
	freed := filter(m.members, func(x *member) bool {
		if x.problem != nil && x.problem.Code == world.MemberAmbiguous {
			return false
		}
		return x.seat == nil || x.condition == stuck && x.home != nil && (m.holds(x.home, removed) || x.home.configuredFor(removed))
	})
	for _, x := range freed {
		// A removed member's etcd exits.
		if x.home != nil && x.home.runs(removed) {
			x.home.host.Process = world.Process{}
		}
		x.fate, x.condition, x.trouble, x.problem = held, stuck, "", nil
	}
	if len(freed) > 0 {
		m.assess(freed)
	}
}
