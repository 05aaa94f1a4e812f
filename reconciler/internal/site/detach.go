package site

import (
	"context"
	"sync"

	"github.com/quorate/quorate/reconciler/internal/world"
)

// turns has a channel for each subject, which is full while a call about it runs.
var turns = struct {
	sync.Mutex
	bySubject map[string]chan struct{}
}{bySubject: map[string]chan struct{}{}}

// detach returns what call does, or ctx's error as soon as that ends.
//
// A system call on a hung file system cannot be interrupted, only left behind
// with its thread. Calls about one subject therefore take turns, so that
// asking again and again strands one thread and not thousands.
func detach[T world.Host | world.Binary](ctx context.Context, subject string, call func() T) (T, error) {
	var none T
	if err := ctx.Err(); err != nil {
		return none, err
	}
	turns.Lock()
	turn, ok := turns.bySubject[subject]
	if !ok {
		turn = make(chan struct{}, 1)
		turns.bySubject[subject] = turn
	}
	turns.Unlock()

	select {
	case turn <- struct{}{}:
	case <-ctx.Done():
		return none, ctx.Err()
	}
	result := make(chan T, 1)
	go func() {
		defer func() { <-turn }()
		result <- call()
	}()
	select {
	case value := <-result:
		return value, nil
	case <-ctx.Done():
		return none, ctx.Err()
	}
}
