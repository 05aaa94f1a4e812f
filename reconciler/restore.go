package reconciler

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/quorate/quorate/reconciler/internal/backup/archive"
	"github.com/quorate/quorate/reconciler/internal/backup/live"
	"github.com/quorate/quorate/reconciler/internal/backup/restore"
	"github.com/quorate/quorate/reconciler/internal/backup/salvage"
	"github.com/quorate/quorate/reconciler/internal/etcd"
	"github.com/quorate/quorate/reconciler/internal/state/memory"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/reconciler/report"
)

// Moment is a point in a cluster's history. Revision is 0 if Time names the point.
type Moment struct {
	Revision int64
	Time     time.Time
}

// RestoreOptions are the options of Restore. Of RunOptions it uses Timeout, Confirm and Progress.
type RestoreOptions struct {
	RunOptions
	Prefixes []string
	At       Moment
	// Overwrite also resets the keys that have changed since.
	Overwrite bool
}

func (o RestoreOptions) check(target string) error {
	for _, prefix := range o.Prefixes {
		if prefix == "" {
			return errors.New("a prefix is empty. Name the beginning of the keys to restore, such as /registry/secrets/prod/")
		}
		if strings.HasPrefix(prefix, memory.Prefix) {
			return fmt.Errorf("the keys under %s are Quorate's own, and are never restored. To write those keys again, run %s", memory.Prefix, world.Command("apply", target))
		}
	}
	if len(o.Prefixes) == 0 || o.At.Revision <= 0 && o.At.Time.IsZero() {
		return errors.New("a restore needs a prefix, and a time or a revision")
	}
	return nil
}

// Restore puts the keys under the prefixes back into the running cluster, as they were at the moment. It deletes no key, and a client that
// writes a key meanwhile wins. It takes no lock.
func (r *Reconciler) Restore(ctx context.Context, opts RestoreOptions) (outcome report.Outcome, err error) {
	if err := opts.check(r.target); err != nil {
		return outcome, err
	}
	// The reading and the writing each get the timeout, and the time for a person's answer does not count.
	answering := ctx
	err = r.onBackups(ctx, opts.Timeout, func(ctx context.Context, v backupView) error {
		plan := &outcome.Remaining
		*plan = report.Plan{Summary: r.summaryOf(v.obs, v.plan.View), Steps: []report.Step{}, Blocked: convert(v.plan.Blocked, problemOf), Warnings: []report.Problem{}}
		if v.live != nil && !v.plan.Writable {
			plan.Blocked = append(plan.Blocked, report.Problem{
				Code: string(world.Alarm), Message: "the cluster takes no writes, so no key can be restored", Remedy: "Run " + world.Command("status", r.target) + ", and follow the remedy that it shows.",
			})
		}
		if len(plan.Blocked) > 0 {
			return nil
		}
		scratch, remove, err := v.Scratch()
		if err != nil {
			return err
		}
		defer remove()
		work, err := restore.Open(scratch, *v.live, opts.Prefixes, opts.Overwrite)
		if err != nil {
			return err
		}
		defer work.Close()
		if plan.Restore, err = planRestore(ctx, v, work, scratch, opts); err != nil {
			return fmt.Errorf("nothing was restored: %w", err)
		}
		if kept := work.Changed; kept.Count > 0 && !opts.Overwrite {
			defer func() {
				plan.Warnings = append(plan.Warnings, keysKept(kept, "had changed since that revision", "To reset those keys too, add --overwrite."))
			}()
		}
		if work.Writes() == 0 {
			return nil
		}
		return r.writeKeys(answering, work, &outcome, opts)
	})
	return outcome, err
}

