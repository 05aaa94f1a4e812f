package engine

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/quorate/quorate/reconciler/internal/etcd"
	"github.com/quorate/quorate/reconciler/internal/execute"
	"github.com/quorate/quorate/reconciler/internal/observe"
	"github.com/quorate/quorate/reconciler/internal/state/memory"
	"github.com/quorate/quorate/reconciler/internal/subnet"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// markTimeout keeps a watcher's round shorter than StallAfter.
const markTimeout = 10 * time.Second

type systemClock struct{}

func (systemClock) Now() time.Time { return time.Now() }

func (systemClock) Sleep(ctx context.Context, d time.Duration, wake <-chan struct{}) {
	select {
	case <-ctx.Done():
	case <-wake:
	case <-time.After(d):
	}
}

// live is the Observer and the Executor for a real cluster.
type live struct {
	// via has the files and the connections. A watcher replaces its fields between rounds.
	via    *observe.Observer
	writer *stateWriter
}

func newLive(via observe.Observer) live {
	via.Links = &observe.SoundLinks{}
	return live{&via, &stateWriter{via: &via, folder: memory.Folder(via.StateDir)}}
}

func (l live) parts() Parts {
	return Parts{Clock: systemClock{}, Observer: l, Executor: l, State: l.writer}
}

func (l live) Observe(ctx context.Context, local world.Memory, writeTests []world.MemberID) (*observe.Observation, error) {
	via := *l.via
	via.WriteTests = writeTests
	obs, err := via.Observe(ctx, local)
	if err == nil {
		l.writer.follow(obs)
	}
	return obs, err
}

func (l live) executor() execute.Executor {
	return execute.Executor{Etcd: l.via.Etcd, Hosts: l.via.Hosts, Archive: l.via.Archive(), Kube: l.via.Kube(), Guards: l.writer.lease.Load().Guards()}
}

func (l live) Start(ctx context.Context, b *Batch) {
	x, network, obs := l.executor(), l.via.Config.Network, b.Observation
	if b.lane() != world.LaneSubnets {
		go b.carryOut(ctx, x, execute.Executor.Do)
		return
	}
	go func() {
		bounded, cancel := context.WithTimeout(b.work, stepTimeout)
		defer cancel()
		b.Finish(writeSubnets(bounded, x, obs.Endpoints()[0], nil, subnet.Batch{Network: *network, Store: *obs.Subnets, Steps: b.Steps, Now: obs.At}))
	}()
}

func writeSubnets(ctx context.Context, x execute.Executor, clientURL string, open *etcd.Endpoint, batch subnet.Batch) (o Outcome) {
	batch.Done = func(done []world.Step) { o.Written = append(o.Written, done...) }
	o.Unsure, o.Err = x.WriteSubnets(ctx, clientURL, open, batch)
	return o
}

func (l live) Mark(ctx context.Context, changes []world.HostChange) []error {
	ctx, cancel := context.WithTimeout(ctx, markTimeout)
	defer cancel()
	x, results := l.executor(), make([]error, len(changes))
	var marking sync.WaitGroup
	for i, change := range changes {
		marking.Go(func() { results[i] = x.Mark(ctx, change) })
	}
	marking.Wait()
	return results
}

// Run locks the state folder, and carries the job out on the cluster that via reaches. See Job.Drive.
func Run(ctx context.Context, job Job, via observe.Observer) (End, error) {
	if via.Accepting = job.Accepting; job.Recovers {
		via.Away = &observe.Away{}
	} else if job.Converges || job.Maintains {
		via.SilentHosts = observe.NewSilentHosts(context.WithoutCancel(ctx), false)
	}
	l := newLive(via)
	c, folder := newCommand(job, l.parts()), l.writer.folder
	locking, cancel := context.WithTimeout(ctx, min(watcherPatience, cmp.Or(job.Timeout, watcherPatience)+timeoutGrace))
	defer cancel()
	var yielding wait
	lock, err := folder.Lock(locking, job.Command, func(watcher memory.Holder) {
		yielding.during(c.now(), true)
		c.tracker.note(&yielding, "cluster.lock", fmt.Sprintf("for %s to finish its step", watcher))
	})
	if err != nil {
		return End{}, err
	}
	defer func() { _ = lock.Release() }()
	if l.writer.local, err = folder.Load(); err != nil {
		return End{}, err
	}
	l.writer.holder = lock.Holder
	defer l.writer.release(ctx)
	l.via.Connect(ctx, l.writer.local)
	end, err := c.drive(ctx)
	if !l.writer.local.Operation.Is(world.Recovering) {
		end.Result.Warnings = append(end.Result.Warnings, deleteRecoveryCopies(world.WorkFolderOf(via.StateDir))...)
	}
	return end, err
}

// deleteRecoveryCopies empties the work folder, and returns a warning for each copy that it cannot delete.
func deleteRecoveryCopies(work world.WorkFolder) (warnings []world.Problem) {
	entries, _ := os.ReadDir(string(work))
	for _, entry := range entries {
		path := filepath.Join(string(work), entry.Name())
		if !work.Owns(path) {
			continue
		}
		if err := os.RemoveAll(path); err != nil {
			warnings = append(warnings, world.Problem{
				Code: world.StepFailed, Message: "a recovery's copy of the data could not be deleted: " + err.Error(), Remedy: "Delete " + path + ", which holds the cluster's secrets.",
			})
		}
	}
	// The folder itself stays if it is a link to a larger volume, or if it holds anything else.
	if info, err := os.Lstat(string(work)); err == nil && info.IsDir() {
		_ = os.Remove(string(work))
	}
	return warnings
}
