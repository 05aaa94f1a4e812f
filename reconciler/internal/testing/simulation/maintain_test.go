package simulation

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/quorate/quorate/reconciler/internal/engine"
	"github.com/quorate/quorate/reconciler/internal/planner"
	"github.com/quorate/quorate/reconciler/internal/planner/maintain"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

func turn(node string) []string {
	return []string{"etcd.stop " + node, "host.command " + node, "host.await " + node, "etcd.start " + node, "member.prove " + node}
}

func (s *sim) wantRuns(t *testing.T, want ...int) {
	t.Helper()
	var runs []int
	for _, h := range s.machines {
		runs = append(runs, h.chore.runs)
	}
	if serving := s.observe(s.files.config()).Serving(s.cluster().id); !slices.Equal(runs, want) || len(serving) != len(want) {
		t.Fatalf("the command ran %v times on the hosts, want %v, and %d members serve", runs, want, len(serving))
	}
}

func TestMaintainTakesTheLeaderLastAndDoesWhatItForecast(t *testing.T) {
	s := running(t, 3)
	r, want := s.maintain(reboots, noCrash), slices.Concat(turn("n2"), turn("n3"), turn("n1"))
	expect(t, r.forecast.Steps, r.forecast.Blocked, want)
	if done := slices.Compact(summary(r.done)); !slices.Equal(done, want) || len(r.last.Blocked) > 0 {
		t.Fatalf("did %q, and is blocked by %v", done, r.last.Blocked)
	}
	s.wantRuns(t, 1, 1, 1)
	s.maintain(reboots, noCrash)
	s.wantRuns(t, 2, 2, 2)
}

func TestTheRemedyForAStaleReportOfABrokenLinkClearsIt(t *testing.T) {
	s := running(t, 3)
	s.machine(dirOf(2)).etcd.misreports, s.hasty = 1, true
	r := s.apply(noCrash)
	if expect(t, r.done, r.last.Blocked, nil, world.PeerUnreachable); !strings.Contains(r.last.Blocked[0].Remedy, "--node n2 -- true`") {
		t.Fatal(r.last.Blocked[0].Remedy)
	}
	s.drive(engine.Job{Command: "maintain", Maintains: true}, planner.Maintain(maintain.Request{Nodes: []string{"n2"}, Command: []string{nameOf(patches)}}), noCrash)
	s.wantRuns(t, 0, 1, 0)
	r = s.apply(noCrash)
	expect(t, r.done, r.last.Blocked, nil)
}

func TestEachHostGetsTheCommandOnceWhereverMaintainIsKilled(t *testing.T) {
	for _, members := range []int{1, 2, 3, 5} {
		for _, command := range []int{patches, reboots, rebootsAndStarts} {
			for steps := 0; ; steps++ {
				s := running(t, members)
				s.quiet = true
				if s.maintain(command, steps); s.memory.Maintenance.Phase == world.MaintainEnded {
					break
				}
				s.goThrough([]event{{verb: "watch"}})
				if r := s.maintain(command, noCrash); len(r.last.Blocked) > 0 {
					t.Fatalf("%d members, command %d, killed after %d steps: %v", members, command, steps, r.last.Blocked)
				}
				s.wantRuns(t, slices.Repeat([]int{1}, members)...)
			}
		}
	}
}

func TestMaintainStopsAtAFailureWithTheMemberBackAndResumesThere(t *testing.T) {
	s := running(t, 3)
	r := s.maintain(failsOnHost, noCrash)
	expect(t, nil, r.last.Blocked, nil, world.MaintainFailed)
	s.wantRuns(t, 0, 1, 0)
	if r = s.converge(); len(r.last.Blocked) > 0 || !warns(r.last.Plan, world.MaintainFailed) {
		t.Fatalf("apply says %+v", r.last.Plan)
	}
	s.maintain(failsOnHost, noCrash)
	s.wantRuns(t, 0, 2, 0)
}

func TestAnOldJobOrAnotherCommandLeavesNoHostOut(t *testing.T) {
	s := running(t, 3)
	s.maintain(patches, 8)
	if m := s.memory.Maintenance; len(m.Done) != 1 || !m.Holds() {
		t.Fatalf("want one host done and the next held: %+v", m)
	}
	s.maintain(reboots, noCrash)
	s.wantRuns(t, 1, 2, 1)

	s = running(t, 3)
	s.maintain(patches, 7)
	s.memory.Maintenance.Phase = ""
	s.ticks += int64((world.MaintainResumable + time.Hour) / tick)
	s.maintain(patches, noCrash)
	s.wantRuns(t, 1, 2, 1)
}

func TestMaintainAppliesNoChangeOfTheFiles(t *testing.T) {
	s := running(t, 3)
	s.files.tuning = 1
	s.maintain(reboots, noCrash)
	if s.wantRuns(t, 1, 1, 1); s.anyMachine(func(h *machine) bool { return tuned(h.config, 1) }) {
		t.Fatal("a member was started with the new setting")
	}
}

