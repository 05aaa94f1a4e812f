package rollout

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/quorate/quorate/reconciler/internal/planner/cluster"
	"github.com/quorate/quorate/reconciler/internal/planner/draft"
	"github.com/quorate/quorate/reconciler/internal/planner/preflight"
	"github.com/quorate/quorate/reconciler/internal/planner/upkeep"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

func blockExternalStart(plan *draft.Plan, x *cluster.Member) {
	message := "the member's etcd is not running, and another program runs it, so Quorate does not start it"
	if words := x.DataDir.Host.Process.LastWords; words != "" {
		message += "; etcd last logged: " + words
	}
	plan.Block(world.ExternallyRun, x.Node, message, fmt.Sprintf("Start the etcd of %s with the agent or unit that runs it. The member's data is intact.", x.Node))
}

// StartStopped starts every wanted voter that is down and can simply be started.
func StartStopped(plan *draft.Plan) bool {
	started := false
	for _, x := range plan.Voters() {
		if x.Fate == cluster.Kept && (!x.Moved() || isRolledBackToItsURL(plan.Cluster, x)) && CheckStartable(plan, x) {
			started = StartMember(plan, x, NextConfig(plan, x)) || started
		}
	}
	return started || rollBackRunning(plan)
}

// CheckStartable succeeds for a member that is down and can be started. It blocks if something stands against the start.
func CheckStartable(plan *draft.Plan, x *cluster.Member) bool {
	switch {
	case x.Condition != cluster.Stopped && x.Condition != cluster.Fresh:
		return false
	case plan.Joining(x):
		return false
	case x.DataDir.RunExternally():
		if x.Fate == cluster.Kept {
			blockExternalStart(plan, x)
		}
		return false
	case !plan.Check(plan.Withheld(world.EtcdStart, x.Node)):
		return false
	case x.Fate == cluster.Kept && x.Condition == cluster.Stopped && !x.Learner && len(UntriedConfigs(plan, x)) > 0:
		// A member that has data is worth starting with a faulty certificate too: it may still vote.
		return true
	case plan.StartFailed(x):
		reportFailedStarts(plan, x)
		return false
	case x.Condition == cluster.Fresh && (plan.Content(x.DataDir) != cluster.Empty || x.DataDir.Host.Process.Running):
		return false
	}
	return x.Fate != cluster.Kept || plan.Check(preflight.LaunchProblem(plan.Cluster, x.Spec)) && (x.Condition == cluster.Stopped || plan.Check(preflight.CertificateProblem(plan.Cluster, x.Spec)))
}

// listenProblem returns why the member could not listen at the URLs of that configuration, or nil.
func listenProblem(cl *cluster.Cluster, x *cluster.Member, config world.MemberConfig) *world.Problem {
	return cl.TakenAddress(x.Node, x.DataDir, config.PeerURLs, config.ClientURLs)
}

