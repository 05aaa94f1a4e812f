package planner

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

// startStopped starts every wanted voter that is down and can simply be started.
func (m *model) startStopped() bool {
	started := false
	for _, x := range m.voters() {
		if x.fate == kept && !x.moved() && m.startable(x) {
			started = m.start(x, m.nextConfig(x)) || started
		}
	}
	return started || m.setBackHung()
}

// coldStart starts members only if that brings back a quorum. Otherwise their
// data stays exactly as it is, for whoever recovers from it.
func (m *model) coldStart() {
	if m.setBackHung() {
		return
	}
	voters := m.voters()
	up := filter(voters, func(x *member) bool {
		return !x.frozen() && (x.condition == running || x.condition == stuck && x.alive)
	})
	need := world.Quorum(len(voters)) - len(up)

	type start struct {
		member *member
		config world.MemberConfig
	}
	var starts, reserves []start
	oneMoved := false
	for _, x := range voters {
		if !m.startable(x) {
			continue
		}
		switch config, known := m.formerConfig(x); {
		case x.fate == kept && !x.moved() && m.canListen(x, m.declaredConfig(x)):
			starts = append(starts, start{x, m.nextConfig(x)})
		case x.condition == fresh:
		case x.fate == kept && !oneMoved && !m.startFailed(x) && m.launchProblem(x.seat) == nil && m.holderOfNewURL(x) == nil && m.canListen(x, m.declaredConfig(x)):
			// A member at a new address still reaches the others, which is
			// enough for raft. Two such members could not reach each other.
			oneMoved = true
			reserves = slices.Insert(reserves, 0, start{x, m.declaredConfig(x)})
		case known && !m.startFailed(x) && m.canListen(x, config):
			reserves = append(reserves, start{x, config})
		}
	}
	if len(voters) == 0 || len(starts)+len(reserves) < need {
		m.explainNoQuorum()
		return
	}
	starts = append(starts, reserves[:max(0, need-len(starts))]...)
	if len(starts) == 0 {
		m.explainNoQuorum()
		return
	}
	if !m.mayColdStart() {
		return
	}
	// They need each other, so none starts while another still waits for its host.
	m.predicted = m.predicted || len(m.steps) > 0
	for _, s := range starts {
		m.start(s.member, s.config)
	}
	if slices.ContainsFunc(up, func(x *member) bool { return x.refusal != nil }) {
		return
	}
	// One that runs on without its data was not counted on, but serves all the same.
	for _, x := range voters {
		if slices.Contains(up, x) || x.condition == lost && x.alive && !x.frozen() {
			x.alive, x.serving = true, true
			// A founder that was waiting for the others announces itself.
			if x.condition == running && !x.Started() && x.home.runs(x) {
				x.Name, x.ClientURLs = x.home.host.Config.Name, x.home.host.Config.ClientURLs
			}
		}
	}
	m.quorum = true
}

// startable reports whether the member is down and nothing stands against starting it.
func (m *model) startable(x *member) bool {
	switch {
	case x.condition != stopped && x.condition != fresh:
		return false
	case m.joining(x):
		return false
	case x.home.runExternally():
		if x.fate == kept {
			m.blockExternalStart(x)
		}
		return false
	case m.withheld(world.EtcdStart, x.node) != nil:
		return m.allows(world.EtcdStart, x.node)
	case x.fate == kept && x.condition == stopped && !x.Learner && len(m.untried(x)) > 0:
		// A member that has data is worth starting with a faulty certificate too: it may still vote.
		return true
	case m.startFailed(x):
		m.reportFailedStarts(x)
		return false
	case x.condition == fresh && m.content(x.home) != Empty:
		return false
	}
	return x.fate != kept || m.binaryFits(x.seat) && (x.condition == stopped || m.certificatesFit(x.seat))
}

func (m *model) canListen(x *member, config world.MemberConfig) bool {
	return m.portsFree(x.node, x.home, config.PeerURLs, config.ClientURLs)
}

// portsFree reports whether no etcd of another place is at those URLs. The
// membership does not tell: a member keeps its old ones until it is restarted.
func (m *model) portsFree(node string, home *place, peerURLs, clientURLs []string) bool {
	wanted := slices.Concat(peerURLs, clientURLs)
	other := find(m.places, func(p *place) bool {
		c := p.host.Config
		return p != home && p.host.Process.Running && c != nil && (world.Overlap(c.PeerURLs, wanted) || world.Overlap(c.ClientURLs, wanted))
	})
	if other != nil {
		m.block(world.AddressTaken, node, fmt.Sprintf("the etcd of %s, in %s, still runs at its address", other.node, other.site.DataDir),
			fmt.Sprintf("Clear what is reported for %s, or give the node ports that no etcd uses. To swap two nodes' ports, move one of them to a third first.", other.node))
	}
	return other == nil
}

