package observe

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"
)

// glance is how long an observation waits for what was silent the last time.
const glance = 250 * time.Millisecond

// errands are looks that go on when their observation has stopped waiting, so that
// what is silent costs one observation its patience and the later ones a glance.
//
// Only a failure is ever reported from an earlier look. An answer counts only for
// the observation that asked; a late one earns the next observation's patience.
type errands[V any] struct {
	// patience is the least that is waited for what has not been silent.
	patience time.Duration
	failed   func(V) bool

	mu    sync.Mutex
	byKey map[string]*errand[V]
}

type errand[V any] struct {
	// last is the latest look, which may still be at work.
	last *look[V]
	// silence is the failure that the last finished or abandoned look ended in, if that was slow to come.
	silence *V
	// took is how long the last answer took.
	took time.Duration
	used bool
}

type look[V any] struct {
	done   chan struct{}
	result V
}

func (l *look[V]) within(ctx context.Context, patience time.Duration) bool {
	select {
	case <-l.done:
		return true
	case <-time.After(patience):
	case <-ctx.Done():
	}
	return false
}

func (l *look[V]) over() bool {
	select {
	case <-l.done:
		return true
	default:
		return false
	}
}

// run returns what find finds, or a failure: the last one, or that of late if there is none. find is given life as its context.
func (e *errands[V]) run(ctx, life context.Context, key string, find func(context.Context) V, late func(waited time.Duration) V) V {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.byKey == nil {
		e.byKey = map[string]*errand[V]{}
	}
	if e.byKey[key] == nil {
		e.byKey[key] = &errand[V]{}
	}
	state := e.byKey[key]
	state.used = true
	for {
		// A loaded host may take three times as long as it did.
		patience := max(e.patience, 3*state.took)
		if state.silence != nil {
			patience = glance
		}
		fresh := state.last == nil || state.last.over()
		if fresh {
			e.begin(life, state, find)
		}
		current := state.last
		e.mu.Unlock()
		current.within(ctx, patience)
		e.mu.Lock()
		switch {
		case !current.over():
			if state.silence == nil {
				state.silence = new(late(patience))
			}
			return *state.silence
		case fresh || e.failed(current.result):
			return current.result
		}
	}
}

func (e *errands[V]) begin(life context.Context, state *errand[V], find func(context.Context) V) {
	current, began := &look[V]{done: make(chan struct{})}, time.Now()
	state.last = current
	go func() {
		result := find(life)
		e.mu.Lock()
		defer e.mu.Unlock()
		current.result, state.silence = result, nil
		if took := time.Since(began); !e.failed(result) {
			state.took = took
		} else if took > glance {
			state.silence = &result
		}
		close(current.done)
	}()
}

// tidy forgets what the last observation did not ask for.
func (e *errands[V]) tidy() {
	e.mu.Lock()
	defer e.mu.Unlock()
	maps.DeleteFunc(e.byKey, func(_ string, state *errand[V]) bool {
		unused := !state.used
		state.used = false
		return unused
	})
}

// standing is an answer that serves for as long as its question is the same, and is renewed meanwhile.
type standing[Q comparable, V any] struct {
	mu       sync.Mutex
	question []Q
	answer   V
	// asked is zero before the first answer. count tells a renewal that its question has been replaced.
	asked    time.Time
	count    int
	renewing bool
}

func (s *standing[Q, V]) get(ctx, life context.Context, question []Q, renewAfter time.Duration, find func(context.Context) V) V {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.asked.IsZero() || !slices.Equal(s.question, question) {
		s.question, s.asked, s.renewing = question, time.Now(), false
		s.count++
		s.answer = find(ctx)
	} else if count := s.count; !s.renewing && time.Since(s.asked) >= renewAfter {
		s.asked, s.renewing = time.Now(), true
		go func() {
			answer := find(life)
			s.mu.Lock()
			defer s.mu.Unlock()
			if s.count == count {
				s.answer, s.renewing = answer, false
			}
		}()
	}
	return s.answer
}
