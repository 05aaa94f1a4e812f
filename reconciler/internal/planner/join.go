package planner

import (
	"fmt"
	"slices"

	"github.com/quorate/quorate/reconciler/internal/world"
)

// join adds a learner for the first wanted node that has no member and is ready for one.
func (m *model) join() bool {
	for _, s := range m.wanted() {
		if s.member != nil || s.disputed || s.joinsExternally() {
			continue
		}
		if f := m.joinFailure(s.Node); f != nil {
			m.report(m.failed(f))
			continue
		}
		if m.hasLearners(s) && m.addressIsFree(s) && m.seatReady(s) && m.portsFree(s.Node, s.place, s.Etcd.PeerURLs, s.Etcd.ClientURLs) && m.clusterTakesLearner(s) && m.addLearner(s) {
			return true
		}
	}
	return false
}

func (m *model) joinFailure(node string) *Failure {
	return m.failure(func(s world.Step) bool { return s.Join && s.Node == node })
}

func (m *model) addressIsFree(s *seat) bool {
	if x := m.inTheWay(s); x != nil {
		m.block(world.AddressTaken, s.Node,
			fmt.Sprintf("it cannot join while member %s (%s) has its peer URL or its data dir", x.ID, x.node),
			"Give the node a port and a data dir of its own, or have that member removed first.")
		return false
	}
	if m.predicted || s.joinsExternally() || !m.peerAnswers(s.Etcd.PeerURLs) {
		return true
	}
	x := find(m.members, func(o *member) bool { return o.alive && m.astray(o) && m.content(o.home) == Unknown })
	if x != nil {
		m.block(world.AddressTaken, s.Node, fmt.Sprintf("an etcd answers at its peer URL, and may be that of %s, which does not at its own", x.node),
			fmt.Sprintf("Clear what is reported for %s, or give the node ports that no etcd uses.", x.node))
	}
	return x == nil
}

// hasLearners must hold before any add: an older etcd ignores the request for a learner, and adds a voter.
func (m *model) hasLearners(s *seat) bool {
	version := m.clusterMinor()
	// The forecast of a cold start may not know it yet. A member that serves always tells.
	if version == 0 && len(m.servedBy(m.identity.ID)) == 0 {
		return true
	}
	if version < oldestMinor {
		m.block(world.NoLearners, s.Node, fmt.Sprintf("it cannot join: etcd 3.%d has no learners, and a voter that fails to start can cost the quorum", version),
			`Upgrade the cluster to etcd 3.4, or add the member yourself and set the node's etcd.join to "external".`)
	}
	return version >= oldestMinor
}

// inTheWay returns a member that has what the seat needs, or nil.
func (m *model) inTheWay(s *seat) *member {
	return find(m.members, func(x *member) bool {
		return x != s.member && (x.home == s.place || m.holds(s.place, x) || world.Overlap(x.PeerURLs, s.Etcd.PeerURLs))
	})
}

// seatReady reports whether a new member could start there now.
func (m *model) seatReady(s *seat) bool {
	if problem := m.obstacle(s.place); problem != nil {
		m.report(*problem)
		return false
	}
	if p := s.place; m.content(p) == Empty && p.host.Process.Running {
		m.block(world.ProcessUnknown, s.Node, fmt.Sprintf("%s, but an etcd still runs from it", m.detail(p)), fmt.Sprintf("If its data was deleted on purpose, %sstop and disable that etcd.", p.there()))
	}
	// Anything else in the dir is waiting for a cleanup, which reports its own failure.
	return m.binaryFits(s) && m.content(s.place) == Empty && !s.place.host.Process.Running && m.certificatesFit(s)
}

// clusterTakesLearner mirrors etcd's strict reconfiguration check, on better evidence than etcd has.
func (m *model) clusterTakesLearner(s *seat) bool {
	if x := find(m.members, func(x *member) bool { return x.Learner }); x != nil {
		m.block(world.JoinRefused, s.Node, fmt.Sprintf("it cannot join while %s is a learner: members join one at a time", x.node),
			fmt.Sprintf("Clear what is reported for %s.", x.node))
		return false
	}
	if need := m.neededForAdd(); len(m.servingVoters()) < need {
		down := nodes(filter(m.voters(), func(x *member) bool { return !x.serving }))
		m.block(world.JoinRefused, s.Node,
			fmt.Sprintf("etcd accepts a new member only while %d of its %d voters are up, and these are not: %s", need, len(m.voters()), down),
			fmt.Sprintf(`Bring back %s, or retire what will not return with state: "absent".`, down))
		return false
	}
	return true
}

