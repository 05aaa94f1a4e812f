package engine

import (
	"context"
	"errors"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	"github.com/quorate/quorate/reconciler/internal/engine/orders"
	"github.com/quorate/quorate/reconciler/internal/etcd"
	"github.com/quorate/quorate/reconciler/internal/observe"
	"github.com/quorate/quorate/reconciler/internal/planner/draft"
	"github.com/quorate/quorate/reconciler/internal/state/memory"
	"github.com/quorate/quorate/reconciler/internal/world"
)

const (
	leaseTimeout = 10 * time.Second
	// mirrorTimeout keeps a watcher's round shorter than StallAfter. The next round goes on with a copy that was cut short.
	mirrorTimeout = 15 * time.Second
)

// stateWriter is the StateWriter for a real state folder and a real etcd.
type stateWriter struct {
	via    *observe.Observer
	folder memory.Folder
	holder memory.Holder
	// local is the memory that the state folder has. records is its encoding, or nil until that is needed.
	local   world.Memory
	records memory.Records
	// lease holds the lock in etcd. It is atomic because a watcher's subnet restorer reads it between rounds.
	lease atomic.Pointer[memory.Lease]
	// leaseSettled is held while the lock in etcd is taken or given up, which is when lease and etcd disagree.
	// The restorer holds it while it writes, or the watcher's own lock could fail the restorer's guards.
	leaseSettled sync.Mutex
	// yield holds the key that asks watchers to give up the lock.
	yield *memory.Lease
	// saved is true once this run has written the whole memory, and filesKept once it has saved the configuration.
	saved, filesKept bool
	// trouble is nil unless the run is a watcher.
	trouble *folderTrouble
}

func (w *stateWriter) Memory() world.Memory { return w.local }

func (w *stateWriter) Save(obs *observe.Observation, next world.Memory) error {
	return w.store(w.stamp(obs, next))
}

func (w *stateWriter) Record(obs *observe.Observation, res draft.Result) (Recorded, error) {
	mirrored := res.Writable && obs.Mirror != nil
	next, records := w.stamp(obs, res.Memory)
	behind := mirrored && !obs.Mirror.Holds(records, next.Generation)
	switch {
	// Taking the lock is itself a write, so a run with nothing to do goes without it, and leaves etcd as it is.
	case mirrored && (behind || len(res.Steps) > 0 || len(res.Unmarked) > 0) && !w.lease.Load().HeldIn(obs.Mirror):
		return NeedsLock, nil
	case behind:
		return NeedsMirror, w.store(next, records)
	}
	return UpToDate, w.store(next, records)
}

// stamp gives a memory the generation that makes it the newest copy, and returns its encoding too.
func (w *stateWriter) stamp(obs *observe.Observation, next world.Memory) (world.Memory, memory.Records) {
	records := w.recordsOf(next)
	next.Generation = max(obs.Memory.Generation, w.local.Generation)
	mirror := obs.Mirror
	switch {
	case mirror != nil && mirror.Generation >= next.Generation:
		if next.Generation = mirror.Generation; !mirror.Records.Equal(records) {
			next.Generation++
		}
	case !records.Equal(w.storedRecords()):
		next.Generation++
	}
	return next, records
}

// recordsOf encodes a memory. It reuses the last encoding if nothing has changed, because a large memory is slow to encode.
func (w *stateWriter) recordsOf(next world.Memory) memory.Records {
	next.Generation, next.Watermarks = w.local.Generation, w.local.Watermarks
	if reflect.DeepEqual(next, w.local) {
		return w.storedRecords()
	}
	return memory.RecordsOf(next)
}

func (w *stateWriter) storedRecords() memory.Records {
	if w.records == nil {
		w.records = memory.RecordsOf(w.local)
	}
	return w.records
}

func (w *stateWriter) store(next world.Memory, records memory.Records) error {
	if next.Cluster == nil && len(records) == 0 && len(w.storedRecords()) == 0 {
		return nil
	}
	if err := w.trouble.tolerate(w.write(next, records)); err != nil {
		return err
	}
	w.local, w.records = next, records
	if next.Cluster == nil {
		return nil
	}
	return w.keepFiles()
}

