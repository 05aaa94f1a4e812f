package rollout

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/quorate/quorate/reconciler/internal/planner/budget"
	"github.com/quorate/quorate/reconciler/internal/planner/cluster"
	"github.com/quorate/quorate/reconciler/internal/planner/draft"
	"github.com/quorate/quorate/reconciler/internal/planner/preflight"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
	"github.com/quorate/quorate/schema/etcdflag"
)

// LastGood returns the last configuration that the member is known to have served with, or nil.
func LastGood(cl *cluster.Cluster, x *cluster.Member) *world.MemberConfig {
	if f := cl.Failure(func(s world.Step) bool { return s.Member == x.ID && StartsPendingConfig(s) }); f != nil {
		return new(runnableConfig(cl, x, f.Step.Launch().Config.Pending.Former))
	}
	if cl.UnprovenConfig(x) != nil {
		return new(runnableConfig(cl, x, x.DataDir.Host.Former()))
	}
	config, known := cl.Current(x)
	if !known || !x.Started() || config.Binary == "" && x.Spec.HostSpec.Runner != schema.RunnerStaticPod {
		return nil
	}
	if config.Version == "" || x.Condition == cluster.Running && !x.DataDir.Host.Process.Managed {
		config.Version = x.Version
	}
	// A variable that the member's version does not know had no effect, and Quorate would now refuse it.
	version := world.Minor(config.Version)
	config.Settings = maps.Clone(x.Spec.Spelled(config.Settings, version))
	maps.DeleteFunc(config.Settings, func(name, _ string) bool {
		return etcdflag.IsSetting(name, 0) && !etcdflag.IsSetting(name, version) && !x.DataDir.ConfiguredFor(x)
	})
	return new(runnableConfig(cl, x, config))
}

// runnableConfig readies a stored configuration for another start. That start runs whatever version is now at the program's path.
func runnableConfig(cl *cluster.Cluster, x *cluster.Member, config world.MemberConfig) world.MemberConfig {
	config.Pending, config.Rollback, config.FirstStart = nil, nil, false
	if x.Fate != cluster.Kept {
		return config
	}
	if hasProgramOf(x.Spec, config) {
		config.Version = cmp.Or(cl.VersionOf(x.Spec), config.Version)
	}
	if config.TLS == x.Spec.HostSpec.TLS {
		config.Authorities = x.DataDir.Certificates.Authorities()
	}
	return config
}

func hasProgramOf(s *cluster.Spec, config world.MemberConfig) bool {
	return config.Binary == s.Etcd.Binary && config.Image == s.Etcd.Image
}

// canRun reports whether nothing is known against starting the member with a former configuration.
func canRun(cl *cluster.Cluster, x *cluster.Member, config world.MemberConfig) bool {
	if preflight.HostProblem(cl, x.Spec) != nil || otherMemberAt(cl, x, config.PeerURLs) != nil {
		return false
	}
	if hasProgramOf(x.Spec, config) {
		return preflight.BinaryProblem(cl, x.Spec) == nil && preflight.SettingsProblem(x.Spec, config.Settings) == nil
	}
	version, oldest := world.Minor(config.Version), preflight.ClusterMinor(cl)
	// The data may have moved on since the member last told its version.
	reached := max(oldest, world.Minor(x.DataDir.Host.Disk.Version))
	for _, a := range cl.ServedBy(cl.Identity.ID) {
		reached = max(reached, world.Minor(a.ClusterVersion))
	}
	return version == 0 || version >= reached && (oldest == 0 || version <= oldest+1) || version == preflight.DowngradeMinor(cl)
}

// retryAfter is how long a watcher leaves a rollout stopped, if the watcher was not there to see it fail.
const retryAfter = time.Hour

// StartsPendingConfig reports whether the step starts a member with a new configuration, which the member must then prove.
func StartsPendingConfig(s world.Step) bool {
	return s.Launch() != nil && s.Launch().Config.Pending != nil && s.Launch().Config.Pending.Began.IsZero()
}

