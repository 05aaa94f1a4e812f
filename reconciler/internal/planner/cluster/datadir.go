package cluster

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/quorate/quorate/reconciler/internal/planner/guard"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

// DataDir is a data dir on a host, with what is known of both.
type DataDir struct {
	HostSpec     world.HostSpec
	Host         world.Host
	Certificates world.MemberCertificates
	Node         string
	// Record is nil when the data dir is not remembered. Wanted is nil when no wanted node declares it.
	Record *world.DataDirRecord
	Wanted *Spec
	// released are the clusters whose data here the files give up.
	released []world.ClusterID
	// departed and updated are true once the forecast has removed its member, or changed its peer URLs.
	departed, updated bool
	// BusyRound is the round of the forecast in which a step prepares this host for a new member, or 0. No member joins here in that round.
	BusyRound int
}

// Content is what a data dir holds, as this cluster sees it. Scripts match on these values.
type Content string

// The contents of a data dir.
const (
	Empty           Content = "empty"
	Current         Content = "current"
	Removed         Content = "removed"
	Foreign         Content = "foreign"
	HalfInitialised Content = "half-initialised"
	Corrupt         Content = "corrupt"
	Unreadable      Content = "unreadable"
	NotMounted      Content = "not-mounted"
	Unknown         Content = "unknown"
)

// Obscure reports whether there may be data that cannot be seen or attributed.
func (c Content) Obscure() bool {
	return c == Corrupt || c == Unreadable || c == NotMounted || c == Unknown
}

// Content says whose data the data dir holds. Damaged data with readable IDs is Current, Removed or Foreign, like whole data.
func (cl *Cluster) Content(p *DataDir) Content {
	disk := p.Host.Disk
	switch {
	case p.Host.Unreachable != "":
		return Unknown
	case disk.State == world.DiskUnreadable:
		return Unreadable
	case p.Host.Process.Unknown != "":
		return Unknown
	case disk.State == world.DiskNotMounted, cl.LostMount(p) != "" && !p.holdsRecorded():
		return NotMounted
	case disk.State == world.DiskCorrupt:
		return Corrupt
	case p.Owner() != 0 && !cl.Identity.Owns(p.Owner()):
		return Foreign
	case disk.State == world.DiskEmpty:
		return Empty
	case disk.State == world.DiskPartial:
		return HalfInitialised
	case cl.Identity != nil && disk.Cluster == cl.Identity.ID && cl.MemberByID(disk.Member) != nil:
		return Current
	}
	return Removed
}

// Owner is the cluster whose data is here, or whose etcd still runs here without it.
func (p *DataDir) Owner() world.ClusterID {
	if p.Host.Disk.Cluster == 0 && p.Host.Process.Running && p.Host.Config != nil {
		return p.Host.Config.Cluster
	}
	return p.Host.Disk.Cluster
}

func (p *DataDir) holdsRecorded() bool {
	if p.Record == nil {
		return p.Host.Disk.Member != 0
	}
	return p.Record.Member != 0 && p.Host.Disk.Member == p.Record.Member
}

// KnownVolumes are where the data was last seen. The host's own record counts only while the memory is lost, since a memory that lacks this
// data dir may have been told to forget it.
func (cl *Cluster) KnownVolumes(p *DataDir) world.Volumes {
	switch {
	case p.Record != nil:
		return world.Volumes{Mount: p.Record.Mount, WALMount: p.Record.WALMount}
	case guard.Forbids("a host remembers its volumes", len(cl.Observed.Memory.Roster) == 0):
		return p.Host.Volumes
	}
	return world.Volumes{}
}

// LostMount returns the mount point that the data was on and that is gone now, or "".
func (cl *Cluster) LostMount(p *DataDir) string {
	known := cl.KnownVolumes(p)
	for _, pair := range [][2]string{{known.Mount, p.Host.Disk.Mount}, {known.WALMount, p.Host.Disk.WALMount}} {
		was, is := pair[0], pair[1]
		if was != "" && is != "" && is != was && !strings.HasPrefix(is, strings.TrimSuffix(was, "/")+"/") {
			return was
		}
	}
	return ""
}

// ConfiguredFor reports whether Quorate has set the host up to run that member.
func (p *DataDir) ConfiguredFor(x *Member) bool {
	return p.Host.Config != nil && p.Host.Config.Member == x.ID
}

// Runs reports whether an etcd that Quorate set up for that member runs from the data dir.
func (p *DataDir) Runs(x *Member) bool { return p.Host.Process.Running && p.ConfiguredFor(x) }

// IsReleased reports whether the files give up the data of the cluster that owns the data dir.
func (p *DataDir) IsReleased() bool { return slices.Contains(p.released, p.Owner()) }

// Change returns the payload that every step on this data dir begins with.
func (p *DataDir) Change() *world.HostChange {
	return &world.HostChange{HostSpec: p.HostSpec, ChangeCount: p.Host.ChangeCount, Holds: p.Host.Disk, Deleted: p.Host.Deleted, PutBack: p.PutsBack()}
}

