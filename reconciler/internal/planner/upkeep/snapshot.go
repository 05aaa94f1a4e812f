// Package upkeep decides on snapshots and defragmentations, and compares the members' data.
package upkeep

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/quorate/quorate/reconciler/internal/planner/cluster"
	"github.com/quorate/quorate/reconciler/internal/planner/draft"
	"github.com/quorate/quorate/reconciler/internal/planner/preflight"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

const (
	// clockSlack is how far ahead a snapshot may be dated and still be believed.
	clockSlack = 5 * time.Second
	// leastGrace is the least time that a scheduled snapshot is given before it is overdue.
	leastGrace = time.Minute
)

// SnapshotRemedy says what mends a snapshot that failed for that cause.
func SnapshotRemedy(cause string) string {
	switch {
	case strings.HasPrefix(cause, "cannot write to "):
		return "Make room in the backup folder or fix its permissions, or set backup.dir to another folder."
	case strings.Contains(cause, "permission denied"):
		return "Give etcd's root role to the user in etcd.auth, or to the user that the client certificate names."
	}
	return "Check the members' logs, the connections to their client ports, and the backup folder's mount."
}

// SnapshotFirst reports whether a change that must follow a snapshot can be added now. If this run has taken no snapshot, it adds that step,
// and the change waits for it. doing completes "before ...", and node is the node of the change.
func SnapshotFirst(plan *draft.Plan, doing, node string) bool {
	backups := plan.Observed.Backups
	if backups == nil {
		return true
	}
	if s := newestSnapshot(plan.Cluster); s != nil && !plan.Options.Began.IsZero() && !s.TakenAt.Before(plan.Options.Began) && !postdated(plan.Cluster, s) {
		return true
	}
	if plan.SnapshotRound != 0 {
		return plan.SnapshotRound < plan.Round
	}
	switch f := snapshotFailure(plan.Cluster); {
	case !plan.Check(changeProblem(plan.Cluster, node)):
	case f != nil:
		plan.Block(world.SnapshotFailed, node, fmt.Sprintf("a snapshot must be taken before %s, and the snapshot failed: %s", doing, f.Cause), snapshotRetry(plan.Cluster, f))
	case backups.Unknown != "":
		plan.Block(world.SnapshotFailed, node, fmt.Sprintf("a snapshot must be taken before %s, and %s cannot be listed: %s", doing, backups.Dir, backups.Unknown), cluster.MendBackupDir)
	default:
		AddSnapshot(plan, "before "+doing, true)
	}
	return false
}

// changeProblem returns why a removal or a restart on the node would not be added, or nil.
// A watcher that took snapshots for a change that is refused would take a snapshot in every round.
func changeProblem(cl *cluster.Cluster, node string) *world.Problem {
	for _, action := range []world.Action{world.MemberRemove, world.EtcdRestart} {
		if f := cl.Failure(func(s world.Step) bool { return s.Action == action && s.Node == node }); f != nil {
			return new(cl.FailureProblem(f))
		}
		if problem := cl.Withheld(action, node); problem != nil {
			return problem
		}
	}
	return nil
}

// AddSnapshot adds a snapshot without Plan.Add, because a snapshot touches no node, and neither waits for another lane nor holds a lane up.
func AddSnapshot(plan *draft.Plan, why string, beforeChange bool) {
	dir := world.BackupDir(plan.Config, plan.Observed.StateDir)
	request := &world.SnapshotRequest{Keep: plan.Config.Backup.Keep, BeforeChange: beforeChange, V2Data: plan.V2Data()}
	request.Poll = world.Poll{Majority: world.Quorum(len(plan.Voters())), Doubts: map[world.MemberID]string{}}
	for _, x := range snapshotSources(plan.Cluster) {
		request.Poll.Voters, request.Poll.Doubts[x.ID] = append(request.Poll.Voters, *x.Answer), doubtOf(plan.Cluster, x)
	}
	// While it is in doubt whose data is right, the older snapshots may be the only good ones.
	if plan.Alarmed(cluster.AlarmCorrupt) {
		request.Keep = 0
	}
	plan.Steps = append(plan.Steps, world.Step{
		Action: world.SnapshotSave, Cluster: plan.Identity.ID, Due: !plan.Predicted,
		Reason: fmt.Sprintf("%s, to %s", why, dir), Payload: request,
	})
	plan.SnapshotRound = plan.Round
}

