package ship

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/quorate/quorate/reconciler/internal/backup/archive"
	"github.com/quorate/quorate/reconciler/internal/backup/changelog"
	"github.com/quorate/quorate/reconciler/internal/backup/live"
	"github.com/quorate/quorate/reconciler/internal/backup/snapshot"
	"github.com/quorate/quorate/reconciler/internal/backup/store"
	"github.com/quorate/quorate/reconciler/internal/timing"
	"github.com/quorate/quorate/reconciler/internal/world"
)

const (
	// baseEvery is the most time after which a log that has grown gets a new snapshot to start from.
	baseEvery = 24 * time.Hour
	// baseAfterBytes is how large a log may grow beyond a smaller snapshot, since a recovery must replay all of it.
	baseAfterBytes = 256 << 20
)

// keptStore sees to it that one store has a snapshot from which its log leads to the present.
type keptStore struct {
	*Keeper
	store store.Store
	// follower is nil without backup.continuous.
	follower *follower
	wake     timing.Signal

	// checked is how far the log went at the last check. bases counts the snapshots that were asked for in a row, and none is asked for before nextBase.
	checked  int64
	bases    int
	nextBase time.Time

	mu sync.Mutex
	// listed is the state at the last listing, if known is true. whole is the log that had a snapshot and no hole then, or nil.
	listed world.StoreState
	known  bool
	whole  *changelog.Log
	// baseFault is why the last try has not given the log a snapshot.
	baseFault error
}

func (s *keptStore) run(ctx context.Context) {
	for failures := 0; ; {
		wait, err := checkEvery, s.check(ctx)
		if ctx.Err() != nil {
			return
		}
		if err == nil {
			failures = 0
		} else {
			wait, failures = backoff(time.Second, failures, checkEvery), failures+1
			s.update(func() { s.known, s.listed.Unreachable = true, store.Cause(err) })
			if failures == 1 && s.store == s.Archive.Bucket {
				s.Tell(Event{Action: world.BackupUpload, Failed: true, Code: world.StoreUnreachable, Message: err.Error()})
			}
		}
		if s.bases > 0 {
			wait = min(wait, max(time.Second, time.Until(s.nextBase)))
		}
		select {
		case <-ctx.Done():
		case <-s.wake:
		case <-time.After(wait):
		}
	}
}

func (s *keptStore) update(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
}

func (s *keptStore) list(ctx context.Context) archive.Catalog {
	ctx, cancel := context.WithTimeout(ctx, checkEvery)
	defer cancel()
	return s.Archive.Read(ctx, archive.Recent, s.store)[0]
}

func (s *keptStore) check(ctx context.Context) error {
	began := time.Now()
	var shipped position
	if s.follower != nil {
		shipped = s.follower.queue.progress().position
	}
	c := s.list(ctx)
	if c.Err != nil {
		return c.Err
	}
	if s.store == s.Archive.Bucket {
		copies, err := s.Archive.Upload(ctx, c.Listing, s.Identity.ID, s.Look().Keep, func(string) {})
		for _, e := range copies {
			s.Tell(Event{Action: world.BackupUpload, Message: "the snapshot is in the bucket as " + e.Path})
		}
		if len(copies) > 0 {
			c = s.list(ctx)
		}
		if err := cmp.Or(err, c.Err); err != nil {
			return err
		}
	}
	if err := s.Archive.KeepIssuerKey(ctx, s.store); err != nil {
		return err
	}
	state := c.State(s.Identity)
	base, why := s.baseOf(c, shipped, state.Revision)
	s.update(func() {
		if s.listed, s.known, s.whole = state, true, nil; base != nil {
			s.whole, s.baseFault = shipped.log, nil
		}
	})
	if shipped.log == nil {
		return nil
	}
	if !slices.ContainsFunc(c.Logs, func(l changelog.Log) bool { return l.Folder == shipped.log.Folder && !l.Headless }) {
		// Someone has emptied the store, or a rule of the bucket has expired the header.
		if err := shipped.log.Begin(ctx, s.store); err != nil {
			return err
		}
	}
	if base != nil {
		why = s.whyRenew(ctx, c, *base, shipped)
	}
	if why == "" {
		s.bases, s.checked = 0, shipped.end.Last
	} else if s.bases == 0 || time.Now().After(s.nextBase) {
		s.takeBase(ctx, why, began)
	}
	return nil
}

