package simulation

import (
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	facts "github.com/quorate/quorate/reconciler/internal/planner/cluster"
	"github.com/quorate/quorate/reconciler/internal/planner/draft"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

func TestAChangeThatFailsReachesOneMemberWhereverTheRunsAreKilled(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := newSim(t, numbered(rapid.IntRange(1, 5).Draw(t, "members"))...)
		s.converge()
		s.files.tuning, s.files.newer = rapid.SampledFrom([]int{exits, hangs}).Draw(t, "fault"), rapid.IntRange(0, 1).Draw(t, "newer")
		touched := map[string]bool{}
		for _, steps := range append(rapid.SliceOfN(rapid.IntRange(0, 2), 0, 4).Draw(t, "steps before each kill"), noCrash) {
			s.unattended = rapid.Bool().Draw(t, "watcher")
			for _, step := range s.apply(steps).done {
				touched[step.Node] = true
			}
		}
		if serving := s.observe(s.files.config()).Serving(s.cluster().id); len(touched) > 1 || len(serving) != len(s.files.nodes) {
			t.Fatalf("%v were touched, and %d of %d serve", touched, len(serving), len(s.files.nodes))
		}
	})
}

func TestAWatcherRollsOnOnceTheSuccessorOfAFailedMemberServes(t *testing.T) {
	s := newSim(t, numbered(3)...)
	s.converge()
	s.files.tuning = 1
	restart := s.apply(1).done[0]
	s.unattended = true
	planned := func() draft.Result {
		cfg, opts := s.files.config(), s.options()
		opts.Failed = []facts.Failure{{Step: restart, Cause: "etcd exited", Retry: s.now().Add(time.Hour)}}
		return s.plan(cfg, s.observe(cfg), opts)
	}
	res := planned()
	expect(t, res.Steps, res.Blocked, nil, world.StepFailed)

	s.unattended = false
	s.goThrough([]event{{"wipe", 1, 0}, {"crash", 0, 5}})
	s.unattended = true
	res = planned()
	expect(t, res.Steps, res.Blocked, []string{"etcd.restart n3", "etcd.restart n1"})
}

func TestRolls(t *testing.T) {
	tune, apply := event{"tune", 0, 1}, event{verb: "apply"}
	for name, tc := range map[string]struct {
		members int
		history []event
		steps   []string
		blocked []world.Code
	}{
		"the leader goes last": {members: 3, history: []event{tune}, steps: []string{"etcd.restart n2", "etcd.restart n3", "etcd.restart n1"}},
		"no quorum is spent": {
			members: 3, history: []event{{"power off", 2, 0}, tune},
			blocked: []world.Code{world.QuorumAtRisk, world.QuorumAtRisk, world.HostUnreachable},
		},
		"a cluster grows before it is rolled": {
			members: 2, history: []event{{"add", 0, 0}, tune},
			steps: []string{"member.add n3", "etcd.start n3", "member.promote n3", "etcd.restart n2", "etcd.restart n1"},
		},
		"a member that is down is repaired before it is upgraded": {
			members: 3, history: []event{{"kill", 2, 0}, {"upgrade", 0, 1}},
			steps: []string{"etcd.start n3", "etcd.restart n2", "etcd.restart n3", "etcd.restart n1"},
		},
		"a start that fails is set back, and ends the roll": {
			members: 3, history: []event{{"kill", 2, 0}, {"tune", 0, exits}},
			steps: []string{"etcd.start n3", "etcd.start n3"}, blocked: []world.Code{world.StepFailed},
		},
		"a cold start does without a mistyped setting": {
			members: 1, history: []event{{"kill all", 0, 0}, {"tune", 0, mistyped}},
			steps: []string{"etcd.start n1"}, blocked: []world.Code{world.SettingRefused},
		},
		"a member that has served is not set back when it dies": {
			members: 3, history: []event{tune, apply, {"kill", 1, 0}}, steps: []string{"etcd.start n2"},
		},
		"nor when it falls silent": {
			members: 3, history: []event{tune, apply, {"freeze", 2, 0}}, blocked: []world.Code{world.MemberNotServing},
		},
		"the next minor version waits for every member": {
			members: 3, history: []event{{"upgrade", 0, 1}, {"crash", 0, 2}, {"upgrade", 0, 2}},
			blocked: []world.Code{world.BinaryUnusable, world.BinaryUnusable, world.BinaryUnusable},
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := running(t, tc.members).live(tc.history...)
			expect(t, r.done, r.last.Blocked, tc.steps, tc.blocked...)
		})
	}
}

