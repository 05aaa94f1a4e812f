package planner_test

import (
	"fmt"
	"math"
	"slices"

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
	machines map[string]*machine
	clusters map[world.ClusterID]*cluster
	memory   world.Memory
	serial   uint64
	ticks    int64
	// unattended has a watcher plan in place of apply.
	unattended bool

	// seen is the observation that the current round acts on.
	seen *world.Observed
	// witnessed is how much log each member was seen to have, since the state folder was last lost.
	witnessed map[world.MemberID]uint64
	// forgotten are the members that had a log, and had not announced themselves, when the state folder was lost.
	forgotten map[world.MemberID]bool
	// surprised is true once the current run has met a fault that no observation could show.
	surprised bool
}

// newSim declares the nodes, and has nothing else yet.
func newSim(t tester, nodes ...node) *sim {
	return &sim{
		t: t, files: files{nodes: nodes}, machines: map[string]*machine{},
		clusters: map[world.ClusterID]*cluster{}, witnessed: map[world.MemberID]uint64{}, forgotten: map[world.MemberID]bool{},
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
	res, err := planner.Converge(cfg, obs, opts)
	if err != nil {
		s.t.Fatalf("planning failed: %v", err)
	}
	return res
}

func (s *sim) options() planner.Options {
	s.serial++
	opts := planner.Options{Nonce: fmt.Sprint(s.serial), Token: fmt.Sprint(s.serial), Began: s.now()}
	if s.unattended {
		opts.Unattended = &planner.Unattended{}
	}
	return opts
}

// apply works in rounds, as the loop does, and crashes when it is about to do more than that many steps.
func (s *sim) apply(steps int) run {
	var r run
	var launched []world.Step
	cfg, opts := s.files.config(), s.options()
	s.surprised = false
	defer s.settle()
	fail := func(step world.Step, cause string) {
		s.t.Logf("    failed: %s %s: %s", step.Action, step.Node, cause)
		r.failed = append(r.failed, planner.Failure{Step: step, Cause: cause})
	}
	for round := range maxRounds {
		s.settle()
		s.seen = s.observe(cfg)
		for _, step := range launched {
			if boot := planner.Booted(step, s.seen); !boot.Up && !boot.Alone {
				fail(step, boot.Detail)
			}
		}
		launched, opts.Failed = nil, r.failed
		if r.last = s.plan(cfg, s.seen, opts); round == 0 {
			r.forecast = r.last
		}
		if s.keep(r.last); len(r.last.Unmarked) > 0 {
			continue
		}
		if len(r.last.Steps) == 0 {
			return r
		}
		for _, step := range r.last.Steps {
			if !step.Due {
				continue
			}
			if steps--; steps < 0 {
				return r
			}
			s.t.Logf("    %s %s: %s", step.Action, step.Node, step.Reason)
			r.done = append(r.done, step)
			if refusal := s.doSafely(step); refusal != "" {
				fail(step, refusal)
			} else if step.Host != nil && step.Host.Launch != nil {
				launched = append(launched, step)
			}
		}
	}
	s.t.Fatalf("apply has not ended after %d rounds; left: %v", maxRounds, summary(r.last.Steps))
	return r
}

// keep writes down what a round has observed.
func (s *sim) keep(res planner.Result) {
	s.memory = res.Memory
	if res.Writable {
		s.clusters[res.View.Cluster].mirror = &res.Memory
		for _, a := range s.seen.Clients {
			s.witnessed[a.Member] = a.Applied
		}
	}
	for _, change := range res.Unmarked {
		s.machine(change.Site.DataDir).marker = change.Marker
	}
}

func (s *sim) do(step world.Step) (refusal string) {
	switch {
	case step.Waiting != "":
		// Whether a suspended learner will be resumed in time is not for a forecast to know.
		s.surprised = s.surprised || slices.ContainsFunc(s.allMachines(), func(h *machine) bool {
			return h.etcd != nil && h.etcd.frozen && h.etcd.Member == step.Member
		})
		return step.Waiting
	case step.Memory != nil:
		s.memory = *step.Memory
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
	s.memory = world.Memory{}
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
		lines = append(lines, fmt.Sprintf("%s %s", step.Action, step.Node))
	}
	return lines
}