// baseOf returns the snapshot from which the store reaches all that was shipped, or why there is none.
func (s *keptStore) baseOf(c archive.Catalog, shipped position, reach int64) (*snapshot.Entry, string) {
	switch base := c.Newest(s.Identity.ID, s.Identity.UID); {
	case shipped.log == nil:
		return nil, ""
	case base == nil || !archive.OnLog(*base, shipped.log):
		return nil, "for the change log to start from"
	case reach < shipped.end.Last:
		return nil, "since a piece of the change log is missing"
	default:
		return base, ""
	}
}

// whyRenew says why a sound log needs a later snapshot, or returns "". An idle cluster needs none.
func (s *keptStore) whyRenew(ctx context.Context, c archive.Catalog, base snapshot.Entry, shipped position) string {
	if drill := s.Archive.Drills()[s.store.Locate("")]; drill.Damaged && drill.At.After(base.TakenAt) {
		return "since a drill has found the backups damaged"
	}
	if !base.IsPackedFor(s.Archive.Keys()) {
		return "since backup.encrypt.recipients has changed"
	}
	if !slices.Contains(c.Standing, base.Path) {
		return "since a destroy that was run from another folder has marked this cluster's snapshots as those of a destroyed cluster"
	}
	if shipped.end.Last <= max(s.checked, base.Revision) {
		return ""
	}
	var size int64
	if log := c.LogOf(s.Identity); log != nil {
		for _, segment := range log.Segments {
			size += segment.Size
		}
	}
	if time.Since(base.TakenAt) > min(baseEvery, s.Archive.Settings.Retain.Changes) || size > max(baseAfterBytes, base.Size) {
		return "so that the change log stays short"
	}
	if now := s.authRevision(ctx); now != 0 && base.AuthRevision != 0 && now != base.AuthRevision {
		return "since users or roles have changed, which the change log does not show"
	}
	return ""
}

// authRevision returns 0 if the cluster does not tell, as etcd 3.4 does not.
func (s *keptStore) authRevision(ctx context.Context) (revision uint64) {
	ctx, cancel := context.WithTimeout(ctx, mute)
	defer cancel()
	_ = s.Look().Live.Any(ctx, func(m live.Member, _ int64) error {
		status, err := m.Auth.AuthStatus(ctx, &pb.AuthStatusRequest{})
		revision = status.GetAuthRevision()
		return err
	})
	return revision
}

// takeBase takes no snapshot if another store has had one taken since this store was listed.
func (s *keptStore) takeBase(ctx context.Context, why string, listed time.Time) {
	s.basing.Lock()
	defer s.basing.Unlock()
	defer s.Wake()
	if s.based.After(listed) {
		return
	}
	err := s.Snapshot(ctx, why)
	if err == nil {
		s.based = time.Now()
	}
	fault := err
	if err == nil && s.bases > 0 {
		fault = errors.New("each new snapshot is suspect, or is dated before the start of the change log")
	}
	s.update(func() { s.baseFault = fault })
	// A snapshot that fails is tried again soon. A snapshot that is taken and does not help would fill the store.
	most := 5 * time.Minute
	if err == nil {
		most = time.Hour
	}
	s.nextBase, s.bases = time.Now().Add(backoff(2*time.Second, s.bases, most)), s.bases+1
}

// state adds what has been shipped since the last listing.
func (s *keptStore) state() (state world.StoreState, known bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if state = s.listed; s.follower == nil {
		return state, s.known
	}
	shipped := s.follower.queue.progress()
	caughtUp, fault := s.follower.state()
	whole := shipped.log != nil && shipped.log == s.whole
	if whole && shipped.end.Last > state.Revision {
		state.Revision, state.At = shipped.end.Last, shipped.end.At
	}
	if state.Lag = time.Since(caughtUp); !shipped.oldest.IsZero() {
		state.Lag = max(state.Lag, time.Since(shipped.oldest))
	}
	if shipped.fault != nil {
		state.Unreachable = store.Cause(shipped.fault)
	}
	switch {
	case min(state.Lag, time.Since(s.began)) > StallAfter:
		state.Stalled = cmp.Or(shipped.fault, fault, errors.New("the changes come faster than they are stored")).Error()
	case !whole && s.baseFault != nil:
		state.Stalled = "the change log has no snapshot to start from: " + s.baseFault.Error()
	}
	return state, s.known
}
