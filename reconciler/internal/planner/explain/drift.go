package explain

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/quorate/quorate/reconciler/internal/planner/cluster"
	"github.com/quorate/quorate/reconciler/internal/planner/draft"
	"github.com/quorate/quorate/reconciler/internal/planner/preflight"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
	"github.com/quorate/quorate/schema/etcdflag"
	"github.com/quorate/quorate/schema/etcdurl"
)

// warnOfMissingCompaction reports a running member that was started without the default, as one that was started by hand is.
func warnOfMissingCompaction(plan *draft.Plan, x *cluster.Member) {
	if x.DataDir.RunExternally() || !plan.IsDefault(x.Spec, cluster.RetentionFlag) {
		return
	}
	if has, known := plan.Current(x); known && !cluster.DecidesCompaction(has.Settings) {
		plan.Warn(world.RestartPending, x.Node, "this member runs without the cluster's default compaction until its next start, so no history is compacted while it leads",
			fmt.Sprintf("To have Quorate restart %s with compaction, put %q: %q in etcd.settings and run %s.", x.Node, cluster.RetentionFlag, plan.Identity.AutoCompaction, plan.Command("apply")))
	}
}

// byHand ends a sentence that says how a person restarts a member which Quorate would not restart by itself.
func byHand(plan *draft.Plan, x *cluster.Member) string {
	return fmt.Sprintf("stop the etcd of %s and run %s. Do this for one member at a time.", x.Node, plan.Command("apply"))
}

// Differences reports what the files say and a running member does not do, where the forecast does not mend that.
func Differences(plan *draft.Plan) {
	for _, x := range plan.Members {
		if x.Fate != cluster.Kept || x.Condition != cluster.Running || plan.Joining(x) || x.Foreseen && x.Spec.JoinsExternally() {
			continue
		}
		if problem := preflight.LaunchProblem(plan.Cluster, x.Spec); problem != nil && !slices.Contains(plan.Blocked, *problem) {
			plan.Warn(problem.Code, x.Node, "if this member stopped, it could not be started again: "+problem.Message, problem.Remedy)
		}
		warnOfUnchecked(plan, x.Spec)
		if fields := driftOf(plan.Cluster, x); len(fields) > 0 {
			remedy := fmt.Sprintf("The files take effect at the next start of %s. To keep what the member has now, put those values in the files. ", x.Node) + plan.IfSpared(x, "To apply the files now, "+byHand(plan, x))
			if x.DataDir.RunExternally() {
				remedy = fmt.Sprintf("Put the values that %s has now in the files, or change the member with the program that runs it.", x.Node)
			} else if len(plan.Retuning(x)) > 0 {
				remedy = fmt.Sprintf("Fix the problems that block the plan; %s then restarts %s. Or put the values that the member has now in the files.", plan.Command("apply"), x.Node)
			}
			plan.Warn(world.SettingsChanged, x.Node, "the running member differs from the files in "+strings.Join(fields, ", "), remedy)
		}
		warnOfUnitFiles(plan, x)
		warnOfPendingRestart(plan, x)
		warnOfNextStart(plan, x)
		warnOfMissingCompaction(plan, x)
		if setup := x.DataDir.Host.Setup; setup != nil {
			warnOfProbe(plan, x, setup)
		}
	}
}

// warnOfPendingRestart reports what has changed under a member that runs as the files say, and is not restarted for it.
func warnOfPendingRestart(plan *draft.Plan, x *cluster.Member) {
	if x.DataDir.RunExternally() || len(plan.Retuning(x)) > 0 {
		return
	}
	if plan.Replaced(x) {
		remedy := plan.IfSpared(x, "To upgrade the member, "+byHand(plan, x))
		if x.DataDir.ConfiguredFor(x) {
			remedy = fmt.Sprintf("To upgrade %s, run %s. A watcher leaves this restart to a person, since the old binary is gone and a rollback is not possible.", x.Node, plan.Command("apply"))
		}
		plan.Warn(world.RestartPending, x.Node, fmt.Sprintf("this member runs etcd %s, but the binary on its host has been replaced by version %s", x.Version, plan.VersionOf(x.Spec)), remedy)
	}
	if flags := world.Filter(x.DataDir.Host.Edited, func(flag string) bool { return !cluster.NotASetting.MatchString(flag) }); len(flags) > 0 {
		plan.Warn(world.RestartPending, x.Node, "etcd's configuration was edited on the host, and the member's next start would change "+strings.Join(flags, ", "),
			fmt.Sprintf("To keep the edit, put it in etcd.settings. Otherwise, undo the edit on the host of %s.", x.Node))
	}
}

// driftOf lists every difference from the files, whether or not it is a reason for a restart.
func driftOf(cl *cluster.Cluster, x *cluster.Member) []string {
	want, host := x.Spec.Etcd, x.DataDir.Host
	d := cl.TuningDrift(x)
	if host.Process.Managed && host.Config != nil {
		return d
	}
	d.Note(fmt.Sprintf("its name (%s)", x.Name), x.Started() && x.Name != want.Name)
	d.Note(fmt.Sprintf("its client URLs (%s)", cluster.URLs(x.ClientURLs)), x.Started() && !slices.Equal(x.ClientURLs, want.ClientURLs))
	d.Note(fmt.Sprintf("its version (%s, where the files give %s)", x.Version, cl.VersionOf(x.Spec)), cl.ChangesMinor(x) && preflight.BinaryProblem(cl, x.Spec) == nil)
	if host.Setup == nil {
		return d
	}
	if !x.EditsUnitFiles() {
		d = append(d, extraSettings(cl, x)...)
	}
	for _, listener := range etcdurl.List(host.Setup.Flags["listen-client-urls"]) {
		d.Note("etcd.listenClientURLs, which lacks "+listener, !x.DataDir.RunExternally() && !slices.Contains(want.ListenClientURLs, listener))
	}
	return d
}

// warnOfProbe reports a liveness probe that would restart a healthy member.
func warnOfProbe(plan *draft.Plan, x *cluster.Member, setup *world.Setup) {
	if probe := setup.Probe; probe != nil && !probe.MemberOnly && x.Spec.Etcd.Probe == nil {
		plan.Warn(world.ProbeClusterWide, x.Node, fmt.Sprintf("the member's liveness probe (%s) fails without a quorum, so the kubelet restarts this member too when other members are lost", probe.Asks),
			"Add `etcd: probe: {}` to the files, which installs a probe that checks only the member itself.")
	}
}

// warnOfUnchecked names the settings that a forecast start gives to an image, and that only that start can judge.
func warnOfUnchecked(plan *draft.Plan, s *cluster.Spec) {
	if s.HostSpec.Runner != schema.RunnerStaticPod || !s.Member.Foreseen {
		return
	}
	v := preflight.Vocabulary(s)
	unsure := world.Filter(slices.Sorted(maps.Keys(s.Spelled(s.Etcd.Settings, world.Minor(plan.VersionOf(s))))), func(name string) bool {
		inEvery := etcdflag.IsSetting(name, preflight.OldestMinor) && etcdflag.IsSetting(name, preflight.NewestMinor)
		return !v.Lacks(name) && (!slices.Contains(v.Flags, name) || plan.VersionOf(s) == "" && !inEvery)
	})
	if len(unsure) > 0 {
		plan.Warn(world.SettingUnchecked, s.Node, "Quorate cannot ask an image for its flags, and so does not know whether the image's etcd accepts "+strings.Join(unsure, ", "),
			"Check those settings against the image's `etcd --help`. If a member fails to restart, Quorate rolls it back.")
	}
}
