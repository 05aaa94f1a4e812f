package reconciler

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/quorate/quorate/reconciler/internal/observe"
	"github.com/quorate/quorate/reconciler/internal/planner/cluster"
	"github.com/quorate/quorate/reconciler/internal/planner/draft"
	"github.com/quorate/quorate/reconciler/internal/state/memory"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/reconciler/report"
	"github.com/quorate/quorate/schema"
)

// maxPendingSubnets keeps a first allocation from filling the status with a line for each node.
const maxPendingSubnets = 10

// convert never returns nil, so that an empty list is [] in JSON.
func convert[From, To any](items []From, each func(From) To) []To {
	out := make([]To, len(items))
	for i, item := range items {
		out[i] = each(item)
	}
	return out
}

func list(items []string) []string { return append([]string{}, items...) }

func problemOf(p world.Problem) report.Problem {
	return report.Problem{Code: string(p.Code), Node: p.Node, Message: p.Message, Remedy: p.Remedy, Brief: p.Brief}
}

func (r *Reconciler) summaryOf(obs *observe.Observation, v cluster.View) report.Summary {
	return report.Summary{
		FormatVersion: report.FormatVersion, ObservedAt: obs.At, Cluster: r.config.Cluster.Name, ClusterID: v.Cluster.String(),
		Declared: v.Declared, Voters: v.Voters, Serving: v.Serving, FaultTolerance: v.Tolerance, RefusesWrites: obs.Alarmed(),
	}
}

func (r *Reconciler) warningsOf(res draft.Result) []report.Problem {
	ofFiles := convert(r.config.Warnings, func(p schema.Problem) report.Problem {
		if p.Line > 0 {
			p.Message += fmt.Sprintf(" (see %sline %d of %s)", strings.TrimPrefix(p.Field+" in ", " in "), p.Line, p.File)
		}
		return report.Problem{Code: p.Code, Message: p.Message, Remedy: p.Remedy}
	})
	return append(ofFiles, convert(res.Warnings, problemOf)...)
}

func (r *Reconciler) planOf(obs *observe.Observation, res draft.Result) report.Plan {
	return report.Plan{
		Summary: r.summaryOf(obs, res.View), Adopts: res.Adopts, Recovery: recoveryOf(res),
		Steps:   convert(res.Steps, stepOf),
		Blocked: convert(res.Blocked, problemOf), Warnings: r.warningsOf(res),
	}
}

func stepOf(s world.Step) report.Step {
	return report.Step{Action: string(s.Action), Node: s.Node, Reason: s.Reason, Disruptive: s.Disruptive(), Downtime: s.Downtime}
}

// statusOf judges the cluster by its plan. Each step that is due becomes a problem with the given remedy.
func (r *Reconciler) statusOf(obs *observe.Observation, res draft.Result, remedy string) report.Status {
	v := res.View
	// A defragmentation or a snapshot that is due does not make the cluster degraded.
	res.Steps, res.Warnings = slices.Clone(res.Steps), slices.Clone(res.Warnings)
	res.Steps = slices.DeleteFunc(res.Steps, func(s world.Step) bool {
		if s.Action == world.MemberDefrag {
			res.Warnings = append(res.Warnings, pending(s, remedy))
		}
		return s.Action == world.MemberDefrag || s.Action == world.SnapshotSave
	})
	// A node that its peers cannot reach does, although it blocks no step.
	unclaimed := func(p world.Problem) bool { return p.Code == world.SubnetUnclaimed }
	res.Blocked = slices.Concat(res.Blocked, world.Filter(res.Warnings, unclaimed))
	res.Warnings = slices.DeleteFunc(res.Warnings, unclaimed)
	status := report.Status{
		Summary: r.summaryOf(obs, v), Health: report.Healthy, Backup: r.backupOf(obs, v),
		Members: convert(v.Members, memberOf), DataDirs: convert(v.DataDirs, dataDirOf),
		Problems: convert(problemsOf(res, obs.Control.Stop, remedy), problemOf), Warnings: r.warningsOf(res), Watchers: []report.Watcher{},
	}
	r.addCrashes(&status, obs)
	status.Certificates, status.Authorities = certificatesOf(v.Certificates, obs.Certificates)
	if use := v.Subnets; use != nil {
		status.Subnets = &report.Subnets{Wanted: use.Wanted, Present: use.Present, Used: use.Used, Capacity: use.Capacity}
	}
	if m := v.Machines; m != nil {
		status.Machines = &report.Machines{Healthy: m.Healthy, Unhealthy: m.Unhealthy, Unknown: m.Unknown, MaxUnhealthy: m.MaxUnhealthy, Nodes: convert(m.Notable, machineOf)}
	}
	if !v.Quorum {
		status.Health = report.Unavailable
	} else if len(status.Problems) > 0 {
		status.Health = report.Degraded
	}
	return status
}

