package planner

import (
	"slices"

	"github.com/quorate/quorate/reconciler/internal/world"
)

// muster lists the members and notes which of them answered.
func (m *model) muster() {
	id := m.identity.ID
	m.quorum = len(m.servedBy(id)) > 0
	for _, entry := range m.roster() {
		x := &member{Member: entry}
		if i := slices.IndexFunc(m.obs.Memory.Roster, func(r world.Member) bool { return r.ID == x.ID }); i >= 0 {
			x.Version = m.obs.Memory.Roster[i].Version
		}
		for i, a := range m.obs.Clients {
			if a.Cluster == id && a.Member == x.ID && !x.serving {
				x.answer, x.alive, x.serving, x.Version = &m.obs.Clients[i], true, a.Serving && !x.Learner, a.Version
				m.alarms = append(m.alarms, a.Alarms...)
			}
		}
		m.noteRefusal(x)
		m.members = append(m.members, x)
	}
	slices.Sort(m.alarms)
	m.alarms = slices.Compact(m.alarms)

	// A peer port does not say who is behind it, so it counts only for a URL that no other member explains.
	for _, x := range m.members {
		shared := slices.ContainsFunc(m.members, func(o *member) bool {
			return o != x && o.answer != nil && world.Overlap(o.PeerURLs, x.PeerURLs)
		})
		x.alive = x.alive || !shared && m.peerAnswers(x.PeerURLs)
	}
}

// noteRefusal counts a member as alive if it is only Quorate that it does not talk to.
func (m *model) noteRefusal(x *member) {
	for _, a := range m.obs.Clients {
		if x.serving || a.Member != x.ID && (!a.Present || x.answer != nil || !slices.Contains(x.ClientURLs, a.URL)) {
			continue
		}
		x.alive = x.alive || a.Present
		if a.Refusal != nil {
			x.refusal, x.refusedAt, m.refused = a.Refusal, a.URL, true
		}
	}
	x.heard = slices.Contains(m.obs.Heard, x.ID)
	x.alive = x.alive || x.heard
}

func (m *model) peerAnswers(peerURLs []string) bool {
	return slices.ContainsFunc(m.obs.Peers, func(a world.PeerAnswer) bool {
		return (a.Cluster == m.identity.ID || a.Present) && slices.Contains(peerURLs, a.URL)
	})
}

// roster is the best account of the membership. Only a quorum's is certain,
// and only that one is ever used to remove a member or its data.
func (m *model) roster() []world.Member {
	id := m.identity.ID
	if serving := m.servedBy(id); len(serving) > 0 {
		return serving[0].Members
	}

	// A member without a quorum knows better than memory if it has applied all that memory saw.
	var best []world.Member
	var seen uint64
	for _, applied := range m.obs.Memory.Marks.Applied {
		seen = max(seen, applied)
	}
	for _, a := range m.obs.Clients {
		if a.Cluster == id && len(a.Members) > 0 && a.Applied >= seen {
			best, seen = a.Members, a.Applied
		}
	}
	if best != nil {
		return best
	}
	if len(m.obs.Memory.Roster) > 0 {
		return m.obs.Memory.Roster
	}
	for _, a := range m.obs.Peers {
		if a.Cluster == id && len(a.Members) > 0 {
			return a.Members
		}
	}
	return m.rosterFromHosts()
}

// rosterFromHosts counts each host that has, or was configured to have, a member's data.
func (m *model) rosterFromHosts() []world.Member {
	var roster []world.Member
	for _, p := range m.places {
		entry := world.Member{Name: p.node}
		if p.seat != nil {
			entry.PeerURLs, entry.ClientURLs = p.seat.Etcd.PeerURLs, p.seat.Etcd.ClientURLs
		}
		if c := p.host.Config; c != nil && c.Cluster == m.identity.ID {
			entry = world.Member{ID: c.Member, Name: c.Name, PeerURLs: c.PeerURLs, ClientURLs: c.ClientURLs}
		}
		if p.host.Disk.Cluster == m.identity.ID {
			entry.ID = p.host.Disk.Member
		}
		if entry.ID != 0 && entry.Started() && !slices.Contains(world.IDs(roster), entry.ID) {
			roster = append(roster, entry)
		}
	}
	return roster
}
