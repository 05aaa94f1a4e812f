package planner

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/quorate/quorate/reconciler/internal/planner/cluster"
	"github.com/quorate/quorate/reconciler/internal/planner/draft"
	"github.com/quorate/quorate/reconciler/internal/planner/explain"
	"github.com/quorate/quorate/reconciler/internal/planner/maintain"
	"github.com/quorate/quorate/reconciler/internal/planner/remember"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

// Maintain plans to run a command on one member's host at a time, while that member is stopped. It applies no change of the files.
func Maintain(req maintain.Request) draft.Goal {
	return func(cfg *schema.Config, obs *world.Observed, opts cluster.Options) (draft.Result, error) {
		opts.KeepsConfigs = true
		plan := draft.New(cfg, obs, opts)
		res := plan.NewResult()
		if _, err := maintain.Find(cfg, req.Nodes); err != nil {
			return res, err
		}
		if !checkKnownCluster(plan) {
			res.Plan, res.Writable = plan.Finished(), false
			return res, nil
		}
		if stop := obs.Control.Stop; stop.On {
			plan.Block(world.WatchHeld, "", "no host is worked on, since "+cluster.WhoHolds(stop),
				fmt.Sprintf("A cluster that is stopped stays stopped across a reboot, so you can work on its hosts yourself. Or first start the cluster with %s.", plan.Command("apply")))
			res.Plan, res.Writable = plan.Finished(), false
			return res, nil
		}
		res.Adopts, res.Pending = obs.Memory.Cluster == nil && plan.Quorum, remember.PendingConfigs(plan.Cluster)
		if !plan.Maintenance.InTurn() {
			res.Unsettled = cmp.Or(plan.Unsettled(), plan.UnsettledLink())
		}
		memory := remember.Memory(plan.Cluster)
		memory.Watermarks.Pending = pendingToRemember(plan)
		// The stop and the reboot must not count as crashes of a configuration that has changed lately.
		if m := plan.Maintenance; m.InTurn() && res.Pending[m.Member].State == cluster.PendingNone {
			delete(memory.Watermarks.Pending, m.Member)
		}
		job, err := maintain.New(plan, req, memory)
		if err != nil {
			return res, err
		}
		observed := slices.Clone(plan.Members)
		if id := job.Member(); id != 0 {
			res.WriteTests = append(res.WriteTests, id)
		}
		res.Memory = job.Decide()
		for before := 0; len(plan.Steps) > before; job.Decide() {
			before, plan.Blocked = len(plan.Steps), nil
			plan.NextRound()
		}
		explain.Pause(plan)
		res.Plan, res.WriteTests = plan.Finished(), append(res.WriteTests, writeTests(plan, observed)...)
		return res, nil
	}
}

// checkKnownCluster blocks unless there is a cluster, and no doubt about which cluster that is.
func checkKnownCluster(plan *draft.Plan) bool {
	if plan.Blocked = slices.Clone(plan.Doubts); len(plan.Doubts) == 0 && plan.Identity == nil {
		plan.Block(world.ClusterMissing, "", "no cluster was found", fmt.Sprintf("See what %s reports.", plan.Command("status")))
	}
	return len(plan.Blocked) == 0
}

// CheckHosts plans no step, and blocks unless the cluster can spare the hosts of those nodes now.
func CheckHosts(names []string) draft.Goal {
	return func(cfg *schema.Config, obs *world.Observed, opts cluster.Options) (draft.Result, error) {
		plan := draft.New(cfg, obs, opts)
		res := plan.NewResult()
		nodes, err := maintain.Find(cfg, names)
		if err == nil && checkKnownCluster(plan) {
			maintain.Check(plan, nodes)
		}
		res.Plan = plan.Finished()
		return res, err
	}
}

// CancelMaintain plans to forget an unfinished `quorate maintain`, which lets go of the node that it holds.
func CancelMaintain(cfg *schema.Config, obs *world.Observed, opts cluster.Options) (draft.Result, error) {
	plan := draft.New(cfg, obs, opts)
	res, memory := plan.NewResult(), obs.Memory
	if !memory.Maintenance.Unfinished(obs.At) {
		return res, errors.New("no maintain run is unfinished, so there is nothing to cancel")
	}
	step := world.Step{Action: world.MaintainCancel, Reason: fmt.Sprintf("forget the progress of the maintain run that %s began; no host is touched", memory.Maintenance.By)}
	if memory.Maintenance.Holds() {
		step.Node = memory.Maintenance.Node
		step.Reason += ", and a watcher or the next apply starts this member once the command on its host has ended"
	}
	memory.Maintenance = nil
	step.Payload = &world.Decision{Memory: memory}
	plan.Add(step)
	res.Plan = plan.Finished()
	return res, nil
}