// StartMember adds the start of a member that is down, with that configuration.
func StartMember(plan *draft.Plan, x *cluster.Member, config world.MemberConfig) bool {
	if !plan.Check(listenProblem(plan.Cluster, x, config)) {
		return false
	}
	launch := &world.Launch{}
	reason := "the member is stopped, and its data is intact"
	if host := x.DataDir.Host; host.Process.InCrashLoop() || host.FullVolume() != "" {
		reason = "the member is " + plan.DescribeState(x)
	}
	switch {
	case x.Fate != cluster.Kept:
		reason = "the files do not keep this member, but there is no quorum without it"
	case x.Condition == cluster.Stopped && !isDeclared(plan.Cluster, x, config):
		reason = whyAsBefore(plan.Cluster, x) + ", so it is started as it ran before"
	case x.Condition == cluster.Stopped:
		reason += sideEffects(plan.Cluster, x)
		if former := LastGood(plan.Cluster, x); former != nil && !x.Learner && !former.StartsLike(config) {
			config.Pending = &world.PendingConfig{Former: *former}
		} else if host := x.DataDir.Host; x.DataDir.ConfiguredFor(x) && host.Config.Pending != nil && host.Config.StartsLike(config) {
			// The former configuration stays on the host, in case this start is the first of a crash loop.
			config.Pending = &world.PendingConfig{Former: host.Former(), Began: host.Config.Pending.Began}
			if plan.HasForgottenChange(x) {
				config.Pending.Began = time.Time{}
			}
		}
		// This is a repair, so it goes ahead without a snapshot that has failed.
		if before := len(plan.Steps); plan.Quorum && !x.Learner && plan.ChangesVersion(x) && !upkeep.SnapshotFirst(plan, "changing the version of "+x.Node, x.Node) && len(plan.Steps) > before {
			return true
		}
	case x.Condition == cluster.Fresh && plan.IsFounder(x):
		reason = "as a founding member, at " + cluster.URLs(config.ClientURLs) + unitFilesNote(x)
		launch.Token, launch.Peers = plan.Operation.Token, peers(plan.Operation.Founders, x.ID, config.Name)
	case x.Condition == cluster.Fresh:
		reason = "to join, at " + cluster.URLs(config.ClientURLs) + unitFilesNote(x)
		launch.Peers = peers(plan.Entries(), x.ID, config.Name)
	}
	config.FirstStart = len(launch.Peers) > 0 && x.DataDir.HostSpec.Runner == schema.RunnerStaticPod
	launch.Config = config
	if !plan.AddLaunch(world.Step{
		Action: world.EtcdStart, Node: x.Node, Reason: reason,
		Member: x.ID, Join: x.Learner, Payload: plan.LaunchAt(x, launch),
		NeedsConsent: x.Fate == cluster.Kept && isDeclared(plan.Cluster, x, config) && plan.ChangesMinor(x) || startsUnseen(plan.Cluster),
	}) {
		return false
	}
	plan.PredictRunning(x, config)
	return true
}

// peers returns the initial cluster. etcd needs distinct names there, so a member whose name is blank, taken or awkward goes by its ID.
func peers(members []world.Member, self world.MemberID, name string) []world.Peer {
	list := make([]world.Peer, len(members))
	for i, x := range members {
		list[i] = world.Peer{Name: x.Name, URLs: x.PeerURLs}
		clash := slices.ContainsFunc(members, func(o world.Member) bool { return o.ID != x.ID && o.Name == x.Name })
		switch {
		case x.ID == self:
			list[i].Name = name
		case x.Name == "" || x.Name == name || clash || strings.ContainsAny(x.Name, "=,&;%+ "):
			list[i].Name = x.ID.String()
		}
	}
	return list
}

// formerConfig returns a configuration that runs the member at the addresses that the others know it by.
func formerConfig(cl *cluster.Cluster, x *cluster.Member) (world.MemberConfig, bool) {
	if x.DataDir.ConfiguredFor(x) && slices.Equal(x.DataDir.Host.Config.PeerURLs, x.PeerURLs) {
		return runnableConfig(cl, x, *x.DataDir.Host.Config), true
	}
	if x.Spec == nil || !x.Started() || x.Fate == cluster.Kept && preflight.LaunchProblem(cl, x.Spec) != nil {
		return world.MemberConfig{}, false
	}
	config := cl.DeclaredConfig(x)
	// Nothing checks what the files say of a retired node, so its member keeps the settings that it ran with.
	if x.Fate != cluster.Kept && x.DataDir.ConfiguredFor(x) {
		config = runnableConfig(cl, x, *x.DataDir.Host.Config)
	}
	config.PeerURLs, config.ListenPeerURLs = x.PeerURLs, x.PeerURLs
	config.ClientURLs, config.ListenClientURLs, config.AdvertisedClientURLs, config.MetricsURL = x.ClientURLs, x.ClientURLs, nil, ""
	return config, true
}
