package cluster

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
	"github.com/quorate/quorate/schema/etcdflag"
	"github.com/quorate/quorate/schema/etcdurl"
)

// Current returns the configuration that the member runs with or, if it is stopped, last ran with. known is false if there is no telling.
func (cl *Cluster) Current(x *Member) (config world.MemberConfig, known bool) {
	host := &x.DataDir.Host
	switch {
	case !x.DataDir.ConfiguredFor(x) && host.Setup == nil:
		return config, false
	case !x.DataDir.ConfiguredFor(x):
		return cl.adopted(x, host.Setup), true
	}
	config = *host.Config
	if host.Setup == nil {
		return config, true
	}
	// The image may have been left to the manifest, or changed there since.
	if x.Spec.Etcd.Image != "" && (config.Image == "" || host.Process.Running && !host.Process.Managed) {
		config.Image = host.Setup.Image
	}
	if host.Process.Running && !host.Process.Managed {
		config.Settings = settingsIn(x, host.Setup, config.Settings)
	}
	return config, true
}

// settingsIn returns the values that an etcd has for the settings that the files have or had.
func settingsIn(x *Member, setup *world.Setup, given map[string]string) map[string]string {
	settings := map[string]string{}
	for _, names := range []map[string]string{given, x.Spec.Etcd.Settings} {
		values := x.Spec.valuesIn(setup.Flags, names)
		for name := range names {
			if value, set := values[name]; set {
				settings[name] = value
			} else if value, set := given[name]; set && !etcdflag.IsSetting(name, 0) {
				// A variable that may not be etcd's is never read from a host.
				settings[name] = value
			}
		}
	}
	return settings
}

// adopted describes an etcd that someone else set up, so that Quorate could start it alike.
func (cl *Cluster) adopted(x *Member, setup *world.Setup) world.MemberConfig {
	flags := setup.Flags
	config := world.MemberConfig{
		Member: x.ID, Cluster: cl.Identity.ID, Binary: setup.Binary, Name: cmp.Or(x.Name, x.Spec.Etcd.Name),
		PeerURLs: x.PeerURLs, ListenPeerURLs: etcdurl.List(cmp.Or(flags["listen-peer-urls"], "http://localhost:2380")),
		ClientURLs: x.ClientURLs, ListenClientURLs: etcdurl.List(cmp.Or(flags["listen-client-urls"], "http://localhost:2379")),
		MetricsURL: strings.Join(etcdurl.List(flags["listen-metrics-urls"]), " "),
		Settings:   settingsIn(x, setup, nil), TLS: world.TLSOf(flags),
	}
	if advertised := etcdurl.List(cmp.Or(flags["advertise-client-urls"], "http://localhost:2379")); !slices.Equal(advertised, x.ClientURLs) &&
		slices.Equal(etcdurl.Reachable(advertised, x.Spec.Etcd.Home(x.Spec.Address)), x.ClientURLs) {
		config.AdvertisedClientURLs = advertised
	}
	if x.Spec.Etcd.Image != "" {
		config.Image = setup.Image
	}
	if x.Spec.HostSpec.Runner == schema.RunnerStaticPod {
		config.Binary = ""
		return config
	}
	// A start may drop the flags that the files lack, and its rollback must bring them back.
	rest := maps.Clone(flags)
	maps.DeleteFunc(rest, func(flag, _ string) bool { return NotASetting.MatchString(flag) })
	maps.Copy(config.Settings, rest)
	return config
}

// UnprovenConfig returns the member's pending configuration if the former configuration is the last that is known to work. Otherwise it
// returns nil.
func (cl *Cluster) UnprovenConfig(x *Member) *world.PendingConfig {
	if x.Pending.State == PendingNone || x.Pending.State == PendingUnproven && x.Serving || !x.DataDir.ConfiguredFor(x) {
		return nil
	}
	return x.DataDir.Host.Config.Pending
}

// RollbackOf returns the record that the member has failed with what the files still say, or nil.
func (cl *Cluster) RollbackOf(x *Member) *world.Rollback {
	if x.Fate != Kept || x.DataDir == nil || !x.DataDir.ConfiguredFor(x) {
		return nil
	}
	if rollback := x.DataDir.Host.Config.Rollback; rollback != nil && rollback.From == cl.declaredDigest(x) {
		return rollback
	}
	return nil
}

