package observe

import (
	"context"
	"maps"
	"sync"
	"time"
)

// gaugeLasts is the age at which a reading is not used any more, even while the next is awaited.
const gaugeLasts = 2 * time.Minute

// gauges are readings that are too slow or too costly to take for every observation.
// Unlike an errand's answer, one serves several, so it must carry its own time.
type gauges[V any] struct {
	mu    sync.Mutex
	byKey map[string]*gauge[V]
	// working counts the readings that are being taken.
	working sync.WaitGroup
}

type gauge[V any] struct {
	// last has finished, and began at taken. next, which began at began, may still be at work.
	last, next   *look[V]
	began, taken time.Time
	// slow is true if an observation has waited for this gauge in vain.
	slow, used bool
}

// read returns the latest reading, if there is one, and takes another if that began before fresh.
func (g *gauges[V]) read(ctx, life context.Context, key string, fresh time.Time, patience time.Duration, find func(context.Context) V) (reading V, ok bool) {
	g.mu.Lock()
	if g.byKey == nil {
		g.byKey = map[string]*gauge[V]{}
	}
	if g.byKey[key] == nil {
		g.byKey[key] = &gauge[V]{}
	}
	state := g.byKey[key]
	g.mu.Unlock()

	state.used = true
	state.collect()
	if time.Since(state.taken) > gaugeLasts {
		state.last = nil
	}
	if state.next == nil && (state.last == nil || state.taken.Before(fresh)) {
		next := &look[V]{done: make(chan struct{})}
		state.next, state.began = next, time.Now()
		g.working.Go(func() {
			next.result = find(life)
			close(next.done)
		})
		if state.last != nil {
			patience = glance
		}
		if state.last == nil || !state.slow {
			state.slow = !next.within(ctx, patience)
		}
		state.collect()
	}
	if state.last == nil {
		return reading, false
	}
	return state.last.result, true
}

func (g *gauge[V]) collect() {
	if g.next != nil && g.next.over() {
		g.last, g.taken, g.next = g.next, g.began, nil
	}
}

// tidy forgets what the last observation did not ask for.
func (g *gauges[V]) tidy() {
	maps.DeleteFunc(g.byKey, func(_ string, state *gauge[V]) bool {
		unused := !state.used
		state.used = false
		return unused
	})
}
