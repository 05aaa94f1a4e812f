// Package changelog is the stored form of a cluster's changes. docs/reference/formats.md describes the format.
//
// A log has every revision of one history from some revision on, in segments. A gap in that history ends the log, and another begins.
// A segment's name says which revisions it has. So segments may overlap, and two watchers that write at once do no harm.
package changelog

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"crypto/rand"
	"path"

	"golang.org/x/sync/errgroup"

	"github.com/quorate/quorate/reconciler/internal/backup/store"
	"github.com/quorate/quorate/reconciler/internal/state/versioned"
	"github.com/quorate/quorate/reconciler/internal/world"
)

const (
	formatVersion = 1
	headerSuffix  = ".json"
	folderLayout  = "20060102T150405Z"
	timeLayout    = "20060102T150405.000Z"
)

// Log is a log's header, which is a stored format, and the segments that were listed.
type Log struct {
	versioned.Header
	Cluster   world.ClusterID `json:"clusterID"`
	UID       string          `json:"uid"`
	StartedAt time.Time       `json:"startedAt"`
	// After is the cluster's revision at StartedAt, and Index the raft entry that it had applied then.
	After int64  `json:"afterRevision"`
	Index uint64 `json:"index"`
	// Gap is why the log before this one could not go on. It is empty for a cluster's first log.
	Gap string `json:"gap,omitempty"`

	// Folder holds the segments, which are sorted by their last revision.
	Folder   string    `json:"-"`
	Segments []Segment `json:"-"`
	// Headless is true if the header is missing or damaged. Only the folder's name then says when the log began, and nothing says whose it is.
	Headless bool `json:"-"`
}

func folderOf(cluster string) string { return cluster + ".changes/" }

// New returns the header of a log that begins now.
func New(identity world.Identity, revision int64, index uint64, gap string) Log {
	now := time.Now().UTC()
	return Log{
		Header: versioned.Version(formatVersion), Cluster: identity.ID, UID: identity.UID, StartedAt: now, After: revision, Index: index, Gap: gap,
		Folder: folderOf(identity.Name) + now.Format(folderLayout) + "-" + strings.ToLower(rand.Text()[:6]),
	}
}

// ID is unique to the log.
func (l *Log) ID() string { return path.Base(l.Folder) }

// Begin stores the header.
func (l *Log) Begin(ctx context.Context, in store.Store) error {
	data, err := json.MarshalIndent(l, "", "  ")
	if err != nil {
		return err
	}
	return store.PutBytes(ctx, in, l.Folder+headerSuffix, append(data, '\n'))
}

// Delete deletes the log. The header goes last, so that a deletion which was cut short is taken up again.
func (l *Log) Delete(ctx context.Context, in store.Store) error {
	objects, err := in.List(ctx, l.Folder+"/", "")
	if err != nil {
		return err
	}
	var names []string
	for _, o := range objects {
		names = append(names, o.Name)
	}
	if err := in.Delete(ctx, names...); err != nil {
		return err
	}
	return in.Delete(ctx, l.Folder+headerSuffix)
}

// List returns the logs of a cluster name without their segments, the newest first, and says what is wrong with each header that it leaves out.
// It fails for a header of a newer format, since what that log needs and holds is then not known.
func List(ctx context.Context, in store.Store, cluster string) (logs []Log, unusable []string, err error) {
	objects, err := in.List(ctx, folderOf(cluster), "")
	if err != nil {
		return nil, nil, err
	}
	var mu sync.Mutex
	var reading errgroup.Group
	reading.SetLimit(readers)
	for _, o := range objects {
		folder, isHeader := strings.CutSuffix(o.Name, headerSuffix)
		if !isHeader {
			continue
		}
		reading.Go(func() error {
			var l Log
			data, err := store.ReadAll(ctx, in, o.Name)
			if err == nil {
				l, err = versioned.Decode[Log](in.Locate(o.Name), data, formatVersion)
			}
			mu.Lock()
			defer mu.Unlock()
			switch l.Folder = folder; {
			case err == nil:
				logs = append(logs, l)
			case errors.Is(err, versioned.ErrNewer):
				return fmt.Errorf("%w; use the newer Quorate", err)
			case store.Failed(err):
				return err
			case !errors.Is(err, fs.ErrNotExist):
				unusable = append(unusable, err.Error())
			}
			return nil
		})
	}
	err = reading.Wait()
	for _, o := range objects {
		folder, isFolder := strings.CutSuffix(o.Name, "/")
		began, _, _ := strings.Cut(path.Base(folder), "-")
		if at, err := time.Parse(folderLayout, began); isFolder && err == nil && !slices.ContainsFunc(logs, func(l Log) bool { return l.Folder == folder }) {
			logs = append(logs, Log{Folder: folder, StartedAt: at, Headless: true})
		}
	}
	slices.SortFunc(logs, func(a, b Log) int { return cmp.Or(b.StartedAt.Compare(a.StartedAt), cmp.Compare(b.Folder, a.Folder)) })
	slices.Sort(unusable)
	return logs, unusable, err
}

