package planner_test

import (
	"bytes"
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/quorate/quorate/reconciler/internal/world"
)

// doSafely carries a step out, and judges it by what is true rather than by what was observed.
func (s *sim) doSafely(step world.Step) (refusal string) {
	c := s.clusters[step.Cluster]
	mustServe := c != nil && s.quorate(c) && !step.Downtime
	if step.Action == world.ClusterBootstrap {
		s.checkBootstrap()
	}
	if s.unattended && mustNotWatch(step, c != nil && s.quorate(c)) {
		s.t.Fatalf("a watcher takes the step %s %s", step.Action, step.Node)
	}
	if slices.ContainsFunc(s.files.nodes, func(n node) bool { return n.resting && !n.retired && nameOf(n.name) == step.Node }) {
		s.t.Fatalf("%s %s touches a node in maintenance", step.Action, step.Node)
	}
	if step.Host != nil {
		h := s.machine(step.Host.Site.DataDir)
		s.checkHostStep(step, h)
		// Every step on a host leaves it without its old etcd, if only for a moment.
		if h.etcd = nil; mustServe && !s.quorate(c) {
			s.t.Fatalf("%s %s stops an etcd that the quorum needs", step.Action, step.Node)
		}
	}
	refusal = s.do(step)
	if c != nil && c.voters() == 0 {
		s.t.Fatalf("%s %s removes the last voter", step.Action, step.Node)
	}
	if mustServe && !s.quorate(c) {
		s.t.Fatalf("%s %s costs the quorum", step.Action, step.Node)
	}
	return refusal
}

func mustNotWatch(step world.Step, serves bool) bool {
	return step.Action == world.ClusterBootstrap || step.Downtime && serves
}

func (s *sim) checkBootstrap() {
	// A cluster that was recorded, and of which no member ever ran, has nothing to lose.
	if known := s.memory.Cluster; known != nil && s.clusters[known.ID] != nil {
		s.t.Fatalf("bootstrap over remembered cluster %s", known.ID)
	}
	for _, seat := range world.Seats(s.files.config(), s.memory, stateDir) {
		h := s.machine(seat.Site.DataDir)
		if h.away || h.marker != nil && s.clusters[h.marker.Cluster] != nil || seat.Wanted && h.disk.State != world.DiskEmpty {
			s.t.Fatalf("bootstrap although %s is not known to be empty and unmarked: %+v", h.dir, h.inspect())
		}
	}
}

func (s *sim) checkHostStep(step world.Step, h *machine) {
	switch {
	case h.away:
		s.t.Fatalf("%s %s acts on a host that is away", step.Action, step.Node)
	case step.Action == world.EtcdStart && h.etcd != nil:
		s.t.Fatalf("a second etcd is started in %s", h.dir)
	case step.Host.Launch != nil:
		s.checkLaunch(step, h)
	case step.Action == world.DataDirQuarantine:
		s.checkQuarantine(h)
	}
}

func (s *sim) checkLaunch(step world.Step, h *machine) {
	id, c := step.Member, s.clusters[step.Cluster]
	config := step.Host.Launch.Config
	if config.Settings["max-walls"] != "" {
		s.t.Fatalf("%s is started with a mistyped setting", step.Node)
	}
	for _, other := range s.machines {
		if other.awake() && other.etcd.ready && other.etcd.Cluster == step.Cluster && c.member(other.etcd.Member) != nil && s.quorate(c) &&
			world.Minor(config.Binary) > world.Minor(other.etcd.Binary)+1 {
			s.t.Fatalf("%s is started as %s beside a member at %s", step.Node, config.Binary, other.etcd.Binary)
		}
	}
	switch {
	case h.disk.State == world.DiskEmpty:
		if c != nil && c.logged[id] > 0 && !s.untraceable(id) {
			s.t.Fatalf("member %s (%s) had a log, and is started without it", id, step.Node)
		}
	case h.disk.State != world.DiskIntact || h.disk.Member != id || h.disk.Cluster != step.Cluster:
		s.t.Fatalf("member %s (%s) is started on %+v", id, step.Node, h.disk)
	case h.disk.LastIndex < s.witnessed[id]:
		s.t.Fatalf("member %s (%s) was seen at entry %d, and is started at %d", id, step.Node, s.witnessed[id], h.disk.LastIndex)
	}
}

// untraceable is true for a member that no observation can tell from one that never ran: the
// memory was lost before it announced itself, and the files do not lead to where it ran.
func (s *sim) untraceable(id world.MemberID) bool {
	for _, host := range s.seen.Hosts {
		if host.Config != nil && host.Config.Member == id {
			return false
		}
	}
	return s.forgotten[id]
}

func (s *sim) checkQuarantine(h *machine) {
	owner := h.disk.Cluster
	if c := s.clusters[owner]; c != nil && c.member(h.disk.Member) != nil && h.disk.State == world.DiskIntact {
		s.t.Fatalf("the intact data of current member %s in %s is quarantined", h.disk.Member, h.dir)
	}
	named := slices.ContainsFunc(world.Seats(s.files.config(), s.seen.Memory, stateDir), func(seat world.Seat) bool {
		return seat.Site.DataDir == h.dir && world.ClusterID(seat.Etcd.QuarantineCluster) == owner
	})
	if owner != 0 && !s.memory.Cluster.Owns(owner) && !named {
		s.t.Fatalf("the data of cluster %s in %s is quarantined, although the files do not name it", owner, h.dir)
	}
}

