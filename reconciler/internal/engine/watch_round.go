package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/quorate/quorate/reconciler/internal/errs"
	"github.com/quorate/quorate/reconciler/internal/host"
	"github.com/quorate/quorate/reconciler/internal/observe"
	"github.com/quorate/quorate/reconciler/internal/planner/cluster"
	"github.com/quorate/quorate/reconciler/internal/planner/draft"
	"github.com/quorate/quorate/reconciler/internal/source"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/reconciler/report"
)

// begin reads what may have changed on the management host.
func (w *watcher) begin(ctx context.Context) (context.Context, context.CancelFunc, error) {
	w.takeOutcomes()
	w.takeFiles()
	w.listener.beginRound()
	w.nextRound = w.now().Add(w.via.Config.Policy.Interval)
	w.status.Observation, w.status.Faults, w.awaitsFetch, w.wroteHosts = nil, nil, false, false
	w.control = w.folder.ControlStamp()
	// Certificates are replaced while a watcher runs. If only half of a new pair is there, the old pair stays in use.
	if client, err := w.via.Etcd.Reload(w.via.Config.Client, w.via.StateDir); err != nil {
		w.fault(fmt.Errorf("the credentials could not be read again, so the earlier credentials stay in use: %w", source.ExplainMissing(w.via.Config, err)))
	} else {
		w.via.Etcd = client
	}
	wasUnlocked := w.borrowed == nil
	if err := w.borrow(ctx); err != nil {
		return nil, nil, err
	}
	// A person's command may have been too brief to be seen, but it has then changed the memory.
	w.displaced = w.displaced || wasUnlocked && w.folder.Stamp() != w.loaded
	return ctx, func() {}, w.reload()
}

// takeOutcomes ignores a host that another run has changed, which to a watcher is only a reason to look again.
func (w *watcher) takeOutcomes() (advanced bool) {
	advanced, _ = w.collect(false)
	return advanced
}

// Observe bounds the observation, and plans from what has answered in time.
func (w *watcher) Observe(ctx context.Context, local world.Memory, writeTests []world.MemberID) (*observe.Observation, error) {
	ctx, cancel := context.WithTimeout(ctx, observeTimeout)
	defer cancel()
	defer w.beat()
	return w.live.Observe(ctx, local, writeTests)
}

func (w *watcher) plan(_ context.Context, obs *observe.Observation, opts cluster.Options) (draft.Result, error) {
	// A node that lacks a member because the watcher itself has removed that member needs no waiting period.
	for _, node := range w.tracker.backoff.takeRemoved() {
		if w.concerns == nil {
			w.concerns = map[cluster.Concern]time.Time{}
		}
		w.concerns[cluster.Concern{Kind: cluster.NodeBroken, Subject: node}] = time.Time{}
	}
	opts.Unattended = &cluster.Unattended{Since: w.concerns, Undone: w.tracker.backoff.undone(obs.At), Doubtful: w.status.Files.Doubtful}
	res, err := w.goal(w.via.Config, &obs.Observed, opts)
	if err != nil {
		return res, err
	}
	// Until a cluster is remembered, the planner may choose a cluster whose keys the observer has not read.
	res.Writable = res.Writable && obs.Mirror != nil && obs.Cluster == res.View.Cluster
	w.concerns, res.Concerns = res.Concerns, nil
	res.Warnings = append(res.Warnings, w.warnings...)
	w.wakeAt(res.Wake)
	return res, nil
}

// admit settles the watcher's role, and admits the plan only if that role is active.
func (w *watcher) admit(ctx context.Context, r *round) (bool, error) {
	w.writeTests = nil
	if w.followAnchor(r.obs.Control); w.outdated() {
		r.again = true
		return false, nil
	}
	w.status.Observation, w.status.Result = r.obs, r.plan
	if err := w.settleRole(ctx, r.obs, r.plan); err != nil {
		return false, err
	}
	// Only the watcher that acts, or stands for election, makes test writes.
	active := w.status.Role == report.RoleActive
	candidate := w.status.Role == report.RoleStandby && w.leader == nil && !r.plan.InDoubt
	if candidate && len(w.status.Faults) > 0 {
		w.writeTests = r.plan.View.EveryMember()
	} else if active || candidate {
		w.writeTests = r.plan.WriteTests
	}
	if w.wroteHosts {
		w.listener.stop()
		w.wakeAt(r.obs.At.Add(minPause))
		return false, nil
	}
	w.publish()
	w.listen(ctx, r.obs, r.plan)
	if !active {
		return false, w.standBy(ctx, r.obs, r.plan)
	}
	return true, w.writer.keepFiles()
}

// choose gives each start a batch of its own. A start that queued behind a slow host could begin after a pause or a commit had overtaken its plan.
func (w *watcher) choose(r *round, due []world.Step) (batches [][]world.Step) {
	if w.outdated() || w.folderChanged() {
		return nil
	}
	var others []world.Step
	for _, s := range w.recordable(due, r.plan.Writable) {
		if s.Action == world.EtcdStart {
			batches = append(batches, []world.Step{s})
		} else {
			others = append(others, s)
		}
	}
	return append(batches, byLane(others)...)
}

