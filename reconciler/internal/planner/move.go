package planner

import (
	"fmt"
	"slices"
	"strings"

	"github.com/quorate/quorate/reconciler/internal/world"
)

// moved reports whether the cluster knows a wanted member by other peer URLs than the files do.
func (x *member) moved() bool { return !slices.Equal(x.PeerURLs, x.seat.Etcd.PeerURLs) }

// move gives one member what the files say of its name, its addresses and how it runs. It keeps its ID and its data.
func (m *model) move() bool {
	if m.rollStopped() {
		return false
	}
	ready := m.rollIsReady()
	// Those that are down go first: the others can be restarted only once they are back.
	for _, condition := range []condition{stopped, running} {
		for _, x := range m.inRollOrder() {
			if x.fate == kept && x.condition == condition && !m.joining(x) && m.moveOne(x, ready) {
				return true
			}
		}
	}
	return false
}

func (m *model) moveOne(x *member, rollIsReady bool) bool {
	changes := m.changesNeedingRestart(x)
	if retuning := m.retuning(x); len(retuning) > 0 {
		if !x.moved() && len(changes) == 0 {
			if !rollIsReady {
				return false
			}
			// A cluster that is about to grow can then be rolled without downtime.
			if m.restartMeansDowntime() && m.writable() && m.join() {
				return true
			}
		}
		changes = append(changes, retuning...)
	}
	if x.moved() {
		if other := m.holderOfNewURL(x); other != nil {
			m.block(world.AddressTaken, x.node, fmt.Sprintf("its new peer URL is that of member %s (%s)", other.ID, other.node),
				"Give it a peer URL that no member has. To swap two, move one of them to a third first.")
			return false
		}
		for _, s := range m.sightings() {
			if s.cluster != m.identity.ID && slices.Contains(x.seat.Etcd.PeerURLs, s.url) {
				m.block(world.AddressTaken, x.node, fmt.Sprintf("a member of cluster %s answers at its new peer URL, %s", s.cluster, s.url),
					"Stop that etcd, or give the node a peer URL that no etcd uses.")
				return false
			}
		}
	}
	if !x.moved() && len(changes) == 0 || !m.mayMove(x) || !m.canListen(x, m.declaredConfig(x)) || len(changes) > 0 && !m.restartIsSafe(x) {
		return false
	}
	if x.moved() {
		return m.restCanMeet(x, "moving", len(m.voters())) && m.updatePeerURLs(x)
	}
	return m.restart(x, changes)
}

// mayMove checks what must hold before a member is given other addresses, or restarted.
func (m *model) mayMove(x *member) bool {
	want := x.seat.Etcd.PeerURLs
	if secure := len(world.SecureHosts(want)) > 0; secure != (len(world.SecureHosts(x.PeerURLs)) > 0) && len(m.members) > 1 {
		m.block(world.TLSMismatch, x.node, fmt.Sprintf("its peer URL is %s, and the files say %s; Quorate does not turn TLS on or off between members", urls(x.PeerURLs), urls(want)),
			"Make the files say what the member has.")
		return false
	}
	if x.home.runExternally() && !m.peerAnswers(want) {
		m.block(world.ExternallyRun, x.node, fmt.Sprintf("the files give it the peer URL %s, where it does not answer, and Quorate does not configure its etcd", urls(want)),
			"Have it listen there first; apply then tells the other members.")
		return false
	}
	// A member at a URL that leads nowhere still serves, by dialling the leader. Once all are, none does.
	if other := find(m.members, func(o *member) bool { return o != x && o.fate == kept && m.silentToPeers(o) }); other != nil && x.moved() && !m.silentToPeers(x) {
		m.report(m.peerProblem(other))
		return false
	}
	return m.certificatesFit(x.seat)
}

// silentToPeers reports whether the member answers clients but not at its peer URL, from where another member does at its own.
func (m *model) silentToPeers(x *member) bool {
	return x.answer != nil && !x.foreseen && x.condition == running && !x.home.updated && !m.peerAnswers(slices.Concat(x.PeerURLs, x.seat.Etcd.PeerURLs)) &&
		(x.moved() || len(m.changesNeedingRestart(x)) == 0) &&
		slices.ContainsFunc(m.members, func(o *member) bool { return m.peerAnswers(o.PeerURLs) })
}

func (m *model) peerProblem(x *member) world.Problem {
	return world.Problem{
		Code: world.PeerUnreachable, Node: x.node,
		Message: fmt.Sprintf("%s does not answer at its peer URL %s, while other members do at theirs", x.node, urls(x.PeerURLs)),
		Remedy:  "Correct its peer URL or where it listens, or let the management host reach that port too.",
	}
}

// astray reports whether the member listens elsewhere than the cluster has it, or is silent there and cannot be inspected.
func (m *model) astray(x *member) bool {
	p := x.home
	if p == nil || !x.foreseen && m.peerAnswers(x.PeerURLs) {
		return false
	}
	if p.host.Process.Managed && p.configuredFor(x) {
		return !world.Overlap(p.host.Config.PeerURLs, x.PeerURLs)
	}
	return p.updated || x.fate == kept && x.moved() || m.content(p) == Unknown
}

// restCanMeet reports whether that many voters keep their quorum once x is not at its peer URL.
// Members that are astray serve only through one that they can dial.
func (m *model) restCanMeet(x *member, doing string, voters int) bool {
	rest := filter(m.servingVoters(), func(o *member) bool { return o != x })
	if voters == 1 || !x.serving || m.astray(x) || slices.ContainsFunc(rest, func(o *member) bool { return !m.astray(o) }) {
		return true
	}
	m.block(world.PeerUnreachable, x.node, fmt.Sprintf("%s it would leave no voter that answers at the peer URL that the others know it by: %s", doing, nodes(rest)),
		fmt.Sprintf("Clear what is reported for %s, declare it as present at the address where it listens, or let the management host reach that port.", nodes(rest)))
	return false
}

