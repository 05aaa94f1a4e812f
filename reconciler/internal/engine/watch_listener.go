package engine

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/quorate/quorate/reconciler/internal/etcd"
	"github.com/quorate/quorate/reconciler/internal/observe"
	"github.com/quorate/quorate/reconciler/internal/planner/draft"
	"github.com/quorate/quorate/reconciler/internal/state/memory"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// handover is how long the watch of one round goes on beside that of the next round. etcd serves
// a watch that begins at a past revision from a loop that runs only every 100 ms, until the watch has caught up.
const handover = 300 * time.Millisecond

// listener watches etcd, and the API server too if the subnets are kept there. Every round lists everything and watches
// anew on a new connection, so no fault of a watch (a compaction, a restore, a connection gone silent) lasts longer than one interval.
// A listener that restores subnets in etcd lasts from round to round, so that no loss has to wait for a round or for the new watch.
type listener struct {
	// life is the context of all watches.
	life    context.Context
	cancel  context.CancelFunc
	watches sync.WaitGroup
	cluster world.ClusterID
	// relieve ends the latest watch of etcd, after the handover.
	relieve func()

	// mu lets one watch of etcd at a time use the restorer.
	mu sync.Mutex
	// restorer is nil unless the listener restores subnets from a watch of etcd.
	restorer *restorer
}

// stop returns once the restorer writes nothing more. It may be called twice, and on a nil listener.
func (l *listener) stop() {
	if l != nil {
		l.cancel()
		l.watches.Wait()
		l.restorer = nil
	}
}

// beginRound must be called before each observation. It may be called on a nil listener.
func (l *listener) beginRound() {
	if l == nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if r := l.restorer; r != nil {
		r.sinceRound, r.atRound = nil, r.replica.Store.Revision
	}
}

// handOver lets the running watches feed the restorer of a new round, and reports whether they can. It may be called on a nil listener.
func (l *listener) handOver(cluster world.ClusterID, next *restorer) bool {
	if l == nil || l.cluster != cluster {
		return false
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if !next.succeed(l.restorer) {
		return false
	}
	l.restorer = next
	l.relieve()
	return true
}

// listen starts this round's watches. A change in etcd then brings the next round forward, and an active watcher restores lost subnets at once.
func (w *watcher) listen(ctx context.Context, obs *observe.Observation, res draft.Result) {
	if obs.Mirror == nil {
		w.listener.stop()
		return
	}
	restorer := w.restorer(obs, res)
	if !w.listener.handOver(obs.Cluster, restorer) {
		w.listener.stop()
		l := &listener{cluster: obs.Cluster}
		l.life, l.cancel = context.WithCancel(ctx)
		if w.listener = l; restorer == nil || !obs.Subnets.API {
			l.restorer = restorer
		} else {
			l.watches.Go(func() {
				if restorer.followAPI(l.life) && l.life.Err() == nil {
					w.changed.Raise()
				}
			})
		}
	}
	w.listener.follow(w.via.Etcd.Marked(), obs.YoungestEndpoint(), memory.TurnWatches(obs.Mirror.Revision), w.changed.Raise)
}

// follow watches the keys of turns, and the subnet records if there is a restorer. It calls needsRound for each change that calls for a round.
func (l *listener) follow(client *etcd.Client, clientURL string, turns []etcd.Watch, needsRound func()) {
	ctx, cancel := context.WithCancel(l.life)
	// Once a later watch has begun, this one only feeds the restorer.
	var relieved atomic.Bool
	l.relieve = func() {
		relieved.Store(true)
		time.AfterFunc(handover, cancel)
	}
	requests := turns
	l.mu.Lock()
	if l.restorer != nil {
		requests = append(requests, l.restorer.replica.Watch())
	}
	l.mu.Unlock()
	l.watches.Go(func() {
		defer cancel()
		_ = client.With(clientURL, func(e etcd.Endpoint) error {
			begun, err := e.Follow(ctx, requests, func(request int, events []*mvccpb.Event) {
				if isTurn := request < len(turns); isTurn && !relieved.Load() || !isTurn && !l.restore(&e, events) {
					needsRound()
				}
			})
			// A watch that has ended calls for a round. A watch that etcd never accepted does not, or the loop would spin.
			if begun && ctx.Err() == nil && !relieved.Load() {
				needsRound()
			}
			return err
		})
	})
}

// restore passes the events of a watch to the restorer, and reports whether they have left nothing for a round to do.
func (l *listener) restore(open *etcd.Endpoint, events []*mvccpb.Event) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.restorer.restore(l.life, open, l.restorer.replica.Changes(events)...)
}