// snapshotSources orders the members to take a snapshot from. It spares the leader the load, and comes last to a member that is suspect or may
// be switched off. A retired member is suspect too, since retiring it is the remedy for data that differs.
func snapshotSources(cl *cluster.Cluster) []*cluster.Member {
	rank := func(x *cluster.Member) int {
		switch {
		case cl.DivergedAt(x.ID) != nil, !x.SendsSnapshots():
			return 5
		case cl.IsSuspect(x):
			return 4
		case x.Fate == cluster.Retired, x.OpenFiles() != nil:
			return 3
		case cl.InMaintenance[x.Node]:
			return 2
		case x.ID == x.Answer.Leader:
			return 1
		}
		return 0
	}
	serving := world.Filter(cl.ServingVoters(), func(x *cluster.Member) bool { return x.Answer != nil })
	slices.SortStableFunc(serving, func(a, b *cluster.Member) int { return rank(a) - rank(b) })
	return serving
}

func newestSnapshot(cl *cluster.Cluster) *world.Snapshot {
	if own := cl.OwnSnapshots(); len(own) > 0 {
		return &own[0]
	}
	return nil
}

// postdated is true after the clock was turned back, when the snapshot's age is not known.
func postdated(cl *cluster.Cluster, s *world.Snapshot) bool {
	return s.TakenAt.After(cl.Observed.At.Add(clockSlack))
}

func snapshotFailure(cl *cluster.Cluster) *cluster.Failure {
	return cl.Failure(func(s world.Step) bool { return s.Action == world.SnapshotSave })
}

func snapshotRetry(cl *cluster.Cluster, f *cluster.Failure) string {
	if f.Retry.IsZero() {
		return SnapshotRemedy(f.Cause) + " Then run the command again."
	}
	cl.WakeAt(f.Retry)
	return SnapshotRemedy(f.Cause) + " The watcher tries again by itself."
}

// KeepSchedule has a watcher take the snapshot that is due, and says what is amiss with the folder. It must run before any prediction.
func KeepSchedule(plan *draft.Plan) {
	backups, every := plan.Observed.Backups, plan.Config.Backup.Every
	if backups == nil || plan.Identity == nil {
		return
	}
	if backups.Unknown != "" {
		plan.Warn(world.SnapshotsUnknown, "", fmt.Sprintf("no snapshot can be taken or found, since %s cannot be listed: %s", backups.Dir, backups.Unknown), cluster.MendBackupDir)
		return
	}
	for _, fault := range backups.Unusable {
		plan.Warn(world.SnapshotUnusable, "", "a snapshot is neither counted nor ever deleted, since "+fault, fmt.Sprintf("Move the snapshot and its description out of %s, or delete both.", backups.Dir))
	}
	warnOfVerdicts(plan)
	if every == 0 {
		return
	}
	WarnOfUnsavedV2(plan)
	newest := newestSnapshot(plan.Cluster)
	warnIfOverdue(plan, newest)
	switch f := snapshotFailure(plan.Cluster); {
	case plan.Options.Unattended == nil || !plan.Quorum:
	case newest != nil && !postdated(plan.Cluster, newest) && newest.TakenAt.Add(every).After(plan.Observed.At):
		plan.WakeAt(newest.TakenAt.Add(every))
	case f != nil:
		plan.Warn(world.SnapshotFailed, "", "the scheduled snapshot failed: "+f.Cause, snapshotRetry(plan.Cluster, f))
	default:
		AddSnapshot(plan, fmt.Sprintf("a snapshot is due every %s (backup.every)", every), false)
	}
}

