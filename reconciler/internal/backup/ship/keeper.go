// Package ship is the part of a watcher that keeps the backups: it ships the change log, takes the snapshots that the log starts from,
// copies snapshots to the bucket, and starts the drills. It runs beside the watcher's loop, which never waits for it.
package ship

import (
	"context"
	"sync"
	"time"

	"github.com/quorate/quorate/reconciler/internal/backup/archive"
	"github.com/quorate/quorate/reconciler/internal/backup/live"
	"github.com/quorate/quorate/reconciler/internal/backup/store"
	"github.com/quorate/quorate/reconciler/internal/timing"
	"github.com/quorate/quorate/reconciler/internal/world"
)

const (
	// checkEvery is how often each store is listed.
	checkEvery = time.Minute
	// StallAfter is the age at which a write that the change log lacks is reported.
	StallAfter = 15 * time.Second
	// lastWords is how long a keeper that ends is given to store the changes that it has.
	lastWords = 3 * time.Second
	// firstDrill keeps a watcher that has just started, perhaps in an outage, from beginning with a drill.
	firstDrill = 5 * time.Minute
	// drillRetry is the most time between a drill that has failed and the next.
	drillRetry = time.Hour
)

// Options connect a Keeper to its watcher. The functions are called concurrently.
type Options struct {
	Archive  archive.Archive
	Identity world.Identity
	// Look returns what the watcher last saw of a cluster that served.
	Look func() View
	// Snapshot takes a snapshot to the folder, and Drill makes and records a drill. Both report their own progress.
	Snapshot func(ctx context.Context, reason string) error
	Drill    func(context.Context, store.Store)
	Tell     func(Event)
}

// View is the cluster as the watcher knows it.
type View struct {
	Live live.Cluster
	// Keep is as in world.SnapshotRequest.
	Keep int
}

// Event is news for the watcher's output and the audit log.
type Event struct {
	Action  world.Action
	Failed  bool
	Code    world.Code
	Message string
}

// Keeper keeps the backups of one cluster.
type Keeper struct {
	Options
	began  time.Time
	stores []*keptStore
	// life ends with Stop. The shipping has a context of its own, which lasts a moment longer.
	life     context.Context
	end      func()
	shipping sync.WaitGroup
	abort    func()
	tending  sync.WaitGroup

	// basing lets one store at a time take a snapshot. based is when the last of those was finished.
	basing sync.Mutex
	based  time.Time
}

// Start returns at once.
func Start(opts Options) *Keeper {
	k := &Keeper{Options: opts, began: time.Now()}
	k.life, k.end = context.WithCancel(context.Background())
	shipping, abort := context.WithCancel(context.Background())
	k.abort = abort
	for _, in := range opts.Archive.Kept() {
		s := &keptStore{Keeper: k, store: in, wake: timing.NewSignal(), listed: world.StoreState{Location: in.Locate("")}}
		if k.stores = append(k.stores, s); opts.Archive.Settings.Continuous {
			q := &queue{store: in, keys: opts.Archive.Keys(), tell: opts.Tell, begun: s.wake, pushed: timing.NewSignal(), drained: timing.NewSignal()}
			s.follower = &follower{Keeper: k, queue: q, caughtUp: k.began}
			go q.run(shipping)
			k.shipping.Go(func() {
				s.follower.run(shipping)
				q.awaitBelow(shipping, 0)
			})
		}
	}
	for _, s := range k.stores {
		k.tending.Go(func() { s.run(k.life) })
	}
	k.tending.Go(func() { k.drill(k.life) })
	return k
}

// Stop stores the changes that have been received. It returns after lastWords even if a store hangs.
func (k *Keeper) Stop() {
	defer k.abort()
	k.end()
	ended := make(chan struct{})
	go func() {
		k.shipping.Wait()
		k.tending.Wait()
		close(ended)
	}()
	select {
	case <-ended:
	case <-time.After(lastWords):
	}
}

// Wake has the stores looked at now, because the folder has a new snapshot.
func (k *Keeper) Wake() {
	for _, s := range k.stores {
		s.wake.Raise()
	}
}

// States returns the state of each store that has been looked at.
func (k *Keeper) States() (states []world.StoreState) {
	drills := k.Archive.Drills()
	for _, s := range k.stores {
		if state, known := s.state(); known {
			state.Drill = drills[state.Location]
			states = append(states, state)
		}
	}
	return states
}

func (k *Keeper) drill(ctx context.Context) {
	every := k.Archive.Settings.VerifyEvery
	// tried also holds a drill back whose outcome could not be written down.
	tried := map[string]time.Time{}
	for wait := min(every, firstDrill); every > 0 && timing.Sleep(ctx, wait); wait = min(every, checkEvery) {
		for _, s := range k.stores {
			state, _ := s.state()
			last, period := k.Archive.Drills()[state.Location], every
			if last.Outcome != world.OutcomePassed {
				period = min(every, drillRetry)
			}
			if state.Revision > 0 && state.Unreachable == "" && min(time.Since(last.At).Abs(), time.Since(tried[state.Location])) >= period {
				tried[state.Location] = time.Now()
				k.Drill(ctx, s.store)
				s.wake.Raise()
			}
		}
	}
}
