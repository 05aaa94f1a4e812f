package ship

import (
	"context"
	"errors"
	"io"
	"sync/atomic"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/quorate/quorate/reconciler/internal/backup/changelog"
	"github.com/quorate/quorate/reconciler/internal/backup/store"
	"github.com/quorate/quorate/reconciler/internal/testing/etcdtest"
	"github.com/quorate/quorate/reconciler/internal/timing"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// flaky is a folder that can be switched off.
type flaky struct {
	store.Dir
	down atomic.Bool
}

func (f *flaky) Put(ctx context.Context, name string, content io.Reader, size int64) error {
	if f.down.Load() {
		return &store.Error{Doing: "write to", Place: f.Path, Err: errors.New("it is down")}
	}
	return f.Dir.Put(ctx, name, content, size)
}

func TestSegmentsAreJoinedAfterAnOutageAndMergedLater(t *testing.T) {
	in := &flaky{Dir: store.Dir{Path: t.TempDir()}}
	q := &queue{store: in, tell: func(Event) {}, pushed: timing.NewSignal(), drained: timing.NewSignal()}
	go q.run(t.Context())
	log := new(changelog.New(world.Identity{Name: "prod"}, 1, 1, ""))
	q.push(item{log, changelog.Batch{Oldest: time.Now()}})
	revision := int64(1)
	push := func() {
		revision++
		b := changelog.Builder{Log: log}
		etcdtest.Must(t, b.Add(&mvccpb.Event{Kv: &mvccpb.KeyValue{Key: []byte("k"), ModRevision: revision}}, time.Now(), time.Now()))
		q.push(item{log, b.Finish(0)})
	}
	holdsOneSegment := func() bool {
		etcdtest.Must(t, log.ListSegments(t.Context(), in, 0))
		return len(log.Segments) == 1 && log.Segments[0].First == 2 && log.Segments[0].Last == revision
	}
	q.awaitBelow(t.Context(), 0)
	in.down.Store(true)
	for range 10 {
		push()
	}
	etcdtest.Eventually(t, "the failure", func() bool { return q.progress().fault != nil })
	in.down.Store(false)
	q.awaitBelow(t.Context(), 0)
	if !holdsOneSegment() {
		t.Fatalf("got %+v", log.Segments)
	}
	for range mergeCount - 1 {
		push()
		q.awaitBelow(t.Context(), 0)
	}
	etcdtest.Eventually(t, "the merge", holdsOneSegment)
	var changes int64
	etcdtest.Must(t, log.Read(t.Context(), in, q.keys.Unpacker(), log.Segments, 2, revision, changelog.Visitor{Change: func(changelog.Change) error { changes++; return nil }}))
	etcdtest.Equal(t, changes, revision-1)
}
