package ship

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/quorate/quorate/reconciler/internal/backup/changelog"
	"github.com/quorate/quorate/reconciler/internal/backup/pack"
	"github.com/quorate/quorate/reconciler/internal/backup/store"
	"github.com/quorate/quorate/reconciler/internal/timing"
	"github.com/quorate/quorate/reconciler/internal/world"
)

const (
	// maxQueued bounds the compressed changes that wait for one store. Beyond that they wait in etcd's history.
	maxQueued = 16 << 20
	// maxSegment is about the largest segment, unless one revision is larger.
	maxSegment = 4 << 20
	// mergeCount is how many small segments are replaced by one. That keeps a day's log to some hundred objects.
	mergeCount = 240
	// putTimeout doubles with each failure, so that a connection which has gone dead is given up soon, and a slow store still gets its time.
	putTimeout = 5 * time.Second
)

// item is a batch of the log or, if the batch has no frames, the log's header.
type item struct {
	log *changelog.Log
	changelog.Batch
}

// position is how far a store has a log.
type position struct {
	// log is nil until the log's header is known to be in the store.
	log *changelog.Log
	end changelog.Segment
}

// queue takes the follower's batches to one store, in order.
type queue struct {
	store store.Store
	keys  pack.Keys
	tell  func(Event)
	// begun is raised when a log's header has been stored.
	begun, pushed, drained timing.Signal

	mu      sync.Mutex
	items   []item
	shipped position
	fault   error

	// small are the latest segments, as they were stored. Only run uses them.
	small   []changelog.Batch
	merging atomic.Bool
}

func (q *queue) push(i item) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.items = append(q.items, i)
	q.pushed.Raise()
}

func (q *queue) resumeAt(p position) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.shipped = p
	q.begun.Raise()
}

// progress is a queue's state at one moment.
type progress struct {
	position
	// queued counts the bytes that wait, and oldest is when the first of them arrived. It is zero if nothing waits.
	queued int
	oldest time.Time
	fault  error
}

func (q *queue) progress() progress {
	q.mu.Lock()
	defer q.mu.Unlock()
	p := progress{position: q.shipped, fault: q.fault}
	for _, i := range slices.Backward(q.items) {
		p.queued, p.oldest = p.queued+len(i.Frames), i.Oldest
	}
	return p
}

// awaitBelow returns once no more than that many bytes wait, or with a limit of 0 once nothing waits.
func (q *queue) awaitBelow(ctx context.Context, limit int) {
	for p := q.progress(); !p.oldest.IsZero() && (limit == 0 || p.queued > limit) && ctx.Err() == nil; p = q.progress() {
		select {
		case <-ctx.Done():
		case <-q.drained:
		}
	}
}

// next returns the items that go into the next object.
func (q *queue) next() []item {
	q.mu.Lock()
	defer q.mu.Unlock()
	n, size := min(1, len(q.items)), 0
	for ; n < len(q.items) && q.items[n-1].Frames != nil && q.items[n].Frames != nil; n++ {
		if size += len(q.items[n-1].Frames); size+len(q.items[n].Frames) > maxSegment {
			break
		}
	}
	return slices.Clone(q.items[:n])
}

func (q *queue) run(ctx context.Context) {
	for failures := 0; ctx.Err() == nil; {
		items := q.next()
		if len(items) == 0 {
			select {
			case <-ctx.Done():
			case <-q.pushed:
			}
			continue
		}
		putting, cancel := context.WithTimeout(ctx, putTimeout<<min(failures, 5))
		end, err := q.send(putting, items)
		cancel()
		if ctx.Err() != nil {
			return
		}
		q.settle(items, end, err)
		switch {
		case err != nil && failures == 0:
			q.tell(Event{Action: world.BackupLog, Failed: true, Message: fmt.Sprintf("the latest changes are not stored yet, since Quorate %v", err)})
		case err == nil && failures > 0:
			q.tell(Event{Action: world.BackupLog, Message: q.store.Locate("") + " takes the changes again"})
		}
		if err == nil {
			failures = 0
			q.mergeIfDue(ctx, items[0].log)
		} else {
			timing.Sleep(ctx, backoff(100*time.Millisecond, failures, 5*time.Second))
			failures++
		}
	}
}

func backoff(first time.Duration, failures int, most time.Duration) time.Duration {
	return min(first<<min(failures, 16), most)
}

func (q *queue) send(ctx context.Context, items []item) (changelog.Segment, error) {
	log := items[0].log
	if items[0].Frames == nil {
		q.small = nil
		return log.End(), log.Begin(ctx, q.store)
	}
	batches := make([]changelog.Batch, len(items))
	for i, item := range items {
		batches[i] = item.Batch
	}
	batch, err := q.put(ctx, log, batches)
	if err == nil {
		q.small = append(q.small, batch)
	}
	return batch.Segment, err
}

func (q *queue) put(ctx context.Context, log *changelog.Log, batches []changelog.Batch) (changelog.Batch, error) {
	batch := changelog.Join(batches)
	batch.Name = log.NameOf(batch.Segment) + q.keys.Suffix()
	content, err := q.keys.Wrap(batch.Frames)
	if err != nil {
		return batch, err
	}
	return batch, store.PutBytes(ctx, q.store, batch.Name, content)
}

func (q *queue) settle(items []item, end changelog.Segment, err error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.fault = err; err != nil {
		return
	}
	q.items, q.shipped = slices.Delete(q.items, 0, len(items)), position{items[0].log, end}
	if q.drained.Raise(); items[0].Frames == nil {
		q.begun.Raise()
	}
}

// mergeIfDue stores the latest small segments once more as one, and then deletes them. New changes do not wait for that.
// If any of it fails, the small segments stay, and the log is as whole as before.
func (q *queue) mergeIfDue(ctx context.Context, log *changelog.Log) {
	size, segments := 0, make([]changelog.Segment, len(q.small))
	for i, b := range q.small {
		size, segments[i] = size+len(b.Frames), b.Segment
	}
	if len(q.small) < mergeCount && size < maxSegment {
		return
	}
	small := q.small
	// To store large segments twice would gain little.
	if q.small = nil; len(small) < mergeCount/30 || q.merging.Swap(true) {
		return
	}
	go func() {
		defer q.merging.Store(false)
		if _, err := q.put(ctx, log, small); err == nil {
			_ = q.store.Delete(ctx, changelog.Names(segments)...)
		}
	}()
}
