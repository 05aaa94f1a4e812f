package planner_test

import (
	"errors"
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/quorate/quorate/reconciler/internal/world"
)

// pool is how many names, addresses and data dirs there are. It is small, so that they are often reused.
const pool = 6

const foreignCluster world.ClusterID = 0xf0

// event is one thing that happens. Its verb reads at as a node or a machine, and to as a name, address, dir or count.
type event struct {
	verb   string
	at, to int
}

var (
	edits  = []string{"add", "add", "retire", "retire", "replace", "revive", "delete", "rename", "move", "change dir", "release", "prune"}
	faults = []string{"kill", "kill all", "freeze", "wipe", "wipe running", "damage", "roll back", "foreign data", "away", "power off", "unmount", "lose memory", "mend"}
	runs   = []string{"apply", "crash"}
)

func eventOf(verbs []string) *rapid.Generator[event] {
	return rapid.Custom(func(t *rapid.T) event {
		// Rapid favours small numbers, and the remainder of a scattered one does not.
		verb := verbs[rapid.Uint32().Draw(t, "verb")*2654435761>>8%uint32(len(verbs))]
		return event{verb, rapid.IntRange(0, pool-1).Draw(t, "at"), rapid.IntRange(0, pool).Draw(t, "to")}
	})
}

// TestMain makes a plain run the same thousand histories each time, so that it fails
// only for what a change broke. With any of rapid's flags, as in test-long, it looks for new ones.
func TestMain(m *testing.M) {
	flag.Parse()
	exploring := false
	flag.Visit(func(f *flag.Flag) { exploring = exploring || strings.HasPrefix(f.Name, "rapid.") })
	if !exploring {
		if err := errors.Join(flag.Set("rapid.seed", "1"), flag.Set("rapid.checks", "1000")); err != nil {
			panic(err)
		}
	}
	m.Run()
}

func TestEveryHistoryKeepsTheRules(t *testing.T) {
	// Trouble comes from several things happening between two runs, so a history is a series of such episodes.
	episodes := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) []event {
		happenings := rapid.SliceOfN(eventOf(slices.Concat(edits, faults)), 1, 6).Draw(t, "happenings")
		return append(happenings, eventOf(runs).Draw(t, "run"))
	}), 0, 6)
	for name, begin := range map[string][]event{
		"from nothing": nil, "from half a bootstrap": {{"crash", 0, 2}}, "from a running cluster": {{"apply", 0, 0}},
	} {
		t.Run(name, rapid.MakeCheck(func(t *rapid.T) {
			nodes := numbered(rapid.IntRange(1, 5).Draw(t, "members"))
			if rapid.Bool().Draw(t, "default dirs") {
				for i := range nodes {
					nodes[i].dir = 0
				}
			}
			newSim(t, nodes...).live(slices.Concat(begin, slices.Concat(episodes.Draw(t, "history")...))...)
		}))
	}
}

// live goes through a history, and ends it with an apply.
func (s *sim) live(history ...event) run {
	for _, e := range history {
		s.t.Logf("%s %d %d", e.verb, e.at, e.to)
		switch {
		case e.verb == "apply":
			s.converge()
		case e.verb == "crash":
			s.checkPure()
			s.apply(e.to)
		case e.verb == "watch":
			s.unattended = true
			s.apply(noCrash)
			s.unattended = false
		case slices.Contains(edits, e.verb), slices.Contains(rollEdits, e.verb):
			s.edit(e)
		default:
			s.strike(e)
		}
	}
	s.t.Logf("last apply of %+v", s.files)
	s.checkPure()
	return s.converge()
}

// edit changes the files, unless they would then not load.
func (s *sim) edit(e event) {
	f := s.files
	f.nodes = slices.Clone(f.nodes)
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
	case "maintenance":
		n.resting = !n.resting
	}
	if f.valid() {
		s.files = f
	}
}

func (s *sim) strike(e event) {
	defer s.settle()
	for _, seat := range world.Seats(s.files.config(), s.memory, stateDir) {
		s.machine(seat.Site.DataDir)
	}
	all := s.allMachines()
	h := all[e.at%len(all)]
	switch e.verb {
	case "kill":
		h.etcd = nil
	case "kill all":
		for _, h := range all {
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
	case "mend":
		for _, h := range all {
			h.mount(true)
			if h.away = false; h.etcd != nil {
				h.etcd.frozen = false
			}
		}
	default:
		panic(fmt.Sprintf("no such event: %q", e.verb))
	}
}

func (h *machine) mount(mounted bool) {
	if (h.disk.Mount == volume) != mounted {
		h.etcd, h.disk, h.covered = nil, h.covered, h.disk
	}
}
