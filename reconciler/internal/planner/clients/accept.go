package clients

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/quorate/quorate/reconciler/internal/planner/cluster"
	"github.com/quorate/quorate/reconciler/internal/planner/draft"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

// AcceptLoss plans to let the node's member go, whatever clients depend on it. The memory keeps that, so a watcher and a saved plan follow it too.
// In place of a node, it takes the name of a world.Cutoff.
func AcceptLoss(node string) draft.Goal {
	return func(cfg *schema.Config, obs *world.Observed, opts cluster.Options) (draft.Result, error) {
		plan := draft.New(cfg, obs, opts)
		res, memory := plan.NewResult(), obs.Memory
		if res.Blocked = plan.Doubts; len(plan.Doubts) > 0 {
			return res, nil
		}
		if memory.Cluster == nil {
			return draft.Result{}, errors.New("no cluster is remembered, so there is nothing to accept. Run " + plan.Command("apply") + " first")
		}
		leaving := world.Filter(plan.Voters(), func(x *cluster.Member) bool { return x.Fate == cluster.Held || Leaves(plan.Cluster, x) })
		x := world.Find(leaving, func(x *cluster.Member) bool { return x.Node == node })
		if cutoff := world.Cutoff(node); x == nil && slices.Contains(cutoffs, cutoff) {
			err := acceptCutoff(plan, cutoff)
			res.Plan = plan.Finished()
			return res, err
		}
		if x == nil {
			return draft.Result{}, fmt.Errorf("--lost-clients names %q, which is neither a change of TLS nor a node whose member is leaving. Give %s, %s, or a node whose member the files retire or move (%s)",
				node, world.PlainHTTP, world.OldAuthority, cmp.Or(cluster.Nodes(leaving), "there is none now"))
		}
		if !isAccepted(plan.Cluster, x) {
			memory.Clients.Accepted = append(slices.Clone(memory.Clients.Accepted), x.ID)
			plan.Add(world.Step{
				Action: world.ClientsAccept, Node: node, Member: x.ID, Payload: &world.Decision{Memory: memory},
				Reason: fmt.Sprintf("the next apply, or a watcher, takes the endpoint of member %s away even from clients that have no other endpoint%s", x.ID, Note(plan.Cluster, x)),
			})
		}
		res.Plan = plan.Finished()
		return res, nil
	}
}
