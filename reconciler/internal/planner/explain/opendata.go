package explain

import (
	"fmt"

	"github.com/quorate/quorate/reconciler/internal/planner/cluster"
	"github.com/quorate/quorate/reconciler/internal/planner/draft"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// OpenData reports a data dir that can be neither completed nor cleaned, so that its member is not replaced.
func OpenData(plan *draft.Plan) {
	for _, x := range plan.Members {
		if x.Fate != cluster.Kept || x.OpenFiles() == nil || plan.Content(x.DataDir) != cluster.Corrupt || plan.RepairsInPlace(x) {
			continue
		}
		message := x.Deletion() + ", and Quorate cannot restart that member from its own files"
		switch {
		case plan.OthersHaveData(x):
			plan.Block(world.DataDirCorrupt, x.Node, message,
				fmt.Sprintf("Another member has all the data, so %srun `%s`. The next apply then replaces this member.", x.DataDir.There(), x.DataDir.MoveAside()))
		// The only voter is reported as the last member.
		case plan.Quorum && len(plan.Voters()) > 1:
			plan.Block(world.DataDirCorrupt, x.Node, message,
				fmt.Sprintf("Keep the etcd of %s running, since no member that serves has all the data on its disk. Bring back a member that is down, or declare another node, and run %s.", x.Node, plan.Command("apply")))
		}
	}
}
