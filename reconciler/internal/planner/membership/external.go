package membership

import (
	"fmt"

	"github.com/quorate/quorate/reconciler/internal/planner/cluster"
	"github.com/quorate/quorate/reconciler/internal/planner/draft"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// AwaitJoin waits for the first wanted node that something else brings in, once its host is clean.
func AwaitJoin(plan *draft.Plan) bool {
	for _, s := range plan.Wanted() {
		x := s.Member
		if !s.JoinsExternally() || s.Disputed || x != nil && (!plan.Joining(x) || x.Problem != nil) {
			continue
		}
		if x == nil && !checkExternalJoin(plan, s) {
			continue
		}
		step := world.Step{
			Action: world.MemberAwait, Node: s.Node, Payload: &world.MemberChange{PeerURLs: s.Etcd.PeerURLs},
			Reason:  fmt.Sprintf(`join is "external": something else adds and starts it, at %s`, cluster.URLs(s.Etcd.PeerURLs)),
			Waiting: "for something else to add a member at " + cluster.URLs(s.Etcd.PeerURLs),
		}
		if x != nil {
			step.Waiting, step.Progress = fmt.Sprintf("for something else to finish the join of member %s, which is %s", x.ID, plan.DescribeState(x)), 1
			if x.Answer != nil {
				step.Progress += x.Answer.Applied
			}
		}
		if !plan.Add(step) {
			continue
		}
		if x == nil {
			x = plan.PredictAdded(s)
		}
		plan.PredictJoined(s, x)
		return true
	}
	return false
}

// checkExternalJoin blocks unless the node's host is ready for another program to bring its member in.
func checkExternalJoin(plan *draft.Plan, s *cluster.Spec) bool {
	if !plan.Check(addressProblem(plan, s)) {
		return false
	}
	if !plan.Check(plan.Obstacle(s.DataDir)) {
		return false
	}
	if plan.Failure(func(f world.Step) bool { return f.Lane() == world.LaneCleanup && f.Node == s.Node }) != nil {
		return false
	}
	// A join that began after the members were listed shows as a running etcd with files of its own.
	return plan.Content(s.DataDir) == cluster.Empty || s.DataDir.Host.Process.Running
}

// externalFounder returns a problem if the files leave the node's first start to another program, and nil otherwise.
func externalFounder(s *cluster.Spec) *world.Problem {
	if !s.JoinsExternally() && !s.DataDir.RunExternally() {
		return nil
	}
	return world.NewProblem(world.ExternallyRun, s.Node, "no cluster runs, and the files say that another program starts this node's member",
		fmt.Sprintf(`Create the cluster with that program; the next apply then adopts the cluster. To have Quorate create the cluster, set etcd.join of %s to "learner", and etcd.runner to a value other than "external".`, s.Node))
}
