package host

import (
	"context"
	"fmt"
	"sync"

	"github.com/quorate/quorate/reconciler/internal/world"
)

// guard keeps a hung file system on this machine from holding up its callers. A system call on such a file system
// cannot be interrupted, only left behind with its thread. Calls about one subject therefore take turns,
// so that asking again and again strands one thread and not thousands.
type guard struct {
	mu sync.Mutex
	// turns has a channel for each subject, which is full while a call about that subject runs.
	turns map[string]chan struct{}
}

func (g *guard) turn(subject string) chan struct{} {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.turns == nil {
		g.turns = map[string]chan struct{}{}
	}
	if g.turns[subject] == nil {
		g.turns[subject] = make(chan struct{}, 1)
	}
	return g.turns[subject]
}

// guarded returns what call returns, or an error as soon as ctx ends. subject names the work, as in "reading /var/lib/etcd".
func guarded[T *view | world.Binary | world.V2Data | world.Capacity | struct{}](ctx context.Context, g *guard, subject string, call func() (T, error)) (T, error) {
	var (
		value, none T
		err         error
	)
	turn, done := g.turn(subject), make(chan struct{})
	select {
	case turn <- struct{}{}:
		go func() {
			defer close(done)
			defer func() { <-turn }()
			value, err = call()
		}()
	case <-ctx.Done():
	}
	select {
	case <-done:
		return value, err
	case <-ctx.Done():
		return none, fmt.Errorf("%s did not finish: %w; check that the file system responds", subject, ctx.Err())
	}
}
