package archive

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/quorate/quorate/reconciler/internal/backup/changelog"
	"github.com/quorate/quorate/reconciler/internal/backup/snapshot"
	"github.com/quorate/quorate/reconciler/internal/backup/store"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

// Settle follows a new snapshot in the folder. It adds the issuer's key, and deletes what is no longer kept. With a keep of 0 it deletes nothing.
func (a Archive) Settle(ctx context.Context, saved snapshot.Entry, keep int) error {
	a.prune(ctx, a.local(), saved, keep, time.Now())
	return a.KeepIssuerKey(ctx, a.local())
}

// Upload copies to the bucket the cluster's snapshots that are newer than those there, and returns the copies. has is the bucket's listing.
func (a Archive) Upload(ctx context.Context, has snapshot.Listing, cluster world.ClusterID, keep int, progress func(string)) (copies []snapshot.Entry, err error) {
	here, err := snapshot.Read(ctx, a.local(), a.Name)
	if err != nil {
		return nil, err
	}
	own := func(e snapshot.Entry) bool { return e.Cluster == cluster }
	there := world.Filter(has.Entries, own)
	for i, e := range world.Filter(here.Entries, own) {
		// A bucket that has none gets only the newest.
		due := i == 0
		if len(there) > 0 {
			due = !hasCopy(there, e) && (e.TakenAt.After(there[0].TakenAt) || i == 0 && e.Revision > there[0].Revision)
		}
		if !due {
			continue
		}
		copied, err := e.CopyTo(ctx, a.Bucket, a.Keys(), progress)
		if err != nil {
			return copies, err
		}
		copies = append(copies, copied)
	}
	if len(copies) > 0 && keep > 0 {
		a.prune(ctx, a.Bucket, copies[0], keep, time.Now())
		a.dropUploaded(ctx, slices.Concat(copies[1:], there), copies[0])
	}
	return copies, nil
}

func hasCopy(entries []snapshot.Entry, e snapshot.Entry) bool {
	return slices.ContainsFunc(entries, func(other snapshot.Entry) bool { return other.Stem() == e.Stem() })
}

// dropUploaded leaves only the newest snapshot in a folder that the files have not asked for, of those that have reached the bucket.
func (a Archive) dropUploaded(ctx context.Context, uploaded []snapshot.Entry, newest snapshot.Entry) {
	if !a.bucketOnly() {
		return
	}
	c := a.Read(ctx, Whole, a.local())[0]
	needed, failed := a.trimLogs(ctx, c, newest, time.Now())
	for _, e := range c.Entries {
		if hasCopy(uploaded, e) && !needed[e.Path] && e.Verdict.Trust() <= newest.Verdict.Trust() {
			failed = cmp.Or(failed, e.Delete(ctx))
		}
	}
	// A success here says nothing of what prune could not delete in this folder.
	if failed = cmp.Or(c.Err, failed); failed != nil {
		a.recordRetention(ctx, c.Store, failed)
	}
}

// prune runs only just after a verified snapshot has reached the store. It deletes nothing unless it has read all that the store keeps, and what it
// cannot delete is recorded, and tried again after the next snapshot.
func (a Archive) prune(ctx context.Context, in store.Store, saved snapshot.Entry, keep int, now time.Time) {
	if keep == 0 {
		return
	}
	c := a.Read(ctx, Whole, in)[0]
	spared, failed := a.trimLogs(ctx, c, saved, now)
	spareByAge(spared, world.Filter(c.Entries, func(e snapshot.Entry) bool { return isOf(e, saved.Cluster, saved.UID) }), a.Settings.Retain)
	a.recordRetention(ctx, in, cmp.Or(c.Err, failed, c.Retain(ctx, saved, keep, spared)))
}

// spareByAge counts only the periods that have a snapshot, so that a long outage ages no backup away. entries are sorted, the newest first.
func spareByAge(spared map[string]bool, entries []snapshot.Entry, retain schema.Retain) {
	for period, count := range map[time.Duration]int{time.Hour: retain.Hourly, 24 * time.Hour: retain.Daily, 7 * 24 * time.Hour: retain.Weekly} {
		best := map[int64]snapshot.Entry{}
		for _, e := range entries {
			// Periods count from a Monday at midnight, UTC.
			start := e.TakenAt.Truncate(period).Unix()
			if was, seen := best[start]; e.Verdict != world.SnapshotSuspect && (seen && e.Verdict.Trust() > was.Verdict.Trust() || !seen && len(best) < count) {
				best[start] = e
			}
		}
		for _, e := range best {
			spared[e.Path] = true
		}
	}
}

// trimLogs deletes the cluster's changes that no moment within backup.retain.changes needs, and returns the snapshots that the other changes start from.
// failed is the first deletion that has failed.
func (a Archive) trimLogs(ctx context.Context, c Catalog, saved snapshot.Entry, now time.Time) (needed map[string]bool, failed error) {
	needed = map[string]bool{}
	window := a.Settings.Retain.Changes
	cutoff, spans := now.Add(-window), c.Spans(nil)
	followed := a.Settings.Continuous && (c.Store == a.Bucket || !a.bucketOnly())
	for i := range c.Logs {
		log := &c.Logs[i]
		if log.Headless || !isOf(saved, log.Cluster, log.UID) {
			continue
		}
		// Only the newest log can still be written to. A log that goes beyond the snapshot has writes that a restore by hand has dropped.
		over, end := !followed, log.End()
		if followed = false; over && end.At.Before(cutoff) && end.Last <= saved.Revision {
			err := log.Delete(ctx, c.Store)
			if failed = cmp.Or(failed, err); err == nil {
				continue
			}
		}
		own := world.Filter(spans, func(s Span) bool { return s.Log == log })
		// anchor is the revision of the last snapshot before the window.
		var anchor int64
		for _, s := range own {
			for _, base := range s.Bases {
				if base.TakenAt.Before(cutoff) {
					anchor = max(anchor, base.Revision)
				}
			}
		}
		// Each span needs its first snapshot. One more is kept for each length of the window, to become the anchor in its turn.
		for _, s := range own {
			var period time.Time
			for _, base := range s.Bases {
				if start := base.TakenAt.Truncate(window); base.Revision >= anchor && !start.Equal(period) {
					needed[base.Path], period = true, start
				}
			}
		}
		if old := world.Filter(log.Segments, func(s changelog.Segment) bool { return s.Last < anchor }); len(old) > 0 {
			failed = cmp.Or(failed, c.Store.Delete(ctx, changelog.Names(old)...))
		}
	}
	return needed, failed
}

// Dismiss records that the cluster of the snapshots at those locations was destroyed.
func (a Archive) Dismiss(ctx context.Context, locations []string) error {
	for _, in := range a.Stores() {
		if err := snapshot.Dismiss(ctx, in, locations); err != nil {
			return err
		}
	}
	return nil
}
