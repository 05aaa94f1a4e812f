package planner

import (
	"fmt"
	"slices"
	"strings"

	"github.com/quorate/quorate/reconciler/internal/planner/cleanup"
	"github.com/quorate/quorate/reconciler/internal/planner/cluster"
	"github.com/quorate/quorate/reconciler/internal/planner/draft"
	"github.com/quorate/quorate/reconciler/internal/planner/explain"
	"github.com/quorate/quorate/reconciler/internal/planner/guard"
	"github.com/quorate/quorate/reconciler/internal/planner/preflight"
	"github.com/quorate/quorate/reconciler/internal/planner/remediation"
	"github.com/quorate/quorate/reconciler/internal/planner/remember"
	"github.com/quorate/quorate/reconciler/internal/planner/rollout"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

// dismissBackups adds the step that records in the backup folder that the cluster was destroyed. If no cluster is known, all is true, and
// every snapshot of this cluster name is marked.
func dismissBackups(plan *draft.Plan, all bool) {
	b, paths := plan.Observed.Backups, plan.StandingBackups()
	if !all {
		paths = nil
		for _, s := range plan.StandingSnapshots() {
			if plan.Identity.Owns(s.Cluster) || s.UID != "" && s.UID == plan.Identity.UID {
				paths = append(paths, s.Path)
			}
		}
	}
	again := fmt.Sprintf("run %s again.", plan.Command("destroy"))
	unlisted, cause := b.Unlisted()
	switch f := plan.Failure(func(s world.Step) bool { return s.Action == world.SnapshotDismiss }); {
	case b == nil:
	case cause != "":
		plan.Warn(world.SnapshotsUnknown, "", fmt.Sprintf("the snapshots in %s will keep the next apply from creating a new cluster, since they cannot be listed: %s", unlisted, cause),
			cluster.MendStore(unlisted)+" Then "+again)
	// A folder that cannot be written must not leave the cluster half destroyed.
	case f != nil && plan.Identity != nil:
		plan.Warn(world.BackupsExist, "", "the cluster's snapshots will keep the next apply from creating a new cluster: "+f.Cause, "Fix the cause, and "+again)
	default:
		if others := len(b.Standing) - len(paths); others > 0 {
			plan.Warn(world.BackupsExist, "", fmt.Sprintf("%s has %s that may be of another cluster, which will keep the next apply from creating a new cluster", b.StoresOf(b.Standing), world.Count(others, "snapshot")),
				fmt.Sprintf("To bring their cluster back, run %s. To give up that cluster too, %s", plan.Command("recover"), again))
		}
		if len(paths) > 0 {
			plan.Predicted = len(plan.Steps) > 0
			plan.Add(world.Step{
				Action:  world.SnapshotDismiss,
				Reason:  fmt.Sprintf("mark %s in %s as those of a destroyed cluster, so that the next apply may create an empty cluster; no snapshot is deleted", world.Count(len(paths), "snapshot"), b.StoresOf(paths)),
				Payload: &world.Dismissal{Paths: paths},
			})
		}
	}
}

// purgeable returns the quarantined data at the data dir, less what holds writes whose loss nobody has accepted.
func purgeable(plan *draft.Plan, p *cluster.DataDir) []string {
	paths := p.Host.Quarantined
	for _, f := range plan.Observed.Memory.Fenced {
		if kept := cleanup.QuarantinedOf(f, p); len(kept) > 0 {
			paths = world.Filter(paths, func(path string) bool { return !slices.Contains(kept, path) })
			plan.Report(cleanup.FencedProblem(plan.Cluster, f))
		}
	}
	return paths
}

func putBackNote(p *cluster.DataDir) string {
	if !p.PutsBack() {
		return ""
	}
	return "; the deleted files are first copied back from the etcd process"
}

// Stop plans the stop of every member.
func Stop(cfg *schema.Config, obs *world.Observed, opts cluster.Options) (draft.Result, error) {
	plan := draft.New(cfg, obs, opts)
	res := plan.NewResult()
	if checkWhichCluster(plan) {
		// apply starts only the members that are remembered. The remembered log positions also show if a data dir is rolled back while it is stopped.
		if len(plan.Doubts) == 0 {
			res.Memory = remember.Memory(plan.Cluster)
			// The stops that this command causes must not count as crashes.
			res.Memory.Watermarks.Pending = nil
		}
		explain.Differences(plan)
		if checkComeback(plan) {
			stopAll(plan, "the cluster is down until the next apply", true)
			plan.Warnings = append(plan.Warnings, remediation.UnfinishedRemediations(plan.Observed.Memory, "waits for the next apply", "Let the remediation end first, or repair the machine yourself.")...)
		}
		for _, x := range plan.Members {
			if p := x.DataDir; p != nil && plan.Content(p) == cluster.Unknown {
				plan.Report(*plan.Obstacle(p))
			}
		}
		explain.Unstoppable(plan)
	}
	res.Plan = plan.Finished()
	return res, nil
}

// checkComeback blocks if the stop would end data that the quorum needs, or would stop a member that Quorate could not start again.
func checkComeback(plan *draft.Plan) bool {
	voters := plan.Voters()
	gone := world.Filter(voters, func(x *cluster.Member) bool {
		open := x.OpenFiles()
		return plan.RunsWithoutData(x) && (open == nil || !open.Restorable || !x.DataDir.PutsBack())
	})
	unseen := world.Filter(gone, func(x *cluster.Member) bool { return !x.Alive && x.OpenFiles() != nil && !plan.AskedWhereItListens(x) })
	switch last := plan.FurthestWithoutData(); {
	case !guard.Forbids("a stop leaves the data on disk", len(voters)-len(gone) < world.Quorum(len(voters))):
	case plan.Quorum:
		plan.Block(world.UnsafeRestart, "", fmt.Sprintf("nothing is stopped: %s still serve, but have lost their data, and the cluster could not be started again", cluster.Nodes(gone)),
			fmt.Sprintf("Run %s first, which repairs those members while they run. To give the data up, run %s.", plan.Command("apply"), plan.Command("destroy")))
	case len(unseen) > 0:
		plan.Block(world.UnsafeRestart, "", fmt.Sprintf("nothing is stopped: %s may still serve at an address that the files do not name, but have lost their data, and the cluster could not be started again", cluster.Nodes(unseen)),
			fmt.Sprintf("Declare the addresses that those members run at, and run %s, which repairs the members while they run. To give the data up, run %s.", plan.Command("apply"), plan.Command("destroy")))
	case last != nil && !last.DataDir.PutsBack():
		problem := plan.Rescue(last)
		problem.Remedy += fmt.Sprintf(" To give those writes up, stop this member's etcd yourself, or run %s.", plan.Command("destroy"))
		plan.Report(problem)
	}
	for _, x := range plan.Members {
		if x.Fate != cluster.Kept || x.Condition != cluster.Running || x.DataDir.RunExternally() {
			continue
		}
		// A fault in the files is no obstacle while the member can be started as it runs now.
		if problem := preflight.LaunchProblem(plan.Cluster, x.Spec); problem != nil && len(rollout.UntriedConfigs(plan, x)) == 0 {
			plan.Block(problem.Code, x.Node, "nothing is stopped, since this member could not be started again: "+problem.Message, problem.Remedy+" To stop the cluster anyway, stop each etcd yourself.")
		}
	}
	return len(plan.Blocked) == 0
}

// checkWhichCluster blocks if it is not clear which cluster is meant. Other doubts do not matter to a teardown,
// since it touches only what carries the cluster's own IDs.
func checkWhichCluster(plan *draft.Plan) bool {
	for _, problem := range plan.Doubts {
		switch {
		case plan.Identity == nil || problem.Code == world.ClusterRenamed:
			plan.Report(problem)
		case problem.Code == world.ClusterChanged || problem.Code == world.ClusterSplit:
			plan.Warnings = append(plan.Warnings, problem)
		}
	}
	return plan.Identity != nil && len(plan.Blocked) == 0
}

// stopAll stops the leader last, which spares the others an election. A lasting stop also keeps each host's next boot from starting etcd.
func stopAll(plan *draft.Plan, reason string, lasting bool) {
	up := world.Filter(plan.DataDirs, func(p *cluster.DataDir) bool {
		return (p.Host.Process.Running || p.Host.Process.Returning || lasting && p.Host.MayBoot) && plan.Ours(p) && !p.RunExternally()
	})
	leads := func(p *cluster.DataDir) bool {
		x := plan.Resident(p)
		return x != nil && x.Answer != nil && x.Answer.Leader == x.ID
	}
	for _, p := range slices.Concat(world.Filter(up, func(p *cluster.DataDir) bool { return !leads(p) }), world.Filter(up, leads)) {
		change := p.Change()
		change.StaysStopped = lasting
		// An adopted member has no other record of a configuration that it can be started with.
		if x := plan.Resident(p); x != nil && x.Fate == cluster.Kept && x.Condition == cluster.Running && !p.ConfiguredFor(x) {
			change.Former = rollout.LastGood(plan.Cluster, x)
		}
		plan.StopForShutdown(p, change, reason+putBackNote(p))
	}
}

// Destroy plans to stop every member, set its data aside and forget the cluster. It does all of that or nothing.
func Destroy(cfg *schema.Config, obs *world.Observed, opts cluster.Options) (draft.Result, error) {
	plan := draft.New(cfg, obs, opts)
	res := plan.NewResult()
	if !checkWhichCluster(plan) {
		if plan.Identity == nil && len(plan.Blocked) == 0 {
			dismissBackups(plan, true)
		}
		res.Plan = plan.Finished()
		return res, nil
	}
	explain.Unstoppable(plan)
	for _, p := range plan.DataDirs {
		if plan.Ours(p) {
			plan.Check(plan.Withheld(world.DataDirQuarantine, p.Node))
		}
		if content := plan.Content(p); content.Obscure() && content != cluster.Corrupt && (plan.Ours(p) || plan.Resident(p) != nil) {
			plan.Block(plan.Obstacle(p).Code, p.Node, "the cluster is not destroyed while part of it may survive: "+plan.DescribeDataDir(p),
				fmt.Sprintf("Make the host and the data dir of %s available to Quorate. If they are gone for good, delete the node from the files and run %s.", p.Node, plan.ForgetCommand(p.Node)))
		}
	}
	if len(plan.Blocked) == 0 {
		res.Memory = addDestroySteps(plan)
	}
	res.Plan = plan.Finished()
	return res, nil
}

// addDestroySteps adds the steps, and returns what must be remembered until the last of them.
func addDestroySteps(plan *draft.Plan) world.Memory {
	during, unfounded := plan.Observed.Memory, plan.LacksCluster()
	during.Cluster, during.Operation, during.Recovery = plan.Identity, &world.Operation{Kind: world.Destroying}, nil
	during.DataDirs = map[world.DataDirKey]world.DataDirRecord{}

	plan.Warnings = append(plan.Warnings, remediation.UnfinishedRemediations(plan.Observed.Memory, "is forgotten with the cluster", "Repair the machine yourself.")...)
	stopAll(plan, "the cluster is destroyed", false)
	plan.Quorum, plan.Predicted = false, len(plan.Steps) > 0
	for _, p := range plan.DataDirs {
		during.DataDirs[p.HostSpec.Key()] = remember.RecordAt(plan.Cluster, p)
		switch content := plan.Content(p); {
		case len(plan.Blocked) > 0 || !plan.Ours(p):
		case content != cluster.Empty:
			cleanup.Quarantine(plan, p, "the cluster is destroyed; its data is kept until a purge")
		case p.Host.Config != nil || p.Host.Marker != nil:
			cleanup.ClearHost(plan, p, "the cluster is destroyed")
		}
	}
	if len(plan.Blocked) == 0 {
		dismissBackups(plan, unfounded)
		plan.Predicted = len(plan.Steps) > 0
		plan.Add(world.Step{
			Action:  world.ClusterForget,
			Reason:  fmt.Sprintf("forget cluster %s and its subnets; the next apply creates a new, empty cluster", plan.Identity.ID),
			Payload: &world.Decision{Memory: world.Memory{Generation: during.Generation, DataDirs: remember.WithoutMembers(during.DataDirs)}},
		})
	}
	return during
}

// Purge plans the deletion of quarantined data, unless that may be all that is left of the cluster.
func Purge(cfg *schema.Config, obs *world.Observed, opts cluster.Options) (draft.Result, error) {
	plan := draft.New(cfg, obs, opts)
	res := plan.NewResult()
	voters := plan.Voters()
	intact := world.Filter(voters, func(x *cluster.Member) bool {
		return x.Serving || x.Condition == cluster.Running || x.Condition == cluster.Stopped
	})
	inDoubt := len(plan.Doubts) > 0 || plan.Identity != nil && len(intact) < world.Quorum(len(voters))
	for _, p := range plan.DataDirs {
		paths := purgeable(plan, p)
		switch content := plan.Content(p); {
		case content.Obscure() && content != cluster.Corrupt && p.Record != nil:
			plan.Block(plan.Obstacle(p).Code, p.Node, "this node's quarantined data cannot be listed: "+plan.DescribeDataDir(p),
				fmt.Sprintf("Make the host and the data dir of %s available to Quorate. If they are gone for good, run %s.", p.Node, plan.ForgetCommand(p.Node)))
		case len(paths) == 0:
		case inDoubt:
			plan.Block(world.QuorumLost, "", "nothing is deleted while the cluster's own data is lost or in doubt, since the quarantined data may be the best copy that is left",
				fmt.Sprintf("Fix the problems that %s reports, or give the cluster up with %s.", plan.Command("status"), plan.Command("destroy")))
		default:
			change := p.Change()
			change.Paths = paths
			plan.Add(world.Step{
				Action: world.QuarantinePurge, Node: p.Node, Payload: change,
				Reason: "delete for good: " + strings.Join(paths, ", "),
			})
		}
	}
	res.Plan = plan.Finished()
	return res, nil
}
