package simulation

import (
	"fmt"
	"slices"

	"github.com/quorate/quorate/reconciler/internal/world"
)

// pool is how many names, addresses and data dirs there are. It is small, so that they are often reused.
const pool = 6

// foreignCluster only ever leaves its data about. impostorCluster runs.
const (
	foreignCluster  world.ClusterID = 0xf0
	impostorCluster world.ClusterID = 0xe0
)

// event is one thing that happens. Its verb reads at as a node or a machine, and to as a name, address, dir or count.
type event struct {
	verb   string
	at, to int
}

// A verb that is listed twice happens twice as often.
var (
	edits        = []string{"add", "add", "retire", "retire", "replace", "revive", "delete", "rename", "move", "change dir", "release", "prune"}
	rollEdits    = []string{"tune", "tune", "tune", "upgrade", "old patch", "maintenance"}
	subnetEdits  = []string{"add worker", "add worker", "retire worker", "delete worker", "move worker", "pin", "pin", "prune"}
	faults       = []string{"kill", "kill all", "freeze", "wipe", "wipe running", "damage", "roll back", "foreign data", "away", "power off", "unmount", "lose memory", "mend"}
	subnetFaults = []string{"lose record", "lose record", "lose records", "squat"}
	lapses       = []string{"lose reply", "lose reply", "lose request", "cut short"}
	// usurpations end all work until a person decides, so they are kept rare.
	usurpations = []string{"rewind", "impostor"}
	// setups come first in a history, if at all.
	setups = []string{"default dirs", "network", "min ready", "tls"}
)

// live goes through a history, and ends it with an apply.
func (s *sim) live(history ...event) run {
	s.goThrough(history)
	s.logf("the last apply")
	s.checkPure()
	return s.converge()
}

func (s *sim) goThrough(history []event) {
	for _, e := range history {
		if !s.quiet {
			s.t.Logf("%s %d %d", e.verb, e.at, e.to)
		}
		switch is := func(verbs []string) bool { return slices.Contains(verbs, e.verb) }; {
		case s.drills(e), s.maintains(e):
		case e.verb == "apply":
			s.converge()
		case e.verb == "crash":
			s.checkPure()
			s.apply(e.to)
		case e.verb == "watch":
			s.tally[watches]++
			s.unattended = true
			s.apply(noCrash)
			s.unattended = false
		case is(edits), is(rollEdits), is(subnetEdits), is(tlsEdits), is(setups):
			s.edit(e)
		case is(lapses):
			s.lapses[s.requests+e.at] = lapse{e.verb, e.to%2 == 1}
		case is(networkFaults):
			s.breakLink(e)
		case is(trustEvents):
			s.strikeTrust(e)
		case is(comebackEvents):
			s.threatenComeback(e)
		case is(lateFailures):
			s.failLate(e)
		case is(subnetFaults):
			s.meddleWithStore(e)
		default:
			s.strike(e)
		}
	}
}

// edit changes the files, unless they would then not load.
func (s *sim) edit(e event) {
	f := s.files
	f.nodes, f.workers = slices.Clone(f.nodes), slices.Clone(f.workers)
	i, to := e.at%len(f.nodes), max(e.to, 1)
	n := &f.nodes[i]
	unused := 1
	for slices.ContainsFunc(f.nodes, func(n node) bool { return n.name == unused }) {
		unused++
	}
	switch e.verb {
	case "add":
		f.nodes = append(f.nodes, node{name: unused, address: pool - e.at, dir: e.to})
	case "replace":
		n.retired = true
		f.nodes = append(f.nodes, node{name: unused, address: n.address, dir: e.to})
	case "retire", "revive":
		n.retired = e.verb == "retire"
	case "delete":
		f.nodes = slices.Delete(f.nodes, i, i+1)
	case "rename":
		n.name = to
	case "move":
		n.address = to
	case "change dir":
		n.dir = e.to
	case "release":
		n.releases = foreignCluster
	case "prune":
		f.prune = !f.prune
	case "tune":
		f.tuning = e.to
	case "upgrade":
		f.newer = e.to % 3
	case "old patch":
		f.newer = oldPatch
	case "maintenance":
		n.resting = !n.resting
	case "tls":
		f.tls = true
	case "rotate":
		f.issuer = e.to % len(authorities)
	case "turn on":
		f.tls, f.https = true, true
	case "min ready":
		f.minReady, f.supervised = minReady, e.to%2 == 1
	case "default dirs":
		for i := range f.nodes {
			f.nodes[i].dir = 0
		}
	default:
		f.editNetwork(e)
	}
	if f.valid() {
		s.files = f
		s.tally[edited]++
	}
}

