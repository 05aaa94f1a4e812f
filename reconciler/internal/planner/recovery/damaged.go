package recovery

import (
	"fmt"
	"slices"

	"github.com/quorate/quorate/reconciler/internal/planner/draft"
	"github.com/quorate/quorate/reconciler/internal/planner/guard"
	"github.com/quorate/quorate/reconciler/internal/world"
)

func damaged(c *draft.Candidate) bool {
	return c.DataDir != nil && c.DataDir.Host.Disk.State == world.DiskDamaged
}

// locateDamaged says how far a damaged data dir goes. Its log is usable here only if it needs nothing from elsewhere.
func (r *recovery) locateDamaged(c *draft.Candidate) {
	disk := c.DataDir.Host.Disk
	remains := disk.Remains
	c.Detail, c.Version = "the data dir is damaged: "+disk.Detail, r.clusterVersion()
	switch c.Term, c.Index = remains.Term, remains.LastIndex; {
	case disk.Unscanned:
		c.Usable, c.Index = true, r.Observed.Memory.Watermarks.Applied[c.Member]
		c.Detail += "; its log was not read to its end, and is ranked again after a full read"
	case remains.LastIndex == 0:
		c.Index = remains.Applied
		c.Detail += "; the end of its log cannot be read"
	case guard.Forbids("a log that is whole from entry 1 is a source", remains.LogAfter == 0):
		c.Usable = true
		c.Detail += "; its log is whole from entry 1, and needs no database"
	case remains.LogAfter > 0 && remains.Applied >= remains.LogAfter:
		c.Usable = true
		c.Detail += "; its log has every entry that its database lacks"
	}
}

// findBases makes a whole log usable if another member's data or a snapshot reaches the entry at which it begins.
func (r *recovery) findBases(disks, snapshots []*draft.Candidate) {
	for _, c := range disks {
		if c.Usable || !damaged(c) || c.Term == 0 {
			continue
		}
		after := c.DataDir.Host.Disk.Remains.LogAfter
		var base *draft.Candidate
		for _, b := range r.basesFor(c, slices.Concat(disks, snapshots)) {
			// A snapshot's last entry is known only once it has been read, which is spared where the log would not be chosen.
			if base == nil && (!b.Snapshot || !r.ignores(c, disks) && r.onceVerified(b) != nil) && reachesEntry(b, after) {
				base = b
			}
		}
		if c.Usable = guard.Forbids("a log that reaches back to a base is a source", base != nil); c.Usable {
			c.Detail += fmt.Sprintf("; its log is whole after entry %d, and can be replayed onto %s", after, base.Path)
		} else {
			c.Detail += fmt.Sprintf("; its log is whole only after entry %d, and no other database was found to reach that far", after)
		}
	}
}

// ignores reports whether the recovery has no use for the log, whatever it could be replayed onto.
func (r *recovery) ignores(c *draft.Candidate, disks []*draft.Candidate) bool {
	return r.record.Snapshot != "" || slices.ContainsFunc(disks, func(o *draft.Candidate) bool {
		return o.Usable && o.Cluster == c.Cluster && o.Term != 0 && !outruns(c, &o.Origin, r.Identity.ID)
	})
}

// reachesEntry reports whether the candidate has that raft entry. It is also true of a log whose end is not known yet, since the salvage finds
// out.
func reachesEntry(c *draft.Candidate, index uint64) bool {
	switch {
	case c.DataDir == nil:
	case c.DataDir.Host.Process.Running || c.Unscanned():
		return true
	case damaged(c) && !standsAlone(c):
		return c.DataDir.Host.Disk.Remains.Applied >= index
	}
	return c.Index >= index
}

// standsAlone reports whether a damaged data dir's log can be replayed without another member's database.
func standsAlone(c *draft.Candidate) bool {
	remains := c.DataDir.Host.Disk.Remains
	return remains.LastIndex != 0 && remains.Applied >= remains.LogAfter
}

// basesFor returns the candidates whose database the source's log could be replayed onto: the data dirs, and then the snapshots.
func (r *recovery) basesFor(source *draft.Candidate, all []*draft.Candidate) []*draft.Candidate {
	return world.Filter(all, func(c *draft.Candidate) bool {
		switch {
		case c.Cluster != source.Cluster:
			return false
		case c.Snapshot:
			// The raft entry of a moment in the change log is not known exactly, so no log can be replayed onto it.
			log, _ := world.SplitLogMoment(c.Path)
			return c.Usable && log == ""
		case c.DataDir == nil || c.DataDir == source.DataDir || r.DivergedAt(c.Member) != nil:
			return false
		case damaged(c):
			return standsAlone(c) || c.DataDir.Host.Disk.Remains.Applied > 0
		}
		return c.Usable
	})
}

// salvageOf describes the replay of a data dir's log. Even an intact data dir gets other databases to fall back on, since a large database is
// not checked page by page beforehand.
func (r *recovery) salvageOf(source *draft.Candidate) *world.Salvage {
	host := source.DataDir.Host
	salvage := &world.Salvage{Work: world.WorkFolderOf(r.Observed.StateDir), Version: r.Observed.Binaries[source.DataDir.HostSpec.Key()].Version}
	if x := r.MemberByID(source.Member); x != nil && x.Version != "" {
		salvage.Version = x.Version
	} else if host.Config != nil && host.Config.Version != "" {
		salvage.Version = host.Config.Version
	}
	salvage.V2.MayLose = r.accepts(world.LossOfV2) || r.V2Data() == world.V2Absent
	if revision, applied := r.reached(); source.Cluster == r.Identity.ID && applied > 0 && source.Index >= applied && r.Fell == nil {
		salvage.Least = revision
	}
	all := make([]*draft.Candidate, len(r.sources.Candidates))
	for i := range all {
		all[i] = &r.sources.Candidates[i]
	}
	for _, b := range r.basesFor(source, all) {
		if b.Snapshot {
			salvage.Bases = append(salvage.Bases, world.Base{Path: b.Path})
		} else if reachesEntry(b, host.Disk.Remains.LogAfter) {
			salvage.Bases = append(salvage.Bases, world.Base{Path: b.Path, Host: b.DataDir.Change()})
		}
	}
	return salvage
}
