package changelog

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/reconciler/internal/backup/pack"
	"github.com/quorate/quorate/reconciler/internal/backup/store"
)

const (
	// readers is how many objects are read at once.
	readers = 8
	// maxRecord is far above etcd's limit on a request, and keeps a damaged length from claiming the memory.
	maxRecord = 128 << 20
)

// ErrMissing is matched by the errors for a revision that no segment has.
var ErrMissing = errors.New("a piece of the change log is missing")

// BreakError means that the log was read whole up to the revision Sound, and no further.
type BreakError struct {
	Sound int64
	Err   error
}

func (e *BreakError) Error() string {
	return fmt.Sprintf("%v; the change log is sound up to revision %d", e.Err, e.Sound)
}

func (e *BreakError) Unwrap() error { return e.Err }

// Change is a put or a deletion of one key.
type Change struct {
	// Sub counts the earlier changes of the same revision.
	Revision, Sub int64
	// The revision was written after Since, and reached the watcher at At. The two are about a second apart, unless the watcher was catching up.
	Since, At time.Time
	Deleted   bool
	// Stored is the KeyValue as etcd's database has it, and Pair is the same decoded. Both are valid only during the visit.
	Stored []byte
	Pair   *mvccpb.KeyValue
}

// Visitor is told of what a log holds. Lease may be nil.
type Visitor struct {
	Change func(Change) error
	Lease  func(id, ttl int64)
}

// Read visits the changes of the revisions from first to last, each once and in order. run is one of the log's Runs.
// A segment is known to be whole only at its end, so after an error the caller must discard all that it was told.
func (l *Log) Read(ctx context.Context, in store.Store, unpacker *pack.Unpacker, run []Segment, first, last int64, visit Visitor) (err error) {
	r := reader{log: l, visit: visit, next: first, last: last}
	defer func() {
		if r.next > first && r.next <= last && (errors.Is(err, pack.ErrDamaged) || errors.Is(err, ErrMissing)) {
			err = &BreakError{Sound: r.next - 1, Err: err}
		}
	}()
	for {
		gone, err := r.run(ctx, in, unpacker, run)
		if gone == "" {
			return err
		}
		// The watcher replaces small segments by a merged one, and may have done so since they were listed.
		relisted := *l
		if err := relisted.ListSegments(ctx, in, r.next); err != nil {
			return err
		}
		runs := relisted.Runs()
		if len(runs) == 0 || runs[0][0].First > r.next || runs[0][0].Name == gone {
			return fmt.Errorf("%w: %s has been deleted", ErrMissing, in.Locate(gone))
		}
		run = runs[0]
	}
}

// run returns the name of the first segment that no longer exists, if there is one.
func (r *reader) run(ctx context.Context, in store.Store, unpacker *pack.Unpacker, run []Segment) (gone string, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	for download := range downloads(ctx, in, slices.DeleteFunc(slices.Clone(run), func(s Segment) bool { return s.Last < r.next || s.First > r.last })) {
		d := <-download
		if errors.Is(d.err, fs.ErrNotExist) {
			return d.Name, nil
		} else if d.err != nil {
			return "", d.err
		}
		content, err := unpacker.Unpack(in.Locate(d.Name), bytes.NewReader(d.content))
		if err == nil {
			err = r.segment(d.Segment, in.Locate(d.Name), content)
		}
		if err != nil {
			return "", err
		}
	}
	if ctx.Err() == nil && r.next <= r.last {
		return "", fmt.Errorf("%w: %s lacks revision %d", ErrMissing, in.Locate(r.log.Folder), r.next)
	}
	return "", context.Cause(ctx)
}

type download struct {
	Segment
	content []byte
	err     error
}

// downloads reads a few segments ahead, since an object store takes longer to answer than a segment takes to replay.
func downloads(ctx context.Context, in store.Store, run []Segment) <-chan chan download {
	queue := make(chan chan download, readers/2)
	go func() {
		defer close(queue)
		for _, s := range run {
			done := make(chan download, 1)
			select {
			case queue <- done:
			case <-ctx.Done():
				return
			}
			go func() {
				content, err := store.ReadAll(ctx, in, s.Name)
				done <- download{s, content, err}
			}()
		}
	}()
	return queue
}

type reader struct {
	log   *Log
	visit Visitor
	// next is the first revision that has not been visited.
	next, last int64
	records    bufio.Reader
	body       []byte
}

// segment checks that the content is what the segment's name says.
func (r *reader) segment(s Segment, location string, content io.Reader) error {
	r.records.Reset(content)
	change, named := Change{Revision: s.First - 1, Pair: &mvccpb.KeyValue{}}, false
	for {
		k, err := r.record()
		switch {
		case errors.Is(err, io.EOF) && change.Revision == s.Last:
			if s.First <= r.next {
				r.next = max(r.next, s.Last+1)
			}
			return nil
		case errors.Is(err, io.EOF):
			err = fmt.Errorf("it ends at revision %d", change.Revision)
		case err != nil:
		case k == kindLog || !named:
			if named = k == kindLog && string(r.body) == r.log.ID(); !named {
				err = errors.New("it is a piece of another change log")
			}
		case k == kindRevision:
			n := r.numbers()
			if change.Revision++; n[0] != change.Revision {
				err = fmt.Errorf("it has revision %d in the place of %d", n[0], change.Revision)
			}
			change.Sub, change.At, change.Since = 0, time.UnixMilli(n[1]).UTC(), time.UnixMilli(n[2]).UTC()
		case k == kindLease:
			if n := r.numbers(); r.visit.Lease != nil {
				r.visit.Lease(n[0], n[1])
			}
		case k != kindPut && k != kindDelete:
			err = fmt.Errorf("it has a record of the unknown kind %q", byte(k))
		case s.First <= r.next && r.next <= change.Revision && change.Revision <= r.last:
			if err = proto.Unmarshal(r.body, change.Pair); err == nil {
				change.Deleted, change.Stored = k == kindDelete, r.body
				if err := r.visit.Change(change); err != nil {
					return err
				}
				change.Sub++
			}
		}
		if err != nil {
			return pack.Damaged(location, err)
		}
	}
}

// record reads the next record's body into r.body. It returns io.EOF only between two records.
func (r *reader) record() (kind, error) {
	first, err := r.records.ReadByte()
	if err != nil {
		return 0, err
	}
	size, err := binary.ReadUvarint(&r.records)
	if err == nil && size > maxRecord {
		err = fmt.Errorf("it has a record of %d bytes", size)
	}
	if err == nil {
		r.body = slices.Grow(r.body[:0], int(size))[:size]
		_, err = io.ReadFull(&r.records, r.body)
	}
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	return kind(first), err
}

// numbers decodes the body's varints. Those that the body lacks are 0.
func (r *reader) numbers() (n [3]int64) {
	body := bytes.NewReader(r.body)
	for i := range n {
		n[i], _ = binary.ReadVarint(body)
	}
	return n
}
