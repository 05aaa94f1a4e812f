package loop

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/quorate/quorate/reconciler/internal/observe"
	"github.com/quorate/quorate/reconciler/internal/planner"
	"github.com/quorate/quorate/reconciler/internal/site"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// work begins what is due, and does not wait for it: a slow host holds up its own lane and nothing else.
func (w *watcher) work(ctx context.Context, obs *observe.Observation, res planner.Result) error {
	for _, f := range w.flights {
		if f.steps[0].Join && removes(res.Steps, f.steps[0]) {
			f.abort()
		}
	}
	if err := w.keeper.keepFiles(); err != nil {
		return err
	}
	if len(w.flights) > 0 {
		res.Memory, res.Unmarked = w.sparingFlights(res.Memory), nil
	}
	next, ready, err := w.keeper.keep(ctx, obs, res, w.executor())
	w.beat()
	if err != nil && !errors.Is(err, site.ErrSuperseded) {
		w.keeper.locking = wait{}
		w.letGo(ctx)
		return err
	}
	if !ready && next == goOn {
		w.wakeAt(time.Now())
		return nil
	}
	due, settling := w.due(res)
	if due = slices.DeleteFunc(due, w.crossesFlight); ready && !w.outdated() && !w.folderChanged() {
		w.fly(ctx, obs, due)
	}
	if settling && len(res.Steps) > 0 {
		w.tracker.note(&w.unsettled, "cluster.settle", res.Unsettled)
	}
	if ready && len(res.Steps) == 0 && len(w.tracker.open) == 0 && len(w.flights) == 0 && w.keeper.mirrorFault == nil {
		// An idle watcher holds no lock, so that a person's command has nothing to wait for.
		w.letGo(ctx)
		w.progressed, w.Options.Began = w.next, obs.At
		return nil
	}
	if w.progressed.After(time.Now()) {
		w.progressed = time.Now()
	}
	w.wakeAt(time.Now().Add(pauseAfter(w.progressed)))
	return nil
}

// sparingFlights keeps what is remembered of a step in flight, since the observation may show it half done.
func (w *watcher) sparingFlights(next world.Memory) world.Memory {
	was := w.keeper.local
	next.Sites = maps.Clone(next.Sites)
	for _, f := range w.flights {
		if f.steps[0].Lane == world.LaneMembership {
			next.Operation = was.Operation
		}
		for _, s := range f.steps {
			if record, known := was.Sites[siteOf(s)]; known {
				next.Sites[siteOf(s)] = record
			}
		}
	}
	return next
}

// crossesFlight reports whether the step must wait for one in flight. Flights
// land only between turns, so none has ended unseen during this observation.
func (w *watcher) crossesFlight(s world.Step) bool {
	apart := func(lane world.Lane) bool { return lane == world.LaneSubnets || lane == world.LaneBackup }
	return slices.ContainsFunc(w.flights, func(f *flight) bool {
		if lane := f.steps[0].Lane; apart(lane) || apart(s.Lane) {
			return lane == s.Lane
		}
		return slices.ContainsFunc(f.steps, func(o world.Step) bool {
			if takesMemberDown(s) && o.Lane == world.LaneMembership || takesMemberDown(o) && s.Lane == world.LaneMembership && s.Action != world.EtcdStart {
				return true
			}
			// The power must not wait for a step that hangs on the very host that has failed.
			if (o.Machine != nil) != (s.Machine != nil) {
				return false
			}
			// A start spends nothing, so it need not wait for another member's slow host.
			return o.Lane == world.LaneMembership && s.Lane == o.Lane && s.Action != world.EtcdStart || o.Node == s.Node || s.Host != nil && siteOf(o) == siteOf(s)
		})
	})
}

// fly gives each start a flight of its own, so that none begins later on a plan that a pause or a commit has overtaken.
func (w *watcher) fly(ctx context.Context, obs *observe.Observation, due []world.Step) {
	var flights []*flight
	var rest []world.Step
	for _, s := range due {
		if s.Action == world.EtcdStart {
			flights = append(flights, w.runLane(ctx, obs, []world.Step{s}))
		} else {
			rest = append(rest, s)
		}
	}
	for _, f := range append(flights, w.launch(ctx, obs, rest)...) {
		w.flights = append(w.flights, f)
		go func() {
			<-f.landed
			raise(w.landed)
		}()
	}
}

// land settles the flights that are over, and reports whether the world has moved on.
func (w *watcher) land() (advanced bool) {
	w.flights = slices.DeleteFunc(w.flights, func(f *flight) bool {
		select {
		case <-f.landed:
		default:
			return false
		}
		// A host that another run has changed is only a reason to look again.
		moved, _ := f.settle()
		advanced = advanced || moved
		return true
	})
	if advanced {
		w.progressed = time.Now()
	}
	return advanced
}

// remind shows that the steps in flight are still at work.
func (w *watcher) remind() {
	for _, a := range w.tracker.open {
		if a.flying && a.step.Waiting == "" && time.Since(a.since) >= remindEvery {
			w.tracker.remind(&a.wait, a.step, a.awaited())
		}
	}
}

// standBy changes nothing in the cluster, and keeps the state folder ready for a takeover.
func (w *watcher) standBy(ctx context.Context, obs *observe.Observation, res planner.Result) error {
	for _, f := range w.flights {
		if f.steps[0].Long {
			f.abort()
		}
	}
	// An etcd that has been launched is still followed, since that takes only looking.
	w.tracker.drop(func(a *attempt) bool { return !a.launched }, func(*attempt) string { return "no longer awaited: " + w.sight.Why })
	if w.letGo(ctx); len(w.flights) > 0 || w.tracker.booting() {
		w.wakeAt(time.Now().Add(pauseAfter(w.progressed)))
	}
	w.keeper.mirrorFault, w.tracker.phases = nil, nil
	// Only the run with the lock in etcd raises the generation, so this one keeps the newest copy as it found it.
	k, next := w.keeper, obs.Memory
	if next.Cluster != nil {
		next.Marks = res.Memory.Marks
	}
	switch {
	case w.watch.DryRun:
		k.local = next
		return nil
	case w.borrowed == nil:
		return nil
	case w.sight.Files.Behind:
		k.filesKept = true
	}
	records := k.recordsOf(next)
	err := errors.Join(k.store(next, records), k.keepFiles())
	// A change that was never mirrored has the generation of the leader's next one, and must not win the tie.
	if mirror := obs.Mirror; mirror != nil && w.leader != nil && k.local.Generation > 0 && mirror.Generation == k.local.Generation && !mirror.Records.Equal(records) {
		k.local.Generation--
	}
	return err
}

// letGo releases the lock in etcd, unless a step still rests on it.
func (w *watcher) letGo(ctx context.Context) {
	if len(w.flights) == 0 {
		w.keeper.release(ctx)
		w.keeper.rival, w.keeper.locking, w.unsettled = wait{}, wait{}, wait{}
	}
}
