package planner

import (
	"cmp"
	"maps"
	"strings"

	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

// current returns how the member runs or, if it is stopped, how it last did. It is nil if that is not known.
func (m *model) current(x *member) *world.MemberConfig {
	host := x.home.host
	switch {
	case !x.home.configuredFor(x) && host.Setup == nil:
		return nil
	case !x.home.configuredFor(x):
		return new(m.adopted(x, host.Setup))
	}
	config := *host.Config
	if host.Setup == nil {
		return &config
	}
	// The image may have been left to the manifest, or changed there since.
	if x.seat.Etcd.Image != "" && (config.Image == "" || host.Process.Running && !host.Process.Managed) {
		config.Image = host.Setup.Image
	}
	if host.Process.Running && !host.Process.Managed {
		config.Settings = settingsIn(x, host.Setup, config.Settings)
	}
	return &config
}

// settingsIn returns the values that an etcd has for the settings that the files have or had.
func settingsIn(x *member, setup *world.Setup, given map[string]string) map[string]string {
	settings := map[string]string{}
	for _, names := range []map[string]string{x.seat.Etcd.Settings, given} {
		for name := range names {
			_, known := flagSpans[name]
			if value, set := setup.Flags[name]; set {
				settings[name] = value
			} else if value, set := given[name]; set && !known {
				// A variable that may not be etcd's is never read from a host.
				settings[name] = value
			}
		}
	}
	return settings
}

// adopted describes an etcd that someone else set up, so that Quorate could start it alike.
func (m *model) adopted(x *member, setup *world.Setup) world.MemberConfig {
	flags := setup.Flags
	list := func(flag, otherwise string) []string {
		return strings.Fields(strings.ReplaceAll(strings.ToLower(cmp.Or(flags[flag], otherwise))+",", ",", " "))
	}
	files := func(prefix string) world.CertFiles {
		return world.CertFiles{CAFile: flags[prefix+"trusted-ca-file"], CertFile: flags[prefix+"cert-file"], KeyFile: flags[prefix+"key-file"]}
	}
	config := world.MemberConfig{
		Member: x.ID, Cluster: m.identity.ID, Binary: setup.Binary, Name: cmp.Or(x.Name, x.seat.Etcd.Name),
		PeerURLs: x.PeerURLs, ListenPeerURLs: list("listen-peer-urls", "http://localhost:2380"),
		ClientURLs: x.ClientURLs, ListenClientURLs: list("listen-client-urls", "http://localhost:2379"),
		MetricsURL: strings.TrimSuffix(strings.Join(list("listen-metrics-urls", ""), " "), "/"),
		Settings:   settingsIn(x, setup, nil), TLS: world.TLS{Server: files(""), Peer: files("peer-")},
	}
	if x.seat.Etcd.Image != "" {
		config.Image = setup.Image
	}
	if x.seat.Site.Runner == schema.RunnerStaticPod {
		config.Binary = ""
		return config
	}
	// A start writes all of its configuration anew.
	rest := maps.Clone(flags)
	maps.DeleteFunc(rest, func(flag, _ string) bool { return notASetting.MatchString(flag) })
	maps.Copy(config.Settings, rest)
	return config
}

// lastGood returns the last configuration that the member is known to have served with, or nil.
func (m *model) lastGood(x *member) *world.MemberConfig {
	if f := m.failure(func(s world.Step) bool { return s.Member == x.ID && triedNew(s) }); f != nil {
		return new(m.runnable(x, f.Step.Host.Launch.Config.Trial.Former))
	}
	if m.openTrial(x) != nil {
		return new(m.runnable(x, x.home.host.Former()))
	}
	config := m.current(x)
	if config == nil || !x.Started() || config.Binary == "" && x.seat.Site.Runner != schema.RunnerStaticPod {
		return nil
	}
	if config.Version == "" || x.condition == running && !x.home.host.Process.Managed {
		config.Version = x.Version
	}
	// A variable that its version does not know had no effect, and would now be refused.
	version := minor(config.Version)
	config.Settings = maps.Clone(config.Settings)
	maps.DeleteFunc(config.Settings, func(name, _ string) bool {
		s, known := flagSpans[name]
		return known && version != 0 && !x.home.configuredFor(x) && (version < s.first || version > s.last)
	})
	return new(m.runnable(x, *config))
}

// runnable readies a stored configuration for another start, which runs whatever its program now is.
func (m *model) runnable(x *member, config world.MemberConfig) world.MemberConfig {
	config.Trial, config.Setback, config.FirstStart = nil, nil, false
	if x.fate != kept {
		return config
	}
	if x.seat.hasProgramOf(config) {
		config.Version = cmp.Or(m.versionOf(x.seat), config.Version)
	}
	if config.TLS == x.seat.Site.TLS {
		config.Authorities = x.home.certificates.Authorities()
	}
	return config
}

func (s *seat) hasProgramOf(config world.MemberConfig) bool {
	return config.Binary == s.Etcd.Binary && config.Image == s.Etcd.Image
}

// canRun reports whether nothing is known against starting the member with a former configuration.
func (m *model) canRun(x *member, config world.MemberConfig) bool {
	if x.seat.hasProgramOf(config) {
		return m.binaryProblem(x.seat) == nil && m.settingsProblem(x.seat, config.Settings) == nil
	}
	version := minor(config.Version)
	// The data may have moved on since the member last told its version.
	reached := max(m.clusterMinor(), minor(x.home.host.Disk.Version))
	for _, a := range m.servedBy(m.identity.ID) {
		reached = max(reached, minor(a.ClusterVersion))
	}
	return version == 0 || version >= reached || version == m.downgradeMinor()
}