// next reports a round that has failed, and goes on: no error ends a watcher.
func (w *watcher) next(ctx context.Context, r *round, err error) (bool, error) {
	if ctx.Err() != nil || errors.Is(err, host.ErrSuperseded) {
		err = nil
	}
	switch {
	case r.again && err == nil:
		w.wakeAt(w.now())
	case !r.admitted:
	case err != nil:
		w.releaseLock(ctx)
	case r.recorded && len(r.plan.Steps)+len(w.tracker.open)+len(w.running) == 0 && r.plan.Proving() == "" && w.mirrorFault == nil:
		// An idle watcher holds no lock, so that a person's command has nothing to wait for.
		w.releaseLock(ctx)
		w.progressed, w.options.Began = w.nextRound, r.obs.At
	default:
		if r.settling && len(r.plan.Steps) > 0 {
			w.tracker.note(&w.unsettled, "cluster.settle", r.plan.Unsettled)
		}
		if w.progressed.After(w.now()) {
			w.progressed = w.now()
		}
		if !w.onlyWritesSubnets(r) {
			w.wakeAt(w.now().Add(w.pause()))
		}
	}
	w.endRound(ctx, err)
	w.rest(ctx)
	return ctx.Err() != nil, nil
}

// onlyWritesSubnets reports whether a running batch of subnet steps is all that the watcher waits for. The end of the
// batch then calls for the next round. An earlier round would read every record, and only slow the batch down.
func (w *watcher) onlyWritesSubnets(r *round) bool {
	otherLane := func(s world.Step) bool { return s.Lane() != world.LaneSubnets }
	return r.recorded && len(w.running) == 1 && w.running[0].lane() == world.LaneSubnets && !slices.ContainsFunc(r.plan.Steps, otherLane) &&
		len(w.tracker.open) == 0 && r.plan.Proving() == "" && w.mirrorFault == nil
}

// endRound publishes a failure, or the end of one, and unlocks the state folder.
func (w *watcher) endRound(ctx context.Context, err error) {
	changed := err != nil || w.failure != nil
	if w.writer.trouble.endRound() {
		// The other watchers must soon hear whether this state folder can be written, because that decides who acts.
		changed = true
		w.wakeAt(w.now().Add(maxPause))
	}
	if w.failure = err; err != nil {
		w.listener.stop()
	}
	switch {
	case err != nil && w.status.Observation == nil:
		w.standAside(ctx)
		w.publish()
	case changed && w.status.Observation != nil:
		w.publish()
	}
	w.giveBack()
}

// rest returns when the next round is due, or when something has happened that calls for a round.
func (w *watcher) rest(ctx context.Context) {
	poll := time.NewTicker(pollEvery)
	defer poll.Stop()
	for began := w.now(); ; {
		w.beat()
		select {
		case <-ctx.Done():
			return
		case <-time.After(w.nextRound.Sub(w.now())):
			return
		case <-w.job.Source.Changed():
			return
		case <-w.changed:
			// The pause keeps a stream of changes in etcd from making the loop spin.
			w.wakeAt(began.Add(minPause))
		case <-w.finished:
			if w.takeOutcomes() {
				return
			}
			w.wakeAt(w.now().Add(w.pause()))
		case <-poll.C:
			if w.remind(); w.folderChanged() || w.hasCaughtUp() {
				return
			}
		}
	}
}

// standBy changes nothing in the cluster, and keeps the state folder ready for a takeover.
func (w *watcher) standBy(ctx context.Context, obs *observe.Observation, res draft.Result) error {
	for _, b := range w.running {
		if b.Steps[0].Long() {
			b.abort()
		}
	}
	w.tracker.drop(func(a *attempt) string {
		if a.launched {
			// To wait for an etcd that has been started changes nothing.
			return ""
		}
		return "no longer awaited: " + w.status.Why
	})
	if w.releaseLock(ctx); len(w.running) > 0 || w.tracker.booting() {
		w.wakeAt(w.now().Add(w.pause()))
	}
	w.mirrorFault, w.tracker.phases = nil, nil
	// Only the run with the lock in etcd raises the generation, so a standby stores the newest copy as it found it.
	writer, next := w.writer, obs.Memory
	if next.Cluster != nil {
		next.Watermarks = res.Memory.Watermarks
	}
	switch {
	case w.job.DryRun:
		writer.local = next
		return nil
	case w.borrowed == nil:
		return nil
	case w.status.Files.Behind:
		writer.filesKept = true
	}
	records := writer.recordsOf(next)
	err := errs.Join(writer.store(next, records), writer.keepFiles())
	// A local change that never reached etcd can have the same generation as the leader's next change. The leader's must win.
	if mirror := obs.Mirror; mirror != nil && w.leader != nil && writer.local.Generation > 0 && mirror.Generation == writer.local.Generation && !mirror.Records.Equal(records) {
		writer.local.Generation--
	}
	return err
}

// releaseLock gives up the lock in etcd, unless a running step still relies on it.
func (w *watcher) releaseLock(ctx context.Context) {
	if w.locking = (wait{}); len(w.running) == 0 {
		w.writer.release(ctx)
		w.rival, w.unsettled = wait{}, wait{}
	}
}