// SnapshotOverdueAfter is the age at which the newest snapshot is reported, or 0 without a schedule.
func SnapshotOverdueAfter(backup schema.Backup) time.Duration {
	if backup.Every == 0 {
		return 0
	}
	return backup.Every + max(backup.Every, leastGrace)
}

// warnIfOverdue reports a missed snapshot. It names no age, so that a watcher's warning does not change in every round.
func warnIfOverdue(plan *draft.Plan, newest *world.Snapshot) {
	var state string
	switch {
	// The cluster that a recovery makes can have no snapshot yet, and the recovery's plan lists those of the old cluster.
	case plan.Options.Recovering:
		return
	case newest == nil && plan.Options.Unattended != nil && plan.Quorum && !plan.Observed.Control.Pause.On:
		return
	case newest == nil:
		state = plan.Observed.Backups.Dir + " has no snapshot of this cluster"
	case postdated(plan.Cluster, newest):
		state = fmt.Sprintf("the newest snapshot is dated %s, ahead of the clock, so its age is not known", newest.TakenAt.Format(time.RFC3339))
	case plan.Observed.At.Sub(newest.TakenAt) > SnapshotOverdueAfter(plan.Config.Backup):
		state = "the newest snapshot is from " + newest.TakenAt.Format(time.RFC3339)
	default:
		return
	}
	plan.Warn(world.SnapshotOverdue, "", fmt.Sprintf("a snapshot is due every %s, and %s", plan.Config.Backup.Every, state),
		fmt.Sprintf("Only the active watcher takes scheduled snapshots. Check that a watcher runs, is not paused, and writes to %s. To take a snapshot now, run %s.", plan.Observed.Backups.Dir, plan.Command("snapshot")))
}

// SaveOpenData reports the members whose files were deleted, and takes one snapshot for their sake. It must run before any prediction.
func SaveOpenData(plan *draft.Plan) {
	affected := world.Filter(plan.Members, func(x *cluster.Member) bool { return x.OpenFiles() != nil })
	for _, x := range affected {
		// Without a quorum, explain.Members reports the member whose wiped data dir matters most.
		if plan.Quorum || plan.Holds(x.DataDir, x) {
			plan.Warnings = append(plan.Warnings, preflight.OpenDataProblem(plan.Cluster, x))
		}
	}
	if len(affected) == 0 || !plan.Quorum {
		return
	}
	since := plan.Options.Began
	if plan.Options.Unattended != nil {
		concern := cluster.Concern{Kind: cluster.NodeBroken, Subject: affected[0].Node}
		plan.WaitFor(concern, 0)
		since = plan.Concerns[concern]
	}
	newest := newestSnapshot(plan.Cluster)
	taken := newest != nil && !since.IsZero() && !newest.TakenAt.Before(since) && !postdated(plan.Cluster, newest)
	// If no snapshot can be taken, the repair goes ahead without it, since the repair is what makes the data safe.
	possible := plan.Observed.Backups != nil && plan.Observed.Backups.Unknown == "" && snapshotFailure(plan.Cluster) == nil && slices.ContainsFunc(plan.ServingVoters(), (*cluster.Member).SendsSnapshots)
	if possible && !taken && plan.SnapshotRound == 0 {
		AddSnapshot(plan, fmt.Sprintf("since files were deleted under the etcd of %s", cluster.Nodes(affected)), true)
	}
}

// WarnOfUnsavedV2 tells whoever relies on snapshots that they lack the v2 store.
func WarnOfUnsavedV2(plan *draft.Plan) {
	if plan.V2Data() == world.V2Present {
		plan.Warn(world.V2NotSaved, "", "the cluster has data in etcd's v2 store, which no snapshot holds, so the snapshots are not whole backups",
			"Move the clients and their keys to the v3 API. Until then only the members' data dirs have those keys, so export them through the v2 API as well.")
	}
}
