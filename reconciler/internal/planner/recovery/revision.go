package recovery

import (
	"fmt"
	"time"

	"github.com/quorate/quorate/reconciler/internal/planner/draft"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// Where no revision is remembered, the clock stands in for it. A cluster may have been recovered since its source was
// written, and so be billions of revisions ahead of it. The clock counts faster than etcd can write, so it is ahead of both.
const revisionTick = 10 * time.Microsecond

var revisionEpoch = time.Date(2025, time.January, 1, 0, 0, 0, 0, time.UTC)

// goesByClock reports whether the clock stands in for a revision that is not remembered. It does not once a person has chosen the bump.
func (r *recovery) goesByClock() bool {
	seen, _ := r.reached()
	return max(seen, r.record.Seen) == 0 && r.record.Bump == defaultBump
}

func (r *recovery) warnOfRevision(source *draft.Candidate) {
	switch seen, _ := r.reached(); {
	case seen != 0 || r.resumed || !source.Snapshot:
	case r.goesByClock():
		r.Warn(world.RevisionUnknown, "", fmt.Sprintf("the revision that clients last saw is not remembered, so the new cluster's revision is taken from the clock, and is above %d", r.floor()),
			"You need to do nothing, unless an earlier recovery or restore had raised the revision above that number. In that case, raise --bump-revision.")
	default:
		r.Warn(world.RevisionUnknown, "", fmt.Sprintf("the revision that clients last saw is not remembered, so the new cluster's revision is %d above the revision of the newest snapshot", r.record.Bump),
			"If the cluster had reached a higher revision, raise --bump-revision or leave the flag out. That is the case if the cluster was recovered after that snapshot was taken.")
	}
}

// floor is the highest revision that clients are known, or likely, to have seen.
func (r *recovery) floor() int64 {
	seen, applied := r.reached()
	var logged uint64
	for _, c := range r.sources.Candidates {
		if seen = max(seen, c.OwnRevision()); c.DataDir != nil && r.Identity != nil && c.Cluster == r.Identity.ID {
			logged = max(logged, c.Index)
		}
	}
	// A raft entry raises the revision by one at most.
	if applied > 0 && logged > applied {
		seen += int64(logged - applied) //nolint:gosec // No log is that long.
	}
	if r.goesByClock() {
		seen = max(seen, int64(r.Observed.At.Sub(revisionEpoch)/revisionTick))
	}
	if seen = max(seen, r.record.Floor); r.resumed && len(r.Operation.Founders) > 0 {
		// The first member of the last attempt may have served.
		seen += r.record.Bump
	}
	return seen
}

// reached is the highest revision and raft entry that the cluster was seen at.
func (r *recovery) reached() (revision int64, applied uint64) {
	marks := r.Observed.Memory.Watermarks
	for _, index := range marks.Applied {
		applied = max(applied, index)
	}
	revision = marks.Revision
	for _, x := range r.ServingVoters() {
		revision, applied = max(revision, x.Answer.Revision), max(applied, x.Answer.Applied)
	}
	return revision, applied
}
