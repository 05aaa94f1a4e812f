package source

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/quorate/quorate/reconciler/internal/timing"
	"github.com/quorate/quorate/reconciler/internal/world"
)

const (
	defaultPoll = 30 * time.Second
	// firstGrace is how long a fetch may run before Refresh can cut it short. The time doubles whenever a fetch is cut short, so that
	// a stream of signals cannot keep a slow fetch from ever finishing.
	firstGrace = 200 * time.Millisecond
)

// branch follows a git branch. Only one goroutine may use its fields, except for the board.
type branch struct {
	board

	opts   GitOptions
	remote remote
	cache  *cache
	clone  clone
	// dir is the Dir of every commit's files.
	dir        string
	askTimeout time.Duration
	grace      time.Duration
	loader     loader
	// ancestry remembers, for a pair of commits, whether the first descends from the second.
	ancestry map[[2]string]bool
	untidy   bool

	// outage is why the last fetch failed, and damage why the clone must be made anew.
	outage *world.Problem
	damage error
	// fetchedFor is the anchor that was known when the last successful fetch began.
	fetchedFor string
}

// OpenGit puts the last good commit in force without fetching. If there is no such commit, OpenGit fetches, and fails unless the
// branch's tip is usable. The cache stays locked until Run returns.
func OpenGit(ctx context.Context, opts GitOptions) (Source, error) {
	if err := opts.check(); err != nil {
		return nil, err
	}
	if _, err := exec.LookPath("git"); err != nil {
		return nil, fmt.Errorf("cannot follow a repository: %w. Install git, or add git to PATH", err)
	}
	opts.Path, opts.Poll = cleanPath(opts.Path), cmp.Or(opts.Poll, defaultPoll)
	b := &branch{opts: opts, remote: parseRemote(opts.URL), board: board{changed: timing.NewSignal(), refresh: timing.NewSignal(), reanchored: timing.NewSignal()},
		askTimeout: askTimeout, grace: firstGrace, ancestry: map[[2]string]bool{}, loader: loader{admit: opts.Admit}}
	if opts.Branch != "" {
		if _, err := cloneAt(os.DevNull, nil).run(ctx, "check-ref-format", "refs/heads/"+opts.Branch); err != nil {
			return nil, cmp.Or(ctx.Err(), fmt.Errorf("--branch %q is not a valid name. Give a branch, such as main", opts.Branch))
		}
	}
	cache, fetchedAt, err := openCache(opts, b.remote)
	if err != nil {
		return nil, err
	}
	b.cache, b.clone = cache, cloneAt(cache.path("clone"), &b.remote)
	b.state = State{Location: b.remote.location, Branch: cmp.Or(opts.Branch, cache.record.Branch), Path: opts.Path, CheckedAt: fetchedAt}
	if err := b.open(ctx); err != nil {
		cache.release()
		return nil, err
	}
	b.changed.Take()
	return b, nil
}

func (b *branch) open(ctx context.Context) (err error) {
	record := &b.cache.record
	if record.WorkTree = cmp.Or(b.remote.workTree(), record.WorkTree); record.WorkTree != "" {
		b.dir = filepath.Join(record.WorkTree, b.opts.Path)
	} else if b.dir, err = os.Getwd(); err != nil {
		return fmt.Errorf("cannot find the working directory, which relative paths in the files start from: %w. Start in a folder that exists", err)
	}
	b.clone.finishRebuild()
	unusable := b.restore(ctx)
	if b.State().Config != nil {
		b.judge(ctx)
		return ctx.Err()
	}
	b.poll(ctx)
	switch state := b.State(); {
	case ctx.Err() != nil:
		return ctx.Err()
	case state.Config != nil:
		return nil
	case unusable != nil && unusable.Message != state.Problem.Message:
		return fmt.Errorf("%w The last good commit cannot be used either: %w", asError(state.Problem), asError(unusable))
	default:
		return asError(state.Problem)
	}
}

func (b *branch) Run(ctx context.Context) {
	defer b.cache.release()
	for due := time.Now(); ctx.Err() == nil; {
		// A new anchor is handled before a fetch, since comparing commits needs no remote.
		if b.reanchored.Take() {
			b.judge(ctx)
			// An anchor that the tip does not follow from may be a commit that is not fetched yet.
			if state := b.State(); state.Behind || state.Held != "" || b.damage != nil {
				due = time.Now()
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-b.reanchored:
			b.reanchored.Raise()
			continue
		case <-b.refresh:
		case <-time.After(time.Until(due)):
			b.refresh.Take()
		}
		if due = time.Now(); b.poll(ctx) {
			due = time.Now().Add(b.opts.Poll)
		}
	}
}
