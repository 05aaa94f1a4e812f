package shell

import (
	"context"
	"errors"
	"os"
	"os/user"
	"strings"
	"sync"
	"time"

	"github.com/quorate/quorate/reconciler/internal/world"
)

// closeGrace is how long Close waits for scripts on this host.
const closeGrace = 5 * time.Second

// Pool is a Runner that keeps one ssh process, and so one connection, for each host.
type Pool struct {
	ssh openssh
	// pause is the least time between two attempts to connect to a host.
	pause     time.Duration
	maxOutput int

	// life ends at Close, and every connection with it.
	life context.Context
	end  context.CancelFunc
	// scripts counts the goroutines that wait for a script on this host. work counts all others, and the calls of Run.
	work, scripts sync.WaitGroup

	mu        sync.Mutex
	endpoints map[world.SSH]*endpoint
}

var _ Runner = (*Pool)(nil)

// NewPool returns a pool with no connections. It takes $HOME as it is now. The caller must Close it.
func NewPool() *Pool {
	p := &Pool{
		ssh:   openssh{program: "ssh", systemConfig: "/etc/ssh/ssh_config", home: os.Getenv("HOME")},
		pause: time.Second, maxOutput: maxOutput,
		endpoints: map[world.SSH]*endpoint{},
	}
	if p.ssh.home == "" {
		if me, err := user.Current(); err == nil {
			p.ssh.home = me.HomeDir
		}
	}
	p.life, p.end = context.WithCancel(context.Background())
	return p
}

// Run implements Runner. With an *ExitError it also returns what the script had printed.
func (p *Pool) Run(ctx context.Context, target world.SSH, script string) ([]byte, error) {
	return p.run(ctx, target, job{script: script})
}

func (p *Pool) run(ctx context.Context, target world.SSH, j job) ([]byte, error) {
	if strings.ContainsRune(j.script, 0) {
		return nil, &UnreachableError{Cause: "a script cannot hold a NUL byte", Remedy: "Remove the NUL byte from the name, path or setting that has it."}
	}
	if !p.admit() {
		return nil, &UnreachableError{Cause: "Quorate is shutting down"}
	}
	defer p.work.Done()

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(p.life, cancel)()

	sudo := target.Sudo
	target.Sudo = false
	switch {
	case target != world.SSH{}:
		return p.runRemote(ctx, p.endpoint(target), sudo, j)
	case ctx.Err() != nil:
		return nil, interrupted(ctx, localName)
	default:
		return p.runLocal(ctx, sudo, j)
	}
}

// admit counts a call in work, unless the pool is closed.
func (p *Pool) admit() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.life.Err() != nil {
		return false
	}
	p.work.Add(1)
	return true
}

// Close ends every Run and every ssh process. A script that is still
// running on this host gets a few seconds, and is then left to finish alone.
func (p *Pool) Close() {
	p.mu.Lock()
	p.end()
	p.mu.Unlock()
	p.work.Wait()

	finished := make(chan struct{})
	go func() {
		p.scripts.Wait()
		close(finished)
	}()
	select {
	case <-finished:
	case <-time.After(closeGrace):
	}
}

func (p *Pool) endpoint(to world.SSH) *endpoint {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.endpoints[to] == nil {
		p.endpoints[to] = &endpoint{pool: p, to: to}
	}
	return p.endpoints[to]
}

// interrupted is the error for a context that has ended.
func interrupted(ctx context.Context, name string) *UnreachableError {
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return &UnreachableError{Cause: name + " timed out"}
	}
	return &UnreachableError{Cause: name + " was interrupted"}
}
