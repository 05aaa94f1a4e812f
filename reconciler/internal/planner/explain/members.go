// Package explain reports what the forecast leaves short of the files. It adds no step.
package explain

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/quorate/quorate/reconciler/internal/planner/cluster"
	"github.com/quorate/quorate/reconciler/internal/planner/draft"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// Members reports every member that the forecast leaves short of what the files say.
func Members(plan *draft.Plan) {
	missing := world.Filter(plan.Members, func(x *cluster.Member) bool {
		return x.Fate == cluster.Held && x.Problem == nil || x.Fate == cluster.Held && x.Spec == nil
	})
	for _, x := range plan.Members {
		if x.Refusal != nil {
			plan.Report(plan.RefusalProblem(x.Node, x.RefusedAt, *x.Refusal, x.DataDir))
		}
		switch {
		case x.Problem != nil && x.Heard && x.Problem.Code == world.HostUnreachable && x.Fate == cluster.Kept:
			plan.Block(x.Problem.Code, x.Node, fmt.Sprintf("the member is %s; %s", plan.DescribeState(x), x.Problem.Message),
				fmt.Sprintf("Fix the connection from the management host to %s. Until then, the member stays in the cluster with its data, and Quorate does not count on it for the quorum.", x.Node))
		case x.Problem != nil && (x.Fate == cluster.Kept || x.Problem.Code == world.MemberAmbiguous):
			problem := *x.Problem
			if x.StopAdvice != "" {
				problem.Remedy += " " + plan.IfSpared(x, x.StopAdvice)
			}
			plan.Report(problem)
		case x.Fate == cluster.Held:
			explainHeld(plan, x, len(missing))
		case x.Fate == cluster.Kept && x.Condition == cluster.Running && x.Suspended():
			plan.Block(world.MemberNotServing, x.Node, fmt.Sprintf("the member's etcd is suspended (process %d)", x.DataDir.Host.Process.PID), x.HowToResume())
		case x.Fate == cluster.Kept && x.Condition == cluster.Lost && len(plan.Alarms) > 0:
			plan.Block(world.MemberNotServing, x.Node, "the member is "+plan.DescribeState(x), fmt.Sprintf("Clear etcd's alarm first. Then run %s, which replaces %s.", plan.Command("apply"), x.Node))
		case x.Fate == cluster.Kept && x.Condition == cluster.Running && !x.Serving && plan.DefragOpen(x, world.DefragLimit):
			plan.Block(world.MemberNotServing, x.Node, "the member serves no reads, and was asked to defragment at "+plan.LastDefrag(x).Began.Format(time.RFC3339),
				fmt.Sprintf("Wait, and do not restart %s. The member serves again when etcd has rewritten its database.", x.Node))
		case x.Fate == cluster.Kept && x.Condition == cluster.Running && !x.Serving && !x.Learner && plan.Quorum && x.Refusal == nil:
			plan.Block(world.MemberNotServing, x.Node, "the member is "+plan.DescribeState(x), notServingRemedy(plan, x))
		}
	}
	if x := plan.FurthestWithoutData(); x != nil && !plan.Quorum {
		plan.Warnings = append(plan.Warnings, plan.Rescue(x))
	}
}

func notServingRemedy(plan *draft.Plan, x *cluster.Member) string {
	process, log := x.DataDir.Host.Process, "the member's log"
	if process.Log != "" {
		log = fmt.Sprintf("the member's log (%s%s)", x.DataDir.There(), process.Log)
	}
	links := fmt.Sprintf("the links from %s to the other members", x.Node)
	if x.Heard {
		links = "the connection from the management host to the client port of " + x.Node
	}
	remedy := fmt.Sprintf("Check %s, and %s.", links, log)
	if process.PID != 0 {
		remedy += " " + plan.IfSpared(x, fmt.Sprintf("To restart the member, %srun `kill %d`. Then run %s.", x.DataDir.There(), process.PID, plan.Command("apply")))
	}
	return remedy
}

