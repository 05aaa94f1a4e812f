package loop

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/quorate/quorate/reconciler/internal/etcd"
	"github.com/quorate/quorate/reconciler/internal/execute"
	"github.com/quorate/quorate/reconciler/internal/memory"
	"github.com/quorate/quorate/reconciler/internal/observe"
	"github.com/quorate/quorate/reconciler/internal/planner"
	"github.com/quorate/quorate/reconciler/internal/site"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

const (
	// rivalPatience outlasts the lease of a run that was killed, even if an election renews it.
	rivalPatience = memory.LeaseTTL + 5*time.Second
	// watcherPatience outlasts a watcher's step.
	watcherPatience = stepTimeout + rivalPatience
	leaseTimeout    = 10 * time.Second
	// mirrorTimeout and markTimeout keep a watcher's turn below StallAfter. A mirror that is cut short is taken up again.
	mirrorTimeout = 15 * time.Second
	markTimeout   = 10 * time.Second
)

// keeper is the writer of the memory, in all the places where it is kept.
type keeper struct {
	folder  memory.Folder
	holder  memory.Holder
	config  *schema.Config
	client  *etcd.Client
	tracker *tracker
	// local is what the state folder has, and records are those of the last save.
	local   world.Memory
	records memory.Records
	// lease is the lock in etcd, which a watcher's healer reads too. yield asks watchers to give that up.
	lease atomic.Pointer[memory.Lease]
	yield *memory.Lease
	// mirrorFault is why etcd's copy is behind. That holds no step up.
	mirrorFault error
	// saved and filesKept are true once this run has written the memory and the configuration.
	saved, filesKept bool

	// marked are the sites that this run has tried to mark, and warnings say where that failed.
	marked   []world.SiteKey
	warnings []world.Problem

	rival, locking wait
}

// keep writes down what apply has observed. If it is not ready, the round ends there.
func (k *keeper) keep(ctx context.Context, obs *observe.Observation, res planner.Result, x execute.Executor) (next verdict, ready bool, err error) {
	res.Unmarked = slices.DeleteFunc(res.Unmarked, func(c world.HostChange) bool { return slices.Contains(k.marked, c.Site.Key()) })
	mirrored := res.Writable && obs.Mirror != nil
	remembered, records := k.stamp(obs, res.Memory)
	behind := mirrored && !obs.Mirror.Holds(records, remembered.Generation)

	// The lock is itself a write, so a run with nothing to do leaves etcd as it is.
	if mirrored && (behind || len(res.Steps) > 0 || len(res.Unmarked) > 0) && !k.lease.Load().HeldIn(obs.Mirror) {
		next, err := k.lock(ctx, obs)
		return next, false, err
	}
	k.rival, k.locking = wait{}, wait{}
	if err := k.store(remembered, records); err != nil {
		return pause, false, err
	}
	k.tracker.phases = nil
	if k.mirrorFault = nil; behind {
		k.mirrorFault = k.mirror(ctx, obs)
	}
	if len(res.Unmarked) > 0 {
		// Marking raises the hosts' fences, which the steps of this round would run into.
		return pause, false, k.mark(ctx, x, res.Unmarked)
	}
	return goOn, true, nil
}

// stamp gives a memory the generation that makes it the newest copy.
func (k *keeper) stamp(obs *observe.Observation, next world.Memory) (world.Memory, memory.Records) {
	records := k.recordsOf(next)
	next.Generation = max(obs.Memory.Generation, k.local.Generation)
	mirror := obs.Mirror
	switch {
	case mirror != nil && mirror.Generation >= next.Generation:
		if next.Generation = mirror.Generation; !mirror.Records.Equal(records) {
			next.Generation++
		}
	case !records.Equal(k.storedRecords()):
		next.Generation++
	}
	return next, records
}

// recordsOf spares a large memory its encoding while it is unchanged.
func (k *keeper) recordsOf(next world.Memory) memory.Records {
	next.Generation, next.Marks = k.local.Generation, k.local.Marks
	if reflect.DeepEqual(next, k.local) {
		return k.storedRecords()
	}
	return memory.RecordsOf(next)
}

func (k *keeper) storedRecords() memory.Records {
	if k.records == nil {
		k.records = memory.RecordsOf(k.local)
	}
	return k.records
}

// save writes a memory to the state folder alone.
func (k *keeper) save(obs *observe.Observation, next world.Memory) error {
	return k.store(k.stamp(obs, next))
}

func (k *keeper) store(next world.Memory, records memory.Records) error {
	if next.Cluster == nil && len(records) == 0 && len(k.storedRecords()) == 0 {
		return nil
	}
	if err := k.write(next, records); err != nil {
		return err
	}
	k.local, k.records = next, records
	if next.Cluster == nil {
		return nil
	}
	return k.keepFiles()
}

func (k *keeper) write(next world.Memory, records memory.Records) error {
	onlyMarks := k.saved && next.Cluster != nil && next.Generation == k.local.Generation &&
		next.Marks.Revision >= k.local.Marks.Revision && records.Equal(k.storedRecords()) && reflect.DeepEqual(next.Recovery, k.local.Recovery)
	switch {
	case !onlyMarks:
		err := k.folder.Save(next)
		k.saved = err == nil
		return err
	case reflect.DeepEqual(next.Marks, k.local.Marks):
		return nil
	}
	return k.folder.SaveMarks(next)
}

