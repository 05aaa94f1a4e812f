package planner

import (
	"fmt"

	"github.com/quorate/quorate/reconciler/internal/planner/cluster"
	"github.com/quorate/quorate/reconciler/internal/planner/draft"
	"github.com/quorate/quorate/reconciler/internal/planner/upkeep"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

// Snapshot plans one snapshot, and nothing else.
func Snapshot(cfg *schema.Config, obs *world.Observed, opts cluster.Options) (draft.Result, error) {
	plan := draft.New(cfg, obs, opts)
	res := plan.NewResult()
	switch {
	case !checkKnownCluster(plan):
	case !plan.Quorum:
		plan.Block(world.QuorumLost, "", "no member serves a read, so no member is known to have the latest data", fmt.Sprintf("See what %s reports.", plan.Command("status")))
	default:
		upkeep.AddSnapshot(plan, "as asked", false)
		upkeep.WarnOfUnsavedV2(plan)
		if plan.Alarmed(cluster.AlarmCorrupt) {
			plan.Warn(world.Alarm, "", "etcd has a CORRUPT alarm, so no older snapshot is deleted",
				fmt.Sprintf("Follow the remedy in %s, then take another snapshot.", plan.Command("status")))
		}
	}
	res.Plan = plan.Finished()
	return res, nil
}
