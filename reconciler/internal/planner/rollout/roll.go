// Package rollout decides how members are started, restarted with a new configuration, and rolled back.
package rollout

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/quorate/quorate/reconciler/internal/planner/cluster"
	"github.com/quorate/quorate/reconciler/internal/planner/draft"
	"github.com/quorate/quorate/reconciler/internal/planner/preflight"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// RaisesQuota reports whether the files give a member a larger quota. That is a remedy of NOSPACE that only a person's commit asks for.
func RaisesQuota(cl *cluster.Cluster) bool {
	return !cl.Alarmed(cluster.AlarmCorrupt) && slices.ContainsFunc(cl.Members, func(x *cluster.Member) bool {
		return x.Fate == cluster.Kept && x.Condition == cluster.Running && x.Quota() != 0 && cluster.QuotaIn(x.Spec.Etcd.Settings) > x.Quota()
	})
}

// checkEveryRestart checks every member that is to be restarted before the first is, so that no roll is bound to end halfway.
func checkEveryRestart(plan *draft.Plan) bool {
	ready := true
	for _, x := range plan.Members {
		if len(plan.Retuning(x)) > 0 && !plan.InMaintenance[x.Node] {
			ready = plan.Check(preflight.LaunchProblem(plan.Cluster, x.Spec)) && plan.Check(preflight.CertificateProblem(plan.Cluster, x.Spec)) && ready
		}
	}
	return ready
}

// inRollOrder puts the leader last, so that leadership is handed over only once. A member that was rolled back goes first, so that a change
// that fails never reaches a second member.
func inRollOrder(cl *cluster.Cluster) []*cluster.Member {
	turn := func(x *cluster.Member) int {
		switch {
		case cl.RollbackOf(x) != nil:
			return -1
		case cl.Leads(x) && len(cl.Retuning(x)) > 0:
			return 1
		}
		return 0
	}
	members := slices.Clone(cl.Members)
	slices.SortStableFunc(members, func(a, b *cluster.Member) int { return cmp.Compare(turn(a), turn(b)) })
	return members
}

// rolloutState is how a member stands with the configuration in the files.
type rolloutState int

const (
	// unproven: the member runs, or last ran, with a new configuration that has not worked yet.
	unproven rolloutState = iota
	// unhindered: no failure of this member stands in the way of the rollout.
	unhindered
	// upgradeRolledBack: a watcher has rolled back a change of version. That may have touched the data dir, and each try costs a snapshot, so a person decides on the next try.
	upgradeRolledBack
	// coolingOff: a watcher has rolled the member back, and tries again after retryAfter.
	coolingOff
	// justRolledBack: this run has rolled the member back, or is about to.
	justRolledBack
	// retried: the member was rolled back earlier, and is the first to try the configuration again.
	retried
)

// rolloutStates is in order: the first row that applies gives the state. rollback is the member's record of having failed with what the files say.
var rolloutStates = []struct {
	state   rolloutState
	applies func(cl *cluster.Cluster, x *cluster.Member, rollback *world.Rollback) bool
}{
	{unproven, func(cl *cluster.Cluster, x *cluster.Member, _ *world.Rollback) bool {
		return cl.UnprovenConfig(x) != nil
	}},
	{unhindered, func(_ *cluster.Cluster, _ *cluster.Member, rollback *world.Rollback) bool { return rollback == nil }},
	{upgradeRolledBack, func(cl *cluster.Cluster, x *cluster.Member, _ *world.Rollback) bool {
		return cl.Options.Unattended != nil && cl.ChangesVersion(x)
	}},
	{coolingOff, func(cl *cluster.Cluster, _ *cluster.Member, rollback *world.Rollback) bool {
		return cl.Options.Unattended != nil && rollback.At.Add(retryAfter).After(cl.Observed.At)
	}},
	{justRolledBack, func(cl *cluster.Cluster, _ *cluster.Member, rollback *world.Rollback) bool {
		return rollback.At.IsZero() || cl.Options.Unattended == nil && !cl.Options.Began.IsZero() && rollback.At.After(cl.Options.Began)
	}},
}

