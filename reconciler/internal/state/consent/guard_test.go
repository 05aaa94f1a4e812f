package consent

import (
	"net/netip"
	"testing"

	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

var ours = &world.Identity{Name: "prod", ID: 0xc1, UID: "ours"}

func roundOn(cluster *world.Identity, steps ...world.Step) Round {
	r := Round{Observed: &world.Observed{Memory: world.Memory{Cluster: cluster}}, Plan: world.Plan{Steps: steps}}
	if cluster != nil {
		r.Cluster, r.Members = cluster.ID, []world.MemberID{1, 2, 3}
	}
	return r
}

func round(steps ...world.Step) Round { return roundOn(ours, steps...) }

// runs returns a function that begins a run of the plan, each on the same state folder.
func runs(t *testing.T, r Round) func() *Guard {
	p, dir := New(&schema.Config{Cluster: schema.Cluster{Name: "prod"}}, false, r), t.TempDir()
	return func() *Guard { return &Guard{Plan: p, Path: "plan.json", StateDir: dir} }
}

func onHost(action world.Action, member world.MemberID, dir string) world.Step {
	return world.Step{
		Action: action, Node: "cp1", Member: member, Due: true, Payload: &world.HostChange{HostSpec: world.HostSpec{DataDir: dir}},
	}
}

func allocation(cidr, address string) world.Step {
	change := &world.SubnetChange{CIDRs: []netip.Prefix{netip.MustParsePrefix(cidr)}}
	change.Address, _ = netip.ParseAddr(address)
	return world.Step{Action: world.SubnetAllocate, Node: "w1", Payload: change, Due: true}
}

func with(s world.Step, edit func(*world.Step)) world.Step {
	edit(&s)
	return s
}

func TestWhatAListedStepCovers(t *testing.T) {
	start, restart := onHost(world.EtcdStart, 1, "/a"), onHost(world.EtcdRestart, 1, "/a")
	add := world.Step{Action: world.MemberAdd, Node: "cp4", Payload: &world.MemberChange{PeerURLs: []string{"http://a:1"}}}
	quarantine := func() world.Step { return onHost(world.DataDirQuarantine, 1, "/a") }
	for name, c := range map[string]struct {
		listed, now world.Step
		allowed     bool
	}{
		"another reason":          {start, with(start, func(s *world.Step) { s.Reason = "other" }), true},
		"a learner's real ID":     {onHost(world.EtcdStart, 98, "/a"), onHost(world.EtcdStart, 99, "/a"), true},
		"an address left open":    {allocation("10.0.0.0/24", ""), allocation("10.0.0.0/24", "192.0.2.1"), true},
		"an old member for a new": {onHost(world.EtcdStart, 98, "/a"), start, false},
		"a new member for an old": {start, onHost(world.EtcdStart, 99, "/a"), false},
		"another member":          {start, onHost(world.EtcdStart, 2, "/a"), false},
		"another data dir":        {start, onHost(world.EtcdStart, 1, "/b"), false},
		"another node":            {start, with(start, func(s *world.Step) { s.Node = "cp2" }), false},
		"another action":          {restart, start, false},
		"now disruptive":          {start, with(start, func(s *world.Step) { s.NeedsConsent = true }), false},
		"now with downtime":       {restart, with(restart, func(s *world.Step) { s.Downtime = true }), false},
		"now with a cleanup":      {quarantine(), with(quarantine(), func(s *world.Step) { s.Host().HostSpec.Cleanup = &world.Cleanup{} }), false},
		"another peer URL":        {add, with(add, func(s *world.Step) { s.Payload = &world.MemberChange{PeerURLs: []string{"http://b:1"}} }), false},
		"another CIDR":            {allocation("10.0.0.0/24", ""), allocation("10.0.1.0/24", ""), false},
		"another address":         {allocation("10.0.0.0/24", "192.0.2.1"), allocation("10.0.0.0/24", "192.0.2.2"), false},
	} {
		t.Run(name, func(t *testing.T) {
			if err := runs(t, round(c.listed))().Permit(round(c.now)); c.allowed {
				must(t, err)
			} else {
				fails(t, err, "Needed now:\n  + "+string(c.now.Action), "not planned now:\n  - "+string(c.listed.Action), "`quorate plan --save plan.json`")
			}
		})
	}
}

func TestAStepThatWasCutInHalfIsFinished(t *testing.T) {
	for whole, rest := range map[world.Action]world.Step{
		world.EtcdRestart: onHost(world.EtcdStart, 1, "/a"), world.DataDirQuarantine: onHost(world.EtcdClear, 0, "/a"),
	} {
		listed := round(onHost(whole, 1, "/a"))
		run := runs(t, listed)
		fails(t, run().Permit(round(rest)), "does not allow")
		must(t, run().Permit(listed))
		must(t, run().Permit(round(rest)))
		fails(t, run().Permit(round(onHost(rest.Action, rest.Member, "/b"))), "does not allow")
	}
}

func TestConsentIsUsedUp(t *testing.T) {
	restart, subnet, last := onHost(world.EtcdRestart, 1, "/a"), allocation("10.0.0.0/24", ""), onHost(world.EtcdStart, 2, "/b")
	run := runs(t, round(restart, subnet, last))
	g := run()
	must(t, g.Permit(round(restart, subnet, last)))
	g.Done(restart.Action, restart.Node)
	g.Done(subnet.Action, subnet.Node)
	must(t, g.Close(true, []Blocker{{world.StepFailed, "cp1"}}))
	fails(t, run().Permit(round(restart, last)), "this step was done once already")

	g = run()
	must(t, g.Permit(round(subnet, last)))
	g.Done(last.Action, last.Node)
	// The process is killed after this round, so Close is never called.
	must(t, g.Permit(round()))
	must(t, run().Permit(round()))
	fails(t, run().Permit(round(subnet)), "applied to its end")
}

func TestAPlanThatOthersCarriedOutIsFinished(t *testing.T) {
	listed := round(onHost(world.EtcdStart, 1, "/a"))
	listed.Plan.Blocked = []world.Problem{{Code: world.CleanupOwed, Node: "cp3"}}
	run := runs(t, listed)
	g := run()
	must(t, g.Permit(round()))
	must(t, g.Close(true, []Blocker{{world.CleanupOwed, "cp3"}}))
	fails(t, run().Permit(listed), "applied to its end")
}

func TestAnotherClusterIsRefused(t *testing.T) {
	run := runs(t, round())
	fails(t, run().Permit(roundOn(&world.Identity{ID: 0xc2, UID: "ours"})), "it is for cluster c1 (UID ours), and cluster c2")
	fails(t, run().Permit(roundOn(&world.Identity{ID: 0xc1, UID: "twin"})), "UID twin")
	fails(t, run().Permit(roundOn(nil)), "no cluster is here")
	// A cluster gets its UID when it is adopted.
	must(t, runs(t, roundOn(&world.Identity{ID: 0xc1}))().Permit(round()))
}

func TestABootstrapBindsTheClusterThatItFounds(t *testing.T) {
	bootstrap := func(cluster *world.Identity) Round {
		return roundOn(nil, world.Step{Action: world.ClusterBootstrap, Due: true, Payload: &world.Decision{Memory: world.Memory{Cluster: cluster}}}, onHost(world.EtcdStart, 98, "/a"))
	}
	forecast, unrecorded := &world.Identity{ID: 0xf0, UID: "forecast"}, &world.Identity{ID: 0xf1, UID: "unrecorded"}
	run := runs(t, bootstrap(forecast))
	fails(t, run().Permit(round()), "which the plan did not create")
	must(t, run().Permit(bootstrap(unrecorded)))
	must(t, run().Permit(bootstrap(ours)))
	must(t, run().Permit(round(onHost(world.EtcdStart, 1, "/a"))))
	fails(t, run().Permit(roundOn(unrecorded)), "it is for cluster c1")
	fails(t, run().Permit(bootstrap(forecast)), "no cluster is here")
}