func explainHeld(plan *draft.Plan, x *cluster.Member, missing int) {
	message := fmt.Sprintf("member %s (%s) is not in the files as an etcd node", x.ID, cluster.URLs(x.PeerURLs))
	if limit := plan.Config.Policy.MaxPrune.Members; missing > limit && plan.Prune() {
		plan.Block(world.PruneLimit, x.Node, fmt.Sprintf("%s; %d members are missing from the files, and policy.maxPrune.members is %d", message, missing, limit),
			fmt.Sprintf(`Check that the files are complete. To remove those members, list each node with state: "absent", or raise policy.maxPrune.members to %d.`, missing))
		return
	}
	if plan.Prune() && x.Problem == nil {
		if when := plan.PruneAt(cluster.Concern{Kind: cluster.MemberMissing, Subject: x.ID.String()}); when != "" {
			message += "; " + when
		}
	}
	remedy := `To keep the member, declare its node with role: "etcd". To remove the member, list its node with state: "absent"`
	if missing <= plan.Config.Policy.MaxPrune.Members {
		remedy += ", or run " + plan.Command("apply", "--prune")
	}
	plan.Block(world.MemberHeld, x.Node, message, remedy+".")
}

// DataDirs reports the cleanup that stays owed, and data that is left where it is.
func DataDirs(plan *draft.Plan) {
	for _, p := range plan.DataDirs {
		if plan.Resident(p) != nil {
			continue
		}
		problem, content := plan.Obstacle(p), plan.Content(p)
		switch {
		case content == cluster.Current && p.Wanted == nil && p.Host.Process.Running:
			plan.Warn(world.DataDirCopy, p.Node, plan.DescribeDataDir(p)+", and an etcd runs from that folder, although no node declares the folder",
				fmt.Sprintf("Do not delete %s, since it may be the member's own data dir under another name. Find out which etcd runs there, and correct the node's etcd.dataDir or stop that etcd.", p.HostSpec.DataDir))
		case content == cluster.Current && p.Wanted == nil:
			plan.Warn(world.DataDirCopy, p.Node, plan.DescribeDataDir(p)+", which uses another data dir", fmt.Sprintf("Never start an etcd from this copy. Delete %s when you no longer need it.", p.HostSpec.DataDir))
		case problem == nil:
		case p.Wanted != nil:
			plan.Report(*problem)
		case plan.Owed(p) && content.Obscure():
			remedy := problem.Remedy
			if content == cluster.Unknown {
				remedy = cmp.Or(p.Host.Remedy, fmt.Sprintf("Bring the host of %s back, and run %s, which does the cleanup.", p.Node, plan.Command("apply")))
			}
			if !strings.Contains(remedy, "quorate forget") {
				remedy += fmt.Sprintf(" If the host is gone for good, run %s.", plan.ForgetCommand(p.Node))
			}
			plan.Block(world.CleanupOwed, p.Node, "cleanup is owed on this host, but "+problem.Message, remedy)
		case content == cluster.Foreign && plan.Identity != nil:
			plan.Warn(problem.Code, p.Node, problem.Message+", and is left alone", problem.Remedy)
		}
	}
}

// Unstoppable reports each running etcd of this cluster that Quorate cannot stop.
func Unstoppable(plan *draft.Plan) {
	for _, p := range plan.DataDirs {
		if p.RunExternally() && p.Host.Process.Running && plan.Ours(p) {
			plan.Block(world.ExternallyRun, p.Node, "another program runs this etcd, so Quorate does not stop it", fmt.Sprintf("Stop the etcd of %s with the agent or unit that runs it, then run the command again.", p.Node))
		}
	}
	for _, x := range plan.Members {
		runsHere := slices.ContainsFunc(plan.DataDirs, func(p *cluster.DataDir) bool {
			return p.Host.Process.Running && (plan.Holds(p, x) || p.ConfiguredFor(x))
		})
		if x.Answer != nil && !runsHere && (x.DataDir == nil || plan.Content(x.DataDir) != cluster.Unknown) {
			plan.Block(world.DataDirMismatch, x.Node, fmt.Sprintf("member %s answers at %s, but runs from no data dir that Quorate knows", x.ID, x.Answer.URL),
				fmt.Sprintf("Stop that etcd by hand, or declare %s with the etcd.dataDir that the member uses.", x.Node))
		}
	}
}