func (m *model) neededForAdd() int {
	voters := len(m.voters())
	if voters == 1 || m.clusterMinor() == oldestMinor {
		return voters
	}
	return world.Quorum(voters + 1)
}

func (m *model) addLearner(s *seat) bool {
	if !m.add(world.Step{
		Action: world.MemberAdd, Lane: world.LaneMembership, Node: s.Node, Join: true,
		Reason: "as a learner at " + urls(s.Etcd.PeerURLs), PeerURLs: s.Etcd.PeerURLs, Proof: m.proof(nil, m.neededForAdd()),
	}) {
		return false
	}
	m.foreseeMember(s)
	return true
}

func (m *model) foreseeMember(s *seat) *member {
	// The real ID is not known until etcd has chosen it. This one only keeps the forecast's members apart.
	id := foundingID(s.Etcd.PeerURLs, "forecast")
	s.member = &member{
		Member: world.Member{ID: id, PeerURLs: s.Etcd.PeerURLs, Learner: true},
		node:   s.Node, seat: s, home: s.place, fate: kept, condition: fresh,
	}
	m.members = append(m.members, s.member)
	return s.member
}

// finishJoin takes a wanted learner one step further, whoever added it.
func (m *model) finishJoin() bool {
	for _, x := range m.members {
		if !x.Learner || x.fate != kept || m.joining(x) {
			continue
		}
		switch f := m.joinFailure(x.node); {
		case f != nil:
			m.report(m.failed(f))
		case x.moved():
		case x.condition == running && x.keepsFirstStart():
			if m.restart(x, []string{lastingConfiguration}) {
				return true
			}
		// It gets no vote until it has been restarted where the others look for it.
		case len(m.changesNeedingRestart(x)) > 0:
		case x.condition == running || x.condition == fresh && x.home.runExternally():
			if m.promote(x) {
				return true
			}
		case m.startable(x) && m.start(x, m.declaredConfig(x)):
			return true
		}
	}
	return false
}

func (m *model) promote(x *member) bool {
	voters := len(m.voters()) + 1
	step := world.Step{
		Action: world.MemberPromote, Lane: world.LaneMembership, Node: x.node, Member: x.ID, Join: true,
		Reason: "once caught up; " + thenTolerates(len(m.servingVoters())+1-world.Quorum(voters)),
		Proof:  m.proof(x, world.Quorum(voters-1)),
	}
	// etcd would promote a learner that is dead, or that serves no clients.
	switch {
	case x.answer == nil:
		step.Waiting = fmt.Sprintf("%s is %s", x.node, m.state(x))
	case m.silentToPeers(x):
		step.Waiting = m.peerProblem(x).Message
	default:
		step.Progress = x.applied()
	}
	if !m.add(step) {
		return false
	}
	x.Learner, x.alive, x.serving, x.condition, x.foreseen = false, true, true, running, true
	return true
}

// proof asks that need voters other than the target still serve. Members that stay come first, as they may have to lead.
func (m *model) proof(target *member, need int) *world.Proof {
	proof := &world.Proof{Cluster: m.identity.ID, Members: world.IDs(m.entries()), Need: need}
	if target != nil && target.answer != nil {
		proof.Target = target.answer.URL
	}
	witnesses := filter(m.servingVoters(), func(x *member) bool { return x != target && x.answer != nil })
	stays := func(x *member) bool { return x.fate == kept && x.condition != lost && !m.inMaintenance[x.node] }
	for _, x := range slices.Concat(filter(witnesses, stays), filter(witnesses, func(x *member) bool { return !stays(x) })) {
		proof.Witnesses = append(proof.Witnesses, world.Witness{ID: x.ID, URL: x.answer.URL})
	}
	return proof
}
