package restore

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/quorate/quorate/reconciler/internal/backup/archive"
	"github.com/quorate/quorate/reconciler/internal/backup/changelog"
	"github.com/quorate/quorate/reconciler/internal/backup/live"
)

const (
	// maxBursts is how many of the largest bursts are reported.
	maxBursts = 20
	// Deletions belong to one burst if less than burstPause lies between them or, where no time is known, less than burstRevisions.
	burstPause     = 2 * time.Second
	burstRevisions = 50
	// A revision that deletes sweep keys or more is a burst of its own, so that steady deletions do not hide it.
	sweep = 10
)

// Burst is a series of deletions.
type Burst struct {
	First, Last int64
	// From and To are zero if the change log does not have the deletions, or has got them late.
	From, To time.Time
	Keys     int
	// Example is the first key that was deleted.
	Example string
}

// Bursts finds the deletions under some prefixes.
type Bursts struct {
	Prefixes []string
	// Since leaves out the deletions that are known to be earlier.
	Since time.Time
	// Smaller counts the bursts that Largest leaves out.
	Smaller int

	largest []Burst
	// open is the burst that may yet grow, and revision has the deletions of the latest revision.
	open, revision Burst
	// read has the first and the last revision of each stretch that has been searched or left out.
	read [][2]int64
}

func (b *Bursts) note(key []byte, revision int64, at time.Time) {
	if live.IsOwn(key) || !at.IsZero() && at.Before(b.Since) || !slices.ContainsFunc(b.Prefixes, func(p string) bool { return bytes.HasPrefix(key, []byte(p)) }) {
		return
	}
	if revision != b.revision.First {
		b.endRevision()
		b.revision = Burst{First: revision, Last: revision, From: at, To: at, Example: string(key)}
	}
	b.revision.Keys++
}

func (b *Bursts) endRevision() {
	next := b.revision
	if b.revision = (Burst{}); next.Keys == 0 {
		return
	}
	near := next.From.Sub(b.open.To) < burstPause
	if next.From.IsZero() || b.open.To.IsZero() {
		near = next.From.Equal(b.open.To) && next.First-b.open.Last < burstRevisions
	}
	if b.open.Keys > 0 && near && next.First > b.open.Last && next.Keys < sweep {
		b.open.Last, b.open.To, b.open.Keys = next.Last, next.To, b.open.Keys+next.Keys
		return
	}
	b.endBurst()
	if b.open = next; next.Keys >= sweep {
		b.endBurst()
	}
}

func (b *Bursts) endBurst() {
	if b.open.Keys > 0 {
		b.largest, b.open = append(b.largest, b.open), Burst{}
	}
	if len(b.largest) > maxBursts {
		slices.SortFunc(b.largest, func(x, y Burst) int { return cmp.Or(y.Keys-x.Keys, cmp.Compare(y.First, x.First)) })
		b.largest, b.Smaller = b.largest[:maxBursts], b.Smaller+1
	}
}

// Largest returns the largest bursts, the oldest first.
func (b *Bursts) Largest() []Burst {
	b.endRevision()
	b.endBurst()
	slices.SortFunc(b.largest, func(x, y Burst) int { return cmp.Compare(x.First, y.First) })
	return b.largest
}

// search calls read for each stretch of the revisions that has not been searched yet.
func (b *Bursts) search(first, last int64, read func(first, last int64) error) error {
	slices.SortFunc(b.read, func(x, y [2]int64) int { return cmp.Compare(x[0], y[0]) })
	for _, done := range append(slices.Clone(b.read), [2]int64{last + 1, last + 1}) {
		if end := min(last, done[0]-1); first <= end {
			if err := read(first, end); err != nil {
				return err
			}
			b.read = append(b.read, [2]int64{first, end})
		}
		first = max(first, done[1]+1)
	}
	return nil
}

// SearchLog reads a span of the change log.
func (b *Bursts) SearchLog(ctx context.Context, a archive.Archive, s archive.Span, progress func(string)) error {
	if i := slices.IndexFunc(s.Segments, func(x changelog.Segment) bool { return !x.At.Before(b.Since) }); i != 0 && s.Log != nil {
		if i < 0 {
			i = len(s.Segments)
		}
		b.read = append(b.read, [2]int64{0, s.Segments[i-1].Last})
	}
	return b.search(s.From().Revision+1, s.To().Revision, func(first, last int64) error {
		return s.Log.Read(ctx, s.Store, a.Keys().Unpacker(), s.Segments, first, last, changelog.Visitor{Change: func(c changelog.Change) error {
			if c.Sub == 0 && c.Revision%1000 == 0 {
				progress(fmt.Sprintf("searching the change log: revision %d of %d", c.Revision, last))
			}
			if c.At.Sub(c.Since) > 2*burstPause && !c.At.Before(b.Since) {
				c.At = time.Time{}
			}
			if c.Deleted {
				b.note(c.Pair.GetKey(), c.Revision, c.At)
			}
			return nil
		}})
	})
}

// SearchHistory reads what etcd's own history has beyond the spans that were searched. It returns the oldest revision that etcd still serves.
func (b *Bursts) SearchHistory(ctx context.Context, cluster live.Cluster) (oldest int64, err error) {
	var current int64
	if err := cluster.Any(ctx, func(m live.Member, revision int64) (err error) {
		current = revision
		oldest, err = m.Oldest(ctx, revision)
		return err
	}); err != nil {
		return 0, err
	}
	// A connection allows one watch.
	return oldest, b.search(oldest+1, current, func(first, last int64) error {
		return cluster.Any(ctx, func(m live.Member, _ int64) error { return b.watch(ctx, m, &first, last) })
	})
}

// watch raises first as it goes, so that another member can take over.
func (b *Bursts) watch(ctx context.Context, m live.Member, first *int64, last int64) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	silence := time.AfterFunc(live.RequestTimeout, cancel)
	defer silence.Stop()
	next, err := m.Changes(ctx, *first)
	if err != nil {
		return err
	}
	for {
		response, err := next()
		if silence.Reset(live.RequestTimeout); err != nil {
			return err
		}
		for _, event := range response.Events {
			if event.Type == mvccpb.Event_DELETE && event.Kv.ModRevision <= last {
				b.note(event.Kv.Key, event.Kv.ModRevision, time.Time{})
			}
		}
		if *first = response.Events[len(response.Events)-1].Kv.ModRevision; !response.Fragment {
			*first++
		}
		if *first > last {
			return nil
		}
	}
}
