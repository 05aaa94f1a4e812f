package planner_test

import (
	"bytes"
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/quorate/quorate/reconciler/internal/world"
)

// checkPure plans twice from the same input.
func (s *sim) checkPure() {
	if s.hasty {
		// The clock and the random values go on alike, so that a history is the same either way.
		s.serial, s.ticks = s.serial+1, s.ticks+2
		return
	}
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
	informed, leader := s.informed(), s.clusterInQuestion().leader
	founding := s.memory.Operation.Is(world.Bootstrapping)
	r := s.apply(noCrash)
	// What founders write as they start can settle whose member is whose.
	settles := founding && slices.ContainsFunc(r.forecast.Blocked, func(p world.Problem) bool { return p.Code == world.MemberAmbiguous })
	if informed && !s.surprised && !settles {
		if len(r.failed) > 0 {
			s.t.Fatalf("%s %s was bound to fail: %s", r.failed[0].Step.Action, r.failed[0].Step.Node, r.failed[0].Cause)
		}
		forecast, done := byLane(r.forecast.Steps), byLane(r.done)
		// The leader is retuned last, and no forecast can tell who is elected after a cold start, or after the leader's removal.
		elects := !r.forecast.View.Quorum || slices.ContainsFunc(r.done, func(s world.Step) bool { return s.Action == world.MemberRemove && s.Member == leader })
		if elects && slices.ContainsFunc(r.done, func(s world.Step) bool { return strings.Contains(s.Reason, "for etcd.") }) {
			slices.Sort(forecast[string(world.LaneMembership)])
			slices.Sort(done[string(world.LaneMembership)])
		}
		// The plan warns that its subnets are a guess, from memory.
		if slices.ContainsFunc(r.forecast.Warnings, func(p world.Problem) bool { return p.Code == world.SubnetsUnknown }) {
			delete(forecast, string(world.LaneSubnets))
			delete(done, string(world.LaneSubnets))
		}
		if !maps.EqualFunc(forecast, done, slices.Equal) {
			s.t.Fatalf("the forecast was %q, but these were done: %q; it was blocked by %v", summary(r.forecast.Steps), summary(r.done), r.forecast.Blocked)
		}
	}
	for _, p := range r.last.Blocked {
		s.logf("    blocked: %s %s: %s", p.Code, p.Node, p.Message)
		if p.Code == "" || p.Message == "" || p.Remedy == "" {
			s.t.Fatalf("a blocker lacks its cause or remedy: %+v", p)
		}
	}
	if len(r.last.Blocked) == 0 {
		s.checkMatchesFiles()
		s.checkSubnetsMatchFiles()
	}
	s.checkBlockers(r)
	// A step that failed is rightly tried again by the next run.
	stopped := slices.ContainsFunc(r.last.Blocked, func(p world.Problem) bool { return p.Code == world.RollStopped })
	if len(r.last.Blocked) == 0 || len(r.failed) == 0 && !stopped && !s.anyMachine(s.hangsUnseen) {
		cfg := s.files.config()
		if again := s.plan(cfg, s.observe(cfg), s.options()); len(again.Steps) > 0 {
			s.t.Fatalf("a second plan has steps: %q", summary(again.Steps))
		}
	}
	return r
}

// informed reports whether the membership can be known: without a quorum, only from a memory that is up to date.
func (s *sim) informed() bool {
	if s.anyMachine(s.misleads) {
		return false
	}
	if s.memory.Cluster == nil && len(s.clusters) == 0 {
		return true
	}
	if known := s.memory.Cluster; known != nil && s.clusters[known.ID] != nil && s.upToDate(s.memory.Roster, s.clusters[known.ID]) {
		return true
	}
	obs := s.observe(s.files.config())
	if obs.Memory.Cluster == nil {
		return false
	}
	c := s.clusters[obs.Memory.Cluster.ID]
	return c == nil || len(obs.Serving(c.id)) > 0 || s.upToDate(obs.Memory.Roster, c)
}

// misleads is for an etcd that has yet to announce itself. It has not told a new name, nor its version if its host is away.
// If it was wiped, it looks about to write its log.
func (s *sim) misleads(h *machine) bool {
	if h.config == nil || s.clusters[h.config.Cluster] == nil {
		return false
	}
	if x := s.clusters[h.config.Cluster].member(h.config.Member); x != nil && x.Started() && x.Name != h.config.Name {
		return true
	}
	return h.etcd != nil && !h.etcd.ready && (h.disk.State == world.DiskEmpty || h.away && h.etcd.Binary != s.files.binary() || s.hangsUnseen(h))
}

// hangsUnseen is for an etcd that hangs while there is no quorum, and so looks as if it waited for one.
func (s *sim) hangsUnseen(h *machine) bool {
	return h.etcd != nil && tuned(&h.etcd.MemberConfig, hangs) && !s.quorate(s.clusters[h.etcd.Cluster])
}

func (s *sim) upToDate(roster []world.Member, c *cluster) bool {
	return len(c.members) == len(roster) && !slices.ContainsFunc(roster, func(was world.Member) bool {
		x := c.member(was.ID)
		return x == nil || x.Name != was.Name || x.Learner != was.Learner || !slices.Equal(x.PeerURLs, was.PeerURLs) || !slices.Equal(x.ClientURLs, was.ClientURLs)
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
	seats := s.seats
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