func TestAMemberThatIsSilentAfterAKilledRunGetsItsTime(t *testing.T) {
	s := running(t, 3)
	s.files.tuning = hangs
	s.apply(1)
	cfg := s.files.config()
	cfg.Policy.JoinTimeout = time.Hour
	opts := s.options()
	if res := s.plan(cfg, s.observe(cfg), opts); len(res.Steps) != 1 || res.Steps[0].Node != "n2" || !strings.Contains(res.Steps[0].Waiting, "policy.joinTimeout") {
		t.Errorf("want apply to wait before it sets n2 back, got %+v", res.Steps)
	}
	opts.Unattended = &facts.Unattended{}
	res := s.plan(cfg, s.observe(cfg), opts)
	expect(t, res.Steps, res.Blocked, nil, world.RollStopped, world.MemberNotServing)
	if want := s.machine(dirOf(2)).config.Pending.Began.Add(time.Hour); !res.Wake.Equal(want) {
		t.Errorf("watch looks again at %s, want %s", res.Wake, want)
	}
}

func TestAProvedChangeIsKeptWhenEveryMemoryIsLost(t *testing.T) {
	for _, age := range []time.Duration{time.Hour, 100 * time.Hour} {
		for _, down := range []event{{"kill all", 0, 0}, {"kill", 1, 0}} {
			s := running(t, 3)
			s.live(event{"tune", 1, 1})
			s.goThrough([]event{down, {verb: "lose every memory"}})
			cfg := s.files.config()
			obs := s.observe(cfg)
			obs.At = obs.At.Add(age)
			res := s.plan(cfg, obs, s.options())
			if len(res.Steps) == 0 || len(res.Blocked) > 0 || slices.ContainsFunc(res.Steps, func(s world.Step) bool {
				return s.Action != world.EtcdStart || s.Launch().Config.Rollback != nil || s.Launch().Config.Pending == nil
			}) {
				t.Errorf("after %v and %s, want starts that keep the way back, got %v and %+v", down, age, summary(res.Steps), res.Blocked)
			}
		}
	}
}

func TestALimitThatLocksQuorateOutReachesNoMember(t *testing.T) {
	for _, name := range []string{"max-request-bytes", "max-txn-ops"} {
		s := running(t, 3)
		cfg := s.files.config()
		for _, n := range cfg.Nodes {
			n.Etcd.Settings = map[string]string{name: "100"}
		}
		obs := s.observe(cfg)
		for key, binary := range obs.Binaries {
			binary.Flags += " " + name
			obs.Binaries[key] = binary
		}
		res := s.plan(cfg, obs, s.options())
		if expect(t, res.Steps, res.Blocked, nil, world.SettingRefused, world.SettingRefused, world.SettingRefused); !strings.Contains(res.Blocked[0].Message, "too small") {
			t.Errorf("got %+v", res.Blocked[0])
		}
	}
}

func TestAWatcherReportsALinkOnlyOnceThePeersHaveHadTimeToDial(t *testing.T) {
	s := running(t, 3)
	cfg, opts := s.files.config(), s.options()
	obs := s.observe(cfg)
	obs.Clients[0].Links, opts.Unattended = &world.Links{Unreached: []world.MemberID{obs.Clients[1].Member}}, &facts.Unattended{}
	res := s.plan(cfg, obs, opts)
	expect(t, res.Steps, res.Blocked, nil)
	obs.At, opts.Unattended.Since = res.Wake, res.Concerns
	res = s.plan(cfg, obs, opts)
	expect(t, res.Steps, res.Blocked, nil, world.PeerUnreachable)
}

func TestAReportOfABrokenLinkThatMayBeStaleGetsAnotherStartBeforeARollback(t *testing.T) {
	for name, tc := range map[string]struct {
		misreports []int
		restarts   string
		blocked    []world.Code
	}{
		"the second start reports the truth": {misreports: []int{1}, restarts: "n2 n2 n3 n1"},
		"the third start reports the truth":  {misreports: []int{1, 1}, restarts: "n2 n2 n2 n3 n1"},
		"the report lasts":                   {misreports: []int{1, 1, 1}, restarts: "n2 n2 n2 n2", blocked: []world.Code{world.StepFailed}},
		"the member reaches no peer":         {misreports: []int{2}, restarts: "n2 n2", blocked: []world.Code{world.StepFailed}},
	} {
		t.Run(name, func(t *testing.T) {
			s := running(t, 3)
			s.files.tuning, s.misreports, s.hasty = 1, tc.misreports, true
			r := s.apply(noCrash)
			var steps []string
			for node := range strings.FieldsSeq(tc.restarts) {
				steps = append(steps, "etcd.restart "+node)
			}
			expect(t, r.done, r.last.Blocked, steps, tc.blocked...)
			if rolledBack := s.machine(dirOf(2)).config.Rollback != nil; rolledBack != (tc.blocked != nil) {
				t.Errorf("whether n2 was rolled back is %t", rolledBack)
			}
		})
	}
}

func TestWatchTriesAFailedSettingAgainButNoFailedUpgrade(t *testing.T) {
	for newer, steps := range [][]string{{"etcd.restart n2", "etcd.restart n3", "etcd.restart n1"}, nil} {
		s := running(t, 3)
		s.files.tuning, s.files.newer = exits, newer
		s.apply(noCrash)
		cfg, opts := s.files.config(), s.options()
		obs := s.observe(cfg)
		obs.At, opts.Unattended = obs.At.Add(2*time.Hour), &facts.Unattended{}
		res := s.plan(cfg, obs, opts)
		if steps == nil {
			expect(t, res.Steps, res.Blocked, nil, world.RollStopped)
		} else {
			expect(t, res.Steps, res.Blocked, steps)
		}
	}
}