func (m *model) start(x *member, config world.MemberConfig) bool {
	if !m.canListen(x, config) {
		return false
	}
	launch := &world.Launch{}
	reason := "it is stopped, and its data is intact"
	switch {
	case x.fate != kept:
		reason = "it is not wanted, but there is no quorum without it"
	case x.condition == stopped && !m.isDeclared(x, config):
		reason = m.whyAsBefore(x) + ", so it is started as it ran before"
	case x.condition == stopped:
		reason += m.sideEffects(x)
		if former := m.lastGood(x); former != nil && !x.Learner && !former.StartsLike(config) {
			config.Trial = &world.Trial{Former: *former}
		}
		// This is a repair, so it goes ahead without a snapshot that has failed.
		if before := len(m.steps); m.quorum && !x.Learner && m.changesVersion(x) && !m.snapshotFirst("changing the version of "+x.node, x.node) && len(m.steps) > before {
			return true
		}
	case x.condition == fresh && m.isFounder(x):
		reason = "as a founding member, at " + urls(config.ClientURLs)
		launch.Token, launch.Peers = m.op.Token, peers(m.op.Founders, x.ID, config.Name)
	case x.condition == fresh:
		reason = "to join, at " + urls(config.ClientURLs)
		launch.Peers = peers(m.entries(), x.ID, config.Name)
	}
	config.FirstStart = len(launch.Peers) > 0 && x.home.site.Runner == schema.RunnerStaticPod
	launch.Config = config
	if !m.addLaunch(world.Step{
		Action: world.EtcdStart, Lane: world.LaneMembership, Node: x.node, Reason: reason,
		Member: x.ID, Join: x.Learner, Host: m.launchAt(x, launch), Disruptive: x.fate == kept && m.isDeclared(x, config) && m.changesMinor(x),
	}) {
		return false
	}
	m.predictRunning(x, config)
	return true
}

func (m *model) launchAt(x *member, launch *world.Launch) *world.HostChange {
	launch.Version = cmp.Or(launch.Config.Version, m.obs.Binaries[x.home.site.Key()].Version, x.Version)
	change := x.home.change()
	change.Launch, change.Marker = launch, m.identity.HostMarker()
	return change
}

func (m *model) predictRunning(x *member, config world.MemberConfig) {
	x.condition, x.alive, x.serving, x.foreseen = running, true, !x.Learner, true
	x.Name, x.ClientURLs = config.Name, config.ClientURLs
	x.answer = &world.ClientAnswer{URL: config.ClientURLs[0]}
	x.Version = cmp.Or(config.Version, x.Version)
	host := &x.home.host
	host.Process, host.Config, host.Setup, host.Edited = world.Process{Running: true, Managed: true}, &config, nil, nil
	host.Disk.State, host.Disk.Member, host.Disk.Cluster = world.DiskIntact, x.ID, m.identity.ID
}

// peers names the other members by their IDs: etcd needs distinct names here, and theirs may be blank or equal.
func peers(members []world.Member, self world.MemberID, name string) []world.Peer {
	list := make([]world.Peer, len(members))
	for i, x := range members {
		list[i] = world.Peer{Name: x.Name, URLs: x.PeerURLs}
		clash := slices.ContainsFunc(members, func(o world.Member) bool { return o.ID != x.ID && o.Name == x.Name })
		switch {
		case x.ID == self:
			list[i].Name = name
		case x.Name == "" || x.Name == name || clash || strings.ContainsAny(x.Name, "=,&;%+ "):
			list[i].Name = x.ID.String()
		}
	}
	return list
}

func (m *model) entries() []world.Member {
	entries := make([]world.Member, len(m.members))
	for i, x := range m.members {
		entries[i] = x.Member
		entries[i].Proven = m.proven(x)
	}
	return entries
}

func (m *model) declaredConfig(x *member) world.MemberConfig {
	e := x.seat.Etcd
	config := world.MemberConfig{
		Member: x.ID, Cluster: m.identity.ID, Binary: e.Binary, Name: e.Name,
		PeerURLs: e.PeerURLs, ClientURLs: e.ClientURLs, ListenPeerURLs: e.ListenPeerURLs, ListenClientURLs: e.ListenClientURLs,
		MetricsURL: e.MetricsURL, Settings: e.Settings, TLS: x.seat.Site.TLS, Image: e.Image, Probe: (*world.Probe)(e.Probe),
		Version: m.versionOf(x.seat),
	}
	if p := x.seat.place; p != nil {
		config.Authorities = p.certificates.Authorities()
	}
	return config
}

// formerConfig runs the member at the addresses that the others know it by.
func (m *model) formerConfig(x *member) (world.MemberConfig, bool) {
	if x.home.configuredFor(x) && slices.Equal(x.home.host.Config.PeerURLs, x.PeerURLs) {
		return m.runnable(x, *x.home.host.Config), true
	}
	if x.seat == nil || !x.Started() || x.fate == kept && m.launchProblem(x.seat) != nil {
		return world.MemberConfig{}, false
	}
	config := m.declaredConfig(x)
	config.PeerURLs, config.ListenPeerURLs = x.PeerURLs, x.PeerURLs
	config.ClientURLs, config.ListenClientURLs, config.MetricsURL = x.ClientURLs, x.ClientURLs, ""
	return config, true
}