// Segment is one object of a log. It has every change of the revisions from First to Last.
type Segment struct {
	Name        string
	Size        int64
	First, Last int64
	// At is when the last revision reached the watcher.
	At time.Time
	// Index is the raft entry of the last revision, to within the entries that change no key.
	Index uint64
	// Digest is that of the last revision, by which a watcher recognises the history that it goes on with.
	Digest uint32
}

// The last revision comes first in a name, so that a listing can begin at any revision.
var segmentName = regexp.MustCompile(`/(\d{19})-(\d+)-([0-9T.]+Z)-(\d+)-([0-9a-f]{8})\.zst(\.age)?$`)

// NameOf returns the name that the segment has in this log, without the suffix of its packing.
func (l *Log) NameOf(s Segment) string {
	return fmt.Sprintf("%s/%019d-%d-%s-%d-%08x", l.Folder, s.Last, s.First, s.At.UTC().Format(timeLayout), s.Index, s.Digest)
}

// ListSegments sets Segments to those that end at or after the revision.
func (l *Log) ListSegments(ctx context.Context, in store.Store, from int64) error {
	objects, err := in.List(ctx, l.Folder+"/", fmt.Sprintf("%s/%019d", l.Folder, from))
	l.Segments = nil
	for _, o := range objects {
		if match := segmentName.FindStringSubmatch(o.Name); match != nil {
			s := Segment{Name: o.Name, Size: o.Size}
			// A number that is out of range gives a segment that no run includes.
			s.Last, _ = strconv.ParseInt(match[1], 10, 64)
			s.First, _ = strconv.ParseInt(match[2], 10, 64)
			s.At, _ = time.Parse(timeLayout, match[3])
			s.Index, _ = strconv.ParseUint(match[4], 10, 64)
			digest, _ := strconv.ParseUint(match[5], 16, 32)
			s.Digest = uint32(digest)
			l.Segments = append(l.Segments, s)
		}
	}
	return err
}

// End returns the last segment. For a log that has none, it returns a segment without a name that ends where the log begins.
func (l *Log) End() Segment {
	if n := len(l.Segments); n > 0 {
		return l.Segments[n-1]
	}
	return Segment{Last: l.After, At: l.StartedAt, Index: l.Index}
}

// Runs returns the series of segments that have no hole, in order. Where segments overlap, a run has as few as it needs.
func (l *Log) Runs() (runs [][]Segment) {
	sorted := slices.SortedFunc(slices.Values(l.Segments), func(a, b Segment) int { return cmp.Or(cmp.Compare(a.First, b.First), cmp.Compare(b.Last, a.Last)) })
	var reach int64
	for _, s := range sorted {
		switch {
		case s.Last <= reach || s.Last < s.First:
			continue
		case len(runs) == 0 || s.First > reach+1:
			runs = append(runs, nil)
		}
		runs[len(runs)-1], reach = append(runs[len(runs)-1], s), s.Last
	}
	return runs
}

// Names returns the segments' names.
func Names(segments []Segment) (names []string) {
	for _, s := range segments {
		names = append(names, s.Name)
	}
	return names
}
