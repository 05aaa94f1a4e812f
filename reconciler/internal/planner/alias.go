package planner

import (
	"fmt"
	"slices"

	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

// mergeAliases finds the places that are one data dir reached in two ways, as
// after a change of address, and keeps the one that a wanted node declares.
func (m *model) mergeAliases() {
	for _, p := range filter(m.places, func(p *place) bool { return p.seat != nil }) {
		for _, other := range filter(m.places, func(o *place) bool { return o != p && o.isAliasOf(p) }) {
			if other.seat != nil {
				p.host.Process.Unknown = fmt.Sprintf("it is also the data dir of %s, on the same machine", other.node)
				p.host.Remedy = "Give each node a machine or an etcd.dataDir of its own."
				continue
			}
			if p.record == nil && other.record != nil {
				p.record = other.record
				p.record.Site = p.site
			}
			p.released = append(p.released, other.released...)
			for _, s := range m.seats {
				if s.place == other {
					s.place = p
				}
			}
			m.places = slices.DeleteFunc(m.places, func(o *place) bool { return o == other })
		}
	}
}

func (p *place) isAliasOf(declared *place) bool {
	if p.site.DataDir != declared.site.DataDir {
		return false
	}
	// A machine that has left its old address can be known only by the data that it brought along.
	if p.host.Unreachable != "" {
		return p.seat == nil && p.record != nil && p.record.Member != 0 && p.record.Member == declared.host.Disk.Member
	}
	return p.host.Machine != "" && p.host.Machine == declared.host.Machine
}

// supervisorChanged reports whether the files name another unit or manifest than the one that Quorate set up, which would go on starting etcd.
func (p *place) supervisorChanged() bool {
	if p.record == nil || p.record.Member == 0 || p.host.Config == nil || p.runExternally() {
		return false
	}
	was, is := p.record.Site, p.site
	return was.Runner == schema.RunnerSystemd && was.Unit != is.Unit || was.Runner == schema.RunnerStaticPod && was.Manifest != is.Manifest
}

// there begins a remedy whose commands must be run on the place's host.
func (p *place) there() string {
	if p.site.Access == schema.AccessSSH {
		return "on " + p.site.SSH.Host + ", "
	}
	return ""
}

func (m *model) changedPlace(x *member) (message, remedy string) {
	was, is := x.home.site, x.seat.Site
	message = fmt.Sprintf("the member's data dir is %s, but the files say %s", was.Path(was.DataDir), is.Path(is.DataDir))
	if was.SSH.Host != is.SSH.Host {
		return message, fmt.Sprintf(`To replace the machine, put its address back, set its state to "absent", and declare the new one under another name. If the old one is gone for good, run %s.`,
			m.forgetCommand(x.node))
	}
	return message, fmt.Sprintf("Put etcd.dataDir back. To move the data, %sstop that etcd and run `mkdir -p %s && mv %s %[2]s`. If the old dir is gone for good, run %[4]s.",
		x.home.there(), world.ShellWord(is.DataDir), world.ShellWord(was.DataDir+"/member"), m.forgetCommand(x.node))
}
