package explain

import (
	"fmt"
	"strings"
	"time"

	"github.com/quorate/quorate/reconciler/internal/planner/budget"
	"github.com/quorate/quorate/reconciler/internal/planner/cluster"
	"github.com/quorate/quorate/reconciler/internal/planner/draft"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// maxNamedNodes keeps the maintenance of a whole rack from filling the status.
const maxNamedNodes = 10

// Maintenance names the nodes in maintenance, and reports a quorum that rests on them, and a `quorate maintain` that is not finished.
func Maintenance(plan *draft.Plan) {
	unfinishedMaintain(plan)
	declared := world.Filter(cluster.SortedKeys(plan.InMaintenance), func(node string) bool { return node != plan.Worked })
	if len(declared) == 0 {
		return
	}
	names := strings.Join(declared[:min(len(declared), maxNamedNodes)], ", ")
	if more := len(declared) - maxNamedNodes; more > 0 {
		names += fmt.Sprintf(" and %d more", more)
	}
	plan.Warn(world.NodeMaintenance, "", "these nodes are in maintenance, so Quorate neither repairs nor changes them: "+names, budget.EndMaintenance)

	voters := plan.Voters()
	resting := world.Filter(voters, func(x *cluster.Member) bool { return plan.InMaintenance[x.Node] })
	if need := world.Quorum(len(voters)); plan.Quorum && len(voters)-len(resting) < need {
		remedy := "Expect downtime when a member that is in maintenance is stopped. " + budget.EndMaintenance
		if spare := len(voters) - need; spare > 0 {
			remedy = fmt.Sprintf(`Keep at most %s in maintenance at a time, and take state: "maintenance" off the others. Then run %s before you stop an etcd or switch a host off.`,
				world.Count(spare, "voter"), plan.Command("maintain", "--check", "--node", world.ShellWord(resting[0].Node)))
		}
		plan.Block(world.NodeMaintenance, "",
			fmt.Sprintf("the quorum depends on members that are in maintenance: a quorum takes %d of %s, and only %d would be left without %s", need, world.Count(len(voters), "voter"), len(voters)-len(resting), cluster.Nodes(resting)),
			remedy)
	}
}

func unfinishedMaintain(plan *draft.Plan) {
	m := plan.Maintenance
	if !m.Unfinished(plan.Observed.At) {
		return
	}
	who := fmt.Sprintf("the maintain run that %s began", m.By)
	switch since := m.Since.Format(time.RFC3339); {
	case plan.Worked != "":
		plan.Block(world.NodeMaintenance, m.Node, fmt.Sprintf("%s has held this node since %s, so nothing else restarts or remediates the node", who, since), plan.ResumeMaintain())
	case m.Failure != "":
		plan.Warn(world.MaintainFailed, m.Node, fmt.Sprintf("%s has failed on this node: %s", who, m.Failure), "Fix the cause. "+plan.ResumeMaintain())
	default:
		plan.Warn(world.MaintainUnfinished, "", fmt.Sprintf("%s is not finished; it had done %s at %s", who, world.Count(len(m.Done), "host"), since), plan.ResumeMaintain())
	}
}