// DescribeDataDir says in words what is in the data dir.
func (cl *Cluster) DescribeDataDir(p *DataDir) string {
	dir, disk := p.HostSpec.Path(p.HostSpec.DataDir), p.Host.Disk
	switch cl.Content(p) {
	case Unknown:
		if p.Host.Unreachable == "" {
			return fmt.Sprintf("%s is left alone: %s", dir, p.Host.Process.Unknown)
		}
		return fmt.Sprintf("%s cannot be inspected: %s", dir, p.Host.Unreachable)
	case Unreadable:
		return fmt.Sprintf("%s cannot be read: %s", dir, disk.Detail)
	case NotMounted:
		if mount := cl.LostMount(p); mount != "" {
			return fmt.Sprintf("%s was on the volume at %s, which is not mounted", dir, mount)
		}
		return fmt.Sprintf("%s is not mounted: %s", dir, disk.Detail)
	case Corrupt:
		return fmt.Sprintf("%s holds data whose cluster and member cannot be identified: %s", dir, disk.Detail)
	case Foreign:
		return fmt.Sprintf("%s belongs to another cluster, %s", dir, p.Owner())
	case Empty:
		return dir + " is empty"
	case HalfInitialised:
		return dir + " holds only the remains of a failed first start"
	case Current:
		if disk.State == world.DiskDamaged {
			return fmt.Sprintf("%s is corrupt: %s", dir, disk.Detail)
		}
		return fmt.Sprintf("%s belongs to member %s", dir, disk.Member)
	case Removed:
	}
	if disk.Cluster != cl.Identity.ID {
		return fmt.Sprintf("%s belongs to %s, a predecessor of this cluster", dir, disk.Cluster)
	}
	return fmt.Sprintf("%s belongs to removed member %s", dir, disk.Member)
}

// Obstacle returns why the data dir can be neither used nor cleaned, or nil.
func (cl *Cluster) Obstacle(p *DataDir) *world.Problem {
	problem := world.Problem{Node: p.Node}
	switch cl.Content(p) {
	case Unknown:
		if problem.Code = world.HostUnreachable; p.Host.Unreachable == "" {
			problem.Code = world.ProcessUnknown
		}
		problem.Remedy = cmp.Or(p.Host.Remedy, fmt.Sprintf(`Fix that fault, or bring the host of %s back. If the host is gone for good, set the node's state to "absent" and declare another node.`, p.Node))
		if cl.InMaintenance[p.Node] && p.Host.Remedy == "" {
			problem.Remedy = fmt.Sprintf("This is expected while %s is in maintenance, and the member stays in the cluster. ", p.Node) + cl.EndMaintenance(p.Node)
		}
	case Unreadable:
		problem.Code = world.DataDirUnreadable
		problem.Remedy = fmt.Sprintf("Make %s a folder that the user who runs Quorate can read and write.", p.HostSpec.DataDir)
		if p.HostSpec.Access == schema.AccessSSH {
			problem.Remedy = fmt.Sprintf("Make %s a folder that the SSH user can read and write, or set `ssh: sudo: true`.", p.HostSpec.DataDir)
		}
	case NotMounted:
		problem.Code = world.DataDirNotMounted
		problem.Remedy = "Mount the volume, or fix the symbolic link that leads to the volume."
		if p.Host.Disk.State != world.DiskNotMounted && p.Record == nil {
			problem.Remedy = fmt.Sprintf("Mount the volume. If the volume is gone for good, %srun `rm %s`.", p.There(), world.ShellWord(p.HostSpec.VolumesFile()))
		} else if p.Host.Disk.State != world.DiskNotMounted {
			problem.Remedy = fmt.Sprintf("Mount the volume. If the volume is gone for good, run %s.", cl.ForgetCommand(p.Record.Node))
		}
	case Corrupt:
		problem.Code = world.DataDirCorrupt
		problem.Remedy = fmt.Sprintf("Check etcd.dataDir and etcd.walDir. If the data is not needed, %sstop any etcd that uses it and run `%s`. Then run %s.", p.There(), p.MoveAside(), cl.Command("apply"))
	case Foreign:
		if p.IsReleased() {
			return nil
		}
		problem.Code = world.DataDirForeign
		problem.Remedy = fmt.Sprintf("To move that data to quarantine, add `etcd: quarantineCluster: %q` to node %s.", p.Owner(), p.Node)
		if cl.Identity == nil {
			problem.Remedy += fmt.Sprintf(" To manage that cluster with these files, run %s.", cl.AcceptCommand(p.Owner()))
		} else if !cl.Quorum {
			problem.Remedy += fmt.Sprintf(" If you have restored that data by hand to replace the cluster, run %s instead.", cl.AcceptCommand(p.Owner()))
		}
	case Empty, Current, Removed, HalfInitialised:
		return nil
	}
	problem.Message = cl.DescribeDataDir(p)
	return new(problem)
}

// MoveAside is a shell command that takes etcd's files out of use and deletes nothing. The files go
// to the quarantine folder, so that the data dir is empty for `kubeadm join`, and status and purge find them.
func (p *DataDir) MoveAside() string {
	move := func(from, beside string) string {
		return fmt.Sprintf(`mv %s "$(mkdir -p %s && mktemp -d %[2]s/by-hand.XXXXXX)"`, world.ShellWord(from), world.ShellWord(beside+".quarantine"))
	}
	member, log := filepath.Join(p.HostSpec.DataDir, "member"), p.HostSpec.WALDir
	if log == "" {
		return move(member, p.HostSpec.DataDir)
	}
	return fmt.Sprintf(`[ ! -e %s ] || %s; [ ! -e %s ] || %s`, world.ShellWord(member), move(member, p.HostSpec.DataDir), world.ShellWord(log), move(log, log))
}