// problemsOf is everything that stands between the cluster and the files: what is blocked, and what apply would do.
func problemsOf(res draft.Result, stop world.Hold, apply string) []world.Problem {
	v, problems := res.View, slices.Clone(res.Blocked)
	switch {
	case len(res.Steps) == 0:
	case v.Cluster == 0:
		return append(problems, world.Problem{Code: world.ClusterMissing, Message: "there is no cluster yet", Remedy: apply})
	case !v.Quorum && slices.ContainsFunc(res.Steps, func(s world.Step) bool { return s.Action == world.EtcdStart }):
		problems = append(problems, world.Problem{Code: world.QuorumLost, Message: cluster.TooFewRun(stop), Remedy: apply})
	}

	// A node's first step says what is wrong with it, and the others follow from that.
	type subject struct {
		node   string
		subnet bool
	}
	seen, subnets := map[subject]bool{}, 0
	for _, s := range res.Steps {
		about := subject{s.Node, s.Lane() == world.LaneSubnets}
		if seen[about] {
			continue
		}
		if seen[about] = true; about.subnet {
			if subnets++; subnets > maxPendingSubnets {
				continue
			}
		}
		problems = append(problems, pending(s, apply))
	}
	if more := subnets - maxPendingSubnets; more > 0 {
		problems = append(problems, world.Problem{Code: world.StepPending, Message: "subnet steps are due for " + world.Count(more, "more node"), Remedy: apply})
	}

	// A cluster whose serving members differ from the declared ones is never healthy, even if the planner has reported nothing.
	if len(problems) == 0 && (v.Serving != v.Declared || len(v.Members) != v.Declared) {
		states := convert(v.Members, func(m cluster.MemberView) string { return m.Node + " is " + m.State })
		problems = append(problems, world.Problem{
			Code: world.MemberNotServing, Message: fmt.Sprintf("%d of %d declared members serve: %s", v.Serving, v.Declared, strings.Join(states, "; ")), Remedy: apply,
		})
	}
	return problems
}

func pending(s world.Step, remedy string) world.Problem {
	message := fmt.Sprintf("%s is due: %s", s.Action, s.Reason)
	switch {
	case s.Machine() == nil:
	case s.Waiting != "":
		message += fmt.Sprintf(" (waiting: %s)", s.Waiting)
	case s.Machine().Hitch != "":
		message += fmt.Sprintf(" (so far: %s)", s.Machine().Hitch)
	}
	return world.Problem{Code: world.StepPending, Node: s.Node, Message: message, Remedy: remedy, Brief: strings.TrimSpace("beginning with " + string(s.Action) + " " + s.Node)}
}

func memberOf(m cluster.MemberView) report.Member {
	return report.Member{
		Name: cmp.Or(m.Name, m.Node), Node: m.Node, ID: m.ID.String(),
		Alive: m.Alive, Serving: m.Serving, Leader: m.Leader, Learner: m.Learner, Maintenance: m.Maintenance,
		Version: m.Version, PeerURLs: list(m.PeerURLs), ClientURLs: list(m.ClientURLs), Detail: m.State,
	}
}

func machineOf(m cluster.MachineView) report.Machine {
	r := m.Remediation
	return report.Machine{
		Node: m.Node, Health: string(m.Health), Detail: m.Detail, Power: string(m.Power),
		Phase: string(r.Phase), Attempt: r.Attempt, Since: r.Since, Deadline: m.Deadline,
	}
}

func dataDirOf(d cluster.DataDirView) report.DataDir {
	return report.DataDir{
		Node: d.Node, Path: d.Path, State: string(d.Content), Detail: d.Detail,
		MemberID: d.Member.String(), ClusterID: d.Cluster.String(),
		Running: d.Running, CleanupOwed: d.Owed, Quarantined: list(d.Quarantined),
	}
}

func watcherOf(p memory.Presence) report.Watcher {
	return report.Watcher{Host: p.Host, PID: p.PID, StateDir: string(p.Folder), Since: p.Since, RoleSince: cmp.Or(p.RoleSince, p.Since), Role: report.Role(p.Role), Commit: p.Commit}
}
