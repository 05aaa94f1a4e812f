// Package remember works out what to write to the memory about an observation.
package remember

import (
	"cmp"
	"maps"
	"slices"

	"github.com/quorate/quorate/reconciler/internal/planner/cluster"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// Memory returns the memory, brought up to date with what a quorum confirms. It must run before any prediction.
func Memory(cl *cluster.Cluster) world.Memory {
	memory := cl.Observed.Memory
	// A cluster that is not remembered yet is adopted only once it has a quorum, so that etcd's copy of the memory can be read first.
	if !cl.Quorum {
		memory.DataDirs, memory.Operation = withFoundersDataDirs(cl, memory.DataDirs), withFoundersVersions(cl, memory.Operation)
		return memory
	}
	memory.Cluster = cl.Identity
	memory.Roster = slices.SortedFunc(slices.Values(cl.Entries()), func(a, b world.Member) int { return cmp.Compare(a.ID, b.ID) })
	memory.DataDirs = dataDirRecords(cl)

	memory.Watermarks.V2Data = cl.V2Data()
	memory.Watermarks.Applied = map[world.MemberID]uint64{}
	for _, x := range cl.Members {
		applied := max(cl.Observed.Memory.Watermarks.Applied[x.ID], x.Applied())
		if x.Answer != nil {
			memory.Watermarks.Revision = max(memory.Watermarks.Revision, x.Answer.Revision)
		}
		if applied > 0 {
			memory.Watermarks.Applied[x.ID] = applied
		}
	}

	if !slices.ContainsFunc(cl.Members, func(x *cluster.Member) bool {
		return cl.Operation.Is(world.Joining) && cl.OwnLearner(x) || cl.IsFounder(x) && !x.Started()
	}) {
		memory.Operation = nil
	}
	// A recovery is over once the members have regrown, whichever command saw to that.
	if !cl.Observed.Control.Stop.On && !slices.ContainsFunc(cl.Wanted(), func(s *cluster.Spec) bool {
		return cl.Obstacle(s.DataDir) == nil && (s.Member == nil || s.Member.Learner)
	}) {
		memory.Recovery = nil
	}
	return memory
}

// ChangesDataDir reports whether that memory leads a node that leaves its data dir to Quorate back to the data dir that its member has.
func ChangesDataDir(cl *cluster.Cluster, memory world.Memory) bool {
	return slices.ContainsFunc(cl.Members, func(x *cluster.Member) bool {
		if x.Fate != cluster.Kept || x.DataDir == nil || x.DataDir == x.Spec.DataDir {
			return false
		}
		return slices.ContainsFunc(world.MemberSpecs(cl.Config, memory, cl.Observed.StateDir), func(s world.MemberSpec) bool {
			return s.Node == x.Node && s.HostSpec.Key() != x.Spec.HostSpec.Key() && s.HostSpec.Key() == x.DataDir.HostSpec.Key()
		})
	})
}

// withFoundersDataDirs notes where a founder is about to start, if the files have changed that since the bootstrap was recorded.
func withFoundersDataDirs(cl *cluster.Cluster, hostSpecs map[world.DataDirKey]world.DataDirRecord) map[world.DataDirKey]world.DataDirRecord {
	for _, x := range cl.Members {
		if !cl.IsFounder(x) || x.Fate != cluster.Kept || x.Condition != cluster.Fresh || x.DataDir.Record != nil && x.DataDir.Record.Member != 0 {
			continue
		}
		moved := map[world.DataDirKey]world.DataDirRecord{}
		for key, r := range hostSpecs {
			if r.Member == x.ID {
				r.Member = 0
			}
			moved[key] = r
		}
		moved[x.DataDir.HostSpec.Key()], hostSpecs = RecordOf(cl, x), moved
	}
	return hostSpecs
}

// withFoundersVersions notes the version with which each founder is about to start. A founder tells nobody its version until there is a
// quorum.
func withFoundersVersions(cl *cluster.Cluster, op *world.Operation) *world.Operation {
	if !op.Is(world.Bootstrapping) {
		return op
	}
	noted := *op
	noted.Founders = slices.Clone(op.Founders)
	for i, founder := range noted.Founders {
		if x := cl.MemberByID(founder.ID); x != nil && x.Fate == cluster.Kept && x.Condition == cluster.Fresh {
			noted.Founders[i].Version = cl.VersionOf(x.Spec)
		}
	}
	return &noted
}

func dataDirRecords(cl *cluster.Cluster) map[world.DataDirKey]world.DataDirRecord {
	records := map[world.DataDirKey]world.DataDirRecord{}
	for _, p := range cl.DataDirs {
		record := RecordAt(cl, p)
		x, former, content := cl.Resident(p), cl.MemberByID(record.Member), cl.Content(p)
		// The host's own record of its volumes stops counting once there is a memory, so the memory takes it over.
		missesVolume := p.Record == nil && content == cluster.NotMounted && cl.LostMount(p) != ""
		if missesVolume {
			record.Mount, record.WALMount = p.Host.Volumes.Mount, p.Host.Volumes.WALMount
		}
		switch {
		case x != nil && cl.IsSettled(x):
			record = RecordOf(cl, x)
		case x != nil && x.Ambiguous(), former != nil && !cl.IsSettled(former):
			// A member keeps its old record until it has a new one, or the next round might match it to another node.
		case content == cluster.Removed:
			// A node that has inherited the data dir keeps it once that is clean.
			if record.Member = p.Host.Disk.Member; p.Wanted != nil {
				record.Node = p.Node
			}
		case content.Obscure() && cl.Owed(p):
		case content == cluster.HalfInitialised && cl.Owed(p):
		case content == cluster.Empty && cl.StillSetUp(p) && cl.Owed(p):
		default:
			if record.Member = 0; p.Wanted != nil {
				record.Node = p.Node
			}
		}
		record.Rejoin = p.Wanted != nil && p.Wanted.OwedRejoin() && (p.Wanted.Member == nil || p.Wanted.Member.Learner)
		// A data dir without a member is remembered until it is cleared, and then for its quarantined data, so that purge finds it.
		marked := p.Host.Marker != nil && cl.Identity.Owns(p.Host.Marker.Cluster)
		if record.Member != 0 || marked || missesVolume || len(p.Host.Quarantined) > 0 || p.Record != nil && (p.Wanted != nil || content.Obscure()) {
			records[p.HostSpec.Key()] = record
		}
	}
	return records
}

// RecordAt returns the data dir's record, or a new record without a member. A retired node's data dir is marked as Quorate's choice too.
// Otherwise the path would count as taken, and the node would get another data dir each time that its data dir is remembered.
func RecordAt(cl *cluster.Cluster, p *cluster.DataDir) world.DataDirRecord {
	if p.Record != nil {
		return *p.Record
	}
	spec := cmp.Or(p.Wanted, world.Find(cl.Specs, func(s *cluster.Spec) bool { return s.DataDir == p }))
	return world.DataDirRecord{HostSpec: p.HostSpec, Node: p.Node, Default: spec != nil && spec.Etcd.DataDir == ""}
}

// RecordOf returns what to remember of the member's data dir.
func RecordOf(cl *cluster.Cluster, x *cluster.Member) world.DataDirRecord {
	p := x.DataDir
	record := world.DataDirRecord{HostSpec: p.HostSpec, Node: x.Node, Member: x.ID, Name: x.Name, PeerURLs: x.PeerURLs}
	if x.Spec != nil {
		record.Name, record.Default = x.Spec.Etcd.Name, x.Spec.Etcd.DataDir == "" && p == x.Spec.DataDir
		record.ClientURLs = x.Spec.Etcd.ClientURLs
	}
	volumes := cl.KnownVolumes(p)
	record.Mount, record.WALMount = volumes.Mount, volumes.WALMount
	if old := p.Record; old != nil {
		record.Default = old.Default
		if p.SupervisorChanged() {
			record.HostSpec = old.HostSpec
		}
		// The record keeps the old name and URLs until the member has been restarted with the new ones, so that the restart is still owed after a
		// crash.
		if old.Member == x.ID && x.Name != record.Name {
			record.Name = old.Name
		}
		if old.Member == x.ID && x.Started() && !slices.Equal(x.ClientURLs, record.ClientURLs) {
			record.ClientURLs = old.ClientURLs
		}
		if old.Member == x.ID && !cl.PeerAnswers(x.PeerURLs) {
			record.PeerURLs = old.PeerURLs
		}
	}
	// A run may die right after a first start, so where the data will be is noted before that.
	if p.Host.Disk.Member == x.ID || x.Condition == cluster.Fresh {
		record.Mount, record.WALMount = p.Host.Disk.Mount, p.Host.Disk.WALMount
	}
	return record
}

// WithoutMembers keeps the data dirs, for their quarantined data, and forgets whose they were.
func WithoutMembers(hostSpecs map[world.DataDirKey]world.DataDirRecord) map[world.DataDirKey]world.DataDirRecord {
	hostSpecs = maps.Clone(hostSpecs)
	for key, r := range hostSpecs {
		r.Member = 0
		hostSpecs[key] = r
	}
	return hostSpecs
}
