package planner

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

// place is a site with what is known of it.
type place struct {
	site         world.Site
	host         world.Host
	certificates world.SiteCertificates
	node         string
	// record is nil when the site is not remembered, and seat when no wanted node declares it.
	record *world.SiteRecord
	seat   *seat
	// released are the clusters whose data here the files give up.
	released []world.ClusterID
	// departed and updated are true once the forecast has removed its member, or changed its peer URLs.
	departed, updated bool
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

// obscure reports whether there may be data that cannot be seen or attributed.
func (c Content) obscure() bool {
	return c == Corrupt || c == Unreadable || c == NotMounted || c == Unknown
}

// content classifies by owner, so damaged data with readable IDs is Current, Removed or Foreign.
func (m *model) content(p *place) Content {
	disk := p.host.Disk
	switch {
	case p.host.Unreachable != "":
		return Unknown
	case disk.State == world.DiskUnreadable:
		return Unreadable
	case p.host.Process.Unknown != "":
		return Unknown
	case disk.State == world.DiskNotMounted, p.lostMount() != "" && !p.holdsRecorded():
		return NotMounted
	case disk.State == world.DiskCorrupt:
		return Corrupt
	case p.owner() != 0 && !m.identity.Owns(p.owner()):
		return Foreign
	case disk.State == world.DiskEmpty:
		return Empty
	case disk.State == world.DiskPartial:
		return HalfInitialised
	case m.identity != nil && disk.Cluster == m.identity.ID && m.memberByID(disk.Member) != nil:
		return Current
	}
	return Removed
}

// owner is the cluster whose data is here, or whose etcd still runs here without it.
func (p *place) owner() world.ClusterID {
	if p.host.Disk.Cluster == 0 && p.host.Process.Running && p.host.Config != nil {
		return p.host.Config.Cluster
	}
	return p.host.Disk.Cluster
}

func (p *place) holdsRecorded() bool {
	return p.record.Member != 0 && p.host.Disk.Member == p.record.Member
}

// lostMount returns the mount point that the data was on and that is gone now, or "".
func (p *place) lostMount() string {
	if p.record == nil {
		return ""
	}
	for _, pair := range [][2]string{{p.record.Mount, p.host.Disk.Mount}, {p.record.WALMount, p.host.Disk.WALMount}} {
		was, is := pair[0], pair[1]
		if was != "" && is != "" && is != was && !strings.HasPrefix(is, strings.TrimSuffix(was, "/")+"/") {
			return was
		}
	}
	return ""
}

func (p *place) configuredFor(x *member) bool {
	return p.host.Config != nil && p.host.Config.Member == x.ID
}

func (p *place) runs(x *member) bool { return p.host.Process.Running && p.configuredFor(x) }

func (p *place) isReleased() bool { return slices.Contains(p.released, p.owner()) }

func (p *place) change() *world.HostChange {
	return &world.HostChange{Site: p.site, Fence: p.host.Fence, Holds: p.host.Disk}
}

// detail says in words what is in the data dir.
func (m *model) detail(p *place) string {
	dir, disk := p.site.Path(p.site.DataDir), p.host.Disk
	switch m.content(p) {
	case Unknown:
		if p.host.Unreachable == "" {
			return fmt.Sprintf("%s is left alone: %s", dir, p.host.Process.Unknown)
		}
		return fmt.Sprintf("%s cannot be inspected: %s", dir, p.host.Unreachable)
	case Unreadable:
		return fmt.Sprintf("%s cannot be read: %s", dir, disk.Detail)
	case NotMounted:
		if mount := p.lostMount(); mount != "" {
			return fmt.Sprintf("%s was on the volume at %s, which is not mounted", dir, mount)
		}
		return fmt.Sprintf("%s is not mounted: %s", dir, disk.Detail)
	case Corrupt:
		return fmt.Sprintf("%s holds data that does not say whose it is: %s", dir, disk.Detail)
	case Foreign:
		return fmt.Sprintf("%s belongs to another cluster, %s", dir, p.owner())
	case Empty:
		return dir + " is empty"
	case HalfInitialised:
		return dir + " holds what a failed first start left"
	case Current:
		if disk.State == world.DiskDamaged {
			return fmt.Sprintf("%s is corrupt: %s", dir, disk.Detail)
		}
		return fmt.Sprintf("%s belongs to member %s", dir, disk.Member)
	case Removed:
	}
	if disk.Cluster != m.identity.ID {
		return fmt.Sprintf("%s belongs to %s, a predecessor of this cluster", dir, disk.Cluster)
	}
	return fmt.Sprintf("%s belongs to removed member %s", dir, disk.Member)
}

// obstacle returns why the place can be neither used nor cleaned, or nil.
func (m *model) obstacle(p *place) *world.Problem {
	problem := &world.Problem{Node: p.node, Message: m.detail(p)}
	switch m.content(p) {
	case Unknown:
		if problem.Code = world.HostUnreachable; p.host.Unreachable == "" {
			problem.Code = world.ProcessUnknown
		}
		problem.Remedy = cmp.Or(p.host.Remedy, `Mend that, or bring the host back. If it is gone for good, set the node's state to "absent" and declare another.`)
	case Unreadable:
		problem.Code = world.DataDirUnreadable
		problem.Remedy = "Make it a folder that the user who runs Quorate can read and write."
		if p.site.Access == schema.AccessSSH {
			problem.Remedy = "Make it a folder that the SSH user can read and write, or set `ssh: sudo: true`."
		}
	case NotMounted:
		problem.Code = world.DataDirNotMounted
		problem.Remedy = "Mount the volume, or mend the link to it."
		if p.host.Disk.State != world.DiskNotMounted {
			problem.Remedy = fmt.Sprintf("Mount the volume. If it is gone for good, run %s.", m.forgetCommand(p.record.Node))
		}
	case Corrupt:
		problem.Code = world.DataDirCorrupt
		problem.Remedy = fmt.Sprintf("Check etcd.dataDir and etcd.walDir. If the data is not needed, %sstop any etcd that uses it and run `%s`; the next apply then goes on.", p.there(), p.moveAside())
	case Foreign:
		if p.isReleased() {
			return nil
		}
		problem.Code = world.DataDirForeign
		problem.Remedy = fmt.Sprintf("To set that data aside, add `etcd: quarantineCluster: %q` to the node.", p.owner())
		if m.identity == nil {
			problem.Remedy += fmt.Sprintf(" To manage that cluster with these files, run %s.", m.acceptCommand(p.owner()))
		}
	case Empty, Current, Removed, HalfInitialised:
		return nil
	}
	return problem
}

// moveAside is a shell command that takes etcd's files out of use and deletes nothing.
func (p *place) moveAside() string {
	dirs := []string{world.ShellWord(filepath.Join(p.site.DataDir, "member"))}
	if p.site.WALDir == "" {
		return fmt.Sprintf(`mv %s "$(mktemp -d %[1]s.XXXXXX)"`, dirs[0])
	}
	dirs = append(dirs, world.ShellWord(p.site.WALDir))
	return fmt.Sprintf(`for d in %s; do [ ! -e "$d" ] || mv "$d" "$(mktemp -d "$d.XXXXXX")"; done`, strings.Join(dirs, " "))
}
