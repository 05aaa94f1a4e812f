package cleanup

import (
	"fmt"
	"strings"

	"github.com/quorate/quorate/reconciler/internal/planner/cluster"
	"github.com/quorate/quorate/reconciler/internal/planner/draft"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// Disarm takes force-new-cluster out of Quorate's own files. Without a quorum
// the flag stays, since a person may have set it to recover the cluster by hand.
func Disarm(plan *draft.Plan) {
	for _, x := range plan.Members {
		next := x.NextStart()
		if !plan.Quorum || next == nil || len(next.ForcedByOwn) == 0 || x.Condition != cluster.Running {
			continue
		}
		if plan.Add(world.Step{
			Action: world.EtcdDisarm, Node: x.Node, Member: x.ID, Payload: x.DataDir.Change(),
			Reason: fmt.Sprintf("take force-new-cluster out of %s, or the next restart would throw every other member out; etcd keeps running", strings.Join(next.ForcedByOwn, " and ")),
		}) {
			x.PredictDisarmed(next)
		}
	}
}
