// Package timing has the pause that every retry and poll uses, the signal that wakes a waiting loop, and the wait for a host that may be off.
package timing

import (
	"context"
	"time"
)

// Accept is how long a host is given to accept a TCP connection. That allows for a lost first packet, which is sent again after a second.
// The kernel accepts, so a busy or frozen program makes no difference.
const Accept = 1500 * time.Millisecond

// Sleep pauses for d, or until ctx ends. It reports whether ctx is still alive.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
	return ctx.Err() == nil
}

// Signal wakes one waiter, and remembers at most one call of Raise. Raising a nil Signal does nothing.
type Signal chan struct{}

// NewSignal returns a Signal that is not raised.
func NewSignal() Signal { return make(Signal, 1) }

// Raise never blocks.
func (s Signal) Raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// Take lowers the signal, and reports whether it was raised.
func (s Signal) Take() bool {
	select {
	case <-s:
		return true
	default:
		return false
	}
}
