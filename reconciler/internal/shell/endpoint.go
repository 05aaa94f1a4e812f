package shell

import (
	"context"
	"sync"
	"time"
)

// interest is how long a silent host is redialled after the last request for it.
const interest = 2 * time.Minute

// endpoint owns the connection to one destination, and keeps a dead host from slowing those who ask for it.
type endpoint struct {
	pool *Pool
	to   destination

	mu   sync.Mutex
	name string
	// jump is the endpoint that this one is reached through, if any.
	jump *endpoint
	conn *connection
	// dialing is not nil while attempts go on, and is closed when they are over or the first has failed.
	dialing chan struct{}
	// patience ends the wait for an attempt that follows a failure.
	patience time.Time
	failure  *UnreachableError
	failedAt time.Time
	askedAt  time.Time
}

// connect returns the connection, or why there is none.
func (e *endpoint) connect(ctx context.Context) (*connection, *UnreachableError) {
	e.mu.Lock()
	e.askedAt = time.Now()
	if conn := e.conn; conn != nil && conn.alive() {
		e.mu.Unlock()
		return conn, nil
	}
	e.conn = nil
	if e.dialing == nil && (e.failure == nil || time.Since(e.failedAt) >= e.pool.pause) {
		if time.Since(e.failedAt) > interest {
			e.failure = nil
		}
		attempt := make(chan struct{})
		e.dialing, e.patience = attempt, time.Now().Add(e.pool.pause)
		e.pool.work.Go(func() { e.dial(attempt) })
	}
	dialing, failure, patience := e.dialing, e.failure, e.patience
	e.mu.Unlock()

	if dialing == nil {
		return nil, failure
	}
	var impatient <-chan time.Time
	if failure != nil {
		impatient = time.After(time.Until(patience))
	}
	select {
	case <-dialing:
	case <-impatient:
	case <-ctx.Done():
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	switch {
	case e.conn != nil:
		return e.conn, nil
	case e.failure != nil:
		return nil, e.failure
	default:
		return nil, e.unfinished(ctx)
	}
}

// unfinished names the first hop that a caller who gave up was still waiting for. e is locked.
func (e *endpoint) unfinished(ctx context.Context) *UnreachableError {
	if jump := e.jump; jump != nil {
		jump.mu.Lock()
		defer jump.mu.Unlock()
		if jump.conn == nil {
			return behindJump(e.name, jump.unfinished(ctx))
		}
	}
	return interrupted(ctx, e.name)
}

// dial tries until it connects, or fails so quickly that the next caller may as well wait for the next try.
func (e *endpoint) dial(attempt chan struct{}) {
	announce := sync.OnceFunc(func() { close(attempt) })
	for {
		began := time.Now()
		conn, failure := e.attempt()

		e.mu.Lock()
		e.conn, e.failure, e.failedAt = conn, failure, time.Now()
		again := failure != nil && time.Since(began) >= e.pool.pause
		if again && time.Since(e.askedAt) > interest {
			// Nobody keeps this failure fresh any more, so the next caller finds out anew.
			again, e.failedAt = false, time.Time{}
		}
		if !again {
			e.dialing = nil
		}
		announce()
		e.mu.Unlock()

		if !again || !sleep(e.pool.life, e.pool.pause) {
			return
		}
	}
}

func (e *endpoint) attempt() (*connection, *UnreachableError) {
	s, err := e.pool.env.route(e.pool.life, e.to)
	if err != nil {
		return nil, &UnreachableError{Cause: "ssh " + e.to.Host + ": " + err.Error(), Remedy: "Correct that, or set the node's ssh fields, which override the OpenSSH configuration."}
	}
	var jump *endpoint
	if s.jump != nil {
		jump = e.pool.endpoint(*s.jump)
	}
	e.mu.Lock()
	e.name, e.jump = s.name(), jump
	e.mu.Unlock()
	return e.pool.dial(s)
}
