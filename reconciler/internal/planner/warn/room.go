package warn

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/quorate/quorate/reconciler/internal/planner/cluster"
	"github.com/quorate/quorate/reconciler/internal/world"
)

func (c *checkup) quota(f *Figures) {
	if f.Limit == 0 {
		return
	}
	size := fmt.Sprintf("the member's database has %s, which is %d%% of its quota of %s", world.Bytes(f.Size), f.Size*100/f.Limit, world.Bytes(f.Limit))
	growth := ""
	if c.Alarmed(cluster.AlarmNoSpace) {
		growth = "; etcd already refuses writes"
	} else if left := f.FullIn(); left > 0 {
		growth = fmt.Sprintf("; at the growth of the last %s, etcd refuses writes in %s", world.Rounded(f.LongSpan), world.Rounded(left))
		if !c.brief && f.LongSpan >= c.limits.Window {
			found := about(f, world.QuotaGrowth, fmt.Sprintf("%s%s; the limit is %s (warnings.quotaWithin)", size, growth, world.Rounded(c.limits.QuotaWithin)), c.roomRemedy(f))
			found.wavers = true
			c.note(found, c.limits.QuotaWithin.Seconds(), left.Seconds(), 0.5)
		}
	} else if !c.brief && f.LongSpan >= c.limits.Window && f.Size < f.Limit {
		growth = "; the database hardly grows at present"
	}
	c.note(about(f, world.QuotaNear, fmt.Sprintf("%s%s; the limit is %d%% (warnings.quotaPercent)", size, growth, c.limits.QuotaPercent), c.roomRemedy(f)),
		float64(f.Size)*100/float64(f.Limit), float64(c.limits.QuotaPercent), 0.95)
}

func (c *checkup) roomRemedy(f *Figures) string {
	raise := fmt.Sprintf("If the data needs the room, raise quota-backend-bytes in etcd.settings, and run %s.", c.Command("apply"))
	if f.InUse == 0 || f.InUse > f.Size*3/4 {
		return fmt.Sprintf("Run %s to see what fills the database. If that is history, compact it with %s. If keys must go too, delete them first and compact at the revision after the deletion. Then %s. %s",
			c.Command("status", "--deep"), c.CompactCommand(), c.HowToDefragment(), raise)
	}
	// This database meets these limits. It need not meet the defaults, with which apply would then do nothing.
	how := fmt.Sprintf("add `defrag: {minWastePercent: 20, minSize: \"%dMi\"}` to the files", min(f.Size>>20, 100))
	if c.Config.Defrag != nil {
		how = "lower defrag.minWastePercent and defrag.minSize if need be"
	}
	return fmt.Sprintf("Only %s are in use, and a defragmentation frees the rest. To have Quorate defragment, %s, and run %s. To defragment by hand, %s. %s",
		world.Bytes(f.InUse), how, c.Command("apply"), c.HowToDefragment(), raise)
}

// volumes reports the fullest of the member's volumes.
func (c *checkup) volumes(f *Figures) {
	var space, inodes []finding
	for _, v := range f.Space() {
		volume := "the volume of the data dir " + v.Path
		// A defragmentation, or a snapshot from the leader, puts a second database beside the first.
		need, purpose := world.LogSegment+f.InUse, "the next file of the log and a copy of the database"
		if v.Log {
			volume, need, purpose = "the volume of the log "+v.Path, world.LogSegment, "the next file of the log"
		}
		limit, why := v.Size/100*int64(c.limits.FreePercent), fmt.Sprintf("which is %d%% (warnings.freePercent)", c.limits.FreePercent)
		if need > limit {
			limit, why = need, "which is the room for "+purpose
		}
		state := "has " + world.Bytes(v.Free) + " of free space"
		if f.DataDir.Host.LeavesNoRoom(v) {
			state = "is full, with " + world.Bytes(v.Free) + " free"
		}
		// The figure is the limit's share of the free space, so that it rises as the volume fills.
		each := checkup{limits: c.limits}
		each.note(about(f, world.VolumeLowSpace, fmt.Sprintf("%s %s out of %s; the limit is %s, %s", volume, state, world.Bytes(v.Size), world.Bytes(limit), why), c.spaceRemedy(f, v)),
			float64(limit), float64(v.Free), nearLimit)
		if space, each.found = append(space, each.found...), nil; v.Inodes > 0 {
			each.note(about(f, world.VolumeLowInodes,
				fmt.Sprintf("%s has %d free inodes out of %d; the limit is %d%% (warnings.freePercent)", volume, v.FreeInodes, v.Inodes, c.limits.FreePercent),
				fmt.Sprintf("etcd exits when it cannot create a file. On the host of %s, find the folder with the most files on that volume with `du --inodes -x`, and delete the files that you do not need.", f.Node),
			), float64(v.Inodes)*float64(c.limits.FreePercent)/100, float64(v.FreeInodes), nearLimit)
			inodes = append(inodes, each.found...)
		}
	}
	for _, found := range [][]finding{space, inodes} {
		if len(found) > 0 {
			c.found = append(c.found, found[max(slices.IndexFunc(found, func(f finding) bool { return f.over }), 0)])
		}
	}
}