func planRestore(ctx context.Context, v backupView, work *restore.Work, scratch string, opts RestoreOptions) (*report.Restore, error) {
	plan, current := &report.Restore{Prefixes: opts.Prefixes, Overwrite: opts.Overwrite, Revision: opts.At.Revision}, v.obs.ServedRevision(v.live.ID)
	find := sync.OnceValues(func() ([]archive.Point, error) {
		all, owner, err := catalogs(ctx, v.Archive, &v.obs.Observed)
		if err != nil {
			return nil, err
		}
		return v.Find(ctx, all, owner, world.Moment(opts.At), current)
	})
	if plan.Revision == 0 {
		points, err := find()
		if err != nil {
			return nil, fmt.Errorf("%w. Only the change log records times, but a revision in --at needs no backup while etcd has the history. To find the revisions of deletions, run %s. "+
				"For a key that was overwritten, run `etcdctl get KEY -w fields`, give --at the key's ModRevision minus 1, and add --overwrite",
				err, v.Command("backup list", "--prefix", world.ShellWord(opts.Prefixes[0])))
		}
		plan.Revision = points[0].Revision
	}
	if opts.At.Revision > current {
		return nil, fmt.Errorf("the cluster has not reached revision %d, and is only at revision %d. A number in --at is a revision. Write a time as in 2026-01-31T14:00:00Z", plan.Revision, current)
	}
	err := work.AddFromHistory(ctx, plan.Revision)
	if live.IsCompacted(err) {
		var points []archive.Point
		if points, err = find(); err != nil {
			return nil, fmt.Errorf("etcd has compacted revision %d, and %w", plan.Revision, err)
		}
		points = world.Filter(points, func(p archive.Point) bool { return p.Revision == plan.Revision })
		plan.Source, err = addFromBackup(ctx, v.Archive, points, work, filepath.Join(scratch, "db"), reminder(world.BackupRead, eventsTo(opts.Progress)))
	}
	if err == nil {
		err = work.Compare(ctx)
	}
	plan.Missing, plan.Changed = report.Keys(work.Missing), report.Keys(work.Changed)
	plan.Unchanged, plan.LeaseEnded, plan.Added = work.Unchanged, work.LeaseEnded, work.Added
	return plan, err
}

// addFromBackup reads the first of the points that is sound, and returns its location.
func addFromBackup(ctx context.Context, a archive.Archive, points []archive.Point, work *restore.Work, db string, progress func(string)) (location string, first error) {
	defer func() { _ = os.Remove(db) }()
	for _, p := range points {
		_, err := a.Rebuild(ctx, p, db, progress)
		if err == nil {
			return p.Location(), salvage.EachKey(ctx, db, work.Wants, work.Add, progress)
		}
		first = cmp.Or(first, err)
	}
	return "", first
}

func (r *Reconciler) writeKeys(ctx context.Context, work *restore.Work, outcome *report.Outcome, opts RestoreOptions) error {
	plan := &outcome.Remaining
	reason := fmt.Sprintf("write %s under %s as of revision %d", world.Count(work.Writes(), "key"), strings.Join(opts.Prefixes, ", "), plan.Restore.Revision)
	if opts.Confirm != nil {
		shown := *plan
		shown.Steps = []report.Step{{Action: string(world.KeysRestore), Reason: reason, Disruptive: work.Writes() > work.Missing.Count}}
		if err := opts.Confirm(shown); err != nil {
			return err
		}
	}
	ctx, cancel := withTimeout(ctx, opts.Timeout)
	defer cancel()
	journal := r.journal("restore")
	t := beginTask(world.KeysRestore, reason, journal.recording(opts.Progress))
	result, err := work.Write(ctx, t.advance)
	if err != nil {
		err = fmt.Errorf("at least %d of %s were written, and then the restore failed: %s. Run the command again to write the rest", result.Written, world.Count(work.Writes(), "key"), etcd.Explain(err))
	}
	t.end(err, fmt.Sprintf("written: %d; changed by a client meanwhile: %d; left out because the lease has ended: %d", result.Written, result.Overtaken.Count, work.LeaseEnded+result.LeaseEnded))
	if plan.Warnings = append(plan.Warnings, journal.warnings()...); result.Overtaken.Count > 0 {
		plan.Warnings = append(plan.Warnings, keysKept(result.Overtaken, "had been written or deleted by a client since the plan", "If the client's changes are right, nothing needs doing. Otherwise run the command again."))
	}
	if err == nil {
		outcome.Done = 1
	}
	return err
}

func keysKept(keys restore.Keys, why, remedy string) report.Problem {
	const named = 5
	return report.Problem{
		Code: string(world.KeysKept), Remedy: remedy,
		Message: fmt.Sprintf("keys that %s were left as they are: %d, such as %.500s", why, keys.Count, strings.Join(keys.Names[:min(named, len(keys.Names))], ", ")),
	}
}