func TestAHeldNodeIsLeftAloneUntilTheJobIsCancelled(t *testing.T) {
	s := running(t, 3)
	s.maintain(patches, 2)
	r := s.apply(noCrash)
	if expect(t, r.done, r.last.Blocked, nil, world.NodeMaintenance, world.NodeMaintenance); !strings.Contains(r.last.Blocked[0].Remedy, "--cancel") {
		t.Errorf("the remedy is %q", r.last.Blocked[0].Remedy)
	}
	cfg := s.files.config()
	res, err := planner.CancelMaintain(cfg, s.observe(cfg), s.options())
	if err != nil {
		t.Fatal(err)
	}
	s.memory = *res.Steps[0].Memory()
	s.passChores()
	s.passChores()
	r = s.apply(noCrash)
	expect(t, r.done, r.last.Blocked, []string{"etcd.start n2"})
}

func TestMaintainSpendsNoQuorum(t *testing.T) {
	for name, tc := range map[string]struct {
		fault   event
		blocked []world.Code
	}{
		"another host is off":             {event{"power off", 2, 0}, []world.Code{world.QuorumAtRisk}},
		"another node is in maintenance":  {event{"maintenance", 2, 0}, []world.Code{world.NodeMaintenance}},
		"the cluster is down as it is":    {event{"kill all", 0, 0}, []world.Code{world.QuorumLost}},
		"the member has lost its own log": {event{"wipe", 1, 0}, []world.Code{world.MemberNotServing}},
	} {
		t.Run(name, func(t *testing.T) {
			s := running(t, 3)
			s.goThrough([]event{tc.fault})
			r := s.maintain(reboots, noCrash)
			if expect(t, r.done, r.last.Blocked, nil, tc.blocked...); s.memory.Maintenance != nil {
				t.Errorf("a job that did nothing is remembered: %+v", s.memory.Maintenance)
			}
		})
	}
}

func TestAMemberIsStartedAgainIfTheQuorumFallsBeforeItsCommand(t *testing.T) {
	s := running(t, 3)
	s.maintain(reboots, 1)
	s.goThrough([]event{{"freeze", 2, 0}})
	r := s.maintain(reboots, noCrash)
	expect(t, r.done, r.last.Blocked, []string{"host.await n2", "etcd.start n2", "member.prove n2"}, world.MaintainFailed)
}

func TestTheStateMaintenanceIsVisible(t *testing.T) {
	s := running(t, 3)
	r := s.live(event{"maintenance", 0, 0})
	expect(t, r.done, r.last.Blocked, []string{"leader.move n2"})
	if n1 := r.last.View.Members[0]; !n1.Maintenance || n1.Leader || n1.State != "in maintenance: serving" || !warns(r.last.Plan, world.NodeMaintenance) {
		t.Errorf("n1 is shown as %+v, with the warnings %v", n1, r.last.Warnings)
	}

	r = s.live(event{"maintenance", 1, 0})
	if expect(t, r.done, r.last.Blocked, []string{"leader.move n3"}, world.NodeMaintenance); !strings.Contains(r.last.Blocked[0].Message, "without n1, n2") {
		t.Errorf("got %+v", r.last.Blocked)
	}

	r = s.live(event{"maintenance", 1, 0}, event{"power off", 0, 0}, event{"tune", 0, 1})
	expect(t, r.done, r.last.Blocked, nil, world.QuorumAtRisk, world.QuorumAtRisk, world.HostUnreachable)
	for _, p := range r.last.Blocked {
		if strings.Contains(p.Remedy, "absent") || !strings.Contains(p.Remedy, "maintenance") {
			t.Errorf("a node that is off for maintenance draws the advice %q", p.Remedy)
		}
	}
}

func TestAMachineThatMaintainHoldsIsNotPowerCycled(t *testing.T) {
	r := newRack(t, 3, 0, schema.ReleaseTaint)
	r.maintain(patches, 2)
	r.hang("n2")
	r.ticks += 3600
	if _, done := r.rest(); len(done) > 0 {
		t.Fatalf("did %q", done)
	}
	r.letGo()
	if _, done := r.round(); len(done) > 0 {
		t.Fatalf("the machine got no time to boot after the hold: %q", done)
	}
	r.goThrough([]event{{verb: "apply"}})
	r.round()
	r.ticks += 3600
	r.until("machine.poweroff n2")
}

func TestAnotherMemberThatDiesDuringACommandIsStartedAtOnce(t *testing.T) {
	s := running(t, 3)
	s.maintain(patches, 2)
	s.goThrough([]event{{"kill", 2, 0}})
	if r := s.maintain(patches, noCrash); summary(r.done)[0] != "etcd.start n3" || len(r.last.Blocked) > 0 {
		t.Fatalf("did %q, and is blocked by %v", summary(r.done), r.last.Blocked)
	}
	s.wantRuns(t, 1, 1, 1)
}
