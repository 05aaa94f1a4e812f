package source

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

const (
	// quiet is how long new content must stay the same before it is taken.
	quiet = 75 * time.Millisecond
	// gather lets the events of one save arrive before the folder is read.
	gather = 10 * time.Millisecond
	// patience is how long files may be in the making before that is reported.
	patience = 2 * time.Second
	// recheck is the time between looks at files that were reported as busy, since no event tells that they are closed.
	recheck         = 100 * time.Millisecond
	defaultInterval = 5 * time.Second
)

// folder follows the files in a folder. Apart from the board and refresh, it belongs to one goroutine.
type folder struct {
	board
	dir     string
	refresh signal
	events  *events
	writers writers
	loader  loader

	// candidate is new content that was first seen whole at candidateAt.
	candidate   *reading
	candidateAt time.Time
	// unsettledAt is when the content began to differ from what was last taken or refused. It is zero while it does not.
	unsettledAt time.Time
	// head is how the work tree's HEAD looked when the files were last described.
	head string
}

// OpenFolder loads the configuration in dir. If that fails, the files of fallback, which may be nil,
// are in force with a Problem. If those fail too, the error is that of dir.
func OpenFolder(ctx context.Context, dir string, fallback func() (schema.Files, error), admit Admit) (Source, error) {
	abs, err := filepath.Abs(dir)
	if err != nil {
		return nil, fmt.Errorf("cannot find the folder %s: %w. Give its absolute path", dir, err)
	}
	f := &folder{board: board{changed: newSignal(), state: State{Location: abs}}, dir: abs, refresh: newSignal(), events: newEvents(), loader: loader{admit: admit}}
	for wait := f.look(ctx); f.State().Config == nil && f.State().Problem == nil; wait = f.look(ctx) {
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(wait):
		}
	}
	if state := f.State(); state.Config == nil && !f.fallBack(ctx, fallback) {
		if state.Problem.Code == world.SourceInvalid {
			return nil, f.loader.refusal
		}
		return nil, asError(state.Problem)
	}
	f.changed.take()
	return f, nil
}

func (f *folder) fallBack(ctx context.Context, fallback func() (schema.Files, error)) bool {
	if fallback == nil {
		return false
	}
	files, err := fallback()
	if err != nil {
		return false
	}
	config, err := schema.LoadFiles(files)
	if err != nil {
		return false
	}
	commit := Describe(ctx, files)
	f.post(func(s *State) { s.Config, s.Commit, s.LoadedAt = config, commit, time.Now() })
	return true
}

func (f *folder) Refresh()         { f.refresh.raise() }
func (*folder) Anchor(_, _ string) {}

func (f *folder) Run(ctx context.Context) {
	f.events.start()
	defer f.events.stop()
	f.writers.start()
	defer f.writers.stop()
	for ctx.Err() == nil {
		wait := f.look(ctx)
		due := time.Now().Add(wait)
		select {
		case <-ctx.Done():
		case <-f.refresh:
		case <-time.After(wait):
		case <-f.events.stirred:
			select {
			case <-ctx.Done():
			case <-time.After(min(time.Until(due), f.pace())):
			}
		}
	}
}

// pace is the wait between an event and the look at it. While content is settling, a stream of events must not become a stream of reads.
func (f *folder) pace() time.Duration {
	if f.unsettledAt.IsZero() {
		return gather
	}
	return quiet
}

// look reads the folder once, acts on what it finds, and returns the time until the next look.
func (f *folder) look(ctx context.Context) time.Duration {
	began := time.Now()
	read, survey := readFolder(f.dir)
	cost := time.Since(began)
	f.writers.follow(survey.homes())
	// What changed between the read and a new watch raised no event.
	unwatched := f.events.follow(survey, f.interval())
	if read.err == nil {
		f.post(func(s *State) { s.CheckedAt = began })
	}

	switch config := f.State().Config; {
	case config != nil && read.equal(reading{files: config.Files}):
		f.take(ctx, config)
	case f.loader.hasRefused(read):
		f.refuse(f.loader.refusal)
	default:
		if wait := f.settle(read, survey, began); wait > 0 {
			// A large tree is not read without pause.
			return max(wait, 2*cost)
		}
		if config, err := f.loader.load(read, config); err != nil {
			f.refuse(err)
		} else {
			f.take(ctx, config)
		}
	}
	f.candidate, f.unsettledAt = nil, time.Time{}
	if unwatched {
		return min(max(quiet, 2*cost), f.interval())
	}
	return f.interval()
}

func (f *folder) interval() time.Duration {
	if config := f.State().Config; config != nil && config.Policy.Interval > 0 {
		return config.Policy.Interval
	}
	return defaultInterval
}

// settle returns how long to wait before reading again, or 0 if what was read, from the time began, is whole.
//
// Writers are looked for after each of the two reads. One that finishes between the first read
// and that check leaves other content for the second read.
func (f *folder) settle(read reading, survey *survey, began time.Time) time.Duration {
	if f.unsettledAt.IsZero() {
		f.unsettledAt = began
	}
	wait := quiet
	busy := cmp.Or(gitAtWork(survey), f.writers.atWork(survey))
	switch {
	case busy != nil:
		f.candidate = nil
	case f.candidate == nil || !f.candidate.equal(read):
		f.candidate, f.candidateAt = &read, time.Now()
	default:
		if edited := f.events.lastEdit(); edited.After(f.candidateAt) {
			f.candidateAt = edited
		}
		if began.Sub(f.candidateAt) >= quiet {
			return 0
		}
		wait = max(gather, time.Until(f.candidateAt.Add(quiet)))
	}

	overdue := began.Sub(f.unsettledAt) >= patience
	if overdue && busy != nil {
		wait = recheck
	}
	f.post(func(s *State) {
		s.Doubtful = true
		switch {
		case !overdue:
		case busy != nil:
			s.Problem = busy
		case s.Problem == nil || s.Problem.Code != world.SourceBusy:
			s.Problem = &world.Problem{Code: world.SourceBusy, Message: "the .cue files in " + f.dir + " keep changing",
				Remedy: "Let the program that writes them finish, or stop it."}
		}
	})
	return wait
}

// take puts config in force, or confirms that it still is what the folder holds.
func (f *folder) take(ctx context.Context, config *schema.Config) {
	old := f.State()
	commit := old.Commit
	// Committing the files changes none of them, and so only HEAD tells of it.
	if head := headStamp(f.dir); config != old.Config || head != f.head {
		f.head, commit = head, Describe(ctx, config.Files)
	}
	f.post(func(s *State) {
		if config != s.Config {
			s.Config, s.LoadedAt = config, time.Now()
		}
		s.Commit, s.Problem, s.Doubtful = commit, nil, false
	})
}

func (f *folder) refuse(err error) {
	problem := invalid("the files in "+f.dir, err, world.Command("validate", world.ShellWord(f.dir))+" lists every mistake.")
	if isGone(err) {
		// The schema suggests `quorate init`, which is no way to get a running cluster's files back.
		problem.Remedy = "Put the folder and its .cue files back, readable by the user that runs Quorate."
	}
	f.post(func(s *State) { s.Problem, s.Doubtful = problem, true })
}

// isGone reports whether err is about the folder as a whole being missing, unreadable or empty.
func isGone(err error) bool {
	all, ok := errors.AsType[*schema.Error](err)
	if !ok || len(all.Problems) != 1 {
		return false
	}
	p := all.Problems[0]
	return p.File == "" && (p.Code == "unreadable" || p.Code == "empty")
}
