package reconciler

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/quorate/quorate/reconciler/internal/backup/snapshot"
	"github.com/quorate/quorate/reconciler/internal/execute"
	"github.com/quorate/quorate/reconciler/internal/observe"
	"github.com/quorate/quorate/reconciler/internal/planner/cluster"
	"github.com/quorate/quorate/reconciler/internal/planner/upkeep"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/reconciler/report"
)

const (
	// snapshotLook bounds the observation before a snapshot, so that a silent host cannot delay the snapshot for long.
	snapshotLook = 20 * time.Second
	// snapshotStall ends a snapshot that has stopped advancing.
	snapshotStall = 2 * time.Minute
)

// Snapshot takes a snapshot, verifies it, copies it to the bucket, and deletes the backups that are no longer kept. Of opts it uses Timeout and Progress.
//
// It only reads from the cluster, so it takes no lock and runs beside a watcher or any other command.
func (r *Reconciler) Snapshot(ctx context.Context, opts RunOptions) (outcome report.SnapshotOutcome, err error) {
	err = r.onBackups(ctx, opts.Timeout, func(ctx context.Context, v backupView) error {
		outcome = report.SnapshotOutcome{Summary: r.summaryOf(v.obs, v.plan.View), Blocked: convert(v.plan.Blocked, problemOf), Warnings: append(r.warningsOf(v.plan), r.keyMismatch()...)}
		if v.live == nil {
			return nil
		}
		journal := r.journal("snapshot")
		defer func() { outcome.Warnings = slices.Concat(outcome.Warnings, r.failedRetentions(), journal.warnings()) }()
		saved, err := takeSnapshot(ctx, v, v.plan.Steps[0], journal.recording(opts.Progress))
		if err != nil {
			return err
		}
		outcome.Snapshot = snapshotFileOf(saved, time.Now())
		outcome.Warnings = append(outcome.Warnings, convert(upkeep.SnapshotWarnings(saved, v.plan.View, r.target), problemOf)...)
		if v.Bucket != nil {
			outcome.Snapshot.Uploaded, err = upload(ctx, v, saved, journal.recording(opts.Progress))
		}
		return err
	})
	return outcome, err
}

// takeSnapshot carries the step out with a deadline and reports of progress, as the engine would.
func takeSnapshot(ctx context.Context, v backupView, step world.Step, progress func(report.Record)) (world.Snapshot, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stall := time.AfterFunc(snapshotStall, func() { cancel(fmt.Errorf("no progress for %s", snapshotStall)) })
	defer stall.Stop()
	t := beginTask(step.Action, step.Reason, progress)
	saved, err := execute.Executor{Etcd: v.live.Client, Archive: v.Archive, Advance: func(text string) {
		stall.Reset(snapshotStall)
		t.advance(text)
	}}.SaveSnapshot(ctx, step)
	switch {
	case err == nil:
		t.end(nil, "")
		return saved, nil
	case ctx.Err() != nil:
		t.end(context.Cause(ctx), "")
		return saved, fmt.Errorf("no snapshot was saved to %s, and no backup was deleted: %w", v.Dir, context.Cause(ctx))
	}
	t.end(err, "")
	return saved, fmt.Errorf("no snapshot was saved, and no backup was deleted: %w. %s", err, upkeep.SnapshotRemedy(err.Error()))
}

// upload returns the location that the saved snapshot has in the bucket.
func upload(ctx context.Context, v backupView, saved world.Snapshot, progress func(report.Record)) (location string, err error) {
	bucket := v.Bucket.Locate("")
	t := beginTask(world.BackupUpload, "copy the snapshot to "+bucket, progress)
	has, err := snapshot.Read(ctx, v.Bucket, v.Name)
	var copies []snapshot.Entry
	if err == nil {
		copies, err = v.Upload(ctx, has, saved.Cluster, v.request().Keep, t.advance)
	}
	if err == nil {
		err = v.KeepIssuerKey(ctx, v.Bucket)
	}
	if t.end(err, ""); err != nil {
		return "", fmt.Errorf("the snapshot is saved as %s, but it is not in the bucket: %w. %s Quorate then copies this snapshot to the bucket along with the next snapshot, or sooner if a watcher runs", saved.Path, err, cluster.MendStore(bucket))
	}
	// A watcher may have been quicker.
	for _, e := range slices.Concat(copies, has.Entries) {
		if e.TakenAt.Equal(saved.TakenAt) {
			return e.Path, nil
		}
	}
	return "", nil
}

func snapshotFileOf(s world.Snapshot, now time.Time) *report.SnapshotFile {
	return &report.SnapshotFile{
		Path: s.Path, TakenAt: s.TakenAt, AgeSeconds: now.Sub(s.TakenAt).Round(time.Second).Seconds(),
		Version: s.Version, Revision: s.Revision, Size: s.Size,
		Verdict: string(cmp.Or(s.Verdict, world.SnapshotNotCompared)), Finding: s.Finding, BeforeChange: s.BeforeChange,
		LacksV2Data: s.V2Data == world.V2Present,
	}
}

func (r *Reconciler) backupOf(obs *observe.Observation, v cluster.View) *report.Backup {
	if obs.Backups == nil || v.Cluster == 0 {
		return nil
	}
	backup := &report.Backup{Dir: obs.Backups.Dir, Count: len(v.Snapshots), OverdueSeconds: upkeep.SnapshotOverdueAfter(r.config.Backup).Seconds()}
	for _, s := range obs.Backups.Snapshots {
		if s.Cluster != v.Cluster && obs.Memory.Cluster.Owns(s.Cluster) {
			backup.Earlier++
		}
	}
	if len(v.Snapshots) > 0 {
		backup.Newest = snapshotFileOf(v.Snapshots[0], obs.At)
	}
	return backup
}
