package archive

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/quorate/quorate/reconciler/internal/backup/changelog"
	"github.com/quorate/quorate/reconciler/internal/backup/snapshot"
	"github.com/quorate/quorate/reconciler/internal/backup/store"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// skew is how far the clocks of two management hosts may be apart.
const skew = 5 * time.Second

// Span is a stretch of one history in which every revision can be restored.
type Span struct {
	Store store.Store
	// Bases are the snapshots in the span, the oldest first. The span begins with the first.
	Bases []snapshot.Entry
	// Log is nil for a snapshot that stands alone. Segments are one of its runs.
	Log      *changelog.Log
	Segments []changelog.Segment
}

// Point is a revision in a span. No write from after At is part of it.
type Point struct {
	Span     Span
	Revision int64
	At       time.Time
}

// From is the span's first point.
func (s Span) From() Point { return Point{s, s.Bases[0].Revision, s.Bases[0].TakenAt} }

// To is the span's last point.
func (s Span) To() Point {
	base := s.Bases[len(s.Bases)-1]
	if n := len(s.Segments); n > 0 && s.Segments[n-1].Last > base.Revision {
		return Point{s, s.Segments[n-1].Last, s.Segments[n-1].At}
	}
	return Point{s, base.Revision, base.TakenAt}
}

// Location names the point so that Fetch finds it again.
func (p Point) Location() string {
	if p.Span.Log == nil {
		return p.Span.Bases[0].Path
	}
	return fmt.Sprintf("%s@%d", p.Span.Store.Locate(p.Span.Log.Folder), p.Revision)
}

// Snapshot describes the point as the snapshot that could have been taken there.
func (p Point) Snapshot() world.Snapshot {
	s := p.Span.Bases[0].Snapshot
	for _, base := range p.Span.Bases {
		if base.Revision <= p.Revision {
			s = base.Snapshot
		}
	}
	s.Path, s.Revision, s.TakenAt = p.Location(), p.Revision, p.At
	if i := slices.IndexFunc(p.Span.Segments, func(x changelog.Segment) bool { return x.Last == p.Revision }); i >= 0 {
		s.Index = p.Span.Segments[i].Index
	}
	return s
}

// isLater goes by the clock, since a cluster that was restored by hand may have gone back in its revisions.
// Of two points that are close in time, the revision is the better guide, because a change may reach its log late.
func isLater(a, b world.Snapshot) bool {
	if a.Cluster == b.Cluster && a.Revision != b.Revision && a.TakenAt.Sub(b.TakenAt).Abs() < time.Minute {
		return a.Revision > b.Revision
	}
	return a.TakenAt.After(b.TakenAt)
}

// Latest returns the last point of all the spans, or nil.
func Latest(spans []Span) (latest *Point) {
	for _, s := range spans {
		if end := s.To(); latest == nil || isLater(end.Snapshot(), latest.Snapshot()) {
			latest = &end
		}
	}
	return latest
}

// owns reports whether a backup is of the owner or of a cluster that the owner was recovered from. A nil owner owns all.
func owns(owner *world.Identity, cluster world.ClusterID, uid string) bool {
	if owner != nil && owner.UID != "" && uid != "" {
		return owner.UID == uid
	}
	return owner == nil || owner.Owns(cluster)
}

// OnLog reports whether the snapshot was taken in the log's history. The times tell two histories apart that share their cluster ID and their revisions.
func OnLog(e snapshot.Entry, log *changelog.Log) bool {
	return !log.Headless && isOf(e, log.Cluster, log.UID) && e.Verdict != world.SnapshotSuspect && e.Revision >= log.After && !e.TakenAt.Before(log.StartedAt.Add(-skew))
}

func startsRun(e snapshot.Entry, log *changelog.Log, run []changelog.Segment) bool {
	if !OnLog(e, log) || e.Revision < run[0].First-1 || e.Revision > run[len(run)-1].Last {
		return false
	}
	// The revision that follows a snapshot cannot have been written before that snapshot.
	next, _ := slices.BinarySearchFunc(run, e.Revision+1, func(s changelog.Segment, revision int64) int { return cmp.Compare(s.Last, revision) })
	return next == len(run) || !run[next].At.Before(e.TakenAt.Add(-skew))
}

