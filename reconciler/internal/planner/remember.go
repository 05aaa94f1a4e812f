package planner

import (
	"cmp"
	"maps"
	"slices"

	"github.com/quorate/quorate/reconciler/internal/world"
)

// remember returns the memory, brought up to date with what a quorum confirms. It must run before any prediction.
func (m *model) remember() world.Memory {
	memory := m.obs.Memory
	// A cluster that is not remembered yet is adopted with its quorum, so that etcd's copy of the memory can be read first.
	if !m.quorum {
		memory.Sites = m.withFoundersHomes(memory.Sites)
		return memory
	}
	memory.Cluster = m.identity
	memory.Roster = slices.SortedFunc(slices.Values(m.entries()), func(a, b world.Member) int { return cmp.Compare(a.ID, b.ID) })
	memory.Sites = m.siteRecords()

	memory.Marks.Applied = map[world.MemberID]uint64{}
	for _, x := range m.members {
		applied := max(m.obs.Memory.Marks.Applied[x.ID], x.applied())
		if x.answer != nil {
			memory.Marks.Revision = max(memory.Marks.Revision, x.answer.Revision)
		}
		if applied > 0 {
			memory.Marks.Applied[x.ID] = applied
		}
	}

	if !slices.ContainsFunc(m.members, func(x *member) bool {
		return m.op.Is(world.Joining) && m.ownLearner(x) || m.isFounder(x) && !x.Started()
	}) {
		memory.Operation = nil
	}
	// A recovery is over once the members have regrown, whichever command saw to that.
	if !m.obs.Control.Stop.On && !slices.ContainsFunc(m.wanted(), func(s *seat) bool {
		return m.obstacle(s.place) == nil && (s.member == nil || s.member.Learner)
	}) {
		memory.Recovery = nil
	}
	return memory
}

// withFoundersHomes notes where a founder is about to start, if the files have changed that since the bootstrap was recorded.
func (m *model) withFoundersHomes(sites map[world.SiteKey]world.SiteRecord) map[world.SiteKey]world.SiteRecord {
	for _, x := range m.members {
		if !m.isFounder(x) || x.condition != fresh || x.home.record != nil && x.home.record.Member != 0 {
			continue
		}
		moved := map[world.SiteKey]world.SiteRecord{}
		for key, r := range sites {
			if r.Member == x.ID {
				r.Member = 0
			}
			moved[key] = r
		}
		moved[x.home.site.Key()], sites = m.recordOf(x), moved
	}
	return sites
}

func (m *model) siteRecords() map[world.SiteKey]world.SiteRecord {
	records := map[world.SiteKey]world.SiteRecord{}
	for _, p := range m.places {
		record := world.SiteRecord{Site: p.site, Node: p.node, Default: p.seat != nil && p.seat.Etcd.DataDir == ""}
		if p.record != nil {
			record = *p.record
		}
		x, content := m.resident(p), m.content(p)
		switch {
		case x != nil && x.problem != nil && x.problem.Code == world.MemberAmbiguous:
		case x != nil:
			record = m.recordOf(x)
		case (content == Empty || content == Foreign) && m.waitsForItsHome(record.Member):
		case content == Removed:
			// A node that has inherited the data dir keeps it once that is clean.
			if record.Member = p.host.Disk.Member; p.seat != nil {
				record.Node = p.node
			}
		case content.obscure() && m.owed(p):
		case content == HalfInitialised && m.owed(p):
		case content == Empty && m.stillSetUp(p) && m.owed(p):
		default:
			if record.Member = 0; p.seat != nil {
				record.Node = p.node
			}
		}
		// A site without a member is remembered until it is cleared, and then for its quarantined data, so that purge finds it.
		marked := p.host.Marker != nil && m.identity.Owns(p.host.Marker.Cluster)
		if record.Member != 0 || marked || len(p.host.Quarantined) > 0 || p.record != nil && (p.seat != nil || content.obscure()) {
			records[p.site.Key()] = record
		}
	}
	return records
}

// waitsForItsHome reports whether the member's declared data dir is still another's, so that its old record is the only one.
func (m *model) waitsForItsHome(id world.MemberID) bool {
	x := m.memberByID(id)
	return x != nil && x.home != nil && m.resident(x.home) != x
}

func (m *model) recordOf(x *member) world.SiteRecord {
	p := x.home
	record := world.SiteRecord{Site: p.site, Node: x.node, Member: x.ID, Name: x.Name, PeerURLs: x.PeerURLs}
	if x.seat != nil {
		record.Name, record.Default = x.seat.Etcd.Name, x.seat.Etcd.DataDir == "" && p == x.seat.place
		record.ClientURLs = x.seat.Etcd.ClientURLs
	}
	if old := p.record; old != nil {
		record.Mount, record.WALMount, record.Default = old.Mount, old.WALMount, old.Default
		if p.supervisorChanged() {
			record.Site = old.Site
		}
		// These are how a change that a member has yet to be restarted for outlasts a crash.
		if old.Member == x.ID && x.Name != record.Name {
			record.Name = old.Name
		}
		if old.Member == x.ID && x.Started() && !slices.Equal(x.ClientURLs, record.ClientURLs) {
			record.ClientURLs = old.ClientURLs
		}
		if old.Member == x.ID && !m.peerAnswers(x.PeerURLs) {
			record.PeerURLs = old.PeerURLs
		}
	}
	// A run may die right after a first start, so where the data will be is noted before that.
	if p.host.Disk.Member == x.ID || x.condition == fresh {
		record.Mount, record.WALMount = p.host.Disk.Mount, p.host.Disk.WALMount
	}
	return record
}

// withoutMembers keeps the sites, for their quarantined data, and forgets whose they were.
func withoutMembers(sites map[world.SiteKey]world.SiteRecord) map[world.SiteKey]world.SiteRecord {
	sites = maps.Clone(sites)
	for key, r := range sites {
		r.Member = 0
		sites[key] = r
	}
	return sites
}

func (m *model) unmarked() []world.HostChange {
	if !m.quorum {
		return nil
	}
	var changes []world.HostChange
	marker := m.identity.HostMarker()
	for _, x := range m.members {
		if p := x.home; x.fate == kept && !m.inMaintenance[x.node] && m.holds(p, x) && (p.host.Marker == nil || *p.host.Marker != *marker) {
			change := p.change()
			change.Marker = marker
			changes = append(changes, *change)
		}
	}
	return changes
}