// disproved reports whether a watcher has replaced the member that failed in this launch,
// and sees its successor serve with the very same configuration, which was therefore not the cause.
func disproved(cl *cluster.Cluster, s world.Step) bool {
	if cl.Options.Unattended == nil || s.Launch() == nil || cl.MemberByID(s.Member) != nil {
		return false
	}
	return slices.ContainsFunc(cl.Members, func(x *cluster.Member) bool {
		return x.Node == s.Node && x.Serving && !x.Foreseen && x.DataDir != nil && x.DataDir.ConfiguredFor(x) && x.DataDir.Host.Config.StartsLike(s.Launch().Config)
	})
}

// UntriedConfigs returns the configurations that a stopped voter could be started with, the best first.
func UntriedConfigs(plan *draft.Plan, x *cluster.Member) []world.MemberConfig {
	var configs []world.MemberConfig
	declared := plan.DeclaredConfig(x)
	if preflight.LaunchProblem(plan.Cluster, x.Spec) == nil {
		configs = append(configs, declared)
	}
	if former := LastGood(plan.Cluster, x); former != nil && !former.StartsLike(declared) && canRun(plan.Cluster, x, *former) && !lostAddress(plan.Cluster, x, *former) {
		switch from := failedConfig(plan.Cluster, x); {
		// The only voter has announced its new address, and no other member could lead the observation back to its old one.
		case from != "" && len(plan.Voters()) == 1 && !slices.Equal(former.ClientURLs, x.ClientURLs) && slices.Equal(declared.ClientURLs, x.ClientURLs):
			former.Rollback = &world.Rollback{From: from}
			configs = append(configs, *former)
		case from != "":
			former.Rollback = &world.Rollback{From: from}
			configs = slices.Insert(configs, 0, *former)
		case plan.Options.KeepsConfigs && !startsAsAdopted(plan.Cluster, x):
			configs = slices.Insert(configs, 0, *former)
		// The former configuration also comes first in three other cases. An upgrade has to wait for a snapshot and for its turn, and a repair must not wait.
		// Only a running member tells whether the database fits a smaller quota. And a repair does not risk a configuration that has failed on another
		// member, or is still pending there.
		case former.Version != declared.Version && plan.ChangesVersion(x),
			!plan.Quorum && cluster.QuotaIn(declared.Settings) < cluster.QuotaIn(former.Settings),
			slices.ContainsFunc(plan.Members, func(o *cluster.Member) bool {
				return o != x && (failedConfig(plan.Cluster, o) != "" || plan.Quorum && staysPending(plan, o, x))
			}):
			configs = slices.Insert(configs, 0, *former)
		default:
			configs = append(configs, *former)
		}
	}
	// After an upgrade the former version may be unable to read the data. The pending configuration is then all that is left.
	if len(configs) == 0 && plan.UnprovenConfig(x) != nil {
		if tried := runnableConfig(plan.Cluster, x, *x.DataDir.Host.Config); canRun(plan.Cluster, x, tried) {
			configs = append(configs, tried)
		}
	}
	return world.Filter(configs, func(config world.MemberConfig) bool {
		// A restart that failed with nothing to go back to may have failed for a reason that has passed.
		f := plan.FailedWith(x, config)
		return f == nil || f.Step.Action == world.EtcdRestart && len(configs) == 1 && !plan.StartFailed(x)
	})
}

// startsAsAdopted reports whether a start as the files say would change nothing of how an adopted member runs. Its unit or manifest then keeps
// the flags that the files lack. A start with the former configuration would record those flags as Quorate's, and the next apply would drop them.
func startsAsAdopted(cl *cluster.Cluster, x *cluster.Member) bool {
	keepsFlags := x.EditsUnitFiles() || x.Spec.HostSpec.Runner == schema.RunnerStaticPod
	return keepsFlags && !x.DataDir.ConfiguredFor(x) && len(cl.TuningDrift(x)) == 0 && !cl.ChangesVersion(x)
}

// lostAddress reports whether the member has moved since it had that configuration, and another etcd runs at its old address.
func lostAddress(cl *cluster.Cluster, x *cluster.Member, former world.MemberConfig) bool {
	return listenProblem(cl, x, former) != nil && listenProblem(cl, x, cl.DeclaredConfig(x)) == nil
}

