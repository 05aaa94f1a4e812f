package planner

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/quorate/quorate/reconciler/internal/world"
)

// cleanUp sets aside what no current member needs. Without a quorum nothing can
// be confirmed as removed, so it then runs only to prepare a bootstrap.
func (m *model) cleanUp() {
	founding := m.identity == nil || m.op.Is(world.Bootstrapping)
	if !m.writable() && !founding {
		return
	}
	for _, p := range m.places {
		x := m.resident(p)
		if x != nil && x.condition != fresh || slices.ContainsFunc(m.members, p.neededBy) {
			continue
		}
		// What another program's join has made so far is that program's.
		if p.seat.joinsExternally() && (x != nil && m.content(p) == HalfInitialised || p.host.Process.Running && p.host.Disk.Cluster == 0 && !m.owed(p)) {
			continue
		}
		switch m.content(p) {
		case Removed:
			if m.quorum {
				// A predecessor's member may take writes that nobody else sees, so no watcher waits it out.
				if x == nil && p.owner() != m.identity.ID {
					delete(m.broken, p.node)
				}
				m.quarantine(p, m.detail(p))
			}
		case Foreign:
			if p.isReleased() {
				m.quarantine(p, m.detail(p)+", which quarantineCluster names")
			}
		case HalfInitialised:
			if p.seat != nil || m.owed(p) {
				m.quarantine(p, m.detail(p))
			}
		case Empty:
			m.clearIfStale(p, x)
		case Current, Corrupt, Unreadable, NotMounted, Unknown:
		}
	}
	if m.quorum {
		m.explainPredecessors()
	}
}

// explainPredecessors reports an old member that answers from a host on which Quorate cannot stop it.
func (m *model) explainPredecessors() {
	for _, p := range filter(m.places, func(p *place) bool { return m.content(p) == Unknown && p.record != nil }) {
		at := slices.Concat(p.record.ClientURLs, p.record.PeerURLs)
		for _, s := range m.sightings() {
			if s.cluster != m.identity.ID && m.identity.Owns(s.cluster) && slices.Contains(at, s.url) {
				m.block(world.PredecessorRunning, p.node, fmt.Sprintf("a member of %s, which this cluster has replaced, answers at %s, and clients may be using it", s.cluster, s.url),
					"Stop it by hand, or mend the way to its host; apply then stops it and sets its data aside.")
				break
			}
		}
	}
}

// neededBy reports whether a cleanup would take from the member, wherever its data is: its etcd, which goes
// on voting after a wipe, or the configuration that alone shows that a voter ran before it could announce itself.
func (p *place) neededBy(x *member) bool {
	return p.runs(x) || p.configuredFor(x) && !x.Learner && !x.Started() && x.condition != fresh
}

// resident is the current member that lives at the place, or nil. One whose data or etcd is there outranks one that is only declared there.
func (m *model) resident(p *place) *member {
	if x := find(m.members, func(x *member) bool { return x.home == p && (m.holds(p, x) || p.runs(x)) }); x != nil {
		return x
	}
	// Failing that, it is the one that is remembered there.
	if p.record != nil {
		if x := m.memberByID(p.record.Member); x != nil && x.home == p {
			return x
		}
	}
	return find(m.members, func(x *member) bool { return x.home == p })
}

// owed reports whether the place had a member that is no longer one, and has not been seen clean since.
func (m *model) owed(p *place) bool {
	return m.resident(p) == nil && (p.departed || p.record != nil && p.record.Member != 0 && m.memberByID(p.record.Member) == nil)
}

