package simulation

import (
	"fmt"
	"math"
	"slices"
	"strconv"

	facts "github.com/quorate/quorate/reconciler/internal/planner/cluster"
	"github.com/quorate/quorate/reconciler/internal/planner/draft"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

// tester is what testing.T and rapid.T share.
type tester interface {
	Helper()
	Logf(format string, args ...any)
	Fatalf(format string, args ...any)
}

// sim is a whole world in memory. It repeats none of the executor's last checks, so that a step is safe only if the planner made it so.
type sim struct {
	t        tester
	files    files
	machines []*machine
	clusters map[world.ClusterID]*cluster
	memory   world.Memory
	serial   uint64
	ticks    int64
	// unattended has a watcher plan in place of apply.
	unattended bool
	// quiet spares the log, and hasty the check that planning is pure.
	quiet, hasty bool
	// lapses are what will go wrong with requests, by their number. requests counts those that were sent.
	lapses   map[int]lapse
	requests int
	tally    tally
	// drill is nil unless the history is one of disasters.
	drill *drill

	// cuts are the broken links between members, and writeTests the members that the next observation makes a test write to.
	cuts       []cut
	writeTests []world.MemberID
	issuer     issuance
	// misreports has the field of that name for each of the next processes that are started.
	misreports []int

	// seen is the observation that the current round acts on.
	seen *world.Observed
	// member specs say where the latest observation looked for each node.
	memberSpecs []world.MemberSpec
	// concluded is the cluster that the latest plan took for the one that the files mean.
	concluded world.ClusterID
	// highest is the last revision that was written down, and fell is true once a lower one was on show.
	highest int64
	fell    bool
	// witnessed is how much log each member was seen to have, since the state folder was last lost.
	witnessed map[world.MemberID]uint64
	// forgotten are the members that had a log, and had not announced themselves, while the state folder or their configuration was lost.
	forgotten map[world.MemberID]bool
	// lostMemory is true once the state folder has been lost.
	lostMemory bool
	// surprised is true once the current run has met a fault that no observation could show.
	surprised bool
}

// newSim declares the nodes, and has nothing else yet.
func newSim(t tester, nodes ...node) *sim {
	return &sim{
		t: t, files: files{nodes: nodes},
		lapses: map[int]lapse{}, clusters: map[world.ClusterID]*cluster{},
		witnessed: map[world.MemberID]uint64{}, forgotten: map[world.MemberID]bool{},
	}
}

// numbered returns nodes 1 to n, each with the address and data dir of its number.
func numbered(n int) []node {
	nodes := make([]node, n)
	for i := range nodes {
		nodes[i] = node{name: i + 1, address: i + 1, dir: i + 1}
	}
	return nodes
}

// run is the record of one apply.
type run struct {
	forecast, last draft.Result
	done           []world.Step
	failed         []facts.Failure
}

const (
	noCrash   = math.MaxInt
	maxRounds = 200
)

func (s *sim) plan(cfg *schema.Config, obs *world.Observed, opts facts.Options) draft.Result {
	s.tally[plans]++
	res, err := s.goal(cfg, obs, opts)
	if err != nil {
		s.t.Fatalf("planning failed: %v", err)
	}
	return res
}

func (s *sim) options() facts.Options {
	s.serial++
	random := strconv.FormatUint(s.serial, 10)
	opts := facts.Options{Nonce: random, Token: random, Began: s.now()}
	if s.unattended {
		opts.Unattended = &facts.Unattended{}
	}
	return opts
}

func (s *sim) logf(format string, args ...any) {
	if !s.quiet {
		s.t.Logf(format, args...)
	}
}

// keep writes down what a round has observed.
func (s *sim) keep(res draft.Result) {
	if known := s.memory.Cluster; known != nil && s.clusters[known.ID] != nil && s.clusters[known.ID].revision() < s.highest {
		s.fell = s.fell || len(s.seen.Serving(known.ID)) > 0
		s.surprised = true
	}
	s.memory, s.concluded = res.Memory, res.View.Cluster
	if res.Writable {
		c := s.clusters[res.View.Cluster]
		c.mirror, s.highest = new(res.Memory), c.revision()
		for i := range s.seen.Clients {
			if a := &s.seen.Clients[i]; a.Cluster == c.id {
				s.witnessed[a.Member] = a.Applied
			}
		}
		s.witnessSubnets(c)
	}
}

func (s *sim) mark(changes []world.HostChange) {
	for _, change := range changes {
		s.machine(change.HostSpec.DataDir).marker = change.Marker
		s.machine(change.HostSpec.DataDir).volumes = change.Holds.Volumes()
	}
}

func (s *sim) do(step world.Step) (refusal string) {
	switch {
	case step.Waiting != "":
		// Whether a learner that is suspended, hangs or is cut off will answer in time is not for a forecast to know.
		s.surprised = s.surprised || step.Join && (len(s.cuts) > 0 || s.distrusted()) || slices.ContainsFunc(s.machines, func(h *machine) bool {
			return h.etcd != nil && !h.awake() && h.etcd.Member == step.Member
		})
		return step.Waiting
	case step.Memory() != nil:
		s.memory = *step.Memory()
		return ""
	case step.Subnet() != nil:
		s.write(step)
		return ""
	case step.Host() == nil:
		return s.reconfigure(step)
	}
	h := s.machine(step.Host().HostSpec.DataDir)
	h.etcd, h.marker = nil, step.Host().Marker
	if step.Host().Launch != nil && h.unstartable {
		s.surprised = true
		return "its manifest cannot be edited"
	}
	if step.Host().Launch != nil {
		s.launch(h, step.Host().Launch)
		return ""
	}
	if h.config, h.lastWords = nil, ""; step.Host().HostSpec.TLS.Issued {
		h.keys = keyring{}
	}
	if step.Action == world.DataDirQuarantine {
		h.quarantined = append(slices.Clone(h.quarantined), fmt.Sprintf("%s/quarantine/%d", h.dir, len(h.quarantined)))
		h.erase()
	}
	return ""
}

func (s *sim) loseMemory() {
	s.memory, s.highest, s.fell = world.Memory{}, 0, false
	s.lostMemory = true
	clear(s.witnessed)
	for _, c := range s.clusters {
		for _, x := range c.members {
			s.forgotten[x.ID] = !x.Started() && c.logged[x.ID] > 0
		}
	}
}

func summary(steps []world.Step) []string {
	var lines []string
	for _, step := range steps {
		lines = append(lines, string(step.Action)+" "+step.Node)
	}
	return lines
}