// staysPending reports whether x has yet to prove itself when the stopped member is started. Without policy.minReady, its proof takes one round, unless x is down.
func staysPending(plan *draft.Plan, x, stopped *cluster.Member) bool {
	return x.Pending.State == cluster.PendingUnproven &&
		(plan.Config.Policy.MinReady > 0 || !x.Alive && x.Condition != cluster.Running || plan.IsDue(world.Step{Action: world.EtcdStart, Node: stopped.Node}))
}

// failedConfig returns the digest of the configuration that a member which is down has failed with, or "".
func failedConfig(cl *cluster.Cluster, x *cluster.Member) string {
	if f := cl.Failure(func(s world.Step) bool { return s.Member == x.ID && StartsPendingConfig(s) }); f != nil {
		return f.Step.Launch().Config.Digest()
	}
	if cl.UnprovenConfig(x) != nil {
		return x.DataDir.Host.Config.Digest()
	}
	if rollback := cl.RollbackOf(x); rollback != nil {
		return rollback.From
	}
	return ""
}

// NextConfig returns the configuration that a member which is down is started with.
func NextConfig(plan *draft.Plan, x *cluster.Member) world.MemberConfig {
	if x.Condition == cluster.Stopped {
		if configs := UntriedConfigs(plan, x); len(configs) > 0 {
			return configs[0]
		}
	}
	return plan.DeclaredConfig(x)
}

func isDeclared(cl *cluster.Cluster, x *cluster.Member, config world.MemberConfig) bool {
	return config.StartsLike(cl.DeclaredConfig(x))
}

func whyAsBefore(cl *cluster.Cluster, x *cluster.Member) string {
	switch words := x.DataDir.Host.Process.LastWords; {
	case failedConfig(cl, x) != "" && cl.UnprovenConfig(x) != nil && words != "":
		return fmt.Sprintf("the member failed with its new configuration (%s)", words)
	case failedConfig(cl, x) != "":
		return "the member failed with its new configuration"
	case preflight.LaunchProblem(cl, x.Spec) != nil:
		return "the member is stopped, and cannot run as the files say"
	}
	return "the member is stopped, and the change in the files can wait"
}

func reportFailedStarts(plan *draft.Plan, x *cluster.Member) {
	for i, f := range plan.Options.Failed {
		if f.Step.Action == world.EtcdStart && f.Step.Member == x.ID {
			plan.Report(plan.FailureProblem(&plan.Options.Failed[i]))
		}
	}
}

// rollBackRunning restarts a voter as it ran before, if it runs with a new configuration that has failed or has never served.
func rollBackRunning(plan *draft.Plan) bool {
	voters := plan.Voters()
	if !plan.Quorum {
		// If the cluster has no quorum, a member is restarted only if nothing but the pending configurations can explain that.
		otherCause := func(x *cluster.Member) bool {
			return x.Condition != cluster.Running || x.Suspended() || !plan.AskedWhereItListens(x)
		}
		if len(plan.SettledVoters()) >= world.Quorum(len(voters)) || slices.ContainsFunc(voters, otherCause) {
			return false
		}
	}
	for _, x := range voters {
		if plan.UnprovenConfig(x) != nil && x.Condition == cluster.Running && !x.Foreseen && rollBack(plan, x) {
			return true
		}
	}
	return false
}

// repeatStart restarts a member with the configuration that it is trying. That renews its connections, and with them etcd's reports of its links.
func repeatStart(plan *draft.Plan, x *cluster.Member) bool {
	tried := *x.DataDir.Host.Config
	config := runnableConfig(plan.Cluster, x, tried)
	config.Pending = &world.PendingConfig{Former: *LastGood(plan.Cluster, x), Repeats: tried.Pending.Repeats + 1}
	d := draft.Disruption(budget.Restart, x)
	d.Undoes = true
	c, allowed := plan.ClearFor(d)
	if !allowed || !plan.AddLaunch(draft.Cleared(plan.Cluster, world.Step{
		Action: world.EtcdRestart, Node: x.Node, Member: x.ID, Rollback: true, Payload: plan.LaunchAt(x, &world.Launch{Config: config}), Proof: plan.Proof(x, 1),
		Reason: fmt.Sprintf("etcd reports that %s; that report can be stale after a start, so %s is restarted with the same configuration", x.Pending.Detail, x.Node),
	}, c)) {
		return false
	}
	plan.PredictRunning(x, config)
	return true
}