// clearIfStale handles an empty data dir whose host is still set up for a member.
func (m *model) clearIfStale(p *place, resident *member) {
	config, marker := p.host.Config, p.host.Marker
	switch ours := config != nil && m.identity.Owns(config.Cluster); {
	case ours && resident != nil && p.configuredFor(resident):
		// Cleared, a founder that never got as far as a log can be told from one that was wiped.
		if !resident.Learner {
			m.clear(p, "its first start failed before it wrote any data")
		}
	case ours && m.memberByID(config.Member) != nil && config.Cluster == m.identity.ID:
		// Only a quorum's word that a member has run is remembered. Until then, the configuration is the one lasting sign of that.
		if m.quorum || !m.memberByID(config.Member).Started() {
			m.clear(p, fmt.Sprintf("the data of member %s is no longer in %s", config.Member, p.site.DataDir))
		}
	case ours && m.quorum:
		m.clear(p, fmt.Sprintf("the host is still set up for removed member %s", config.Member))
	case m.quorum && m.owed(p) && m.stillSetUp(p):
		m.clear(p, "the host is still set up for a member that was removed")
	case config == nil && marker != nil && m.identity.Owns(marker.Cluster) && p.seat == nil && resident == nil:
		m.clear(p, "the host is still marked as this cluster's")
	}
}

// stillSetUp reports whether the host has what this cluster's member was run with, be that Quorate's work or another's.
func (m *model) stillSetUp(p *place) bool {
	config, marker := p.host.Config, p.host.Marker
	if config != nil {
		return m.identity.Owns(config.Cluster)
	}
	if marker != nil {
		return m.identity.Owns(marker.Cluster)
	}
	return p.host.Armed
}

func (m *model) quarantine(p *place, reason string) {
	if p.host.Disk.State == world.DiskEmpty {
		m.clear(p, reason)
		return
	}
	m.clean(p, world.Step{Action: world.DataDirQuarantine, Reason: reason, Disruptive: true, Member: p.host.Disk.Member})
}

func (m *model) clear(p *place, reason string) {
	m.clean(p, world.Step{Action: world.EtcdClear, Reason: reason})
}

func (m *model) clean(p *place, step world.Step) {
	step.Lane, step.Node, step.Host = world.LaneCleanup, p.node, p.change()
	step.Host.Site = m.withoutShared(p)
	if c := step.Host.Site.Cleanup; c != nil {
		step.Disruptive, step.Reason = true, step.Reason+describeCleanup(c)
	}
	if m.quorum {
		step.Proof = m.proof(nil, 1)
	}
	if m.add(step) {
		disk := world.Disk{State: world.DiskEmpty, Mount: p.host.Disk.Mount, WALMount: p.host.Disk.WALMount}
		p.host, p.record, p.departed, p.certificates = world.Host{Fence: p.host.Fence, Disk: disk}, nil, false, p.withdrawn(step.Host.Site.TLS.Issued)
	}
}

// withoutShared is the site less what a current member on the same machine
// depends on, as after its data dir was moved: the vendor's stack, and the certificates.
func (m *model) withoutShared(p *place) world.Site {
	site := p.site
	for _, x := range m.members {
		home := x.home
		if home == nil || home == p || home.site.SSH.Host != site.SSH.Host && (p.host.Machine == "" || home.host.Machine != p.host.Machine) {
			continue
		}
		if site.Cleanup != nil && (x.node == p.node || home.runsIn(site.Cleanup.StopUnits)) {
			site.Cleanup = nil
		}
		if world.Overlap(keysOf(home.site.TLS), keysOf(site.TLS)) {
			site.TLS.Issued = false
		}
	}
	return site
}

func (p *place) runsIn(units []string) bool {
	own := cmp.Or(p.host.Process.Unit, p.site.Unit)
	return slices.ContainsFunc(units, func(unit string) bool { return unit == own || unit+".service" == own })
}

func keysOf(tls world.TLS) []string {
	return filter([]string{tls.Server.KeyFile, tls.Peer.KeyFile}, func(path string) bool { return path != "" })
}

func describeCleanup(c *world.Cleanup) string {
	var text strings.Builder
	if len(c.StopUnits) > 0 {
		text.WriteString("; stops " + strings.Join(c.StopUnits, ", "))
	}
	if len(c.Paths) > 0 {
		text.WriteString("; sets aside " + strings.Join(c.Paths, ", "))
	}
	for _, file := range slices.Sorted(maps.Keys(c.EnvKeys)) {
		fmt.Fprintf(&text, "; blanks %s in %s", strings.Join(c.EnvKeys[file], ", "), file)
	}
	return text.String()
}
