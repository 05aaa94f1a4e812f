package cluster

import (
	"fmt"
	"slices"

	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

// mergeAliases finds the entries that are one data dir reached in two ways, as after a change of address. It keeps the entry that a wanted
// node declares.
func (cl *Cluster) mergeAliases() {
	for _, p := range world.Filter(cl.DataDirs, func(p *DataDir) bool { return p.Wanted != nil }) {
		for _, other := range world.Filter(cl.DataDirs, func(o *DataDir) bool { return o != p && o.isAliasOf(p) }) {
			if other.Wanted != nil {
				p.Host.Process.Unknown = fmt.Sprintf("the folder is also the data dir of %s, on the same machine", other.Node)
				p.Host.Remedy = "Give each node its own machine or its own etcd.dataDir."
				continue
			}
			if p.Record == nil && other.Record != nil {
				p.Record = other.Record
				p.Record.HostSpec = p.HostSpec
			}
			p.released = append(p.released, other.released...)
			for _, s := range cl.Specs {
				if s.DataDir == other {
					s.DataDir = p
				}
			}
			cl.DataDirs = slices.DeleteFunc(cl.DataDirs, func(o *DataDir) bool { return o == other })
		}
	}
}

func (p *DataDir) isAliasOf(declared *DataDir) bool {
	if p.HostSpec.DataDir != declared.HostSpec.DataDir {
		return false
	}
	// A machine that has left its old address can be known only by the data that it brought along.
	if p.Host.Unreachable != "" {
		return p.Wanted == nil && p.Record != nil && p.Record.Member != 0 && p.Record.Member == declared.Host.Disk.Member
	}
	return p.Host.Machine != "" && p.Host.Machine == declared.Host.Machine
}

// locateConfig reads a configuration that was stored with local URLs among its ClientURLs, as format 1 allows.
func (p *DataDir) locateConfig() {
	if c, want := p.Host.Config, p.Wanted.Etcd; c != nil && want.AdvertisedClientURLs != nil && slices.Equal(c.ClientURLs, want.AdvertisedClientURLs) {
		located := *c
		located.ClientURLs, located.AdvertisedClientURLs = want.ClientURLs, want.AdvertisedClientURLs
		p.Host.Config = &located
	}
}

// SupervisorChanged reports whether the files name another unit or manifest than the one that Quorate set up, which would go on starting etcd.
func (p *DataDir) SupervisorChanged() bool {
	if p.Record == nil || p.Record.Member == 0 || p.Host.Config == nil || p.RunExternally() {
		return false
	}
	was, is := p.Record.HostSpec, p.HostSpec
	return was.Runner == schema.RunnerSystemd && was.Unit != is.Unit || was.Runner == schema.RunnerStaticPod && was.Manifest != is.Manifest
}

// There begins a remedy whose commands must be run on the host of the data dir.
func (p *DataDir) There() string { return OnHostOf(p.HostSpec) }

// OnHostOf begins a remedy whose commands must be run on that host.
func OnHostOf(hostSpec world.HostSpec) string {
	switch {
	case hostSpec.Access != schema.AccessSSH:
		return ""
	case hostSpec.SSH.Sudo:
		// With sudo in front of a command, its redirections and substitutions would still run as the user.
		return "in a root shell on " + hostSpec.SSH.Host + ", "
	}
	return "on " + hostSpec.SSH.Host + ", "
}

func (cl *Cluster) changedDataDir(x *Member) (message, remedy, stopAdvice string) {
	was, is := x.DataDir.HostSpec, x.Spec.HostSpec
	message = fmt.Sprintf("the member's data dir is %s, but the files say %s", was.Path(was.DataDir), is.Path(is.DataDir))
	if was.SSH.Host != is.SSH.Host {
		return message, fmt.Sprintf(`To replace the machine of %s, put its address back, set its state to "absent", and declare the new machine under another name. If the old machine is gone for good, run %s.`, x.Node,
			cl.ForgetCommand(x.Node)), ""
	}
	return message, fmt.Sprintf("Set etcd.dataDir of %s back to %s. If that data dir is gone for good, run %s.", x.Node, was.DataDir, cl.ForgetCommand(x.Node)),
		fmt.Sprintf("To move the data, %sstop that etcd and run `mkdir -p %s && mv %s %[2]s`.", x.DataDir.There(), world.ShellWord(is.DataDir), world.ShellWord(was.DataDir+"/member"))
}
