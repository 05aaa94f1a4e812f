package engine

import (
	"context"
	"slices"
	"sync"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/quorate/quorate/reconciler/internal/etcd"
	"github.com/quorate/quorate/reconciler/internal/execute"
	"github.com/quorate/quorate/reconciler/internal/kube"
	"github.com/quorate/quorate/reconciler/internal/observe"
	"github.com/quorate/quorate/reconciler/internal/planner"
	"github.com/quorate/quorate/reconciler/internal/planner/draft"
	"github.com/quorate/quorate/reconciler/internal/planner/subnets"
	"github.com/quorate/quorate/reconciler/internal/subnet"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/reconciler/report"
	"github.com/quorate/quorate/schema"
)

// restoreTimeout is short because the next round waits for the restorer, and then does the same work with more patience.
const restoreTimeout = 2 * time.Second

// maxBurst is the most changes that the restorer takes at once. Each change shifts the whole list of records, so beyond this a round is faster.
const maxBurst = 1000

// rewatchAfter keeps a proxy that ends every watch at once from making the loop spin.
const rewatchAfter = time.Second

// followAPI restores subnets from a watch of the API server, until the watch ends or a change needs a round.
// It reports whether a round is called for, which is not so if the API server never accepted the watch.
func (r *restorer) followAPI(ctx context.Context) (needsRound bool) {
	earliest := time.After(rewatchAfter)
	begun, _ := r.replica.Follow(ctx, r.kube, func(c subnet.Change) bool {
		needsRound = !r.restore(ctx, nil, c)
		return !needsRound
	})
	if begun && !needsRound {
		select {
		case <-earliest:
		case <-ctx.Done():
		}
	}
	return begun
}

// restorer puts lost subnets back without waiting for a round. It asks the planner, with the last
// observation and the changes since, and writes nothing but the restores that the planner returns.
type restorer struct {
	config   *schema.Config
	observed world.Observed
	replica  *subnet.Replica
	endpoint string
	client   *etcd.Client
	kube     *kube.Client
	// guards make a write fail if another run has intervened. undisturbed is false once a command, an order or new files have come.
	guards      func() []clientv3.Cmp
	undisturbed func() bool
	// leaseSettled is the state writer's.
	leaseSettled *sync.Mutex
	backoff      *backoff
	progress     func(report.Record)

	// edited are the keys whose latest value the memory lacks. lost are the keys whose records have not been restored.
	edited map[string]bool
	lost   []string
	// shortcut is nil from a plan for every node, which may change the memory, until the write that follows.
	shortcut *subnets.Shortcut
	// sinceRound are the changes since the latest round began, and atRound is the revision that the replica had then.
	sinceRound []subnet.Change
	atRound    int64
	// behind is true once the restorer has skipped changes, which makes its replica useless.
	behind bool
}

// restorer returns nil unless this watcher is active, and the subnets were as the files say when it last looked.
func (w *watcher) restorer(obs *observe.Observation, res draft.Result) *restorer {
	config, store := w.via.Config, obs.Subnets
	if w.status.Role != report.RoleActive || !res.Writable || w.lease == nil || store == nil || store.Unknown != "" ||
		slices.ContainsFunc(res.Steps, func(s world.Step) bool { return s.Lane() == world.LaneSubnets }) {
		return nil
	}
	replica, err := subnet.Replicate(*config.Network, *store)
	if err != nil {
		return nil
	}
	lease, control, endpoint := w.lease, w.control, obs.YoungestEndpoint()
	if store.API {
		endpoint = obs.Endpoints()[0]
	}
	r := &restorer{
		config: config, observed: obs.Observed, replica: replica, endpoint: endpoint, client: w.via.Etcd, kube: w.via.Kube(),
		backoff: w.tracker.backoff, progress: w.job.Progress, edited: map[string]bool{}, leaseSettled: &w.writer.leaseSettled,
		guards: func() []clientv3.Cmp { return obs.Mirror.Undisturbed(lease, w.writer.lease.Load()) },
		undisturbed: func() bool {
			_, wanted := w.folder.Wanted()
			return !wanted && w.folder.ControlStamp() == control && w.job.Source.State().Config == config
		},
	}
	r.observed.Memory.Subnets, r.observed.Subnets = res.Memory.Subnets, &replica.Store
	r.prepare()
	return r
}

