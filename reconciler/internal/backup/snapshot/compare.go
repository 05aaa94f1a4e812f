package snapshot

import (
	"context"
	"slices"
	"time"

	"github.com/quorate/quorate/reconciler/internal/etcd"
	"github.com/quorate/quorate/reconciler/internal/world"
)

const (
	// A voter is given compareTime for its hash, and a second more for each compareRate bytes of its database.
	compareTime = 20 * time.Second
	compareRate = 16 << 20
	// compareRemind is the time between two reports, which keep the step's deadline from passing.
	compareRemind = 5 * time.Second
)

// Compare returns the voters that a snapshot may be taken from, the most trustworthy first. The source is always asked, and comes first among equals.
//
// A member applies no writes while it hashes its keys. So the preferred majority is asked first,
// which usually leaves out the leader, and the other voters are asked only if that majority does not agree.
func Compare(ctx context.Context, client *etcd.Client, poll world.Poll, source world.MemberID, progress func(string)) []world.SnapshotSource {
	i := slices.IndexFunc(poll.Voters, func(a world.ClientAnswer) bool { return a.Member == source })
	poll.Voters = slices.Concat(poll.Voters[i:i+1], poll.Voters[:i], poll.Voters[i+1:])
	if poll.Majority == 1 {
		return poll.Judge(nil)
	}
	ask := func(voters []world.ClientAnswer) []world.SnapshotSource {
		var size int64
		for _, a := range voters {
			size = max(size, a.DBSize)
		}
		turn := compareTime + time.Duration(size/compareRate)*time.Second
		ctx, cancel := context.WithTimeout(ctx, turn*time.Duration(len(voters)))
		defer cancel()
		done := make(chan []world.MemberHash, 1)
		go func() { done <- hashesWithin(ctx, client, voters, turn) }()
		for began := time.Now(); ; {
			progress("comparing the members' hashes: " + time.Since(began).Round(time.Second).String())
			select {
			case hashes := <-done:
				return poll.Judge(hashes)
			case <-time.After(compareRemind):
			}
		}
	}
	// A member whose data is in doubt is always asked, so that its hash confirms the doubt or clears it.
	doubted := slices.ContainsFunc(poll.Voters, func(a world.ClientAnswer) bool { return poll.Doubts[a.Member] != "" })
	if len(poll.Voters) > poll.Majority && !doubted {
		if sources := ask(poll.Voters[:poll.Majority]); sources[0].Verdict == world.SnapshotAgreed {
			return sources
		}
	}
	return ask(poll.Voters)
}
