package loop

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/quorate/quorate/reconciler/internal/etcd"
	"github.com/quorate/quorate/reconciler/internal/memory"
	"github.com/quorate/quorate/reconciler/internal/observe"
	"github.com/quorate/quorate/reconciler/internal/planner"
	"github.com/quorate/quorate/reconciler/internal/world"
)

const (
	ackPoll     = 50 * time.Millisecond
	boardBudget = time.Second
)

// Order is a person's word to the watchers, with what was observed when it was given. It takes no lock, so it never waits for a step.
type Order struct {
	Observer    observe.Observer
	Observation *observe.Observation
	Result      planner.Result
}

// Answer is how one watcher has taken a pause or a resume.
type Answer struct {
	memory.Presence
	Acknowledged bool
	// Unasked is true for one that was last seen in an etcd that cannot be written now.
	Unasked bool
}

// PauseHere records a pause or a resume in the state folder alone, and returns it as recorded. That needs neither credentials nor a network.
func PauseHere(ctx context.Context, folder memory.Folder, cluster string, hold world.Hold) (world.Hold, error) {
	control, err := folder.LoadControl(cluster)
	if err != nil {
		return hold, err
	}
	hold.At = world.Later(control.Pause.At, hold.At)
	control.Pause = hold
	return hold, folder.MergeControl(ctx, control)
}

// Pause records it everywhere, later than any other that was seen, and returns it as recorded.
func (o Order) Pause(ctx context.Context, hold world.Hold) (world.Hold, Spread, error) {
	control := o.Observation.Control
	if known := control.Pause; known.On != hold.On || !known.At.Equal(hold.At) {
		hold.At = world.Later(known.At, hold.At)
	}
	control.Pause = hold
	left, err := spread(ctx, o.Observer, o.Observation, o.Result, control)
	return hold, left, err
}

// Await returns the watchers once all that can be asked have acknowledged the hold, or when ctx ends. posted says whether etcd has that.
func (o Order) Await(ctx context.Context, hold world.Hold, posted bool) []Answer {
	for {
		answers := o.answers(ctx, hold, posted)
		if !slices.ContainsFunc(answers, func(a Answer) bool { return !a.Acknowledged && !a.Unasked }) {
			return answers
		}
		select {
		case <-ctx.Done():
			return answers
		case <-time.After(ackPoll):
		}
	}
}

func (o Order) answers(ctx context.Context, hold world.Hold, posted bool) []Answer {
	local, others := o.watchers(ctx)
	var answers []Answer
	for i, p := range slices.Concat(local, others) {
		answers = append(answers, Answer{Presence: p, Acknowledged: p.Heeded.Equal(hold.At), Unasked: i >= len(local) && !posted})
	}
	return answers
}

// Watchers returns those that are known to run: the one on the observation's state folder, and those that etcd listed.
func Watchers(obs *observe.Observation) []memory.Presence {
	local, roll := localWatcher(memory.Folder(obs.StateDir))
	if obs.Mirror == nil {
		return local
	}
	return append(local, obs.Mirror.Others(roll.Self.Holder)...)
}

// localWatcher returns none or one.
func localWatcher(folder memory.Folder) ([]memory.Presence, memory.Roll) {
	// A roll that cannot be read leaves its watcher unnamed, and without an answer.
	roll, _ := folder.LoadRoll()
	if !folder.Watched() {
		return nil, roll
	}
	return []memory.Presence{roll.Self}, roll
}

// watchers is Watchers as of now. Without etcd, the others are those that it last listed.
func (o Order) watchers(ctx context.Context) (local, others []memory.Presence) {
	local, roll := localWatcher(memory.Folder(o.Observer.StateDir))
	mirror := o.Observation.Mirror
	if mirror == nil {
		return local, roll.Others
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), boardBudget)
	defer cancel()
	board := mirror.Board
	_ = o.Observer.Etcd.With(o.Observation.Endpoints()[0], func(e etcd.Endpoint) error {
		fresh, err := memory.ReadBoard(ctx, e.KV)
		if err == nil {
			board = fresh
		}
		return err
	})
	return local, board.Others(roll.Self.Holder)
}

// HeldCommit returns the whole ID of the commit that a watcher holds, given its beginning.
// No other is accepted, since a mistyped one would stop every watcher.
func (o Order) HeldCommit(ctx context.Context, prefix string) (string, error) {
	roll, err := memory.Folder(o.Observer.StateDir).LoadRoll()
	if err != nil {
		return "", err
	}
	_, others := o.watchers(ctx)
	var held []string
	for _, p := range append(others, roll.Self) {
		if p.HeldCommit != "" && !slices.Contains(held, p.HeldCommit) {
			held = append(held, p.HeldCommit)
		}
	}
	if i := slices.IndexFunc(held, func(id string) bool { return strings.HasPrefix(id, prefix) }); i >= 0 {
		return held[i], nil
	}
	if len(held) == 0 {
		return "", fmt.Errorf("no watcher holds commit %s, or any other. Let a watcher fetch it first, and run this where that runs, or while etcd serves", prefix)
	}
	return "", fmt.Errorf("no watcher holds commit %s; held is %s. Review that one, and give its ID", prefix, strings.Join(held, ", "))
}

// Accept makes the commit the one that every later one must descend from. unposted is why etcd does not know that yet.
func (o Order) Accept(ctx context.Context, commit string) (unposted, err error) {
	control := o.Observation.Control
	control.Applied = world.Anchor{Commit: commit, At: world.Later(control.Applied.At, time.Now())}
	o.Result.Homes = nil
	left, err := spread(ctx, o.Observer, o.Observation, o.Result, control)
	return left.Etcd, err
}
