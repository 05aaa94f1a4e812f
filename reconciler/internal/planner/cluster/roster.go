package cluster

import (
	"cmp"
	"slices"

	"github.com/quorate/quorate/reconciler/internal/world"
)

// HiddenFounderVersion is the noted version of a founder that waits for the others on a host that cannot be inspected, or "".
func (cl *Cluster) HiddenFounderVersion(x *Member) string {
	if !cl.IsFounder(x) || x.Version != "" || !x.Alive || x.DataDir != nil && cl.Content(x.DataDir) != Unknown {
		return ""
	}
	return cl.Operation.Founders[slices.IndexFunc(cl.Operation.Founders, func(f world.Member) bool { return f.ID == x.ID })].Version
}

// Leads reports whether a serving member names x as the leader.
func (cl *Cluster) Leads(x *Member) bool {
	serving := cl.ServedBy(cl.Identity.ID)
	return len(serving) > 0 && cmp.Or(cl.leader, serving[0].Leader) == x.ID
}

// listMembers lists the members and notes which of them answered.
func (cl *Cluster) listMembers() {
	id := cl.Identity.ID
	cl.Quorum = len(cl.ServedBy(id)) > 0
	for _, entry := range cl.Roster() {
		x := &Member{Member: entry}
		if i := slices.IndexFunc(cl.Observed.Memory.Roster, func(r world.Member) bool { return r.ID == x.ID }); i >= 0 {
			x.Version = cl.Observed.Memory.Roster[i].Version
		}
		for i, a := range cl.Observed.Clients {
			if a.Cluster == id && a.Member == x.ID && !x.Serving {
				x.Answer, x.Alive, x.Serving, x.Version = &cl.Observed.Clients[i], true, a.Serving && !x.Learner, a.Version
				cl.Alarms = append(cl.Alarms, a.Alarms...)
			}
		}
		cl.noteRefusal(x)
		cl.Members = append(cl.Members, x)
	}
	slices.Sort(cl.Alarms)
	cl.Alarms = slices.Compact(cl.Alarms)

	// A peer port does not say who is behind it, so it counts only for a URL that no other member explains.
	for _, x := range cl.Members {
		shared := slices.ContainsFunc(cl.Members, func(o *Member) bool {
			return o != x && o.Answer != nil && world.Overlap(o.PeerURLs, x.PeerURLs)
		})
		x.Alive = x.Alive || !shared && cl.PeerAnswers(x.PeerURLs)
	}
}

// noteRefusal counts a member as alive if it talks to others, and only refuses Quorate or is out of Quorate's reach.
func (cl *Cluster) noteRefusal(x *Member) {
	for _, a := range cl.Observed.Clients {
		if x.Serving || a.Member != x.ID && (!a.Present || x.Answer != nil || !slices.Contains(x.ClientURLs, a.URL)) {
			continue
		}
		x.Alive = x.Alive || a.Present
		if a.Refusal != nil {
			x.Refusal, x.RefusedAt, cl.TurnedAway = a.Refusal, a.URL, true
		}
	}
	x.Heard = slices.Contains(cl.Observed.Heard, x.ID)
	x.Alive = x.Alive || x.Heard
}

// PeerAnswers reports whether an etcd that may be of this cluster answered at one of those peer URLs.
func (cl *Cluster) PeerAnswers(peerURLs []string) bool {
	return slices.ContainsFunc(cl.Observed.Peers, func(a world.PeerAnswer) bool {
		return (a.Cluster == cl.Identity.ID || a.Present) && slices.Contains(peerURLs, a.URL)
	})
}

// Roster is the best account of the membership. Only the account of a quorum is certain, and no other is ever used to remove a member or its
// data.
func (cl *Cluster) Roster() []world.Member {
	id := cl.Identity.ID
	if serving := cl.ServedBy(id); len(serving) > 0 {
		return serving[0].Members
	}

	// A member without a quorum knows better than the memory if it has applied every entry that the memory saw.
	var best []world.Member
	var seen uint64
	for _, applied := range cl.Observed.Memory.Watermarks.Applied {
		seen = max(seen, applied)
	}
	for _, a := range cl.Observed.Clients {
		if a.Cluster == id && len(a.Members) > 0 && a.Applied >= seen {
			best, seen = a.Members, a.Applied
		}
	}
	if best != nil {
		return best
	}
	if len(cl.Observed.Memory.Roster) > 0 {
		return cl.Observed.Memory.Roster
	}
	for _, a := range cl.Observed.Peers {
		if a.Cluster == id && len(a.Members) > 0 {
			return a.Members
		}
	}
	return cl.rosterFromHosts()
}

// rosterFromHosts counts each host that has, or was configured to have, a member's data.
func (cl *Cluster) rosterFromHosts() []world.Member {
	var roster []world.Member
	for _, p := range cl.DataDirs {
		entry := world.Member{Name: p.Node}
		if p.Wanted != nil {
			entry.PeerURLs, entry.ClientURLs = p.Wanted.Etcd.PeerURLs, p.Wanted.Etcd.ClientURLs
		}
		if c := p.Host.Config; c != nil && c.Cluster == cl.Identity.ID {
			entry = world.Member{ID: c.Member, Name: c.Name, PeerURLs: c.PeerURLs, ClientURLs: c.ClientURLs}
		}
		if p.Host.Disk.Cluster == cl.Identity.ID {
			entry.ID = p.Host.Disk.Member
		}
		if entry.ID != 0 && entry.Started() && !slices.Contains(world.IDs(roster), entry.ID) {
			roster = append(roster, entry)
		}
	}
	return roster
}