// keepFiles saves the configuration, once, unless it names another cluster than the memory does.
func (k *keeper) keepFiles() error {
	if ours := k.local.Cluster; k.filesKept || ours != nil && ours.Name != k.config.Cluster.Name {
		return nil
	}
	k.filesKept = true
	return k.folder.SaveFiles(k.config.Files)
}

func (k *keeper) mirror(ctx context.Context, obs *observe.Observation) error {
	ctx, cancel := context.WithTimeout(ctx, mirrorTimeout)
	defer cancel()
	err := k.client.With(obs.Endpoints()[0], func(e etcd.Endpoint) error {
		return obs.Mirror.Write(ctx, e.KV, k.records, k.local.Generation, k.lease.Load().Guards())
	})
	if err != nil {
		return errors.New(etcd.Explain(err))
	}
	return nil
}

// mirrorOnce saves a memory, and makes one attempt to lock etcd and copy it there.
func (k *keeper) mirrorOnce(ctx context.Context, obs *observe.Observation, next world.Memory) error {
	if err := k.save(obs, next); err != nil || obs.Mirror == nil {
		return err
	}
	if holder, held := obs.Mirror.Rival(k.holder); held {
		return fmt.Errorf("the cluster is locked by %s", holder)
	}
	if err := k.acquire(ctx, obs); err != nil {
		return err
	}
	return k.mirror(ctx, obs)
}

// awaitRival reports whether the lock in etcd is free. It asks a watcher to yield, and fails if the holder proves to be alive and does not.
func (k *keeper) awaitRival(ctx context.Context, obs *observe.Observation) (free bool, err error) {
	var holder memory.Holder
	held, limit := false, rivalPatience
	if obs.Mirror != nil {
		holder, held = obs.Mirror.Rival(k.holder)
	}
	if held && holder.Command == memory.WatchCommand {
		limit = watcherPatience
		k.askToYield(ctx, obs)
	}
	if waited := k.rival.during(held); waited > limit {
		return false, fmt.Errorf("the cluster is locked by %s. Wait for it to finish, or end it: its lock expires %s later", holder, memory.LeaseTTL)
	}
	if held {
		k.tracker.note(&k.rival, "cluster.lock", fmt.Sprintf("%s holds the lock", holder))
	}
	return !held, nil
}

// askToYield leaves a failure to the next round.
func (k *keeper) askToYield(ctx context.Context, obs *observe.Observation) {
	if obs.Mirror.Yield != nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), leaseTimeout)
	defer cancel()
	k.yield.Release(ctx)
	k.yield, _ = memory.AskToYield(ctx, k.client, obs.Endpoints(), k.holder)
}

// lock tries to take the lock in etcd. What was observed before that is not acted on.
func (k *keeper) lock(ctx context.Context, obs *observe.Observation) (verdict, error) {
	if free, err := k.awaitRival(ctx, obs); !free {
		return pause, err
	}
	tried := k.locking.during(true)
	err := k.acquire(ctx, obs)
	switch {
	case tried > patience:
		return pause, errors.Join(errors.New("cannot take and keep the lock in etcd. Check that the cluster accepts writes, then run the command again"), err)
	case err != nil:
		k.tracker.note(&k.locking, "cluster.lock", err.Error())
		return pause, nil
	}
	return goOn, nil
}

func (k *keeper) acquire(ctx context.Context, obs *observe.Observation) error {
	// Not cut short, or a lock could be taken that nobody knows to release.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), leaseTimeout)
	defer cancel()
	lease, err := obs.Mirror.Acquire(ctx, k.client, obs.Endpoints(), k.holder)
	if err != nil {
		return errors.New(etcd.Explain(err))
	}
	k.lease.Swap(lease).Release(ctx)
	return nil
}

func (k *keeper) follow(obs *observe.Observation) {
	k.lease.Load().Follow(k.client, obs.Endpoints())
	k.yield.Follow(k.client, obs.Endpoints())
}

// release gives up all that the run holds in etcd.
func (k *keeper) release(ctx context.Context) {
	k.lease.Swap(nil).Release(ctx)
	k.yield.Release(ctx)
	k.yield = nil
}

// mark gives each site one try. A marker is only a second line of defence, so no repair waits for it.
func (k *keeper) mark(ctx context.Context, x execute.Executor, changes []world.HostChange) error {
	ctx, cancel := context.WithTimeout(ctx, markTimeout)
	defer cancel()
	results := make([]error, len(changes))
	var marking sync.WaitGroup
	for i, change := range changes {
		marking.Go(func() { results[i] = x.Mark(ctx, change) })
	}
	marking.Wait()
	for i, change := range changes {
		err := results[i]
		if errors.Is(err, site.ErrSuperseded) {
			return err
		}
		if k.marked = append(k.marked, change.Site.Key()); err != nil {
			k.warnings = append(k.warnings, world.Problem{
				Code: world.StepFailed, Remedy: "Mend the cause; the next apply tries again.",
				Message: fmt.Sprintf("the cluster's marker could not be left beside %s: %v", change.Site.Path(change.Site.DataDir), err),
			})
		}
	}
	return nil
}
