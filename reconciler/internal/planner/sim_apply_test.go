package planner_test

import (
	"fmt"
	"math"
	"slices"
	"strconv"

	"github.com/quorate/quorate/reconciler/internal/planner"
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

	// seen is the observation that the current round acts on.
	seen *world.Observed
	// seats say where the latest observation looked for each node.
	seats []world.Seat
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
	forecast, last planner.Result
	done           []world.Step
	failed         []planner.Failure
}

const (
	noCrash   = math.MaxInt
	maxRounds = 100
)

func (s *sim) plan(cfg *schema.Config, obs *world.Observed, opts planner.Options) planner.Result {
	s.tally[plans]++
	res, err := planner.Converge(cfg, obs, opts)
	if err != nil {
		s.t.Fatalf("planning failed: %v", err)
	}
	return res
}

func (s *sim) options() planner.Options {
	s.serial++
	random := strconv.FormatUint(s.serial, 10)
	opts := planner.Options{Nonce: random, Token: random, Began: s.now()}
	if s.unattended {
		opts.Unattended = &planner.Unattended{}
	}
	return opts
}

func (s *sim) logf(format string, args ...any) {
	if !s.quiet {
		s.t.Logf(format, args...)
	}
}

// apply works in rounds, as the loop does, and crashes when it is about to do more than that many steps.
func (s *sim) apply(steps int) run {
	var r run
	var launched []world.Step
	var refused []planner.Failure
	cfg, opts := s.files.config(), s.options()
	s.surprised = false
	defer s.settle()
	for round := range maxRounds {
		s.settle()
		s.seen = s.observe(cfg)
		s.review(&r, launched, refused)
		launched, refused, opts.Failed = nil, nil, r.failed
		if r.last = s.plan(cfg, s.seen, opts); round == 0 {
			r.forecast = r.last
		}
		if s.keep(r.last); len(r.last.Unmarked) > 0 {
			continue
		}
		if len(r.last.Steps) == 0 {
			return r
		}
		// Subnet steps are one batch, which ends at its first error.
		batchEnded := false
		for _, step := range r.last.Steps {
			if !step.Due || step.Subnet != nil && batchEnded {
				continue
			}
			if steps--; steps < 0 {
				s.tally[crashes]++
				return r
			}
			if !s.quiet {
				s.t.Logf("    %s %s: %s", step.Action, step.Node, step.Reason)
			}
			r.done = append(r.done, step)
			if step.Action == world.SubnetRenumber {
				s.vacate(r.last.Steps)
			}
			sent := s.now()
			refusal := s.send(step)
			batchEnded = batchEnded || step.Subnet != nil && refusal != ""
			switch {
			case refusal == timedOut:
				if step.Host != nil && planner.OnTrial(step, s.observe(cfg), sent) {
					launched = append(launched, step)
				}
			case refusal != "":
				refused = append(refused, planner.Failure{Step: step, Cause: refusal})
			case step.Host != nil && step.Host.Launch != nil:
				launched = append(launched, step)
			}
		}
	}
	s.t.Fatalf("apply has not ended after %d rounds; left: %v", maxRounds, summary(r.last.Steps))
	return r
}

// review judges the last round's steps by what is observed now.
func (s *sim) review(r *run, launched []world.Step, refused []planner.Failure) {
	for _, step := range launched {
		if boot := planner.Booted(step, s.seen); !boot.Up && !boot.Alone {
			refused = append(refused, planner.Failure{Step: step, Cause: boot.Detail})
		}
	}
	for _, f := range refused {
		if !planner.Achieved(f.Step, s.seen) {
			s.logf("    failed: %s %s: %s", f.Step.Action, f.Step.Node, f.Cause)
			r.failed = append(r.failed, f)
		}
	}
}

// keep writes down what a round has observed.
func (s *sim) keep(res planner.Result) {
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
	for _, change := range res.Unmarked {
		s.machine(change.Site.DataDir).marker = change.Marker
	}
}

func (s *sim) do(step world.Step) (refusal string) {
	switch {
	case step.Waiting != "":
		// Whether a learner that is suspended or hangs will answer in time is not for a forecast to know.
		s.surprised = s.surprised || slices.ContainsFunc(s.machines, func(h *machine) bool {
			return h.etcd != nil && !h.awake() && h.etcd.Member == step.Member
		})
		return step.Waiting
	case step.Memory != nil:
		s.memory = *step.Memory
		return ""
	case step.Subnet != nil:
		s.write(step)
		return ""
	case step.Host == nil:
		return s.reconfigure(step)
	}
	h := s.machine(step.Host.Site.DataDir)
	h.etcd, h.marker = nil, step.Host.Marker
	if step.Host.Launch != nil {
		s.launch(h, step.Host.Launch)
		return ""
	}
	h.config, h.lastWords = nil, ""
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