func rolloutStateOf(cl *cluster.Cluster, x *cluster.Member) rolloutState {
	rollback := cl.RollbackOf(x)
	for _, row := range rolloutStates {
		if row.applies(cl, x, rollback) {
			return row.state
		}
	}
	return retried
}

// ChangeOneMember moves or restarts the next member that is not as the files say. grow adds a member, and is tried before a restart that would mean downtime.
func ChangeOneMember(plan *draft.Plan, grow func(*draft.Plan) bool) bool {
	if !plan.Check(rolloutProblem(plan.Cluster)) {
		return restorePeerURL(plan)
	}
	ready, members := checkEveryRestart(plan), inRollOrder(plan.Cluster)
	// Members that are down go first: the others can be restarted only once those are back.
	for _, condition := range []cluster.Condition{cluster.Stopped, cluster.Running} {
		for _, x := range members {
			switch {
			case x.Fate != cluster.Kept || x.Condition != condition || plan.Joining(x):
			case x.Moved() || len(plan.ChangesNeedingRestart(x)) > 0:
				if move(plan, x) {
					return true
				}
			case ready && roll(plan, x, grow):
				return true
			}
		}
	}
	return false
}

// roll restarts a member for a change of how it runs, such as a setting or a new version.
func roll(plan *draft.Plan, x *cluster.Member, grow func(*draft.Plan) bool) bool {
	changes := plan.Retuning(x)
	if len(changes) == 0 {
		return false
	}
	growsFirst := plan.Budget().RestartMeansDowntime() && plan.Writable() && !plan.InMaintenance[x.Node]
	return growsFirst && grow(plan) || checkDeclaredAddresses(plan, x) && RestartMember(plan, x, changes)
}

// rolloutProblem returns why no further member is restarted, or nil. A configuration that broke one member will probably break the next.
func rolloutProblem(cl *cluster.Cluster) *world.Problem {
	stops := func(s world.Step) bool {
		return (s.Action == world.EtcdRestart && !s.Join || StartsPendingConfig(s)) && !disproved(cl, s)
	}
	if f := cl.Failure(stops); f != nil {
		problem := cl.FailureProblem(f)
		if x := cl.MemberByID(f.Step.Member); x != nil && x.Serving && cl.RollbackOf(x) != nil && !x.Foreseen {
			problem.Remedy = x.Node + " serves as it ran before, and no other member is restarted. " + problem.Remedy
		}
		return &problem
	}
	for _, x := range cl.Members {
		if problem := memberStopsRollout(cl, x); problem != nil {
			return problem
		}
	}
	return nil
}

func memberStopsRollout(cl *cluster.Cluster, x *cluster.Member) *world.Problem {
	rolledBack := func(outlook string) *world.Problem {
		failed := "the member did not come back with the configuration in the files, so it was rolled back, and no other member is restarted"
		if x.Foreseen {
			failed = "the member did not come back with the configuration in the files, so it will be rolled back, and no other member is restarted"
		}
		return world.NewProblem(world.RollStopped, x.Node, failed+outlook,
			fmt.Sprintf("Find the cause in the log of %s (%s), and correct the files or the host. To try again, run %s.", x.Node, x.Log(), cl.Command("apply")))
	}
	switch rolloutStateOf(cl, x) {
	case unproven:
		if slices.ContainsFunc(cl.Members, func(o *cluster.Member) bool { return o != x && len(cl.Retuning(o)) > 0 }) {
			return world.NewProblem(world.RollStopped, x.Node, "this member has not proved its new configuration, so no other member is restarted", "Fix the problems that are reported for "+x.Node+".")
		}
	case upgradeRolledBack:
		return rolledBack("; a watcher does not try a change of version again")
	case coolingOff:
		retry := cl.RollbackOf(x).At.Add(retryAfter)
		cl.WakeAt(retry)
		return rolledBack("; the watcher tries again at " + cluster.Clock(retry))
	case justRolledBack:
		return rolledBack("")
	case unhindered, retried:
	}
	return nil
}
