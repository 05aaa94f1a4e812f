package engine

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/quorate/quorate/reconciler/internal/errs"
	"github.com/quorate/quorate/reconciler/internal/host"
	"github.com/quorate/quorate/reconciler/internal/observe"
	"github.com/quorate/quorate/reconciler/internal/state/memory"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// rivalPatience outlasts the lease of a run that was killed, even if an election in etcd renews that lease.
const rivalPatience = memory.LeaseTTL + 5*time.Second

// watcherPatience outlasts a step that a watcher must finish before it yields.
const watcherPatience = stepTimeout + rivalPatience

// Recorded is the result of StateWriter.Record.
type Recorded int

const (
	// UpToDate means that the state folder has the memory, and that etcd has it too or cannot be written.
	UpToDate Recorded = iota
	// NeedsMirror means that the state folder has the memory, and that etcd's copy is behind.
	NeedsMirror
	// NeedsLock means that nothing was written, because the run must first take the lock in etcd.
	NeedsLock
)

// recorder is what the engine knows of its own attempts to write state.
type recorder struct {
	// rival is the wait for another run's lock in etcd, and locking the wait to take and keep that lock.
	rival, locking wait
	// mirrorFault is why etcd's copy of the memory is behind. It delays no step but a power-off.
	mirrorFault error
	// marked are the data dirs that this run has tried to mark.
	marked   []world.DataDirKey
	warnings []world.Problem
}

// record writes the plan's memory down, which must happen before any step. It reports whether the round's steps may start.
func (e *engine) record(ctx context.Context, r *round) (bool, error) {
	res := r.plan
	if !e.converges {
		if len(res.Steps) == 0 {
			return true, nil
		}
		return true, e.State.Save(r.obs, res.Memory)
	}
	res.Unmarked = slices.DeleteFunc(slices.Clone(res.Unmarked), func(c world.HostChange) bool { return slices.Contains(e.marked, c.HostSpec.Key()) })
	if len(e.running) > 0 {
		res.Memory, res.Unmarked = e.keepRecordsOfRunning(res.Memory), nil
	}
	recorded, err := e.State.Record(r.obs, res)
	if recorded == NeedsLock {
		return false, e.lock(ctx, r)
	}
	if e.rival, e.locking = (wait{}), (wait{}); err != nil {
		return false, err
	}
	if e.tracker.phases, e.mirrorFault = nil, nil; recorded == NeedsMirror {
		e.mirrorFault = e.State.Mirror(ctx, r.obs)
	}
	if len(res.Unmarked) > 0 {
		// Every write to a host raises its fence, so the host would refuse the steps that were planned before the write.
		return false, e.mark(ctx, res.Unmarked)
	}
	return !res.LookAgain, nil
}

// keepRecordsOfRunning leaves the memory of running steps as it is, because the observation may show such a step half done.
func (e *engine) keepRecordsOfRunning(next world.Memory) world.Memory {
	was, records := e.State.Memory(), map[world.DataDirKey]world.DataDirRecord{}
	maps.Copy(records, next.DataDirs)
	for _, b := range e.running {
		if b.lane() == world.LaneMembership {
			next.Operation = was.Operation
		}
		for _, s := range b.Steps {
			if record, known := was.DataDirs[dataDirOf(s)]; known {
				records[dataDirOf(s)] = record
			}
		}
	}
	next.DataDirs = records
	return next
}

// awaitRival reports whether the lock in etcd is free. It fails once the holder has kept the lock for longer than a dead run could.
func (e *engine) awaitRival(ctx context.Context, obs *observe.Observation) (free bool, err error) {
	holder := e.State.Rival(ctx, obs)
	waited := e.rival.during(e.now(), holder != nil)
	switch {
	case holder == nil:
		return true, nil
	case waited > watcherPatience || waited > rivalPatience && holder.Command != memory.WatchCommand:
		return false, fmt.Errorf("the cluster is locked by %s. Wait for that run to finish, or stop that run. Its lock expires %s after it has stopped", holder, memory.LeaseTTL)
	}
	e.tracker.note(&e.rival, "cluster.lock", fmt.Sprintf("%s holds the lock", holder))
	return false, nil
}

// lock tries to take the lock in etcd. The round ends either way, because another run may have acted since the observation.
func (e *engine) lock(ctx context.Context, r *round) error {
	if free, err := e.awaitRival(ctx, r.obs); !free {
		return err
	}
	tried := e.locking.during(e.now(), true)
	err := e.State.Lock(ctx, r.obs)
	if r.again = err == nil; err != nil {
		// The next plan must learn which members refuse writes.
		e.writeTests = r.plan.View.EveryMember()
		e.tracker.note(&e.locking, "cluster.lock", err.Error())
	}
	if tried > patience {
		return errs.Join(errors.New("cannot take and keep the lock in etcd. Check that the cluster accepts writes, then run the command again"), err)
	}
	return nil
}

// mark tries each data dir once. A marker is only a second line of defence, so no repair waits for one.
func (e *engine) mark(ctx context.Context, changes []world.HostChange) error {
	for i, err := range e.Executor.Mark(ctx, changes) {
		if errors.Is(err, host.ErrSuperseded) {
			return err
		}
		at := changes[i].HostSpec
		if e.marked = append(e.marked, at.Key()); err != nil {
			e.warnings = append(e.warnings, world.Problem{
				Code: world.StepFailed, Remedy: "Fix the cause. The next " + world.Command("apply", e.options.Target) + " tries again.",
				Message: fmt.Sprintf("the cluster's marker could not be written beside %s: %v", at.Path(at.DataDir), err),
			})
		}
	}
	return nil
}
