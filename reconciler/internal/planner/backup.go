package planner

import (
	"fmt"
	"slices"
	"strings"
	"time"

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
		return "Make room in that folder or mend its permissions, or name another as backup.dir."
	case strings.Contains(cause, "permission denied"):
		return "Give the user in etcd.auth, or that of the client certificate, etcd's root role."
	}
	return "Check the members' logs, the way to their client ports, and the folder's mount."
}

// Snapshot plans one snapshot, and nothing else.
func Snapshot(cfg *schema.Config, obs *world.Observed, opts Options) (Result, error) {
	m := newModel(cfg, obs, opts)
	res := m.result()
	switch {
	case len(m.frozen) > 0:
		m.blocked = m.frozen
	case m.identity == nil:
		m.block(world.ClusterMissing, "", "no cluster was found to take a snapshot of", fmt.Sprintf("See what %s reports.", m.command("status")))
	case !m.quorum:
		m.block(world.QuorumLost, "", "no member serves a read, so none is known to be current", fmt.Sprintf("See what %s reports.", m.command("status")))
	default:
		m.addSnapshot("as asked")
		if m.alarmed(corrupt) {
			m.warn(world.Alarm, "", "a CORRUPT alarm stands, so this snapshot may have the wrong data, and no older one is deleted",
				fmt.Sprintf("Follow the remedy in %s, then take another.", m.command("status")))
		}
	}
	res.Plan = m.plan()
	return res, nil
}

// snapshotFirst reports whether a change that must follow a snapshot can be added now. If this run has taken none, it
// adds that step, for the change to wait for. doing completes "before ...", and node is the change's.
func (m *model) snapshotFirst(doing, node string) bool {
	backups := m.obs.Backups
	if backups == nil {
		return true
	}
	if s := m.newestSnapshot(); s != nil && !m.opts.Began.IsZero() && !s.TakenAt.Before(m.opts.Began) && !m.postdated(s) {
		return true
	}
	if m.snapshotRound != 0 {
		return m.snapshotRound < m.round
	}
	switch f := m.snapshotFailure(); {
	case !m.couldFollowSnapshot(node):
	case f != nil:
		m.block(world.SnapshotFailed, node, fmt.Sprintf("a snapshot must be taken before %s, and that failed: %s", doing, f.Cause), m.snapshotRetry(f))
	case backups.Unknown != "":
		m.block(world.SnapshotFailed, node, fmt.Sprintf("a snapshot must be taken before %s, and %s cannot be listed: %s", doing, backups.Dir, backups.Unknown), mendBackupDir)
	default:
		m.addSnapshot("before " + doing)
	}
	return false
}

// couldFollowSnapshot reports whether the node's change would be added, and says why not. A watcher that took
// snapshots for a change that is refused would take one every turn, and rotate out all the older ones.
func (m *model) couldFollowSnapshot(node string) bool {
	for _, action := range []world.Action{world.MemberRemove, world.EtcdRestart} {
		if f := m.failure(func(s world.Step) bool { return s.Action == action && s.Node == node }); f != nil {
			m.report(m.failed(f))
			return false
		}
		if !m.allows(action, node) {
			return false
		}
	}
	return true
}

const mendBackupDir = "Mend that folder or its mount, or name another as backup.dir."

// addSnapshot bypasses add: a snapshot touches no node, and neither waits for another lane nor holds one up.
func (m *model) addSnapshot(why string) {
	dir := world.BackupDir(m.cfg, m.obs.StateDir)
	upkeep := &world.Upkeep{Dir: dir, Name: m.cfg.Cluster.Name, Keep: m.cfg.Backup.Keep, Members: m.snapshotSources()}
	// While it is in doubt whose data is right, the older snapshots may be the only good ones.
	if m.alarmed(corrupt) {
		upkeep.Keep = 0
	}
	m.steps = append(m.steps, world.Step{
		Action: world.SnapshotSave, Lane: world.LaneBackup, Cluster: m.identity.ID, Long: true, Due: !m.predicted,
		Reason: fmt.Sprintf("%s, to %s", why, dir), Upkeep: upkeep,
	})
	m.snapshotRound = m.round
}

