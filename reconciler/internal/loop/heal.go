package loop

import (
	"context"
	"slices"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/quorate/quorate/reconciler/internal/etcd"
	"github.com/quorate/quorate/reconciler/internal/execute"
	"github.com/quorate/quorate/reconciler/internal/kube"
	"github.com/quorate/quorate/reconciler/internal/memory"
	"github.com/quorate/quorate/reconciler/internal/observe"
	"github.com/quorate/quorate/reconciler/internal/planner"
	"github.com/quorate/quorate/reconciler/internal/subnet"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/reconciler/report"
	"github.com/quorate/quorate/schema"
)

// healTimeout is short, since the next turn waits for the healer, and does the same work with more patience.
const healTimeout = 2 * time.Second

// maxBurst is the most changes that the healer takes at once. Each moves the whole list of records, so a turn's new list is cheaper than more.
const maxBurst = 1000

// rewatchAfter keeps a proxy that ends every watch at once from making the loop spin.
const rewatchAfter = time.Second

// listener is a watch of etcd, and one of the API server if that has the subnets, from one turn's
// observation to the next. Each turn lists everything and watches anew, so no fault of a watch (a
// compaction, a restore, a connection gone silent) can outlast one interval.
type listener struct {
	cancel  context.CancelFunc
	watches sync.WaitGroup
}

// stop returns once nothing is being written. It may be called again, and on nil.
func (l *listener) stop() {
	if l != nil {
		l.cancel()
		l.watches.Wait()
	}
}

// listen has changes in etcd cut the next rest short, and an active watcher's lost subnets put back meanwhile.
func (w *watcher) listen(ctx context.Context, obs *observe.Observation, res planner.Result) {
	if obs.Mirror == nil {
		return
	}
	requests, healer := memory.TurnWatches(obs.Mirror.Revision), w.healer(obs, res)
	subnets := len(requests)
	throughAPI := healer != nil && obs.Subnets.API
	if healer != nil && !throughAPI {
		requests = append(requests, healer.replica.Watch())
	}
	ctx, cancel := context.WithCancel(ctx)
	l, client := &listener{cancel: cancel}, w.Observer.Etcd
	w.listener = l
	if throughAPI {
		l.watches.Go(func() {
			if healer.followAPI(ctx) && ctx.Err() == nil {
				raise(w.stirred)
			}
		})
	}
	l.watches.Go(func() {
		_ = client.With(obs.Endpoints()[0], func(e etcd.Endpoint) error {
			begun, err := e.Follow(ctx, requests, func(request int, events []*mvccpb.Event) {
				if request != subnets || !healer.heal(ctx, healer.replica.Changes(events)...) {
					raise(w.stirred)
				}
			})
			// One that etcd never accepts leaves the interval to do the work.
			if begun && ctx.Err() == nil {
				raise(w.stirred)
			}
			return err
		})
	})
}

// followAPI heals from a watch of the API server until that has left something for a turn to do, which it reports.
// A watch that is never accepted leaves the interval to do the work.
func (h *healer) followAPI(ctx context.Context) (stirs bool) {
	earliest := time.After(rewatchAfter)
	begun, _ := h.replica.Follow(ctx, h.kube, func(c subnet.Change) bool {
		stirs = !h.heal(ctx, c)
		return !stirs
	})
	if begun && !stirs {
		select {
		case <-earliest:
		case <-ctx.Done():
		}
	}
	return begun
}

// healer restores subnets between two turns. It plans with the planner, from
// the last observation and the changes since, and writes nothing but restores.
type healer struct {
	config   *schema.Config
	observed world.Observed
	replica  *subnet.Replica
	endpoint string
	client   *etcd.Client
	kube     *kube.Client
	// guards are those of a write, and undisturbed is false once something on the management host speaks against one.
	guards      func() []*pb.Compare
	undisturbed func() bool
	backoff     *backoff
	progress    func(report.Record)

	// edited are the keys whose latest value the memory lacks. owed is true while a loss has not been made good.
	edited map[string]bool
	owed   bool
	// behind is true once it has left changes out, so that its replica is of no more use.
	behind bool
}

// healer returns nil unless the subnets are this watcher's to keep, and are as the files say but for losses.
func (w *watcher) healer(obs *observe.Observation, res planner.Result) *healer {
	config, store := w.Observer.Config, obs.Subnets
	if w.sight.Role != report.RoleActive || !res.Writable || w.lease == nil || store == nil || store.Unknown != "" ||
		slices.ContainsFunc(res.Steps, func(s world.Step) bool { return s.Lane == world.LaneSubnets }) {
		return nil
	}
	replica, err := subnet.Replicate(*config.Network, *store)
	if err != nil {
		return nil
	}
	lease, control := w.lease, w.control
	h := &healer{
		config: config, observed: obs.Observed, replica: replica, endpoint: obs.Endpoints()[0], client: w.Observer.Etcd, kube: w.Observer.Kube(),
		backoff: w.tracker.backoff, progress: w.watch.Progress, edited: map[string]bool{},
		guards: func() []*pb.Compare { return obs.Mirror.Undisturbed(lease, w.keeper.lease.Load()) },
		undisturbed: func() bool {
			_, wanted := w.folder.Wanted()
			return !wanted && w.folder.ControlStamp() == control && w.watch.Source.State().Config == config
		},
	}
	h.observed.Memory.Subnets, h.observed.Subnets = res.Memory.Subnets, &replica.Store
	return h
}

// heal takes changes to the records, and reports whether it has left nothing for a turn to do.
func (h *healer) heal(ctx context.Context, changes ...subnet.Change) bool {
	if h.behind = h.behind || len(changes) > maxBurst; h.behind {
		return false
	}
	began := time.Now()
	for _, change := range changes {
		switch {
		case !change.Loses():
			h.edited[change.Key] = true
		case h.edited[change.Key]:
			// The record returns with the fields that it last had.
			h.plan()
			fallthrough
		default:
			h.owed = true
		}
		h.replica.Apply(change)
	}
	if !h.owed {
		return true
	}
	steps, whole := h.plan()
	if len(steps) > 0 && (ctx.Err() != nil || !h.undisturbed() || !h.write(ctx, steps, began)) {
		return false
	}
	h.owed = false
	return whole
}

func (h *healer) plan() (steps []world.Step, whole bool) {
	h.observed.At = time.Now().UTC()
	steps, h.observed.Memory.Subnets, whole = planner.Restores(h.config, &h.observed, h.backoff.undone(h.observed.At))
	clear(h.edited)
	return steps, whole
}

func (h *healer) write(ctx context.Context, steps []world.Step, began time.Time) bool {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), healTimeout)
	defer cancel()
	var written []world.Step
	unsure, err := execute.Executor{Etcd: h.client, Kube: h.kube, Guards: h.guards()}.WriteSubnets(ctx, h.endpoint, subnet.Batch{
		Network: *h.config.Network, Store: h.replica.Store, Steps: steps, Now: h.observed.At,
		Done: func(done []world.Step) { written = append(written, done...) },
	})
	for _, s := range written {
		h.backoff.done(s)
		h.progress(recordOf(s, began, report.Started, s.Reason))
		h.progress(recordOf(s, began, report.Done, ""))
	}
	if unsure {
		h.progress(recordOf(steps[len(written)], began, report.Failed, "it may have been written all the same, and is done again if not: "+err.Error()))
	}
	return err == nil && len(written) == len(steps)
}
