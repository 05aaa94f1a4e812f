package orders

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/quorate/quorate/reconciler/internal/etcd"
	"github.com/quorate/quorate/reconciler/internal/observe"
	"github.com/quorate/quorate/reconciler/internal/state/memory"
	"github.com/quorate/quorate/reconciler/internal/timing"
	"github.com/quorate/quorate/reconciler/internal/world"
)

const (
	answerPoll   = 50 * time.Millisecond
	boardTimeout = time.Second
)

// Answer is how one watcher has taken a pause or a resume.
type Answer struct {
	memory.Presence
	Acknowledged bool
	// Unasked is true for a watcher on another management host, if the order could not be written to etcd.
	Unasked bool
}

// Await returns the answers once every watcher that can be asked has acknowledged the hold, or when ctx ends. posted says whether etcd has the hold.
func (s Sender) Await(ctx context.Context, hold world.Hold, posted bool) []Answer {
	for {
		local, others := s.watchers(ctx)
		var answers []Answer
		for i, p := range slices.Concat(local, others) {
			answers = append(answers, Answer{Presence: p, Acknowledged: p.Heeded.Equal(hold.At), Unasked: i >= len(local) && !posted})
		}
		if !slices.ContainsFunc(answers, func(a Answer) bool { return !a.Acknowledged && !a.Unasked }) || !timing.Sleep(ctx, answerPoll) {
			return answers
		}
	}
}

// Watchers returns the watchers that are known to run: the one on the observation's state folder, and those that etcd listed.
func Watchers(obs *observe.Observation) []memory.Presence {
	local, watchers := localWatcher(memory.Folder(obs.StateDir))
	if obs.Mirror == nil {
		return local
	}
	return append(asListed(local, obs.Mirror.Board), obs.Mirror.Others(watchers.Self.Holder)...)
}

// asListed returns etcd's entry for a local watcher that cannot write its state folder, because the folder's entry is then out of date.
func asListed(local []memory.Presence, board memory.Board) []memory.Presence {
	for _, p := range board.Watchers {
		if len(local) > 0 && p.ID() == local[0].ID() && p.Trouble != nil && p.Trouble.Code == world.StateUnwritable {
			return []memory.Presence{p}
		}
	}
	return local
}

// localWatcher returns the watcher that runs on the folder, if there is one, and the folder's list of watchers.
func localWatcher(folder memory.Folder) ([]memory.Presence, memory.Watchers) {
	// If the list cannot be read, the watcher is shown without a name, and never acknowledges.
	watchers, _ := folder.LoadWatchers()
	if !folder.Watched() {
		return nil, watchers
	}
	return []memory.Presence{watchers.Self}, watchers
}

// watchers reads the watchers afresh. While etcd is down, the others are those that the state folder last knew of.
func (s Sender) watchers(ctx context.Context) (local, others []memory.Presence) {
	local, watchers := localWatcher(memory.Folder(s.Observer.StateDir))
	mirror := s.Observation.Mirror
	if mirror == nil {
		return local, watchers.Others
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), boardTimeout)
	defer cancel()
	board := mirror.Board
	_ = s.Observer.Etcd.With(s.Observation.Endpoints()[0], func(e etcd.Endpoint) error {
		fresh, err := memory.ReadBoard(ctx, e.KV)
		// Under an alarm the keys cannot change, and the observation is better: it leaves out the watchers that have died.
		if err == nil && s.Result.Writable {
			board = fresh
		}
		return err
	})
	return asListed(local, board), board.Others(watchers.Self.Holder)
}

// HeldCommit returns the whole ID of the commit that a watcher holds, given the beginning of that ID.
// It refuses any other commit, because a mistyped anchor would stop every watcher.
func (s Sender) HeldCommit(ctx context.Context, prefix string) (string, error) {
	watchers, err := memory.Folder(s.Observer.StateDir).LoadWatchers()
	if err != nil {
		return "", err
	}
	_, others := s.watchers(ctx)
	var held []string
	for _, p := range append(others, watchers.Self) {
		if p.HeldCommit != "" && !slices.Contains(held, p.HeldCommit) {
			held = append(held, p.HeldCommit)
		}
	}
	if i := slices.IndexFunc(held, func(id string) bool { return strings.HasPrefix(id, prefix) }); i >= 0 {
		return held[i], nil
	}
	if len(held) == 0 {
		return "", fmt.Errorf("no watcher holds commit %s, or any other commit. Let a watcher fetch the commit first. Then run this command while etcd serves, or on that watcher's management host", prefix)
	}
	return "", fmt.Errorf("no watcher holds commit %s. The commit that is held is %s. Review the held commit, and give its ID", prefix, strings.Join(held, ", "))
}
