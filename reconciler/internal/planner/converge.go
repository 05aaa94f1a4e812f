// Package planner has the goals, one for each command. A goal runs a short list of deciders over the files and one
// observation. It predicts the effect of their steps, and repeats until nothing is left; that forecast is the dry run.
// Neither this package nor those below it do any I/O.
package planner

import (
	"cmp"
	"slices"

	"github.com/quorate/quorate/reconciler/internal/planner/certs"
	"github.com/quorate/quorate/reconciler/internal/planner/cleanup"
	"github.com/quorate/quorate/reconciler/internal/planner/clients"
	"github.com/quorate/quorate/reconciler/internal/planner/cluster"
	"github.com/quorate/quorate/reconciler/internal/planner/draft"
	"github.com/quorate/quorate/reconciler/internal/planner/explain"
	"github.com/quorate/quorate/reconciler/internal/planner/guard"
	"github.com/quorate/quorate/reconciler/internal/planner/membership"
	"github.com/quorate/quorate/reconciler/internal/planner/recovery"
	"github.com/quorate/quorate/reconciler/internal/planner/remediation"
	"github.com/quorate/quorate/reconciler/internal/planner/remember"
	"github.com/quorate/quorate/reconciler/internal/planner/rollout"
	"github.com/quorate/quorate/reconciler/internal/planner/upkeep"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

// Converge plans the steps that make the world match the files.
func Converge(cfg *schema.Config, obs *world.Observed, opts cluster.Options) (draft.Result, error) {
	plan := draft.New(cfg, obs, opts)
	res := plan.NewResult()
	if len(plan.Doubts) > 0 {
		res.Blocked = slices.Concat(plan.Doubts, remediation.UnfinishedRemediations(plan.Observed.Memory, "is held until the cluster's identity is settled", "Fix the problem that is reported for the cluster, or repair the machine yourself."))
		return res, nil
	}
	explain.Pause(plan)
	if guard.Forbids("a watcher founds no cluster", awaitsFounding(plan.Cluster)) {
		explain.MissingCluster(plan)
		res.Plan = plan.Finished()
		return res, nil
	}
	membership.NoteBroken(plan.Cluster)
	explain.Rollbacks(plan)
	explain.PendingConfigs(plan)
	res.Adopts = plan.Identity != nil && obs.Memory.Cluster == nil
	res.Unsettled, res.Pending = cmp.Or(plan.Unsettled(), plan.UnsettledLink()), remember.PendingConfigs(plan.Cluster)
	res.Memory = remember.Memory(plan.Cluster)
	res.Memory.Fenced = cleanup.FollowFenced(plan)
	res.Memory.Clients = clients.Remember(plan.Cluster)
	res.Unmarked = remember.Unmarked(plan.Cluster)
	res.WriteTests = remember.FailedWrites(plan.Cluster)
	machines := remediation.Follow(plan, &res)
	upkeep.KeepSchedule(plan)
	upkeep.SaveOpenData(plan)
	cleanup.Disarm(plan)

	// A round is what one pass of apply does. Membership comes last in a round, because only its steps have to wait. So the steps finish in the
	// order in which they are printed.
	var subnetPlan *world.Plan
	observed := slices.Clone(plan.Members)
	for before := 0; ; before = len(plan.Steps) {
		plan.Blocked = nil
		clients.EndPlain(plan)
		certs.Issue(plan)
		cleanup.DataDirs(plan)
		if subnetPlan == nil && plan.Writable() {
			subnetPlan = planSubnets(plan, &res)
		}
		changeMembership(plan, machines.DisruptsMember())
		rollout.Install(plan)
		if len(plan.Steps) == before {
			break
		}
		plan.NextRound()
	}
	machines.Finish()
	explain.Alarms(plan)
	explain.Members(plan)
	explain.Maintenance(plan)
	explain.ForceNewCluster(plan)
	explain.OpenData(plan)
	explain.Links(plan)
	explain.Writes(plan)
	explain.DataDirs(plan)
	explain.Certificates(plan)
	upkeep.ExplainDefrags(plan)
	explain.Differences(plan)

	res.Plan, res.Concerns, res.Wake = plan.Finished(), plan.Concerns, plan.Wake
	res.WriteTests, res.Memory.Watermarks.Pending = append(res.WriteTests, writeTests(plan, observed)...), pendingToRemember(plan)
	res.LookAgain = len(plan.Steps) == 0 && remember.ChangesDataDir(plan.Cluster, res.Memory)
	if subnetPlan != nil {
		res.Blocked = append(res.Blocked, subnetPlan.Blocked...)
		res.Warnings = append(res.Warnings, subnetPlan.Warnings...)
	}
	if i := slices.IndexFunc(plan.Steps, func(s world.Step) bool { return s.Due && s.Action == world.MemberAdd }); i >= 0 {
		res.Memory.Operation = &world.Operation{Kind: world.Joining, PeerURLs: plan.Steps[i].PeerURLs()}
	}
	return res, nil
}

// Recover plans the way from no quorum to the declared cluster.
func Recover(req recovery.Request) draft.Goal { return afterInstalling(recovery.Goal(req, Converge)) }

// A decider adds at most one change, or one batch of starts, and reports whether it did.
type decider func(*draft.Plan) bool

// changeMembership runs the deciders that the cluster's state allows, until one of them adds a change.
// What restores fault tolerance comes before what spends it.
func changeMembership(plan *draft.Plan, remediating bool) {
	var deciders []decider
	switch {
	case plan.Identity == nil || plan.BootstrapIsVoid():
		membership.Bootstrap(plan)
	case !plan.Quorum:
		rollout.ColdStart(plan)
	case remediating && !plan.Predicted:
		deciders = []decider{rollout.StartStopped}
	case len(plan.Alarms) > 0:
		deciders = []decider{rollout.StartStopped, rollout.PutBack, membership.RemoveCorrupt, membership.ClearWayToSpace, raiseQuota, upkeep.Defragment}
	case plan.TakesNoWrites():
		// No member can give Quorate its lock in etcd. So only the steps that may mend that are taken, under the locks on the hosts.
		deciders = []decider{rollout.StartStopped, rollout.PutBack, changeOneMember}
	default:
		deciders = []decider{
			rollout.StartStopped, rollout.MoveLeader, membership.RemoveDead, rollout.PutBack, membership.FinishJoin, membership.ReplaceOpenData,
			changeOneMember, membership.Join, membership.AwaitJoin, clients.Update, membership.RemoveLive, upkeep.Defragment,
		}
	}
	for _, decide := range deciders {
		if decide(plan) {
			return
		}
	}
}

func changeOneMember(plan *draft.Plan) bool { return rollout.ChangeOneMember(plan, membership.Join) }

func raiseQuota(plan *draft.Plan) bool {
	return rollout.RaisesQuota(plan.Cluster) && changeOneMember(plan)
}

// awaitsFounding reports whether a watcher has no cluster to keep.
func awaitsFounding(cl *cluster.Cluster) bool {
	return cl.Options.Unattended != nil && (cl.Identity == nil || !cl.Quorum && cl.Operation.Is(world.Bootstrapping))
}