func (s *sim) strike(e event) {
	defer s.settle()
	for _, memberSpec := range world.MemberSpecs(s.files.config(), s.memory, stateDir) {
		s.machine(memberSpec.HostSpec.DataDir)
	}
	if e.verb != "mend" {
		s.tally[struck]++
	}
	h := s.machines[e.at%len(s.machines)]
	switch e.verb {
	case "kill":
		h.etcd = nil
	case "kill all":
		for _, h := range s.machines {
			h.etcd = nil
		}
	case "freeze":
		if h.etcd != nil {
			h.etcd.frozen = true
		}
	case "wipe":
		h.etcd = nil
		h.erase()
	case "wipe running":
		h.erase()
	case "damage":
		if h.etcd = nil; h.disk.State == world.DiskIntact {
			h.disk.State, h.disk.LastIndex = world.DiskDamaged, 0
		}
	case "roll back":
		h.etcd, h.disk.LastIndex = nil, min(h.disk.LastIndex, 1)
	case "foreign data":
		h.etcd = nil
		h.write(foreignCluster, 0xf1, 9)
	case "away":
		h.away = true
	case "power off":
		h.away, h.etcd = true, nil
	case "unmount":
		h.mount(false)
	case "lose memory":
		s.loseMemory()
	case "rewind":
		for _, c := range s.clusters {
			c.rewound = c.index
		}
	case "impostor":
		s.usurp(h)
	case "mend":
		s.mend()
	default:
		panic(fmt.Sprintf("no such event: %q", e.verb))
	}
}

// mend ends the faults that pass, and reports whether there was one.
func (s *sim) mend() (mended bool) {
	mended, s.cuts = s.mendTrust() || len(s.cuts) > 0, nil
	mended = s.drill.mend() || mended
	for _, h := range s.machines {
		mended = mended || h.away || h.unstartable || h.disk.Mount != volume || h.etcd != nil && h.etcd.frozen
		h.mount(true)
		h.unstartable = false
		if h.away = false; h.etcd != nil {
			h.etcd.frozen = false
		}
	}
	return mended
}

func (h *machine) mount(mounted bool) {
	if (h.disk.Mount == volume) != mounted {
		h.etcd, h.disk, h.covered = nil, h.covered, h.disk
	}
}

// usurp has a person found a cluster of one in the place of a member that runs.
func (s *sim) usurp(h *machine) {
	if h.etcd == nil || s.clusters[impostorCluster] != nil {
		return
	}
	config := h.etcd.MemberConfig
	if x := s.clusters[config.Cluster].member(config.Member); x != nil && !x.Started() {
		s.forgotten[x.ID] = true
	}
	config.Cluster, config.Member, config.Pending, config.Rollback = impostorCluster, 0xe1, nil, nil
	s.clusters[impostorCluster] = &cluster{
		id: impostorCluster, index: 2, logged: map[world.MemberID]uint64{},
		members: []world.Member{{ID: config.Member, PeerURLs: config.PeerURLs}},
	}
	h.write(impostorCluster, config.Member, 2)
	h.etcd, h.config = &process{MemberConfig: config}, &config
}