func (cl *Cluster) declaredDigest(x *Member) string {
	if x.Spec.digest == "" {
		x.Spec.digest = cl.DeclaredConfig(x).Digest()
	}
	return x.Spec.digest
}

// Log says where a person finds the member's log.
func (x *Member) Log() string {
	if x.DataDir == nil || x.DataDir.Host.Process.Log == "" {
		return "on the member's host"
	}
	return x.DataDir.There() + x.DataDir.Host.Process.Log
}

// FailedWith returns the failure in this run of a start or restart with that configuration, or nil.
func (cl *Cluster) FailedWith(x *Member, config world.MemberConfig) *Failure {
	return cl.Failure(func(s world.Step) bool {
		return s.Member == x.ID && s.Launch() != nil && s.Launch().Config.StartsLike(config)
	})
}

// AskedWhereItListens is false for a member that is set up for an address which neither the files nor the memory have. The member may serve
// there unseen.
func (cl *Cluster) AskedWhereItListens(x *Member) bool {
	return !x.DataDir.ConfiguredFor(x) || slices.ContainsFunc(cl.Observed.Clients, func(a world.ClientAnswer) bool {
		return slices.Contains(x.DataDir.Host.Config.ClientURLs, a.URL)
	})
}

// SettledVoters returns the voters whose configuration is known to work.
func (cl *Cluster) SettledVoters() []*Member {
	return world.Filter(cl.Voters(), func(x *Member) bool { return cl.UnprovenConfig(x) == nil })
}

// TakenAddress reports an etcd from another data dir that runs at one of those URLs, or returns nil.
// The member list does not show that, because a member keeps its old URLs until it is restarted.
func (cl *Cluster) TakenAddress(node string, home *DataDir, peerURLs, clientURLs []string) *world.Problem {
	wanted := slices.Concat(peerURLs, clientURLs)
	other := world.Find(cl.DataDirs, func(p *DataDir) bool {
		c := p.Host.Config
		return p != home && p.Host.Process.Running && c != nil && (world.Overlap(c.PeerURLs, wanted) || world.Overlap(c.ClientURLs, wanted))
	})
	if other != nil {
		return world.NewProblem(world.AddressTaken, node, fmt.Sprintf("the etcd of %s, in %s, still runs at the address that the files give to %s", other.Node, other.HostSpec.DataDir, node),
			fmt.Sprintf("Fix the problems that are reported for %s, or give %s ports that no etcd uses. To swap two nodes' ports, first move one of the nodes to a third port.", other.Node, node))
	}
	return nil
}

// LaunchAt returns the change that starts the member on its host.
func (cl *Cluster) LaunchAt(x *Member, launch *world.Launch) *world.HostChange {
	launch.Version = cmp.Or(launch.Config.Version, cl.Observed.Binaries[x.DataDir.HostSpec.Key()].Version, x.Version)
	change := x.DataDir.Change()
	change.Launch, change.Marker = launch, cl.Identity.HostMarker()
	return change
}

// Entries returns the members as etcd lists them.
func (cl *Cluster) Entries() []world.Member {
	entries := make([]world.Member, len(cl.Members))
	for i, x := range cl.Members {
		entries[i] = x.Member
	}
	return entries
}

// DeclaredConfig returns the configuration that the files give the member.
func (cl *Cluster) DeclaredConfig(x *Member) world.MemberConfig {
	e := x.Spec.Etcd
	config := world.MemberConfig{
		Member: x.ID, Cluster: cl.Identity.ID, Binary: e.Binary, Name: e.Name,
		PeerURLs: e.PeerURLs, ClientURLs: e.ClientURLs, ListenPeerURLs: e.ListenPeerURLs, ListenClientURLs: e.ListenClientURLs,
		AdvertisedClientURLs: e.AdvertisedClientURLs, MetricsURL: e.MetricsURL, Settings: e.Settings, TLS: x.Spec.HostSpec.TLS, Image: e.Image, Probe: (*world.Probe)(e.Probe),
		Version: cl.VersionOf(x.Spec),
	}
	if p := x.Spec.DataDir; p != nil {
		config.Authorities = p.Certificates.Authorities()
	}
	return config
}
