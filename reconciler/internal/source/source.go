// Package source feeds a watcher the newest configuration that is whole and valid, from a folder or a git branch.
//
// Whatever goes wrong, the last good files stay in force, and the state says why newer ones are not.
package source

import (
	"context"
	"sync"
	"time"

	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

// Commit describes a git commit.
type Commit struct {
	// ID is in full, and Author is "Name <mail>".
	ID, Author, Subject string
	// Time is when it was committed.
	Time time.Time
}

// State is what a source knows at one moment. What it points to is never modified.
type State struct {
	// Config is the last good files, and never nil. The pointer changes only with the content or, for git, the commit.
	Config *schema.Config
	// Location is the folder, or the URL without credentials. Branch and Path are set for git only.
	Location, Branch, Path string
	// Commit is nil if the files are no commit's.
	Commit *Commit
	// LoadedAt is when Config came into force, and CheckedAt the last successful read or fetch.
	LoadedAt, CheckedAt time.Time
	// PolledAt is when the last fetch that has come to an end began, and Unfetched is set if that failed. Both are for git only.
	PolledAt  time.Time
	Unfetched bool
	// Problem says why newer files are not in force.
	Problem *world.Problem
	// Doubtful is set while the newest content cannot be used or is still being written. Nothing may be pruned meanwhile.
	Doubtful bool
	// Held is the full ID of the tip that waits to be accepted.
	Held string
	// Behind is set unless the commit in force is known to be the anchor or a descendant of it. It must not be acted on.
	// For the moment that a new anchor takes to be judged, it can be set without a Problem.
	Behind bool
}

// Source follows a configuration. Its methods may be called from any goroutine.
type Source interface {
	// Run follows the files until ctx ends, and then releases all that the source holds. Call it once.
	Run(ctx context.Context)
	// State never waits for I/O.
	State() State
	// Changed is signalled when anything in the state but CheckedAt and PolledAt has changed.
	Changed() <-chan struct{}
	// Refresh looks or fetches at once, and cuts short a fetch that hangs.
	Refresh()
	// Anchor names the last commit that was applied or accepted, and the command, as shell words
	// without --commit, that accepts another. It does not block, and only git heeds it.
	Anchor(commit, acceptCommand string)
}

// signal wakes one waiter, and remembers at most one call.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// take lowers the signal, and reports whether it was raised.
func (s signal) take() bool {
	select {
	case <-s:
		return true
	default:
		return false
	}
}

// board is where a source posts its state.
type board struct {
	mu      sync.Mutex
	state   State
	changed signal
}

func (b *board) State() State {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.state
}

func (b *board) Changed() <-chan struct{} { return b.changed }

// post edits the state under the lock, so edit must do no I/O.
func (b *board) post(edit func(*State)) {
	b.mu.Lock()
	defer b.mu.Unlock()
	old := b.state
	edit(&b.state)
	b.state.Problem = keepEqual(old.Problem, b.state.Problem)
	b.state.Commit = keepEqual(old.Commit, b.state.Commit)
	old.CheckedAt, old.PolledAt = b.state.CheckedAt, b.state.PolledAt
	if old != b.state {
		b.changed.raise()
	}
}

// keepEqual returns old if next has the same value, so that states can be compared with ==.
func keepEqual[T comparable](old, next *T) *T {
	if old != nil && next != nil && *old == *next {
		return old
	}
	return next
}

type fixed struct{ board }

// Fixed is a source whose configuration never changes.
func Fixed(config *schema.Config) Source {
	now := time.Now()
	return &fixed{board{changed: newSignal(), state: State{Config: config, Location: config.Files.Dir, LoadedAt: now, CheckedAt: now}}}
}

// State is always fresh, since there is nothing that could have gone unread.
func (f *fixed) State() State {
	state := f.board.State()
	state.CheckedAt = time.Now()
	return state
}

func (*fixed) Run(ctx context.Context) { <-ctx.Done() }
func (*fixed) Refresh()                {}
func (*fixed) Anchor(_, _ string)      {}