// checkPure plans twice from the same input.
func (s *sim) checkPure() {
	cfg, opts := s.files.config(), s.options()
	obs := s.observe(cfg)
	snapshot := func() []byte {
		data, err := json.Marshal(obs)
		if err != nil {
			s.t.Fatalf("the observation cannot be saved: %v", err)
		}
		return data
	}
	before := snapshot()
	if first, second := s.plan(cfg, obs, opts), s.plan(cfg, obs, opts); !reflect.DeepEqual(first, second) {
		s.t.Fatalf("one input gives two plans:\n%+v\n%+v", first, second)
	}
	if !bytes.Equal(before, snapshot()) || !reflect.DeepEqual(cfg, s.files.config()) {
		s.t.Fatalf("planning changed its input")
	}
}

// converge applies to the end, and checks the forecast and the outcome.
func (s *sim) converge() run {
	informed := s.informed()
	r := s.apply(noCrash)
	if informed && !s.surprised {
		if len(r.failed) > 0 {
			s.t.Fatalf("%s %s was bound to fail: %s", r.failed[0].Step.Action, r.failed[0].Step.Node, r.failed[0].Cause)
		}
		forecast, done := byLane(r.forecast.Steps), byLane(r.done)
		// The leader is retuned last, and no forecast can tell whom a cold start elects.
		if !r.forecast.View.Quorum && slices.ContainsFunc(r.done, func(s world.Step) bool { return strings.Contains(s.Reason, "for etcd.") }) {
			slices.Sort(forecast[string(world.LaneMembership)])
			slices.Sort(done[string(world.LaneMembership)])
		}
		if !reflect.DeepEqual(forecast, done) {
			s.t.Fatalf("the forecast was %q, but these were done: %q", summary(r.forecast.Steps), summary(r.done))
		}
	}
	for _, p := range r.last.Blocked {
		s.t.Logf("    blocked: %s %s: %s", p.Code, p.Node, p.Message)
		if p.Code == "" || p.Message == "" || p.Remedy == "" {
			s.t.Fatalf("a blocker lacks its cause or remedy: %+v", p)
		}
	}
	if len(r.last.Blocked) == 0 {
		s.checkMatchesFiles()
	}
	// A step that failed is rightly tried again by the next run.
	stopped := slices.ContainsFunc(r.last.Blocked, func(p world.Problem) bool { return p.Code == world.RollStopped })
	if len(r.last.Blocked) == 0 || len(r.failed) == 0 && !stopped {
		cfg := s.files.config()
		if again := s.plan(cfg, s.observe(cfg), s.options()); len(again.Steps) > 0 {
			s.t.Fatalf("a second plan has steps: %q", summary(again.Steps))
		}
	}
	return r
}

// informed reports whether the membership can be known: without a quorum, only from a memory that is up to date.
func (s *sim) informed() bool {
	// An etcd that was wiped before it announced itself looks like one that is about to write its log.
	for _, h := range s.machines {
		if h.etcd != nil && !h.etcd.ready && h.disk.State == world.DiskEmpty {
			return false
		}
	}
	if s.memory.Cluster == nil && len(s.clusters) == 0 {
		return true
	}
	obs := s.observe(s.files.config())
	if obs.Memory.Cluster == nil {
		return false
	}
	c := s.clusters[obs.Memory.Cluster.ID]
	return c == nil || len(obs.Serving(c.id)) > 0 || len(c.members) == len(obs.Memory.Roster) &&
		!slices.ContainsFunc(obs.Memory.Roster, func(x world.Member) bool {
			x.Version, x.Proven = "", time.Time{}
			return !reflect.DeepEqual(&x, c.member(x.ID))
		})
}

// byLane gives each host's cleanup a lane of its own.
func byLane(steps []world.Step) map[string][]string {
	lanes := map[string][]string{}
	for i, line := range summary(steps) {
		lane := string(steps[i].Lane)
		if steps[i].Lane == world.LaneCleanup {
			lane = steps[i].Host.Site.DataDir
		}
		lanes[lane] = append(lanes[lane], line)
	}
	return lanes
}

func (s *sim) checkMatchesFiles() {
	if s.memory.Cluster == nil || s.clusters[s.memory.Cluster.ID] == nil {
		s.t.Fatalf("nothing is blocked, but there is no cluster")
	}
	c, wanted := s.clusters[s.memory.Cluster.ID], 0
	seats := world.Seats(s.files.config(), s.memory, stateDir)
	for _, seat := range seats {
		if !seat.Wanted {
			continue
		}
		wanted++
		h, a := s.machine(seat.Site.DataDir), s.askClient(seat.Etcd.ClientURLs[0])
		x := c.member(h.disk.Member)
		if x == nil || !a.Serving || a.Member != x.ID || x.Name != seat.Etcd.Name || !slices.Equal(x.PeerURLs, seat.Etcd.PeerURLs) {
			s.t.Fatalf("nothing is blocked, but %s does not serve as declared: member %+v, disk %+v", seat.Node, x, h.disk)
		}
		if h.disk.State == world.DiskIntact && (h.etcd.Binary != seat.Etcd.Binary || !maps.Equal(h.etcd.Settings, seat.Etcd.Settings)) {
			s.t.Fatalf("nothing is blocked, but %s runs as %+v", seat.Node, h.etcd.MemberConfig)
		}
	}
	if len(c.members) != wanted {
		s.t.Fatalf("nothing is blocked, but %d members are wanted and these are left: %+v", wanted, c.members)
	}
	for _, site := range world.Sites(seats, &world.Observed{Memory: s.memory}) {
		if h := s.machine(site.DataDir); !h.away && h.disk.Cluster == c.id && c.member(h.disk.Member) == nil {
			s.t.Fatalf("nothing is blocked, but %s still holds removed member %s", h.dir, h.disk.Member)
		}
	}
}
