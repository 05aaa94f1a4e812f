package engine

import (
	"context"
	"errors"
	"slices"

	"github.com/quorate/quorate/reconciler/internal/errs"
	"github.com/quorate/quorate/reconciler/internal/host"
	"github.com/quorate/quorate/reconciler/internal/observe"
	"github.com/quorate/quorate/reconciler/internal/planner/draft"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// due returns the plan's steps that can start now.
func (e *engine) due(r *round) (due []world.Step) {
	// A member serves a moment before all its peers have dialled it, so each member that comes up renews the time to settle.
	unsettledFor := min(e.unsettled.during(e.now(), r.plan.Unsettled != ""), e.tracker.since(e.tracker.cameUp))
	r.settling = r.plan.Unsettled != "" && unsettledFor < settleTime
	booting := e.tracker.booting()
	for _, s := range r.plan.Steps {
		if !s.Due || conflicts(s, e.running) || takesMemberDown(s) && booting {
			continue
		}
		// Membership waits while a member is about to serve. Starts and rollbacks do not wait, because they
		// cost no fault tolerance, and the awaited member may need them to find a quorum.
		mends := s.Action == world.EtcdStart || s.Rollback && (!booting || s.Action == world.EtcdRestart && !s.Downtime)
		if s.Lane() == world.LaneMembership && (booting || r.settling) && (!mends || e.tracker.launched(s.Member)) {
			continue
		}
		// Another management host can switch the machine on again only if etcd has the record of the power-off.
		// Likewise, only etcd's copy tells its watcher that a member was stopped for work on its host.
		if (s.Action == world.MachinePowerOff || s.Action == world.EtcdStop && s.Member != 0) && e.mirrorFault != nil {
			s.Waiting = "for the record of this step to reach etcd: " + e.mirrorFault.Error()
		}
		due = append(due, s)
	}
	return due
}

func takesMemberDown(s world.Step) bool { return s.Action == world.MachinePowerOff && s.Member != 0 }

// conflicts reports whether the step must wait for one of the batches. Outcomes are collected only between
// rounds, so a batch that ended during the observation still counts, and its steps are not started twice.
func conflicts(s world.Step, batches []*Batch) bool {
	independent := func(lane world.Lane) bool { return lane == world.LaneSubnets || lane == world.LaneBackup }
	return slices.ContainsFunc(batches, func(b *Batch) bool {
		if independent(b.lane()) || independent(s.Lane()) {
			return b.lane() == s.Lane()
		}
		// A start costs no fault tolerance, so it does not wait for another member's slow host.
		changesMembers := s.Lane() == world.LaneMembership && s.Action != world.EtcdStart
		return slices.ContainsFunc(b.Steps, func(other world.Step) bool {
			switch {
			case other.Lane() == world.LaneMembership && (changesMembers || takesMemberDown(s)), changesMembers && takesMemberDown(other):
				return true
			case (other.Machine() != nil) != (s.Machine() != nil):
				// A remediation must not wait for a step that hangs on the very host that has failed.
				return false
			}
			return other.Node == s.Node || s.Host() != nil && dataDirOf(other) == dataDirOf(s)
		})
	})
}

// byLane splits steps into batches, in the order of the plan. Each cleanup and each remediation is on a host of its own, and is a batch of its own.
func byLane(steps []world.Step) (batches [][]world.Step) {
	for len(steps) > 0 {
		n, lane := 1, steps[0].Lane()
		for n < len(steps) && steps[n].Lane() == lane && lane != world.LaneCleanup && lane != world.LaneRemediation {
			n++
		}
		batches, steps = append(batches, steps[:n]), steps[n:]
	}
	return batches
}

// start reports the batch's first step, and so writes it to the audit log, before the executor begins.
func (e *engine) start(ctx context.Context, obs *observe.Observation, steps []world.Step) {
	b := &Batch{Steps: steps, Observation: obs, finished: e.finished, began: e.now()}
	b.work, b.abort = context.WithCancel(context.WithoutCancel(ctx))
	b.revives = slices.ContainsFunc(steps, func(s world.Step) bool { return s.Rollback || e.tracker.bringsBack(s) })
	if b.lane() == world.LaneSubnets {
		// Subnet steps are reported only once they are written, because a step that loses a race is planned anew.
		b.current = &attempt{step: steps[0], wait: wait{since: b.began}}
	} else {
		b.current = e.tracker.start(steps[0])
	}
	e.running = append(e.running, b)
	e.Executor.Start(ctx, b)
}

// abortWithdrawnJoins stops the work on a learner that the plan is about to remove.
func (e *engine) abortWithdrawnJoins(res draft.Result) {
	for _, b := range e.running {
		if b.Steps[0].Join && removes(res.Steps, b.Steps[0]) {
			b.abort()
		}
	}
}

// collect passes the outcomes that have come in to the tracker, and reports whether any has changed something. With
// inOrder it stops at the first unfinished batch that is not slow, so that steps are reported in the order of the plan.
func (e *engine) collect(inOrder bool) (advanced bool, err error) {
	held := false
	e.running = slices.DeleteFunc(e.running, func(b *Batch) bool {
		if held {
			return false
		}
		for _, outcome := range b.newOutcomes() {
			changed, failure := e.finish(b, outcome)
			advanced, err = advanced || changed, errs.Join(err, failure)
		}
		if b.collected < b.size() {
			held = inOrder && !b.slow
			return false
		}
		b.abort()
		return true
	})
	if advanced {
		e.progressed = e.now()
	}
	return advanced, err
}

// finish takes the outcome of the batch's current step. Its error is one that a person's command cannot go on after.
func (e *engine) finish(b *Batch, o Outcome) (advanced bool, err error) {
	if b.collected++; b.lane() == world.LaneSubnets {
		e.tracker.wroteSubnets(b.Steps, o)
		return len(o.Written) > 0, nil
	}
	a := b.current
	if a.running, a.finding, a.found = false, o.Finding, o.Node; o.committed {
		a.stopped = true
		e.tracker.tookDown(a.step.Node)
	}
	switch {
	case errors.Is(o.Err, errNotBegun):
		a.skipped = a.cause == ""
	case errors.Is(o.Err, errCutShort):
		a.cause = a.awaited(o.progress)
	case errors.Is(o.Err, host.ErrSuperseded):
		a.cause, err = o.Err.Error(), o.Err
	case o.Err == nil && a.step.Memory() != nil:
		if err = e.State.Save(b.Observation, *a.step.Memory()); err == nil {
			e.tracker.finish(a)
			advanced, e.decided = true, true
		}
	default:
		advanced = e.tracker.attempted(a, o.Err)
	}
	if b.collected < b.size() {
		b.current, b.began = e.tracker.start(b.Steps[b.collected]), e.now()
	}
	return advanced, err
}

// unfinished returns the batches that the executor is still at work on.
func (e *engine) unfinished() []*Batch {
	return slices.DeleteFunc(slices.Clone(e.running), (*Batch).ended)
}

// remind reports the steps that have been running for a while.
func (e *engine) remind() {
	for _, b := range e.unfinished() {
		if a := b.current; e.now().Sub(b.began) >= remindEvery {
			e.tracker.remind(&a.wait, a.step, a.awaited(b.latestProgress()))
		}
	}
}

// drain returns once no step is running, even if ctx has ended. It calls meanwhile at every poll.
func (e *engine) drain(ctx context.Context, meanwhile func()) {
	// The run is ending anyway, and the tracker keeps each step's own error.
	for _, _ = e.collect(true); len(e.running) > 0; _, _ = e.collect(true) {
		meanwhile()
		e.remind()
		e.Clock.Sleep(context.WithoutCancel(ctx), pollEvery, e.finished)
	}
}
