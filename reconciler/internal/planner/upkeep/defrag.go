package upkeep

import (
	"fmt"
	"slices"
	"time"

	"github.com/quorate/quorate/reconciler/internal/planner/budget"
	"github.com/quorate/quorate/reconciler/internal/planner/cluster"
	"github.com/quorate/quorate/reconciler/internal/planner/draft"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// wasteful reports whether the member has reached the thresholds. What its last defragmentation could not give back does not count.
func wasteful(cl *cluster.Cluster, x *cluster.Member) bool {
	limits, a := cl.Config.Defrag, x.Answer
	// etcd 3.3 and older do not say how much is in use.
	if limits == nil || a == nil || a.DBInUse == 0 || x.Learner || x.Defragmented {
		return false
	}
	gain := a.DBSize - a.DBInUse - cl.LastDefrag(x).Left
	// A database that has filled its quota is worth a defragmentation, however small it is.
	large := a.DBSize >= limits.MinSize || cl.Alarmed(cluster.AlarmNoSpace)
	return large && (wasteIsHidden(cl, x) || gain >= cluster.LeastGain && gain*100 >= a.DBSize*int64(limits.MinWastePercent))
}

// wasteIsHidden gives each member one defragmentation in a person's run under NOSPACE. etcd counts a page as free only some writes after a
// compaction, and it refuses writes now. A watcher does not do this, since it would do it again and again.
func wasteIsHidden(cl *cluster.Cluster, x *cluster.Member) bool {
	return cl.Alarmed(cluster.AlarmNoSpace) && cl.Options.Unattended == nil && (cl.Options.Began.IsZero() || cl.LastDefrag(x).Ended.Before(cl.Options.Began))
}

// defragCandidates are in the order of their turns, the leader last.
func defragCandidates(cl *cluster.Cluster) []*cluster.Member {
	due := world.Filter(cl.Members, func(x *cluster.Member) bool {
		return x.Fate == cluster.Kept && x.Serving && wasteful(cl, x) && (cl.Options.MayDefrag == nil || cl.Options.MayDefrag(x.ID))
	})
	leads := func(x *cluster.Member) bool { return x.ID == x.Answer.Leader }
	return append(world.Filter(due, func(x *cluster.Member) bool { return !leads(x) }), world.Filter(due, leads)...)
}

// Defragment takes one member's turn. It comes after every other change of the membership lane.
func Defragment(plan *draft.Plan) bool {
	for _, x := range defragCandidates(plan.Cluster) {
		c, held := defragTurn(plan, x)
		if held != nil {
			continue
		}
		step := world.Step{
			Action: world.MemberDefrag, Node: x.Node, Member: x.ID,
			Reason: describeWaste(plan.Cluster, x), Proof: plan.Proof(x, 1),
			Payload: &world.Defragmentation{StateDir: plan.Observed.StateDir, Member: world.Witness{ID: x.ID, URL: x.Answer.URL}},
		}
		if c.Downtime() {
			step.Reason += draft.DowntimeNote(plan.Cluster)
		}
		if plan.Add(draft.Cleared(plan.Cluster, step, c)) {
			x.PredictDefragmented()
			return true
		}
	}
	return false
}

func describeWaste(cl *cluster.Cluster, x *cluster.Member) string {
	a := x.Answer
	if wasteIsHidden(cl, x) {
		return fmt.Sprintf("under NOSPACE, to give back any space that compactions have freed in the database of %s", world.Bytes(a.DBSize))
	}
	return fmt.Sprintf("%d%% of the database of %s is not in use", (a.DBSize-a.DBInUse)*100/a.DBSize, world.Bytes(a.DBSize))
}

// defragTurn returns the gate's consent to the member's defragmentation, or else why this is not the time for it.
func defragTurn(plan *draft.Plan, x *cluster.Member) (draft.Clearance, *world.Problem) {
	const afterwards = "Fix that problem first. Quorate then defragments the member."
	backups, watcher := plan.Observed.Backups, plan.Options.Unattended != nil
	c, refusal := plan.Ask(draft.Disruption(budget.Defragment, x))
	var why, remedy string
	switch failure, began := plan.Failure(func(s world.Step) bool { return s.Lane() == world.LaneMembership }), plan.LastDefrag(x).Began; {
	case plan.Alarmed(cluster.AlarmCorrupt):
		why, remedy = "etcd has a CORRUPT alarm", afterwards
	case refusal != nil:
		why, remedy = refusal.Message, refusal.Remedy
	case failure != nil:
		why, remedy = fmt.Sprintf("%s failed on %s", failure.Step.Action, failure.Step.Node), afterwards
	case backups != nil && backups.DefragsUnknown != "":
		why, remedy = backups.DefragsUnknown, "Delete that file, unless a newer Quorate is in use here."
	case backups != nil && backups.Writing || plan.SnapshotRound == plan.Round || watcher && plan.SnapshotRound != 0:
		// etcd would wait for the snapshot to end, and serve nothing meanwhile.
		why, remedy = "a snapshot is being taken", fmt.Sprintf("You need to do nothing. A watcher, or the next apply, defragments %s afterwards.", x.Node)
	case watcher && plan.Observed.At.Sub(began).Abs() < cluster.DefragRest:
		why, remedy = "its last defragmentation began at "+began.Format(time.RFC3339)+", and a watcher defragments a member once an hour at most", fmt.Sprintf("To defragment %s now, run %s.", x.Node, plan.Command("apply"))
	default:
		return c, nil
	}
	return c, &world.Problem{Message: why, Remedy: remedy}
}

// ExplainDefrags reports the failures, and warns of what is due and held. Wasted space alone blocks nothing.
func ExplainDefrags(plan *draft.Plan) {
	if f := plan.Failure(func(s world.Step) bool { return s.Action == world.MemberDefrag }); f != nil {
		plan.Report(plan.FailureProblem(f))
	}
	for _, x := range defragCandidates(plan.Cluster) {
		if slices.ContainsFunc(plan.Blocked, func(p world.Problem) bool { return p.Node == x.Node && p.Code == world.StepFailed }) {
			continue
		}
		if _, held := defragTurn(plan, x); held != nil {
			plan.Warn(world.DefragHeld, x.Node, "this member is due to be defragmented, but "+held.Message, held.Remedy)
		}
	}
}
