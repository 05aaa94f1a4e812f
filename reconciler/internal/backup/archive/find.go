package archive

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/quorate/quorate/reconciler/internal/backup/changelog"
	"github.com/quorate/quorate/reconciler/internal/backup/live"
	"github.com/quorate/quorate/reconciler/internal/world"
)

const (
	// rounding lets a time that was printed in whole seconds name the end of its span.
	rounding = time.Second
	// blindness is how much earlier than a time a change may have been written that reached the log after that time.
	blindness = 3 * time.Second
)

// Owner returns the cluster that the backups are of, for when no cluster is known otherwise. It returns nil if there are no snapshots.
func (a Archive) Owner(catalogs []Catalog) (*world.Identity, error) {
	var standing, dismissed *world.Identity
	for _, c := range catalogs {
		for _, e := range c.Entries {
			switch its := (&world.Identity{UID: e.UID, ID: e.Cluster}); {
			case !slices.Contains(c.Standing, e.Path):
				dismissed = cmp.Or(dismissed, its)
			case standing == nil:
				standing = its
			case !owns(standing, e.Cluster, e.UID):
				return nil, fmt.Errorf("the backups are of several unrelated clusters that had this name, such as %s and %s. Name a snapshot with %s, or move the other cluster's backups away", standing.ID, e.Cluster, a.Command("recover", "--from-snapshot", "FILE"))
			}
		}
	}
	return cmp.Or(standing, dismissed), nil
}

// Spans returns the owner's spans in all the stores. If there is none, the error says why.
func Spans(catalogs []Catalog, owner *world.Identity) (spans []Span, err error) {
	var causes []string
	for _, c := range catalogs {
		spans = append(spans, c.Spans(owner)...)
		switch place := c.Store.Locate(""); {
		case c.Err != nil:
			causes = append(causes, c.Err.Error())
		case len(c.Spans(nil)) > 0:
			causes = append(causes, fmt.Sprintf("the backups in %s are of another cluster, %s, that had the same name", place, c.Spans(nil)[0].Bases[0].Cluster))
		default:
			causes = append(causes, fmt.Sprintf("%s has no sound snapshot%s", place, c.damage()))
		}
	}
	if len(spans) == 0 {
		return nil, errors.New(strings.Join(causes, "; "))
	}
	return spans, nil
}

// Find returns the points at which the stores have the moment, the best first. If there is none, the error says why, and what is nearest.
// current is the revision that the cluster serves now, or 0.
func (a Archive) Find(ctx context.Context, catalogs []Catalog, owner *world.Identity, m world.Moment, current int64) ([]Point, error) {
	if m.Revision == 0 && m.Time.After(time.Now().Add(rounding)) {
		return nil, fmt.Errorf("%s is in the future. A time without a zone is read as this host's local time", m)
	}
	spans, err := Spans(catalogs, owner)
	if err != nil {
		return nil, fmt.Errorf("no backup has %s: %w", m, err)
	}
	var points []Point
	for _, s := range spans {
		from, to := s.From(), s.To()
		switch {
		case m.Revision != 0:
			if from.Revision <= m.Revision && m.Revision <= to.Revision {
				points = append(points, s.at(m.Revision))
			}
		case m.Time.Before(from.At.Add(-rounding)):
		case m.Time.Before(to.At):
			p, failed := a.atTime(ctx, s, m.Time)
			if err = cmp.Or(err, failed); failed == nil {
				points = append(points, p)
			}
		// A log says nothing while the cluster is idle, so only the cluster can show that nothing was written after the log's end.
		case m.Time.Before(to.At.Add(rounding)) || to.Revision == current:
			points = append(points, to)
		}
	}
	if len(points) == 0 {
		for _, c := range catalogs {
			err = cmp.Or(err, c.Err)
		}
		return nil, cmp.Or(err, a.outside(catalogs, owner, spans, m))
	}
	// Only a restore by hand gives two histories the same revision. The later history is then meant.
	slices.SortStableFunc(points, func(p, q Point) int {
		if p.At.Sub(q.At).Abs() < time.Minute {
			return 0
		}
		return q.At.Compare(p.At)
	})
	return points, nil
}

// at has the time of the segment's end, since the exact time is inside the segment.
func (s Span) at(revision int64) Point {
	if i := slices.IndexFunc(s.Segments, func(x changelog.Segment) bool { return x.Last >= revision }); i >= 0 && revision > s.From().Revision {
		return Point{s, revision, s.Segments[i].At}
	}
	return s.From()
}

var errFound = errors.New("the revision is found")

// atTime returns the last revision that had reached the log at that time.
func (a Archive) atTime(ctx context.Context, s Span, t time.Time) (Point, error) {
	p := s.From()
	for _, segment := range s.Segments {
		if segment.At.After(t) {
			break
		}
		if segment.Last > p.Revision {
			p.Revision, p.At = segment.Last, segment.At
		}
	}
	if p.Revision == s.To().Revision {
		return p, nil
	}
	err := s.Log.Read(ctx, s.Store, a.Keys().Unpacker(), s.Segments, p.Revision+1, s.To().Revision, changelog.Visitor{Change: func(c changelog.Change) error {
		switch {
		case !c.At.After(t):
			p.Revision, p.At = c.Revision, c.At
		case t.Sub(c.Since) <= blindness:
			return errFound
		// A watcher writes keys of its own when it ends and when it starts, and those are never restored.
		case !live.IsOwn(c.Pair.GetKey()):
			return fmt.Errorf("the revision at %s is not known: no watcher followed the cluster from %s to %s, and the revisions from %d on were written in between. Give a revision instead. The cluster was at revision %d when that period began. To see the revisions of deletions, run %s",
				world.When(t), world.When(c.Since), world.When(c.At), p.Revision+1, p.Revision, a.Command("backup list", "--prefix", "PREFIX"))
		}
		return nil
	}})
	if errors.Is(err, errFound) {
		err = nil
	}
	return p, err
}

// outside explains a moment that no span has.
func (a Archive) outside(catalogs []Catalog, owner *world.Identity, spans []Span, m world.Moment) error {
	var before, after *Point
	for _, s := range spans {
		from, to := s.From(), s.To()
		if m.Revision > to.Revision || m.Revision == 0 && m.Time.After(to.At) {
			if before == nil || to.At.After(before.At) {
				before = &to
			}
		} else if after == nil || from.At.Before(after.At) {
			after = &from
		}
	}
	text := fmt.Sprintf("%s is outside every span that the backups can restore.", m)
	if before != nil {
		text += fmt.Sprintf(" The nearest earlier moment is --at %d, which dates from %s.", before.Revision, world.When(before.At))
	}
	if after != nil {
		text += fmt.Sprintf(" The nearest later moment is --at %d, which dates from %s.", after.Revision, world.When(after.At))
	}
	for _, c := range catalogs {
		if _, stranded := c.Stranded(owner); stranded != nil {
			text += fmt.Sprintf(" Note that %v.", stranded)
		} else if len(c.Unusable) > 0 {
			text += fmt.Sprintf(" Note that %s.", c.Unusable[0])
		}
	}
	return fmt.Errorf("%s To see the spans and their gaps, run %s", text, a.Command("backup list"))
}
