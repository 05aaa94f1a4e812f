package ship

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/quorate/quorate/reconciler/internal/backup/changelog"
	"github.com/quorate/quorate/reconciler/internal/backup/live"
	"github.com/quorate/quorate/reconciler/internal/etcd"
	"github.com/quorate/quorate/reconciler/internal/timing"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// indexSlack allows for the error in a segment's raft index.
const indexSlack = 1000

// follower reads every change from a member, and hands it to the queue. It keeps its place from one member to the next.
type follower struct {
	*Keeper
	queue *queue
	// log is nil until the store has been listed, and again once the log cannot go on. gap then says why.
	log *changelog.Log
	gap string
	// end is the last batch that was queued.
	end    changelog.Segment
	leases leases

	mu sync.Mutex
	// caughtUp is a time before which every write has been received, and fault is why no member is followed now.
	caughtUp time.Time
	fault    error
}

// errPause ends a session without a fault.
var errPause = errors.New("the session is to begin again")

func (f *follower) run(ctx context.Context) {
	for failures := 0; !f.resume(ctx); failures++ {
		if !timing.Sleep(f.life, backoff(time.Second, failures, 5*time.Second)) {
			return
		}
	}
	for failures := 0; ; failures++ {
		f.queue.awaitBelow(f.life, maxQueued/2)
		began := time.Now()
		err := f.Look().Live.Any(ctx, func(m live.Member, revision int64) error { return f.follow(ctx, m, revision) })
		if errors.Is(err, errPause) {
			err = nil
		}
		if f.setFault(err); time.Since(began) > heartbeat {
			failures = 0
		}
		if !timing.Sleep(f.life, backoff(20*time.Millisecond, failures, time.Second)) {
			return
		}
	}
}

// resume finds where the store's log ends, and reports whether the store has answered.
func (f *follower) resume(ctx context.Context) bool {
	logs, _, err := changelog.List(ctx, f.queue.store, f.Identity.Name)
	i := slices.IndexFunc(logs, func(l changelog.Log) bool { return l.Cluster == f.Identity.ID && l.UID == f.Identity.UID })
	if err == nil && i >= 0 {
		err = logs[i].ListSegments(ctx, f.queue.store, 0)
	}
	if f.setFault(err); err != nil || i < 0 {
		return err == nil
	}
	f.log, f.end = &logs[i], logs[i].End()
	f.log.Segments = nil
	f.confirm(f.end.At)
	f.queue.resumeAt(position{f.log, f.end})
	f.Tell(Event{Action: world.BackupLog, Message: fmt.Sprintf("the change log in %s goes on after revision %d", f.queue.store.Locate(""), f.end.Last)})
	return true
}

// follow begins a log unless the member continues the present one, and then follows the member for as long as that serves.
func (f *follower) follow(ctx context.Context, m live.Member, revision int64) error {
	asked := time.Now()
	index, err := indexAt(ctx, m, revision, heartbeat)
	if err != nil {
		return err
	}
	if f.log != nil && (revision < f.end.Last || index+indexSlack < f.end.Index) {
		f.abandon(otherHistory)
	}
	if f.log == nil {
		f.log = new(changelog.New(f.Identity, revision, index, f.gap))
		f.end, f.leases = f.log.End(), leases{}
		f.queue.push(item{f.log, changelog.Batch{Oldest: asked}})
		f.Tell(Event{Action: world.BackupLog, Message: fmt.Sprintf("a change log begins in %s after revision %d", f.queue.store.Locate(""), revision)})
	}
	f.setFault(nil)
	s := session{follower: f, member: m, batch: changelog.Builder{Log: f.log}, start: f.end, received: f.end.Last, awaited: sample{asked, revision}}
	err = s.run(ctx)
	if compacted, is := errors.AsType[*live.CompactedError](err); is {
		f.abandon(fmt.Sprintf("etcd had compacted its history up to revision %d before the watcher could read it", compacted.Revision))
	} else if errors.Is(err, errDiverged) {
		f.abandon(otherHistory)
	} else {
		return err
	}
	return errPause
}

const otherHistory = "the cluster's history no longer matched the change log, as happens after a restore by hand"

// abandon ends the log, so that the next session begins another.
func (f *follower) abandon(why string) {
	f.log, f.gap = nil, fmt.Sprintf("the previous change log ends at revision %d, which dates from %s, since %s", f.end.Last, world.When(f.end.At), why)
	f.Tell(Event{Action: world.BackupLog, Failed: true, Code: world.ChangeLogGap, Message: fmt.Sprintf("the change log in %s has a gap: %s", f.queue.store.Locate(""), f.gap)})
}

func (f *follower) setFault(err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.fault = nil; err != nil {
		f.fault = errors.New(etcd.Explain(err))
	}
}

func (f *follower) confirm(at time.Time) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.caughtUp = at
}

func (f *follower) state() (caughtUp time.Time, fault error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.caughtUp, f.fault
}

// indexAt returns the raft entry of a revision that the member has. Each later revision has taken at least one entry.
func indexAt(ctx context.Context, m live.Member, revision int64, timeout time.Duration) (uint64, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	status, err := m.Status(ctx)
	applied := cmp.Or(status.GetRaftAppliedIndex(), status.GetRaftIndex())
	return applied - min(applied, uint64(max(0, status.GetHeader().GetRevision()-revision))), err
}