func TestAnUpgradeWaitsForTheClustersVersionAndASnapshot(t *testing.T) {
	s := running(t, 3)
	s.files.newer = 1
	cfg := s.files.config()
	obs := s.observe(cfg)
	obs.Clients[0].ClusterVersion = "3.4.0"
	if step := s.plan(cfg, obs, s.options()).Steps[0]; step.Waiting != "for the cluster's version to rise from 3.4" {
		t.Errorf("got %+v", step)
	}

	s.live(event{"upgrade", 0, 0})
	s.strike(event{"kill", 2, 0})
	obs, opts := s.observe(cfg), s.options()
	obs.Backups, opts.Failed = &world.Backups{}, []facts.Failure{{Step: world.Step{Action: world.SnapshotSave}, Cause: "no room"}}
	res := s.plan(cfg, obs, opts)
	expect(t, res.Steps, res.Blocked[:1], []string{"etcd.start n3"}, world.SnapshotFailed)
}

func TestTheSettingsOfAnImageAreCheckedAsFarAsItsTagTells(t *testing.T) {
	for _, tc := range []struct {
		version, setting, remedy string
		unchecked                bool
	}{
		{version: "3.6.4", setting: "experimental-initial-corrupt-check"},
		// The manifest gets the feature gate that has taken this flag's place.
		{version: "3.7.0", setting: "experimental-initial-corrupt-check"},
		{version: "3.6.4", setting: "something-new", remedy: `Take "something-new" out of etcd.settings.`},
		{version: "3.6.99", setting: "something-new", unchecked: true},
		{version: "", setting: "pre-voet", remedy: `Did you mean "pre-vote"?`},
		{version: "", setting: "enable-v2", unchecked: true},
	} {
		s := newSim(t, numbered(1)...)
		cfg := s.files.config()
		e := cfg.Nodes[0].Etcd
		e.Runner, e.Binary, e.Image, e.Settings = schema.RunnerStaticPod, "", "etcd", map[string]string{tc.setting: "true"}
		obs := s.observe(cfg)
		for key := range obs.Binaries {
			obs.Binaries[key] = world.Binary{Version: tc.version}
		}
		res, remedy := s.plan(cfg, obs, s.options()), ""
		if len(res.Blocked) > 0 {
			remedy = res.Blocked[0].Remedy
		}
		if unchecked := slices.ContainsFunc(res.Warnings, func(p world.Problem) bool { return p.Code == world.SettingUnchecked }); remedy != tc.remedy || unchecked != tc.unchecked {
			t.Errorf("%+v: blocked by %+v, with the warnings %+v", tc, res.Blocked, res.Warnings)
		}
	}
}

func TestAFlagThatHasBecomeAFeatureGateIsExplained(t *testing.T) {
	const want = `In that version, "experimental-initial-corrupt-check" is a feature gate; write "feature-gates": "InitialCorruptCheck=true", or false.`
	if got := (facts.Vocabulary{Flags: []string{"feature-gates"}}).Advice("experimental-initial-corrupt-check"); got != want {
		t.Errorf("the advice is %q", got)
	}
}

func TestAFlagThatQuorateTurnsOnByItselfCanBeTurnedOff(t *testing.T) {
	s := newSim(t, numbered(3)...)
	s.live(event{verb: "tls"})
	for value, steps := range map[string][]string{"true": nil, "false": {"etcd.restart n2", "etcd.restart n3", "etcd.restart n1"}} {
		cfg := s.files.config()
		obs := s.observe(cfg)
		for key, binary := range obs.Binaries {
			obs.Binaries[key] = world.Binary{Version: binary.Version, Flags: binary.Flags + " peer-client-cert-auth"}
		}
		for _, n := range cfg.Nodes {
			n.Etcd.Settings = map[string]string{"peer-client-cert-auth": value}
		}
		res := s.plan(cfg, obs, s.options())
		expect(t, res.Steps, res.Blocked, steps)
	}
}

func TestAnotherNameForTheSameProgramRestartsNothing(t *testing.T) {
	s := newSim(t, numbered(3)...)
	s.live(event{verb: "tls"})
	for started, steps := range map[string][]string{"etcd": nil, "/opt/wrapper": {"etcd.restart n2", "etcd.restart n3", "etcd.restart n1"}} {
		cfg := s.files.config()
		obs := s.observe(cfg)
		for key, host := range obs.Hosts {
			config := *host.Config
			config.Binary = started
			host.Config, host.Setup = &config, &world.Setup{Binary: "/usr/bin/etcd"}
			obs.Hosts[key] = host
		}
		for _, n := range cfg.Nodes {
			n.Etcd.Binary = "/usr/bin/etcd"
		}
		res := s.plan(cfg, obs, s.options())
		expect(t, res.Steps, res.Blocked, steps)
	}
}