func rollBack(plan *draft.Plan, x *cluster.Member) bool {
	if x.Pending.State == cluster.PendingInconclusive && plan.FailedWith(x, *x.DataDir.Host.Config) == nil && !plan.RunsWithoutData(x) {
		return repeatStart(plan, x)
	}
	pending, config := x.DataDir.Host.Config.Pending, *LastGood(plan.Cluster, x)
	config.Rollback = &world.Rollback{From: x.DataDir.Host.Config.Digest()}
	decided := x.Pending.State != cluster.PendingUnproven || plan.FailedWith(x, *x.DataDir.Host.Config) != nil
	// A run waits for the outcome of its own launch. A launch that began after the observation has had no chance to show anything.
	awaited := !plan.Options.Began.IsZero() && pending.Began.After(plan.Options.Began) && plan.Options.Unattended == nil || !plan.Observed.At.After(pending.Began)
	if !decided && awaited || !canRun(plan.Cluster, x, config) || plan.RunsWithoutData(x) || !plan.Check(listenProblem(plan.Cluster, x, config)) {
		return false
	}
	step := world.Step{
		Action: world.EtcdRestart, Node: x.Node, Member: x.ID, Rollback: true,
		Reason:  "the member does not serve with its new configuration, so it is restarted as it ran before",
		Payload: plan.LaunchAt(x, &world.Launch{Config: config}),
	}
	if x.Pending.State != cluster.PendingUnproven {
		step.Reason = x.Pending.Detail + ", so it is restarted as it ran before"
	}
	// The member may be reading a large database, so it is given until its deadline.
	if deadline := x.Pending.Deadline; !decided && deadline.After(plan.Observed.At) {
		if plan.Options.Unattended != nil {
			plan.WakeAt(deadline)
			return false
		}
		step.Waiting = fmt.Sprintf("until %s (policy.joinTimeout), in case the member serves after all; it is now %s", cluster.Clock(deadline), plan.DescribeState(x))
		step.Progress = uint64(plan.Observed.At.Sub(pending.Began)) //nolint:gosec // It is positive.
	}
	// The gate is asked although the member may serve no client, since it may still vote.
	d := draft.Disruption(budget.Restart, x)
	d.Undoes = true
	c, allowed := plan.ClearFor(d)
	if !c.Downtime() {
		if step.Proof = plan.Proof(x, 1); !x.Serving {
			step.Proof.Target = ""
		}
	}
	if !allowed || !plan.AddLaunch(draft.Cleared(plan.Cluster, step, c)) {
		return false
	}
	plan.PredictRolledBack(x, config)
	return true
}

// restorePeerURL ends the rollback of a member whose change of address has failed: the cluster is told where that member listens again.
func restorePeerURL(plan *draft.Plan) bool {
	return slices.ContainsFunc(plan.ServingVoters(), func(x *cluster.Member) bool {
		if plan.RollbackOf(x) == nil || isRolledBackToItsURL(plan.Cluster, x) || plan.Failure(func(s world.Step) bool { return s.Action == world.MemberUpdate && s.Member == x.ID }) != nil {
			return false
		}
		former := x.DataDir.Host.Config.PeerURLs
		taken := slices.ContainsFunc(plan.Members, func(o *cluster.Member) bool { return world.Overlap(o.PeerURLs, former) })
		return !taken && updatePeerURLs(plan, x, former, true)
	})
}

// isRolledBackToItsURL reports whether the member has failed at the peer URL in the files, and has its former one again.
func isRolledBackToItsURL(cl *cluster.Cluster, x *cluster.Member) bool {
	return cl.RollbackOf(x) != nil && slices.Equal(x.DataDir.Host.Config.PeerURLs, x.PeerURLs)
}