// write saves only the watermarks if nothing else has changed, because they move in almost every round.
func (w *stateWriter) write(next world.Memory, records memory.Records) (err error) {
	onlyWatermarks := w.saved && next.Cluster != nil && next.Generation == w.local.Generation &&
		next.Watermarks.Revision >= w.local.Watermarks.Revision && records.Equal(w.storedRecords()) && reflect.DeepEqual(next.Recovery, w.local.Recovery)
	if !onlyWatermarks {
		err = w.folder.Save(next)
	} else if !reflect.DeepEqual(next.Watermarks, w.local.Watermarks) {
		err = w.folder.SaveWatermarks(next)
	}
	w.saved = err == nil
	return err
}

// keepFiles saves the configuration once, unless it names another cluster than the memory does.
func (w *stateWriter) keepFiles() error {
	if ours := w.local.Cluster; w.filesKept || ours != nil && ours.Name != w.via.Config.Cluster.Name {
		return nil
	}
	err := w.folder.SaveFiles(w.via.Config.Files)
	w.filesKept = err == nil
	return w.trouble.tolerate(err)
}

func (w *stateWriter) Mirror(ctx context.Context, obs *observe.Observation) error {
	ctx, cancel := context.WithTimeout(ctx, mirrorTimeout)
	defer cancel()
	err := w.via.Etcd.With(obs.Endpoints()[0], func(e etcd.Endpoint) error {
		return obs.Mirror.Write(ctx, e.KV, w.records, w.local.Generation, w.lease.Load().Guards())
	})
	if err != nil {
		return errors.New(etcd.Explain(err))
	}
	return nil
}

func (w *stateWriter) Rival(ctx context.Context, obs *observe.Observation) *memory.Holder {
	if obs.Mirror == nil {
		return nil
	}
	holder, held := obs.Mirror.Rival(w.holder)
	if !held {
		return nil
	}
	if holder.Command == memory.WatchCommand && obs.Mirror.Yield == nil {
		ctx, cancel := leaseContext(ctx)
		defer cancel()
		w.yield.Release(ctx)
		// If the request fails, the next round makes it again.
		w.yield, _ = memory.AskToYield(ctx, w.via.Etcd, obs.Endpoints(), w.holder)
	}
	return &holder
}

func (w *stateWriter) Lock(ctx context.Context, obs *observe.Observation) error {
	ctx, cancel := leaseContext(ctx)
	defer cancel()
	w.leaseSettled.Lock()
	defer w.leaseSettled.Unlock()
	lease, err := obs.Mirror.Acquire(ctx, w.via.Etcd, obs.Endpoints(), w.holder)
	if err != nil {
		return errors.New(etcd.Explain(err))
	}
	w.lease.Swap(lease).Release(ctx)
	return nil
}

// leaseContext keeps the deadline of ctx and ignores an interrupt. A request that is cut
// short may leave a lease behind, and other runs must then wait until that lease expires.
func leaseContext(ctx context.Context) (context.Context, context.CancelFunc) {
	limit := leaseTimeout
	if deadline, bounded := ctx.Deadline(); bounded {
		limit = min(limit, time.Until(deadline))
	}
	return context.WithTimeout(context.WithoutCancel(ctx), limit)
}

func (w *stateWriter) Hold(ctx context.Context, obs *observe.Observation, res draft.Result, control world.Control) ([]world.Problem, error) {
	// The run cannot go on without its state folder, and must then leave no hold behind in other places.
	if err := w.folder.MergeControl(ctx, control); err != nil {
		return nil, err
	}
	left, err := orders.Sender{Observer: *w.via, Observation: obs, Result: res}.Send(ctx, control)
	return left.Missed, err
}

// follow has the leases renewed through the members that serve now.
func (w *stateWriter) follow(obs *observe.Observation) {
	w.lease.Load().Follow(w.via.Etcd, obs.Endpoints())
	w.yield.Follow(w.via.Etcd, obs.Endpoints())
}

// release gives up everything that the run holds in etcd.
func (w *stateWriter) release(ctx context.Context) {
	w.leaseSettled.Lock()
	defer w.leaseSettled.Unlock()
	w.lease.Swap(nil).Release(ctx)
	w.yield.Release(ctx)
	w.yield = nil
}
