package loop

import (
	"context"
	"errors"
	"fmt"
	"slices"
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
	leaseTimeout  = 10 * time.Second
	mirrorTimeout = time.Minute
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
	lease   *memory.Lease
	// mirrorFault is why etcd's copy is behind. That holds no step up.
	mirrorFault error
	filesKept   bool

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
	if mirrored && (behind || len(res.Steps) > 0 || len(res.Unmarked) > 0) && !k.lease.HeldIn(obs.Mirror) {
		next, err := k.lock(ctx, obs)
		return next, false, err
	}
	k.rival, k.locking = wait{}, wait{}
	if err := k.store(remembered, records); err != nil {
		return pause, false, err
	}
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
	records := memory.RecordsOf(next)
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
	if err := k.folder.Save(next); err != nil {
		return err
	}
	k.local, k.records = next, records
	if k.filesKept || next.Cluster == nil || next.Cluster.Name != k.config.Cluster.Name {
		return nil
	}
	k.filesKept = true
	return k.folder.SaveFiles(k.config.Files)
}

func (k *keeper) mirror(ctx context.Context, obs *observe.Observation) error {
	ctx, cancel := context.WithTimeout(ctx, mirrorTimeout)
	defer cancel()
	err := k.client.With(obs.Endpoints()[0], func(e etcd.Endpoint) error {
		return obs.Mirror.Write(ctx, e.KV, k.records, k.local.Generation, k.lease.Guards())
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

// awaitRival reports whether the lock in etcd is free, and fails if its holder proves to be alive.
func (k *keeper) awaitRival(obs *observe.Observation) (free bool, err error) {
	var holder memory.Holder
	held := false
	if obs.Mirror != nil {
		holder, held = obs.Mirror.Rival(k.holder)
	}
	if waited := k.rival.during(held); waited > rivalPatience {
		return false, fmt.Errorf("the cluster is locked by %s. Wait for it to finish, or end it: its lock expires %s later", holder, memory.LeaseTTL)
	}
	if held {
		k.tracker.note(&k.rival, "cluster.lock", fmt.Sprintf("%s holds the lock", holder))
	}
	return !held, nil
}

// lock tries to take the lock in etcd. What was observed before that is not acted on.
func (k *keeper) lock(ctx context.Context, obs *observe.Observation) (verdict, error) {
	if free, err := k.awaitRival(obs); !free {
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
	k.lease.Release(ctx)
	k.lease = lease
	return nil
}

// mark gives each site one try. A marker is only a second line of defence, so no repair waits for it.
func (k *keeper) mark(ctx context.Context, x execute.Executor, changes []world.HostChange) error {
	for _, change := range changes {
		marking, cancel := context.WithTimeout(ctx, stepTimeout)
		err := x.Mark(marking, change)
		cancel()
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
