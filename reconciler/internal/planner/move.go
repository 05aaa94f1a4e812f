package planner

import (
	"fmt"
	"slices"
	"strings"

	"github.com/quorate/quorate/reconciler/internal/world"
)

// moved reports whether the cluster knows a wanted member by other peer URLs than the files do.
func (x *member) moved() bool { return !slices.Equal(x.PeerURLs, x.seat.Etcd.PeerURLs) }

// move gives one member its new name or addresses. It keeps its ID and its data.
func (m *model) move() bool {
	// Those that are down go first: the others can be restarted only once they are back.
	for _, condition := range []condition{stopped, running} {
		for _, x := range m.members {
			if x.fate == kept && x.condition == condition && m.moveOne(x) {
				return true
			}
		}
	}
	return false
}

func (m *model) moveOne(x *member) bool {
	changes := m.changesNeedingRestart(x)
	if x.moved() {
		if other := m.holderOfNewURL(x); other != nil {
			m.block(world.AddressTaken, x.node, fmt.Sprintf("its new peer URL is that of member %s (%s)", other.ID, other.node),
				"Give it a peer URL that no member has. To swap two, move one of them to a third first.")
			return false
		}
	}
	if !x.moved() && len(changes) == 0 || !m.canListen(x, m.declaredConfig(x)) || len(changes) > 0 && !m.restartIsSafe(x) {
		return false
	}
	if x.moved() {
		return m.updatePeerURLs(x)
	}
	return m.restart(x, changes)
}

// holderOfNewURL returns the member that the cluster knows by a peer URL that the files give to x, or nil.
func (m *model) holderOfNewURL(x *member) *member {
	return find(m.members, func(o *member) bool { return o != x && world.Overlap(o.PeerURLs, x.seat.Etcd.PeerURLs) })
}

// changesNeedingRestart lists the names and addresses that the running etcd does not have yet.
// One that Quorate did not start is restarted only for what changed in the files after it was adopted.
func (m *model) changesNeedingRestart(x *member) []string {
	if x.condition != running || x.Learner {
		return nil
	}
	want, p := x.seat.Etcd, x.home
	var renamed, peer, client bool
	if c := p.host.Config; p.host.Process.Managed && p.configuredFor(x) {
		renamed = c.Name != want.Name
		peer = !slices.Equal(c.PeerURLs, want.PeerURLs) || !slices.Equal(c.ListenPeerURLs, want.ListenPeerURLs)
		client = !slices.Equal(c.ClientURLs, want.ClientURLs) || !slices.Equal(c.ListenClientURLs, want.ListenClientURLs)
	} else {
		known := p.record != nil && p.record.Member == x.ID
		renamed = x.Name != want.Name && known && p.record.Name != want.Name
		peer = !m.peerAnswers(want.PeerURLs) && (x.moved() || p.updated || known && !slices.Equal(p.record.PeerURLs, want.PeerURLs))
	}
	var changes []string
	if renamed {
		changes = append(changes, fmt.Sprintf("the name %s (was %s)", want.Name, x.Name))
	}
	if peer {
		changes = append(changes, "peers at "+urls(want.ListenPeerURLs))
	}
	if client {
		changes = append(changes, "clients at "+urls(want.ListenClientURLs))
	}
	return changes
}

// In a cluster of one or two voters, no restart can keep the quorum.
func (m *model) restartMeansDowntime() bool { return len(m.voters()) <= 2 }

func (m *model) restartIsSafe(x *member) bool {
	return m.binaryFits(x.seat) && (m.restartMeansDowntime() || m.restHoldsQuorum(x, "restarting", len(m.voters())))
}

func (m *model) updatePeerURLs(x *member) bool {
	want := x.seat.Etcd.PeerURLs
	if !m.add(world.Step{
		Action: world.MemberUpdate, Lane: world.LaneMembership, Node: x.node, Member: x.ID, Disruptive: true, PeerURLs: want,
		Reason: fmt.Sprintf("its peer URL becomes %s (was %s)", urls(want), urls(x.PeerURLs)), Proof: m.proof(nil, world.Quorum(len(m.voters()))),
	}) {
		return false
	}
	x.PeerURLs, x.home.updated = want, true
	return true
}

func (m *model) restart(x *member, changes []string) bool {
	config := m.declaredConfig(x)
	step := world.Step{
		Action: world.EtcdRestart, Lane: world.LaneMembership, Node: x.node, Member: x.ID, Disruptive: true,
		Reason: "for " + strings.Join(changes, " and "),
		Host:   m.launchAt(x.home, &world.Launch{Config: config}), Proof: m.proof(x, world.Quorum(len(m.voters()))),
	}
	if !x.home.host.Process.Managed {
		step.Reason += "; from then on it has only the settings in the files"
	}
	if m.restartMeansDowntime() {
		step.Downtime, step.Proof = true, m.proof(nil, len(m.voters()))
		step.Reason += fmt.Sprintf("; with %s, the cluster is down meanwhile", world.Count(len(m.voters()), "voter"))
	}
	if !m.add(step) {
		return false
	}
	m.predictRunning(x, config)
	return true
}