// holderOfNewURL returns the member that the cluster knows by a peer URL that the files give to x, or nil.
func (m *model) holderOfNewURL(x *member) *member {
	return find(m.members, func(o *member) bool { return o != x && world.Overlap(o.PeerURLs, x.seat.Etcd.PeerURLs) })
}

// changesNeedingRestart lists the names and addresses that the running etcd does not have yet.
// One that Quorate did not start is restarted only for what changed in the files after it was adopted.
func (m *model) changesNeedingRestart(x *member) []string {
	// One that has yet to write its log, or has lost it, could not start again.
	if x.condition != running || x.home.runExternally() || !m.holds(x.home, x) {
		return nil
	}
	want, p := x.seat.Etcd, x.home
	var renamed, peer, client bool
	if c := p.host.Config; p.host.Process.Managed && p.configuredFor(x) {
		renamed = c.Name != want.Name
		peer = !slices.Equal(c.PeerURLs, want.PeerURLs) || !slices.Equal(c.ListenPeerURLs, want.ListenPeerURLs)
		client = !slices.Equal(c.ClientURLs, want.ClientURLs) || !slices.Equal(c.ListenClientURLs, want.ListenClientURLs)
	} else {
		known := p.record != nil && p.record.Member == x.ID
		renamed = x.Name != want.Name && known && p.record.Name != want.Name
		client = !slices.Equal(x.ClientURLs, want.ClientURLs) && known && len(p.record.ClientURLs) > 0 && !slices.Equal(p.record.ClientURLs, want.ClientURLs)
		peer = !m.peerAnswers(want.PeerURLs) && (x.moved() || p.updated || known && !slices.Equal(p.record.PeerURLs, want.PeerURLs))
	}
	var changes []string
	if renamed {
		changes = append(changes, fmt.Sprintf("the name %s (was %s)", want.Name, x.Name))
	}
	if peer {
		changes = append(changes, "peers at "+urls(want.ListenPeerURLs))
	}
	if client {
		changes = append(changes, "clients at "+urls(want.ListenClientURLs))
	}
	if x.lacksProbe() {
		changes = append(changes, "a liveness probe of this member alone")
	}
	if x.keepsFirstStart() {
		changes = append(changes, lastingConfiguration)
	}
	return changes
}

const lastingConfiguration = "a manifest with which it exits if its data is lost"

func (x *member) keepsFirstStart() bool {
	host := x.home.host
	return host.Process.Managed && x.home.configuredFor(x) && host.Config.FirstStart
}

func (x *member) lacksProbe() bool {
	want, setup := x.seat.Etcd.Probe, x.home.host.Setup
	return want != nil && setup != nil && (setup.Probe == nil || !setup.Probe.MemberOnly || setup.Probe.Probe != world.Probe(*want))
}

// In a cluster of one or two voters, no restart can keep the quorum.
func (m *model) restartMeansDowntime() bool { return len(m.voters()) <= 2 }

func (m *model) restartIsSafe(x *member) bool {
	switch {
	case !m.binaryFits(x.seat):
		return false
	case m.restartMeansDowntime():
		return x.Learner || m.mayCauseDowntime(x)
	}
	return m.restHoldsQuorum(x, "restarting", len(m.voters()))
}

func (m *model) updatePeerURLs(x *member) bool {
	want := x.seat.Etcd.PeerURLs
	if !m.add(world.Step{
		Action: world.MemberUpdate, Lane: world.LaneMembership, Node: x.node, Member: x.ID, Disruptive: true, PeerURLs: want,
		Reason: fmt.Sprintf("its peer URL becomes %s (was %s)", urls(want), urls(x.PeerURLs)), Proof: m.proof(nil, world.Quorum(len(m.voters()))),
	}) {
		return false
	}
	x.PeerURLs, x.home.updated = want, true
	return true
}

func (m *model) restart(x *member, changes []string) bool {
	before := len(m.steps)
	if m.changesVersion(x) && !x.Learner && m.allows(world.EtcdRestart, x.node) && !m.snapshotFirst("changing the version of "+x.node, x.node) {
		return len(m.steps) > before
	}
	config := m.declaredConfig(x)
	former := m.lastGood(x)
	if former != nil && !x.Learner {
		config.Trial = &world.Trial{Former: *former}
	}
	step := world.Step{
		Action: world.EtcdRestart, Lane: world.LaneMembership, Node: x.node, Member: x.ID, Disruptive: true,
		Reason: "for " + strings.Join(changes, " and ") + m.sideEffects(x), Join: x.Learner, Waiting: m.versionWait(x),
		Host: m.launchAt(x, &world.Launch{Config: config}), Proof: m.proof(x, world.Quorum(len(m.voters()))),
	}
	step.Host.Former = former
	// Until a learner has announced itself, its log may not say enough to start from.
	if x.Learner && x.answer == nil && !x.Started() {
		step.Waiting = fmt.Sprintf("%s is %s", x.node, m.state(x))
	}
	if m.restartMeansDowntime() && !x.Learner {
		step.Downtime, step.Proof = true, m.proof(nil, len(m.voters()))
		step.Reason += fmt.Sprintf("; with %s, the cluster is down meanwhile", world.Count(len(m.voters()), "voter"))
	} else if m.leads(x) && len(m.retuning(x)) > 0 {
		step.Reason += "; it leads, and hands that over first"
	}
	if !m.add(step) {
		return false
	}
	m.predictRunning(x, config)
	return true
}
