package simulation

import (
	"bytes"
	"encoding/json"
	"maps"
	"reflect"
	"regexp"
	"slices"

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

// retunes matches the reason of a restart that changes how a member runs.
var retunes = regexp.MustCompile(`(for|and) (etcd\.|the new content)`)

// converge applies to the end, and checks the forecast and the outcome.
func (s *sim) converge() run {
	s.letGo()
	informed, leader := s.informed(), s.clusterInQuestion().leader
	founding := s.memory.Operation.Is(world.Bootstrapping)
	r := s.apply(noCrash)
	// What founders write as they start can settle whose member is whose.
	settles := founding && slices.ContainsFunc(r.forecast.Blocked, func(p world.Problem) bool { return p.Code == world.MemberAmbiguous })
	if informed && !s.surprised && !settles && !s.outlasted(r) {
		if len(r.failed) > 0 {
			s.t.Fatalf("%s %s was bound to fail: %s", r.failed[0].Step.Action, r.failed[0].Step.Node, r.failed[0].Cause)
		}
		// No forecast can tell whether an election makes a node in maintenance the leader, which then has to hand over.
		forecast, done := byLane(slices.DeleteFunc(slices.Clone(r.forecast.Steps), movesLeader)), byLane(slices.DeleteFunc(slices.Clone(r.done), movesLeader))
		// The leader is retuned last, and no forecast can tell who is elected after a cold start, or after the leader's removal.
		elects := !r.forecast.View.Quorum || slices.ContainsFunc(r.done, func(s world.Step) bool { return s.Action == world.MemberRemove && s.Member == leader })
		// The replacement of an authority restarts every member twice, and the first round moves the leadership.
		rotates := slices.ContainsFunc(r.done, func(s world.Step) bool { return s.Action == world.TrustUpdate })
		if rotates || elects && s.files.https || elects && slices.ContainsFunc(r.done, func(s world.Step) bool { return retunes.MatchString(s.Reason) }) {
			slices.Sort(forecast[string(world.LaneMembership)])
			slices.Sort(done[string(world.LaneMembership)])
		}
		// When TLS is turned on, the leader needs one restart less than the others.
		if lane := string(world.LaneMembership); elects && s.files.https {
			forecast[lane], done[lane] = slices.Compact(forecast[lane]), slices.Compact(done[lane])
		}
		// The plan warns that its subnets are a guess, from memory.
		if slices.ContainsFunc(r.forecast.Warnings, func(p world.Problem) bool { return p.Code == world.SubnetsUnknown }) {
			delete(forecast, string(world.LaneSubnets))
			delete(done, string(world.LaneSubnets))
		}
		if !maps.EqualFunc(forecast, done, slices.Equal) {
			for _, step := range r.forecast.Steps {
				s.logf("    forecast: %s %s: %s", step.Action, step.Node, step.Reason)
			}
			s.t.Fatalf("the forecast was %q, but these were done: %q; it was blocked by %v", summary(r.forecast.Steps), summary(r.done), r.forecast.Blocked)
		}
	}
	for _, p := range r.last.Blocked {
		s.logf("    blocked: %s %s: %s", p.Code, p.Node, p.Message)
		if p.Code == "" || p.Message == "" || p.Remedy == "" {
			s.t.Fatalf("a blocker lacks its cause or remedy: %+v", p)
		}
	}
	// Members that were founded with a setting that crashes them have no configuration to go back to, and may crash at any moment.
	doomed := s.anyMachine(func(h *machine) bool { return h.config != nil && tuned(h.config, crashesSoon) })
	if len(r.last.Blocked) == 0 && !doomed {
		s.checkMatchesFiles()
		s.checkSubnetsMatchFiles()
		s.checkTrustConverged()
	}
	s.checkBlockers(r)
	s.checkComeback(r)
	// A step that failed is rightly tried again by the next run.
	stopped := slices.ContainsFunc(r.last.Blocked, func(p world.Problem) bool { return p.Code == world.RollStopped })
	// A plan makes no test write, and cannot tell a member that is cut off from one that is still starting.
	unseen := s.anyMachine(func(h *machine) bool {
		return s.hangsUnseen(h) || h.etcd != nil && (tuned(&h.etcd.MemberConfig, refusesWrites) || !h.etcd.ready && (len(s.cuts) > 0 || s.distrusted()))
	})
	if !doomed && (len(r.last.Blocked) == 0 || len(r.failed) == 0 && !stopped && !unseen) {
		cfg := s.files.config()
		if again := s.plan(cfg, s.observe(cfg), s.options()); len(again.Steps) > 0 {
			s.t.Fatalf("a second plan has steps: %q", summary(again.Steps))
		}
	}
	return r
}

// outlasted reports whether a member has lasted for minReady while it waited for its turn to be rolled back, and was then restarted in
// the ordinary way, or left with the configuration that it had proved. No forecast can tell how long the steps before that rollback take.
func (s *sim) outlasted(r run) bool {
	return s.files.minReady > 0 && slices.ContainsFunc(r.forecast.Steps, func(rollback world.Step) bool {
		i := slices.IndexFunc(r.done, func(done world.Step) bool { return done.Key() == rollback.Key() })
		proved := slices.ContainsFunc(s.memory.Roster, func(x world.Member) bool {
			return x.ID == rollback.Member && s.anyMachine(func(h *machine) bool {
				return h.etcd != nil && h.etcd.Member == x.ID && h.etcd.Pending != nil && h.etcd.Pending.Began.Equal(x.Proven)
			})
		})
		return rollback.Rollback && !rollback.Due && (i >= 0 && !r.done[i].Rollback || i < 0 && proved)
	})
}

// informed reports whether the membership can be known: without a quorum, only from a memory that is up to date.
func (s *sim) informed() bool {
	if s.anyMachine(s.misleads) || s.missedARecord() {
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

// missedARecord reports whether another management host has recorded in etcd that a member is another node's. That cannot be read without a quorum.
func (s *sim) missedARecord() bool {
	c := s.clusterInQuestion()
	if c.mirror == nil || c.mirror.Generation <= s.memory.Generation || s.quorate(c) {
		return false
	}
	for key, ours := range s.memory.DataDirs {
		if theirs := c.mirror.DataDirs[key]; theirs.Member == ours.Member && theirs.Node != ours.Node {
			return true
		}
	}
	return false
}

// misleads is for an etcd that has yet to announce itself. It has not told a new name, nor its version if its host is away.
// If it is pending, it may hang or only lack a quorum. If it was wiped, it looks about to write its log. A harmful configuration shows only in a test write, or with time, and so does the end of a pending configuration on a host that is away.
func (s *sim) misleads(h *machine) bool {
	if h.config == nil || s.clusters[h.config.Cluster] == nil {
		return false
	}
	if _, isPending := s.memory.Watermarks.Pending[h.config.Member]; h.etcd != nil && (harmful(h.config) || isPending && h.away) {
		return true
	}
	if x := s.clusters[h.config.Cluster].member(h.config.Member); x != nil && x.Started() && x.Name != h.config.Name {
		return true
	}
	return h.etcd != nil && !h.etcd.ready && (h.config.Pending != nil || h.disk.State == world.DiskEmpty || h.away && h.etcd.Binary != s.files.binary() || s.hangsUnseen(h))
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
		lane := string(steps[i].Lane())
		if steps[i].Lane() == world.LaneCleanup {
			lane = steps[i].Host().HostSpec.DataDir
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
	memberSpecs := s.memberSpecs
	for _, memberSpec := range memberSpecs {
		if !memberSpec.Wanted {
			continue
		}
		wanted++
		h, a := s.machine(memberSpec.HostSpec.DataDir), s.askClient(memberSpec.Etcd.ClientURLs[0])
		x := c.member(h.disk.Member)
		if x == nil || !a.Serving || a.Member != x.ID || x.Name != memberSpec.Etcd.Name || !slices.Equal(x.PeerURLs, memberSpec.Etcd.PeerURLs) {
			s.t.Fatalf("nothing is blocked, but %s does not serve as declared: member %+v, disk %+v", memberSpec.Node, x, h.disk)
		}
		if h.disk.State == world.DiskIntact && (h.etcd.Binary != memberSpec.Etcd.Binary || !maps.Equal(h.etcd.Settings, compacting(memberSpec.Etcd.Settings))) {
			s.t.Fatalf("nothing is blocked, but %s runs as %+v", memberSpec.Node, h.etcd.MemberConfig)
		}
	}
	if len(c.members) != wanted {
		s.t.Fatalf("nothing is blocked, but %d members are wanted and these are left: %+v", wanted, c.members)
	}
	for _, hostSpec := range world.HostSpecs(memberSpecs, &world.Observed{Memory: s.memory}) {
		if h := s.machine(hostSpec.DataDir); !h.away && h.disk.Cluster == c.id && c.member(h.disk.Member) == nil {
			s.t.Fatalf("nothing is blocked, but %s still holds removed member %s", h.dir, h.disk.Member)
		}
	}
}
