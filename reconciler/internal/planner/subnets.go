package planner

import (
	"time"

	"github.com/quorate/quorate/reconciler/internal/planner/budget"
	"github.com/quorate/quorate/reconciler/internal/planner/cluster"
	"github.com/quorate/quorate/reconciler/internal/planner/draft"
	"github.com/quorate/quorate/reconciler/internal/planner/subnets"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

func planSubnets(plan *draft.Plan, res *draft.Result) *world.Plan {
	if plan.Config.Network == nil {
		return &world.Plan{}
	}
	in := subnets.Input{
		Network: *plan.Config.Network, Nodes: plan.Config.Nodes, Memory: plan.Observed.Memory.Subnets, Resolved: plan.Observed.Resolved,
		Prune: plan.Prune(), MaxPrune: plan.Config.Policy.MaxPrune.Subnets, Now: plan.Observed.At, Target: plan.Options.Target, Etcdctl: plan.Etcdctl(),
		Withheld: withheldSubnets(plan.Config, plan.Options.Unattended, plan.Observed.At), V2Data: plan.V2Data() == world.V2Present,
		PruneAt: func(node string) string {
			return plan.PruneAt(cluster.Concern{Kind: cluster.SubnetMissing, Subject: node})
		},
	}
	seen := !plan.Predicted && plan.Observed.Subnets != nil
	if seen {
		in.Store = *plan.Observed.Subnets
	} else {
		in.Store = subnets.Remembered(in.Network, in.Memory)
	}
	out := subnets.Plan(in)
	wakeForSubnets(plan.Cluster, out.Plan.Blocked)
	if seen {
		res.Memory.Subnets = out.Memory
		res.View.Subnets = &out.Use
	} else if neverServed := plan.Operation.Is(world.Bootstrapping) && plan.Observed.Memory.Watermarks.Revision == 0; !neverServed && plan.Observed.Subnets == nil {
		plan.Warn(world.SubnetsUnknown, "", "the subnet records cannot be read until the cluster serves, so their steps are planned from memory",
			"You need to do nothing. Quorate reads the records and plans their steps again once the cluster serves.")
	}
	for _, s := range out.Plan.Steps {
		// Records are written in batches, so one failure stands for the rest of the lane.
		if f := plan.Failure(func(f world.Step) bool { return f.Lane() == world.LaneSubnets }); f != nil {
			out.Plan.Blocked = append(out.Plan.Blocked, plan.FailureProblem(f))
			break
		}
		s.Due = seen
		plan.Steps = append(plan.Steps, s)
	}
	return &out.Plan
}

func wakeForSubnets(cl *cluster.Cluster, blocked []world.Problem) {
	for _, p := range blocked {
		if p.Code == world.RepairUndone {
			cl.WakeAt(cl.Options.Unattended.Undone[cluster.Repair{Node: p.Node}].Until)
		}
	}
}

// withheldSubnets returns, by node, why a subnet step is not taken. The subnet planner puts the step's action before each message.
func withheldSubnets(cfg *schema.Config, unattended *cluster.Unattended, now time.Time) map[string]world.Problem {
	withheld := map[string]world.Problem{}
	if unattended != nil {
		for repair, undoing := range unattended.Undone {
			if repair.Action == "" && undoing.Until.After(now) {
				withheld[repair.Node] = world.Problem{
					Code: world.RepairUndone, Message: undoing.Describe(),
					Remedy: `Find what else writes this record, such as a controller that no longer knows the node, and stop that. If the node is gone, set its state to "absent".`,
				}
			}
		}
	}
	for i := range cfg.Nodes {
		if n := &cfg.Nodes[i]; n.State == schema.StateMaintenance {
			withheld[n.Name] = world.Problem{Code: world.NodeMaintenance, Message: "is held, since the node is in maintenance", Remedy: budget.EndMaintenance}
		}
	}
	return withheld
}

// RestoreInput is what Restores gives the subnet planner.
func RestoreInput(cfg *schema.Config, obs *world.Observed, undone map[cluster.Repair]cluster.Undoing) subnets.Input {
	return subnets.Input{
		Network: *cfg.Network, Nodes: cfg.Nodes, Store: *obs.Subnets, Memory: obs.Memory.Subnets, Resolved: obs.Resolved,
		Now: obs.At, Withheld: withheldSubnets(cfg, &cluster.Unattended{Undone: undone}, obs.At),
	}
}

// Restores plans for a store that has changed since the rest was observed. It returns the steps that put lost
// records back and the memory that goes with the store. whole is false if something is left for a full plan.
func Restores(cfg *schema.Config, obs *world.Observed, undone map[cluster.Repair]cluster.Undoing) (steps []world.Step, memory world.SubnetMemory, whole bool) {
	out := subnets.Plan(RestoreInput(cfg, obs, undone))
	for _, s := range out.Plan.Steps {
		// A restore may take a subnet that this step gives up.
		if s.Disruptive() {
			return nil, out.Memory, false
		}
		if s.Action == world.SubnetRestore {
			steps = append(steps, s)
		}
	}
	return steps, out.Memory, len(steps) == len(out.Plan.Steps) && out.Use.Present+len(steps) == out.Use.Wanted
}
