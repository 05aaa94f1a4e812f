package loop

import (
	"maps"
	"sync"
	"time"

	"github.com/quorate/quorate/reconciler/internal/planner"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// schedule says how long a watcher waits before it does something again.
type schedule struct {
	// After free times in a row, the wait begins at first and doubles up to longest.
	free           int
	first, longest time.Duration
	// calm is how long after its wait a series is over.
	calm time.Duration
}

var (
	writeUndone = schedule{free: 5, first: time.Second, longest: time.Minute, calm: 10 * time.Second}
	stepUndone  = schedule{free: 2, first: 2 * time.Second, longest: 5 * time.Minute, calm: 5 * time.Minute}
	stepFailed  = schedule{first: 5 * time.Second, longest: 5 * time.Minute, calm: time.Hour}
	// A failed join has a learner to withdraw and a host to clean before the next.
	joinFailed = schedule{first: 30 * time.Second, longest: 30 * time.Minute, calm: time.Hour}
	// Each try at a restart takes a serving member down.
	restartFailed = schedule{first: time.Hour, longest: 24 * time.Hour, calm: time.Hour}
)

// series is something that keeps happening.
type series struct {
	planner.Undoing
	over time.Time
}

func (s schedule) extend(so series, now time.Time) series {
	if now.After(so.over) {
		so = series{}
	}
	so.Times++
	so.Until = now
	if beyond := so.Times - s.free; beyond > 0 {
		so.Until = now.Add(min(s.first<<min(beyond-1, 16), s.longest))
	}
	so.over = so.Until.Add(s.calm)
	return so
}

// backoff remembers what a watcher has had to do again and again. It is safe for concurrent use.
type backoff struct {
	mu                sync.Mutex
	repeats, failures map[planner.Repair]series
	// removed are the nodes whose member the watcher itself has removed since this was last asked.
	removed []string
}

func newBackoff() *backoff {
	return &backoff{repeats: map[planner.Repair]series{}, failures: map[planner.Repair]series{}}
}

func (b *backoff) done(step world.Step) {
	b.mu.Lock()
	defer b.mu.Unlock()
	repair, s := planner.RepairOf(step), stepUndone
	// A short-lived certificate is due again within minutes, and must not wait until it has expired.
	if step.Lane == world.LaneSubnets || step.Action == world.CertificateIssue {
		s = writeUndone
	}
	// A snapshot is due again and again by design.
	if step.Lane != world.LaneBackup {
		b.repeats[repair] = s.extend(b.repeats[repair], time.Now())
	}
	if step.Action == world.MemberRemove {
		b.removed = append(b.removed, step.Node)
	}
}

// failed returns when the step may be tried again.
func (b *backoff) failed(step world.Step) time.Time {
	b.mu.Lock()
	defer b.mu.Unlock()
	repair, s := planner.RepairOf(step), stepFailed
	switch {
	case step.Join:
		s = joinFailed
	case step.Action == world.EtcdRestart && step.Host.Launch.Config.Setback != nil:
		// Its member serves nobody meanwhile, so it counts as a start.
		repair.Action = world.EtcdStart
	case step.Action == world.EtcdRestart:
		s = restartFailed
	}
	// The steps that lead up to a failure, and clean up after it, come again without anyone's undoing them.
	maps.DeleteFunc(b.repeats, func(r planner.Repair, _ series) bool { return r.Node == step.Node })
	b.failures[repair] = s.extend(b.failures[repair], time.Now())
	return b.failures[repair].Until
}

// undone returns the repairs that must wait, and forgets the series that are over.
func (b *backoff) undone(now time.Time) map[planner.Repair]planner.Undoing {
	b.mu.Lock()
	defer b.mu.Unlock()
	over := func(_ planner.Repair, s series) bool { return now.After(s.over) }
	maps.DeleteFunc(b.repeats, over)
	maps.DeleteFunc(b.failures, over)
	waiting := map[planner.Repair]planner.Undoing{}
	for repair, s := range b.repeats {
		if s.Until.After(now) {
			waiting[repair] = s.Undoing
		}
	}
	return waiting
}

func (b *backoff) takeRemoved() (nodes []string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	nodes, b.removed = b.removed, nil
	return nodes
}

// reset is for when the files have changed, or a person has been at work: either may have mended the cause.
func (b *backoff) reset() {
	b.mu.Lock()
	defer b.mu.Unlock()
	clear(b.repeats)
	clear(b.failures)
}