// snapshotSources spares the leader the load, and comes last to a member that is suspect or may be switched off.
// One that is retired is suspect too, since that is the remedy for data that differs.
func (m *model) snapshotSources() []world.Witness {
	rank := func(x *member) int {
		switch {
		case m.suspect(x):
			return 4
		case x.fate == retired:
			return 3
		case m.inMaintenance[x.node]:
			return 2
		case x.ID == x.answer.Leader:
			return 1
		}
		return 0
	}
	serving := filter(m.servingVoters(), func(x *member) bool { return x.answer != nil })
	slices.SortStableFunc(serving, func(a, b *member) int { return rank(a) - rank(b) })
	sources := make([]world.Witness, len(serving))
	for i, x := range serving {
		sources[i] = world.Witness{ID: x.ID, URL: x.answer.URL}
	}
	return sources
}

// ownSnapshots leaves out those of predecessors, and of other clusters with this name.
func (m *model) ownSnapshots() []world.Snapshot {
	if m.obs.Backups == nil || m.identity == nil {
		return nil
	}
	return filter(m.obs.Backups.Snapshots, func(s world.Snapshot) bool {
		return s.Cluster == m.identity.ID && (s.UID == "" || s.UID == m.identity.UID)
	})
}

func (m *model) newestSnapshot() *world.Snapshot {
	if own := m.ownSnapshots(); len(own) > 0 {
		return &own[0]
	}
	return nil
}

// postdated is true after the clock was set back, when the snapshot's age is not known.
func (m *model) postdated(s *world.Snapshot) bool { return s.TakenAt.After(m.obs.At.Add(clockSlack)) }

func (m *model) snapshotFailure() *Failure {
	return m.failure(func(s world.Step) bool { return s.Action == world.SnapshotSave })
}

func (m *model) snapshotRetry(f *Failure) string {
	if f.Retry.IsZero() {
		return SnapshotRemedy(f.Cause) + " Then run the command again."
	}
	m.wakeAt(f.Retry)
	return SnapshotRemedy(f.Cause) + " watch tries again by itself."
}

// keepSchedule has a watcher take the snapshot that is due, and says what is amiss with the folder. It must run before any prediction.
func (m *model) keepSchedule() {
	backups, every := m.obs.Backups, m.cfg.Backup.Every
	if backups == nil || m.identity == nil {
		return
	}
	if backups.Unknown != "" {
		m.warn(world.SnapshotsUnknown, "", fmt.Sprintf("no snapshot can be taken or found, since %s cannot be listed: %s", backups.Dir, backups.Unknown), mendBackupDir)
		return
	}
	for _, fault := range backups.Unusable {
		m.warn(world.SnapshotUnusable, "", "a snapshot is neither counted nor ever deleted, since "+fault, "Move it and its description out of the folder, or delete both.")
	}
	if every == 0 {
		return
	}
	newest := m.newestSnapshot()
	m.warnIfOverdue(newest)
	switch f := m.snapshotFailure(); {
	case m.opts.Unattended == nil || !m.quorum:
	case newest != nil && !m.postdated(newest) && newest.TakenAt.Add(every).After(m.obs.At):
		m.wakeAt(newest.TakenAt.Add(every))
	case f != nil:
		m.warn(world.SnapshotFailed, "", "the scheduled snapshot failed: "+f.Cause, m.snapshotRetry(f))
	default:
		m.addSnapshot(fmt.Sprintf("one is due every %s (backup.every)", every))
	}
}

// SnapshotOverdueAfter is the age at which the newest snapshot is reported, or 0 without a schedule.
func SnapshotOverdueAfter(backup schema.Backup) time.Duration {
	if backup.Every == 0 {
		return 0
	}
	return backup.Every + max(backup.Every, leastGrace)
}

// warnIfOverdue names no age, so that a watcher has the same to say from turn to turn.
func (m *model) warnIfOverdue(newest *world.Snapshot) {
	var state string
	switch {
	case newest == nil && m.opts.Unattended != nil && m.quorum && !m.obs.Control.Pause.On:
		return
	case newest == nil:
		state = m.obs.Backups.Dir + " has none of this cluster"
	case m.postdated(newest):
		state = fmt.Sprintf("the newest is dated %s, ahead of the clock, so its age is not known", newest.TakenAt.Format(time.RFC3339))
	case m.obs.At.Sub(newest.TakenAt) > SnapshotOverdueAfter(m.cfg.Backup):
		state = "the newest is from " + newest.TakenAt.Format(time.RFC3339)
	default:
		return
	}
	m.warn(world.SnapshotOverdue, "", fmt.Sprintf("a snapshot is due every %s, and %s", m.cfg.Backup.Every, state),
		fmt.Sprintf("Only the active watcher keeps the schedule: check that one runs, is not paused, and writes to this folder. To take one now, run %s.", m.command("snapshot")))
}
