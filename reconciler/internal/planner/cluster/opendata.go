package cluster

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/quorate/quorate/reconciler/internal/planner/guard"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// RunsWithoutData reports whether the member's data would be gone once its etcd has stopped.
func (cl *Cluster) RunsWithoutData(x *Member) bool {
	return x.Condition == Lost || x.OpenFiles() != nil ||
		slices.ContainsFunc(cl.DataDirs, func(p *DataDir) bool { return p.Runs(x) && !cl.Holds(p, x) && !cl.Content(p).Obscure() })
}

// OpenFiles returns the member's files that were deleted or replaced under its etcd, or nil.
func (x *Member) OpenFiles() *world.OpenFiles {
	// The forecast starts a member only from files that are in place.
	if x.DataDir == nil || x.Foreseen {
		return nil
	}
	deleted := x.DataDir.Host.Deleted
	if guard.Forbids("data that is only in open files counts as lost", deleted != nil && deleted.Member == x.ID) {
		return deleted
	}
	return nil
}

// PutsBack reports whether a stop first copies the deleted files back into this data dir. It does if they complete what the data dir still
// has. A data dir that was wiped is left empty, and a data dir with another member's data is left alone.
func (p *DataDir) PutsBack() bool {
	deleted, disk := p.Host.Deleted, p.Host.Disk
	return deleted != nil && !deleted.OutOfReach && (disk.Member == deleted.Member && disk.Cluster == deleted.Cluster || disk.State == world.DiskCorrupt)
}

// Deletion says what has happened to a member that has OpenFiles.
func (x *Member) Deletion() string {
	paths := x.OpenFiles().Paths()
	what := x.DataDir.HostSpec.Path(paths[0]) + " was"
	if len(paths) > 1 {
		what = fmt.Sprintf("%s and %s were", x.DataDir.HostSpec.Path(paths[0]), world.Count(len(paths)-1, "log segment"))
	}
	return what + " deleted or replaced while etcd was running"
}

// OthersHaveData reports whether some other voter serves, and has every write on its disk.
func (cl *Cluster) OthersHaveData(x *Member) bool {
	return slices.ContainsFunc(cl.ServingVoters(), func(o *Member) bool { return o != x && !cl.RunsWithoutData(o) })
}

// CanPutBack reports whether the member's deleted files can be copied back from its running etcd.
func (cl *Cluster) CanPutBack(x *Member) bool {
	open := x.OpenFiles()
	return open != nil && open.Restorable && x.Condition == Lost && x.Fate == Kept && !x.Learner && !x.DataDir.RunExternally()
}

// SendsSnapshots is false for a member that would read its snapshot from whatever is at the path of its deleted db.
// bbolt did so before 1.3.12 and 1.4.3, which came with etcd 3.5.23 and 3.6.5.
func (x *Member) SendsSnapshots() bool {
	if open := x.OpenFiles(); open == nil || open.DB == "" {
		return true
	}
	patch, _ := strconv.Atoi(x.Version[strings.LastIndexByte(x.Version, '.')+1:])
	version := world.Minor(x.Version)
	return version > 6 || version == 6 && patch >= 5 || version == 5 && patch >= 23
}

// RepairsInPlace reports whether a member whose files were deleted under it gets them back, rather than being replaced.
func (cl *Cluster) RepairsInPlace(x *Member) bool {
	switch {
	case !cl.CanPutBack(x):
		return false
	case guard.Forbids("the last copy of the data is put back on disk", !cl.OthersHaveData(x)):
		return true
	case !x.DataDir.PutsBack():
		return false
	// After a removal, a data dir without its log would say nothing of whose it was, and could not be cleaned.
	case !cl.Holds(x.DataDir, x):
		return true
	case cl.Failure(func(s world.Step) bool { return s.Action == world.EtcdRestart && s.Member == x.ID }) != nil:
		return false
	}
	// A replacement needs no downtime, but its learner needs a cluster that is otherwise sound.
	unsound := func(o *Member) bool { return o != x && (!o.Serving || cl.RunsWithoutData(o)) }
	return !cl.Writable() || x.Spec.JoinsExternally() || slices.ContainsFunc(cl.Voters(), unsound)
}

// FurthestWithoutData looks at the members that run on although their files were deleted. It returns the member that has applied the most, or
// nil.
func (cl *Cluster) FurthestWithoutData() (furthest *Member) {
	for _, x := range cl.Members {
		// An etcd that was started after the deletion has nothing open, and never gets as far as answering.
		runs := x.Condition == Lost && x.DataDir.Host.Process.Running && !cl.Holds(x.DataDir, x)
		// The files may have given the member another data dir than it runs from.
		if p := world.Find(cl.DataDirs, func(p *DataDir) bool { return p.Runs(x) && cl.Content(p) == Empty }); p != nil && x.Condition == Stuck {
			x, runs = new(*x), true
			x.DataDir = p
		}
		if runs && (x.Alive || x.Suspended() || x.OpenFiles() != nil) && (furthest == nil || x.Applied() > furthest.Applied()) {
			furthest = x
		}
	}
	return furthest
}

// Rescue tells a person how to get the member's data dir back from the files that its etcd has open. Without a quorum, etcd commits nothing to
// those files meanwhile.
func (cl *Cluster) Rescue(x *Member) world.Problem {
	p, pid, what := x.DataDir, x.DataDir.Host.Process.PID, "the member's data dir was deleted"
	if open := x.OpenFiles(); open != nil {
		pid, what = open.PID, x.Deletion()
	}
	snap, wal := filepath.Join(p.HostSpec.DataDir, "member", "snap"), cmp.Or(p.HostSpec.WALDir, filepath.Join(p.HostSpec.DataDir, "member", "wal"))
	command := fmt.Sprintf(`mkdir -p %[1]s %[2]s && for f in /proc/%[3]d/fd/*; do n=$(basename "$(readlink "$f")" ' (deleted)'); `+
		`case $n in db) cp "$f" %[1]s/db;; *.wal) cp "$f" %[2]s/"$n";; esac; done`, world.ShellWord(snap), world.ShellWord(wal), pid)
	problem := world.Problem{
		Code: world.DataOnlyInMemory, Node: x.Node,
		Message: what + ", but the etcd process still has the files open, and those files may be the only copy of the latest writes",
		Remedy:  fmt.Sprintf("Do not stop the etcd of %s, and be quick: etcd exits within 30 seconds of finding its folders gone. To put the files back, %srun `%s`. Then run %s.", x.Node, p.There(), command, cl.Command("recover")),
	}
	if open := x.OpenFiles(); open != nil && open.OutOfReach {
		problem.Remedy = fmt.Sprintf("Do not stop the etcd of %s yet. macOS cannot copy a deleted file, so save the member's data with %s, and then run %s.", x.Node,
			cl.Etcdctl().At(x.ClientURLs[:min(1, len(x.ClientURLs))]...).Command("snapshot", "save", x.Node+".db"), cl.Command("recover", "--from-snapshot", world.ShellWord(x.Node+".db")))
	}
	return problem
}