// Spans returns the owner's spans, the oldest first. A suspect snapshot is in none.
func (c Catalog) Spans(owner *world.Identity) (spans []Span) {
	entries := world.Filter(c.Entries, func(e snapshot.Entry) bool {
		return owns(owner, e.Cluster, e.UID) && e.Verdict != world.SnapshotSuspect
	})
	slices.SortFunc(entries, func(a, b snapshot.Entry) int {
		return cmp.Or(cmp.Compare(a.Revision, b.Revision), a.TakenAt.Compare(b.TakenAt))
	})
	inSpan := map[string]bool{}
	for i := range c.Logs {
		for _, run := range c.Logs[i].Runs() {
			bases := world.Filter(entries, func(e snapshot.Entry) bool { return startsRun(e, &c.Logs[i], run) })
			for _, e := range bases {
				inSpan[e.Path] = true
			}
			if len(bases) > 0 {
				spans = append(spans, Span{Store: c.Store, Bases: bases, Log: &c.Logs[i], Segments: run})
			}
		}
	}
	for _, e := range entries {
		if !inSpan[e.Path] {
			spans = append(spans, Span{Store: c.Store, Bases: []snapshot.Entry{e}})
		}
	}
	slices.SortStableFunc(spans, func(a, b Span) int { return a.From().At.Compare(b.From().At) })
	return spans
}

// Stranded returns the end of the owner's newest log, and why it cannot be reached, if no span has that end or a later point.
func (c Catalog) Stranded(owner *world.Identity) (world.Snapshot, error) {
	i := slices.IndexFunc(c.Logs, func(l changelog.Log) bool { return owns(owner, l.Cluster, l.UID) && len(l.Segments) > 0 })
	if i < 0 {
		return world.Snapshot{}, nil
	}
	log, spans := &c.Logs[i], c.Spans(owner)
	last, place := log.End(), c.Store.Locate(log.Folder)
	end := world.Snapshot{Path: fmt.Sprintf("%s@%d", place, last.Last), TakenAt: last.At, Cluster: log.Cluster, UID: log.UID, Revision: last.Last, Index: last.Index}
	if slices.ContainsFunc(spans, func(s Span) bool {
		to := s.To().Snapshot()
		return to.Cluster == end.Cluster && to.Revision == end.Revision || isLater(to, end)
	}) {
		return world.Snapshot{}, nil
	}
	if log.Headless {
		return end, fmt.Errorf("%w: the header %s.json does not exist, or is damaged", changelog.ErrMissing, place)
	}
	if runs := log.Runs(); len(runs) > 0 {
		var reach int64
		if n := len(runs); n > 1 {
			reach = runs[n-2][len(runs[n-2])-1].Last
		}
		base := slices.IndexFunc(c.Entries, func(e snapshot.Entry) bool { return OnLog(e, log) })
		if next := runs[len(runs)-1][0].First; base >= 0 && next > max(reach, c.Entries[base].Revision)+1 {
			return end, fmt.Errorf("%w: %s lacks the revisions from %d to %d", changelog.ErrMissing, place, max(reach, c.Entries[base].Revision)+1, next-1)
		}
	}
	return end, fmt.Errorf("%w: the store has no sound snapshot for %s to start from%s", changelog.ErrMissing, place, c.damage())
}

// damage ends a message with the first file that cannot be used, if there is any.
func (c Catalog) damage() string {
	if len(c.Unusable) == 0 {
		return ""
	}
	return ", and " + c.Unusable[0]
}

// AddTo adds to a listing of the folder what else a recovery can start from: the bucket's snapshots, and the ends of the change logs.
// It returns what is wrong with each end that cannot be reached, by location.
func (c Catalog) AddTo(b *world.Backups) (faults map[string]string) {
	var more []world.Snapshot
	if world.InBucket(c.Store.Locate("")) {
		AddBucket(b, c.Store, c.Listing, c.Err)
	} else if c.Err != nil && b.Unknown == "" {
		b.Unknown = store.Cause(c.Err)
	}
	for _, s := range c.Spans(nil) {
		if end := s.To(); end.Revision > s.From().Revision {
			more = append(more, end.Snapshot())
		}
	}
	faults = map[string]string{}
	for _, log := range c.Logs {
		if end, err := c.Stranded(&world.Identity{UID: log.UID}); err != nil && faults[end.Path] == "" {
			more, faults[end.Path] = append(more, end), err.Error()
		}
	}
	Insert(b, more)
	return faults
}

// AddBucket adds the bucket's snapshots to a listing of the folder. err is why the bucket could not be listed.
func AddBucket(b *world.Backups, bucket store.Store, l snapshot.Listing, err error) {
	if b.Bucket = bucket.Locate(""); err != nil {
		b.BucketUnknown = store.Cause(err)
	}
	b.Standing, b.Unusable = slices.Concat(b.Standing, l.Standing), slices.Concat(b.Unusable, l.Unusable)
	Insert(b, l.Snapshots())
}

// Insert adds backups to a listing. It keeps the order of the snapshots that are there, which does not rest on the clock.
func Insert(b *world.Backups, more []world.Snapshot) {
	b.Snapshots = slices.Clone(b.Snapshots)
	for _, s := range more {
		at := slices.IndexFunc(b.Snapshots, func(other world.Snapshot) bool { return isLater(s, other) })
		if at < 0 {
			at = len(b.Snapshots)
		}
		b.Snapshots = slices.Insert(b.Snapshots, at, s)
	}
}