func (c *checkup) spaceRemedy(f *Figures, v world.Space) string {
	remedy := fmt.Sprintf("etcd exits when it cannot write. On the host of %s, make room on the volume of %s, or enlarge it. Never delete a file in etcd's folder \"member\".", f.Node, v.Path)
	if len(f.DataDir.Host.Quarantined) > 0 {
		remedy += fmt.Sprintf(" %s deletes the data that is in quarantine.", c.Command("purge"))
	}
	return remedy
}

// compaction is when a watcher first saw the present compacted revision.
type compaction struct {
	revision int64
	since    time.Time
	// seen is true if the watcher saw that compaction happen.
	seen bool
}

// quietWindows is how many of warnings.window may pass between two compactions by a client such as kube-apiserver.
const quietWindows = 24

func (c *checkup) history() {
	var newest *Figures
	for _, f := range c.figures {
		flags, known := flagsOf(f.Member)
		if retention := flags[cluster.RetentionFlag]; known && compacts(retention) {
			return
		}
		if known && f.Last.Revision > 0 && (newest == nil || f.Last.Compacted > newest.Last.Compacted) {
			newest = f
		}
	}
	if newest == nil {
		return
	}
	compacted := max(newest.Last.Compacted, 0)
	kept := newest.Last.Revision - compacted
	// A client that compacts regularly soon leaves less history than it has dropped.
	neglected := kept > compacted && !c.compaction.seen
	if !c.brief && c.Observed.At.Sub(c.compaction.since) >= quietWindows*c.limits.Window {
		neglected = true
	}
	if neglected {
		c.note(finding{Problem: world.Problem{
			Code: world.HistoryUncompacted,
			Message: fmt.Sprintf("%s keeps %d revisions of history, no member compacts by %s, and no client seems to compact; the limit is %d (warnings.historyRevisions)",
				newest.Node, kept, cluster.RetentionFlag, c.limits.HistoryRevisions),
			Remedy: fmt.Sprintf("The history grows until the quota stops all writes. %s, and run %s. If kube-apiserver uses this cluster, find out why it does not compact.",
				c.retentionEdit(), c.Command("apply")),
		}}, float64(kept), float64(c.limits.HistoryRevisions), nearLimit)
	}
}

func compacts(retention string) bool { return strings.Trim(retention, "0hms") != "" }

// retentionEdit says what to write in the files. A second value for a setting that the files have would conflict with the first.
func (c *checkup) retentionEdit() string {
	wanted := cluster.FoundingRetention
	for _, s := range c.Wanted() {
		settings := s.Etcd.Settings
		if c.IsDefault(s, cluster.RetentionFlag) {
			break
		}
		if settings["auto-compaction-mode"] == "revision" {
			wanted = strconv.Itoa(max(c.limits.HistoryRevisions/2, 1))
		}
		if now, set := settings[cluster.RetentionFlag]; compacts(now) {
			return fmt.Sprintf("Keep the %s that the files now have", cluster.RetentionFlag)
		} else if set {
			return fmt.Sprintf("In etcd.settings, change %s from %q to %q", cluster.RetentionFlag, now, wanted)
		}
	}
	return fmt.Sprintf("Add `%q: %q` to etcd.settings", cluster.RetentionFlag, wanted)
}
