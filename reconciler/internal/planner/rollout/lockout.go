package rollout

import (
	"fmt"

	"github.com/quorate/quorate/reconciler/internal/planner/budget"
	"github.com/quorate/quorate/reconciler/internal/planner/cluster"
	"github.com/quorate/quorate/reconciler/internal/planner/draft"
	"github.com/quorate/quorate/reconciler/internal/planner/preflight"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// restartLockedOut restarts the members whose authority has expired, and reports whether there are any. They are restarted together, since a
// member that has read the new CA file can connect to none that has not. So no order of restarts would keep a quorum.
func restartLockedOut(plan *draft.Plan) bool {
	voters := plan.Voters()
	running := world.Filter(voters, func(x *cluster.Member) bool { return x.Condition == cluster.Running && !x.Suspended() })
	locked := world.Filter(running, func(x *cluster.Member) bool {
		return x.Fate == cluster.Kept && !x.DataDir.RunExternally() && plan.Holds(x.DataDir, x) && plan.IsLockedOut(x) && LastGood(plan.Cluster, x) != nil
	})
	if len(locked) == 0 {
		return false
	}
	const cause = "no new connection works with the authorities that etcd has loaded"
	if plan.Options.Unattended != nil {
		plan.Block(world.NeedsPerson, "", fmt.Sprintf("%s must be restarted together to read the new authority, and a watcher leaves that downtime to a person", cluster.Nodes(locked)),
			fmt.Sprintf("Run %s. Until then, only the connections that are already open go on working.", plan.Command("apply")))
		return true
	}
	// Unless every one of them can be restarted, the connections that are still open are worth more.
	steps := make([]world.Step, len(locked))
	for i, x := range locked {
		d := draft.Disruption(budget.Restart, x)
		d.NoComeback = preflight.ComebackProblem(plan.Cluster, x)
		c, allowed := plan.ClearFor(d)
		if !allowed || !plan.Check(plan.Withheld(world.EtcdRestart, x.Node)) {
			return true
		}
		steps[i] = draft.Cleared(plan.Cluster, world.Step{
			Action: world.EtcdRestart, Node: x.Node, Member: x.ID, Payload: plan.LaunchAt(x, &world.Launch{Config: *LastGood(plan.Cluster, x)}),
			Reason: "for the new content of the CA file; " + cause + ", so the members are restarted together, and the cluster is down meanwhile",
		}, c)
	}
	plan.Predicted = plan.Predicted || len(plan.Steps) > 0
	for i, x := range locked {
		if plan.AddLaunch(steps[i]) {
			plan.PredictRunning(x, steps[i].Launch().Config)
			x.Refusal = nil
		}
	}
	if up := world.Filter(running, func(x *cluster.Member) bool { return x.Refusal == nil && !plan.IsLockedOut(x) }); len(up) >= world.Quorum(len(voters)) {
		plan.PredictColdStart(voters, up)
	}
	return true
}
