package shell

import (
	"context"
	"strings"
	"sync"
	"time"

	"github.com/quorate/quorate/reconciler/internal/timing"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// interest is how long Quorate keeps dialling a silent host after the last request for that host.
const interest = 2 * time.Minute

// endpoint owns the connection to one host. While the host is dead, callers
// get the last failure at once, and the attempts to connect go on in the background.
type endpoint struct {
	pool *Pool
	to   world.SSH

	mu   sync.Mutex
	conn *connection
	// route and log belong to the latest attempt. They are nil until the first attempt has started ssh.
	route route
	log   *logTail
	// started is when that ssh was started.
	started time.Time
	// dialing is not nil while attempts go on. It is closed when the first of them has ended.
	dialing chan struct{}
	// patience is when callers stop waiting for an attempt that follows a failure.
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
	case e.route != nil:
		return nil, e.route.unfinished(ctx, e.log.String())
	default:
		return nil, interrupted(ctx, "ssh "+e.to.Host)
	}
}

// Connect logs in to a host, so that no script has to wait for that. It returns as soon as the host has shown that it is on, or has failed.
// Connect returns an error only if the host has accepted no connection within timing.Accept. The login then goes on in the background.
func (p *Pool) Connect(ctx context.Context, target world.SSH) *UnreachableError {
	const poll = 20 * time.Millisecond
	if !p.admit() {
		return nil
	}
	defer p.work.Done()
	target.Sudo = false
	for e := p.endpoint(target); ctx.Err() == nil && p.life.Err() == nil; {
		waiting, cancel := context.WithTimeout(ctx, poll)
		conn, failure := e.connect(waiting)
		cancel()
		e.mu.Lock()
		ended, log, started := conn != nil || e.failure != nil, e.log, e.started
		e.mu.Unlock()
		// With a ProxyCommand, ssh logs neither line, and nothing is known of the host until the login ends.
		switch {
		case ended || log != nil && strings.Contains(log.String(), "debug1: Connection established."):
			return nil
		case log != nil && time.Since(started) > timing.Accept && strings.Contains(log.String(), "debug1: Connecting to "):
			return failure
		}
	}
	return nil
}

// dial repeats attempts that fail slowly, so that no caller has to wait for a dead host. It stops
// after an attempt that succeeds or fails quickly, since the next caller can afford to wait for another.
func (e *endpoint) dial(attempt chan struct{}) {
	announce := sync.OnceFunc(func() { close(attempt) })
	for {
		began := time.Now()
		conn, failure := e.attempt()

		e.mu.Lock()
		e.conn, e.failure, e.failedAt = conn, failure, time.Now()
		again := failure != nil && time.Since(began) >= e.pool.pause
		if again && time.Since(e.askedAt) > interest {
			// The attempts end here, so this failure will go stale. The next caller must wait for a new attempt.
			again, e.failedAt = false, time.Time{}
		}
		if !again {
			e.dialing = nil
		}
		announce()
		e.mu.Unlock()

		if !again || !timing.Sleep(e.pool.life, e.pool.pause) {
			return
		}
	}
}

func (e *endpoint) attempt() (*connection, *UnreachableError) {
	r, failure := e.pool.ssh.route(e.pool.life, e.to)
	if failure != nil {
		return nil, failure
	}
	master, failure := e.pool.startMaster(r)
	if failure != nil {
		return nil, failure
	}
	e.mu.Lock()
	e.route, e.log, e.started = r, master.log, time.Now()
	e.mu.Unlock()
	return e.pool.attach(r, master)
}
