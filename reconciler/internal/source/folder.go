package source

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"github.com/quorate/quorate/reconciler/internal/timing"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

const (
	// quiet is how long new content must stay the same before it is taken.
	quiet = 75 * time.Millisecond
	// gather lets the events of one save arrive before the folder is read.
	gather = 10 * time.Millisecond
	// patience is how long files may keep changing, or stay open for writing, before that is reported as a problem.
	patience = 2 * time.Second
	// recheck is the time between reads of files that were reported as busy, since no event signals that a writer has closed them.
	recheck         = 100 * time.Millisecond
	defaultInterval = 5 * time.Second
)

// folder follows the files in a folder. Only one goroutine may use its fields, except for the board.
type folder struct {
	board
	dir     string
	events  *events
	writers writers
	loader  loader

	// candidate is new content that was first seen whole at candidateAt.
	candidate   *reading
	candidateAt time.Time
	// unsettledAt is when the content began to differ from what was last taken or refused. It is zero while there is no difference.
	unsettledAt time.Time
	// head is the work tree's headStamp from when the commit of the files was last looked up.
	head    string
	lineage lineage
}

// OpenFolder loads the configuration in dir. If that fails, the configuration that lastGood returns is put in force, and the
// state is Doubtful. If lastGood fails too, OpenFolder returns the error about dir.
func OpenFolder(ctx context.Context, dir string, lastGood func() (*schema.Config, error), admit Admit) (Source, error) {
	abs, err := filepath.Abs(dir)
	if err != nil {
		return nil, fmt.Errorf("cannot find the folder %s: %w. Give its absolute path", dir, err)
	}
	wake := timing.NewSignal()
	f := &folder{board: board{changed: timing.NewSignal(), refresh: wake, reanchored: wake, state: State{Location: abs}}, dir: abs, events: newEvents(), loader: loader{admit: admit}}
	// The load is awaited however slow it is, since the files may forbid what the last good ones ask for, such as starting a member.
	for wait := f.look(ctx); f.State().Config == nil && f.State().Problem == nil && timing.Sleep(ctx, wait); {
		wait = f.look(ctx)
	}
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	if state := f.State(); state.Config == nil {
		config, err := lastGood()
		switch {
		case err != nil && state.Problem.Code == world.SourceInvalid:
			return nil, f.loader.refusal
		case err != nil:
			return nil, asError(state.Problem)
		}
		commit := Describe(ctx, config.Files)
		f.lineage.base = f.baseOf(ctx, commit)
		f.post(func(s *State) { s.Config, s.Commit, s.LoadedAt = config, commit, time.Now() })
	}
	f.changed.Take()
	return f, nil
}

func (f *folder) Run(ctx context.Context) {
	f.events.start()
	defer f.events.stop()
	f.writers.start()
	defer f.writers.stop()
	for ctx.Err() == nil {
		f.post(f.judge(ctx))
		wait := f.look(ctx)
		due := time.Now().Add(wait)
		select {
		case <-ctx.Done():
		case <-f.refresh:
		case <-time.After(wait):
		case <-f.events.stirred:
			timing.Sleep(ctx, min(time.Until(due), f.pace()))
		}
	}
}

// pace is the wait between an event and the next read. It is longer while the content is changing, so that a stream of events does
// not cause a stream of reads.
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
	f.writers.follow(survey.fileFolders())
	// A change between the read and the start of a new watch raises no event, so a new watch calls for another read soon.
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
			// The content usually proves whole, so it is evaluated during the wait. Nothing is taken from that before the wait is over.
			if f.candidate != nil {
				f.loader.begin(ctx, read)
			}
			// Waiting for twice the time of a read keeps a large tree from being read without a pause.
			return max(wait, 2*cost)
		}
		if config, err := f.loader.load(ctx, read, config); err == nil {
			f.take(ctx, config)
		} else if ctx.Err() == nil {
			f.refuse(err)
		}
	}
	f.candidate, f.unsettledAt = nil, time.Time{}
	f.loader.abandon()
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

// settle returns 0 once the content that was read at the time began is whole: two reads agree, and nothing is writing. Otherwise
// it returns how long to wait before the next read.
//
// Writers are looked for after each of the two reads. If a writer finishes between the first read and that check, the second read
// finds different content, and the wait begins again.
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
				Remedy: "Let the program that writes the files finish, or stop that program."}
		}
	})
	return wait
}

// take puts config in force, or confirms that it still is what the folder holds.
func (f *folder) take(ctx context.Context, config *schema.Config) {
	old := f.State()
	commit := old.Commit
	// A commit changes none of the files, so only a change of HEAD shows that they now belong to a commit.
	if head := headStamp(f.dir); config != old.Config || head != f.head {
		f.head, commit = head, Describe(ctx, config.Files)
		f.lineage.base = f.baseOf(ctx, commit)
	}
	judged := f.judge(ctx)
	f.post(func(s *State) {
		if config != s.Config {
			s.Config, s.LoadedAt = config, time.Now()
		}
		s.Commit, s.Problem, s.Doubtful = commit, nil, false
		judged(s)
	})
}

func (f *folder) refuse(err error) {
	problem := invalid("the files in "+f.dir, err, world.Command("validate", world.ShellWord(f.dir))+" lists every mistake.")
	if isGone(err) {
		// The schema's remedy is `quorate init`, which would not bring back the files of a running cluster.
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