// prepare does the work that a restore should not have to wait for.
func (r *restorer) prepare() {
	if r.shortcut == nil {
		r.shortcut = subnets.NewShortcut(planner.RestoreInput(r.config, &r.observed, nil))
	}
}

// apply brings the replica and the shortcut up to the change.
func (r *restorer) apply(change subnet.Change) {
	if r.replica.Apply(change); change.Loses() {
		return
	}
	if r.edited[change.Key] = true; r.shortcut != nil {
		r.shortcut.Note(change.Record())
	}
}

// succeed brings a new restorer as far as the previous restorer has come. It reports false, and changes nothing, if the
// watches of the previous restorer cannot feed the new one.
func (r *restorer) succeed(previous *restorer) bool {
	// The observation began after the previous restorer had reached atRound. If it shows less, the cluster now has another history.
	if r == nil || previous == nil || previous.behind || r.replica.Store.API || r.endpoint != previous.endpoint || r.replica.Store.Revision < previous.atRound {
		return false
	}
	// The previous restorer has restored each loss among these changes, or has called for a round.
	for _, change := range slices.DeleteFunc(previous.sinceRound, func(c subnet.Change) bool { return !r.replica.Lacks(c) }) {
		r.apply(change)
	}
	return true
}

// restore takes changes to the records, and reports whether it has left nothing for a round to do.
// open is the connection to endpoint on which the changes came, or nil.
func (r *restorer) restore(ctx context.Context, open *etcd.Endpoint, changes ...subnet.Change) bool {
	if r.behind = r.behind || len(changes) > maxBurst; r.behind {
		return false
	}
	began := time.Now()
	r.sinceRound = append(r.sinceRound, changes...)
	for _, change := range changes {
		if change.Loses() {
			if r.lost = append(r.lost, change.Key); r.edited[change.Key] {
				// Planning now puts the edit into the memory, so that the record is restored with the fields that it last had.
				r.plan()
			}
		}
		r.apply(change)
	}
	if len(changes) == 0 || len(r.lost) == 0 {
		return true
	}
	defer r.prepare()
	steps, whole := r.planLosses()
	if len(steps) > 0 && !r.write(ctx, open, steps, began) {
		return false
	}
	r.lost = nil
	return whole
}

// planLosses avoids a plan for every node if it can, because at thousands of nodes such a plan takes longer than the write.
func (r *restorer) planLosses() (steps []world.Step, whole bool) {
	if len(r.lost) == 1 && r.shortcut != nil {
		r.observed.At = time.Now().UTC()
		if step, ok := r.shortcut.Restore(planner.RestoreInput(r.config, &r.observed, r.backoff.undone(r.observed.At)), r.lost[0]); ok {
			return []world.Step{step}, true
		}
	}
	return r.plan()
}

func (r *restorer) plan() (steps []world.Step, whole bool) {
	r.observed.At = time.Now().UTC()
	steps, r.observed.Memory.Subnets, whole = planner.Restores(r.config, &r.observed, r.backoff.undone(r.observed.At))
	clear(r.edited)
	r.shortcut = nil
	return steps, whole
}

// write reports whether it has written all of the steps.
func (r *restorer) write(ctx context.Context, open *etcd.Endpoint, steps []world.Step, began time.Time) bool {
	r.leaseSettled.Lock()
	defer r.leaseSettled.Unlock()
	if ctx.Err() != nil || !r.undisturbed() {
		return false
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), restoreTimeout)
	defer cancel()
	x := execute.Executor{Etcd: r.client, Kube: r.kube, Guards: r.guards()}
	o := writeSubnets(ctx, x, r.endpoint, open, subnet.Batch{Network: *r.config.Network, Store: r.replica.Store, Steps: steps, Now: r.observed.At})
	now := time.Now()
	for _, s := range o.Written {
		r.backoff.done(s, now)
		r.progress(RecordOf(s, began, now, report.Started, s.Reason))
		r.progress(RecordOf(s, began, now, report.Done, ""))
	}
	if o.Unsure {
		r.progress(RecordOf(steps[len(o.Written)], began, now, report.Failed, "the write failed or got no answer. If the record is still missing, the next round restores it: "+o.Err.Error()))
	}
	return o.Err == nil && len(o.Written) == len(steps)
}
