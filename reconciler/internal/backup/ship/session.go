package ship

import (
	"context"
	"errors"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/errgroup"

	"github.com/quorate/quorate/reconciler/internal/backup/changelog"
	"github.com/quorate/quorate/reconciler/internal/backup/live"
	"github.com/quorate/quorate/reconciler/internal/timing"
)

const (
	// cutEvery leaves half of the second within which a change is to reach the store for the upload.
	cutEvery = 500 * time.Millisecond
	// gather is how long the first change after a pause waits for more.
	gather = 50 * time.Millisecond
	// heartbeat is how often the member must prove that it is part of a quorum. A member that is cut off keeps a watch open and silent.
	heartbeat = time.Second
	// mute is how long a watch may deliver nothing although its member has a later revision.
	mute = 5 * time.Second
	// askTimeout is the most that a batch waits for its raft index and its leases.
	askTimeout = 150 * time.Millisecond
)

var errDiverged = errors.New("the member has another history")

// sample says that every later revision was written after that time.
type sample struct {
	at       time.Time
	revision int64
}

// arrival is a response of the watch, or the error that has ended the watch or the heartbeat.
type arrival struct {
	*pb.WatchResponse
	at  time.Time
	err error
}

// session is one watch on one member.
type session struct {
	*follower
	member live.Member
	batch  changelog.Builder
	// start is where the log ended when the session began. The watch repeats that revision, so that its digest can be compared.
	start    changelog.Segment
	repeated uint32
	// received is the last revision that has begun to arrive, at heard. It is incomplete while fragment is true.
	received int64
	heard    time.Time
	fragment bool
	// awaited is the oldest sample whose revision has not arrived. It is zero if there is none.
	awaited sample
}

// run ends only with an error. It first queues every whole revision that it has, since those may be the cluster's last.
func (s *session) run(ctx context.Context) error {
	watching, cancel := context.WithCancel(ctx)
	defer cancel()
	next, err := s.member.Changes(watching, s.start.Last)
	if err != nil {
		return err
	}
	arrivals, samples := make(chan arrival, 8), make(chan sample, 1)
	deliver := func(a arrival) bool {
		select {
		case arrivals <- a:
		case <-watching.Done():
		}
		return a.err == nil && watching.Err() == nil
	}
	go func() {
		for more := true; more; {
			response, err := next()
			more = deliver(arrival{response, time.Now(), err})
		}
	}()
	go func() { deliver(arrival{err: s.beat(watching, samples)}) }()
	err = s.loop(ctx, arrivals, samples)
	if !s.fragment {
		s.cut(ctx)
	}
	return err
}

func (s *session) beat(ctx context.Context, samples chan<- sample) error {
	for timing.Sleep(ctx, heartbeat) {
		asked := time.Now()
		revision, err := s.member.Revision(ctx)
		if err != nil {
			return err
		}
		select {
		case samples <- sample{asked, revision}:
		default:
		}
	}
	return ctx.Err()
}

func (s *session) loop(ctx context.Context, arrivals <-chan arrival, samples <-chan sample) error {
	var due <-chan time.Time
	var lastCut time.Time
	ending, ripe := s.life.Done(), false
	for s.heard = time.Now(); ; {
		if !s.awaited.at.IsZero() && s.received >= s.awaited.revision && !s.fragment {
			s.confirm(s.awaited.at)
			if s.awaited = (sample{}); ending == nil {
				return errPause
			}
		}
		switch {
		case (ripe || s.batch.Size() >= maxSegment) && !s.fragment:
			due, ripe, lastCut = nil, false, time.Now()
			if s.cut(ctx); s.queue.progress().queued > maxQueued {
				return errPause
			}
		case due == nil && s.batch.Last() != 0:
			due = time.After(max(gather, time.Until(lastCut.Add(cutEvery))))
		}
		select {
		case a := <-arrivals:
			if a.err != nil {
				return a.err
			}
			if err := s.take(ctx, a); err != nil {
				return err
			}
		case <-due:
			ripe = true
		case fresh := <-samples:
			if s.awaited.at.IsZero() {
				s.awaited = fresh
			} else if min(time.Since(s.heard), time.Since(s.awaited.at)) > mute {
				return live.ErrSilent
			}
		case <-ending:
			// A watcher that ends leaves the log at the cluster's last revision.
			revision, err := s.member.Revision(ctx)
			if ending, s.awaited = nil, (sample{time.Now(), revision}); err != nil {
				return errPause
			}
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (s *session) take(ctx context.Context, a arrival) error {
	// A member that is not yet watched at its latest revision reads the events from its database.
	if first := a.Events[0].Kv.ModRevision; first > s.received && first < a.Header.GetRevision() {
		if err := s.checkWhole(ctx, first); err != nil {
			return err
		}
	}
	since, _ := s.state()
	for _, event := range a.Events {
		switch revision := event.Kv.ModRevision; {
		case revision == s.start.Last:
			s.repeated = changelog.Digest(s.repeated, event)
			continue
		case revision > s.received+1:
			s.fragment = false
			return &live.CompactedError{Revision: revision - 1}
		case s.received == s.start.Last:
			if err := s.checkSame(ctx); err != nil {
				return err
			}
		}
		if s.received = event.Kv.ModRevision; event.Kv.Lease != 0 && !live.IsOwn(event.Kv.Key) {
			s.leases.note(event.Kv.Lease)
		}
		if err := s.batch.Add(event, a.at, since); err != nil {
			return err
		}
	}
	s.heard, s.fragment = a.at, a.Fragment
	return nil
}

// checkSame fails if the revision that the log ends with is another in the member's history.
func (s *session) checkSame(ctx context.Context) error {
	if s.start.Digest == 0 || s.repeated == s.start.Digest {
		return nil
	}
	// A compaction at that very revision may have dropped some of its events.
	if compacted, err := s.member.Compacted(ctx, s.start.Last-1); compacted || err != nil {
		return err
	}
	return errDiverged
}

// checkWhole fails if the history was compacted at exactly that revision, since some versions of etcd then leave out its deletions.
func (s *session) checkWhole(ctx context.Context, revision int64) error {
	if before, err := s.member.Compacted(ctx, revision-1); !before {
		return err
	}
	if itself, err := s.member.Compacted(ctx, revision); itself || err != nil {
		return err
	}
	return &live.CompactedError{Revision: revision}
}

// cut queues the batch.
func (s *session) cut(ctx context.Context) {
	last := s.batch.Last()
	if last == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	index, err := indexAt(ctx, s.member, last, askTimeout)
	if err != nil {
		index = s.end.Index + uint64(last-s.end.Last)
	}
	s.leases.ask(ctx, s.member, &s.batch)
	batch := s.batch.Finish(index)
	s.end = batch.Segment
	s.queue.push(item{s.log, batch})
}

const (
	// maxLeases bounds the memory for leases. A lease that was forgotten is only asked for once more.
	maxLeases  = 50_000
	leaseAsker = 16
)

// leases finds the TTL of each lease that a key is put with.
type leases struct {
	seen    map[int64]bool
	unasked []int64
}

func (l *leases) note(id int64) {
	if l.seen == nil || len(l.seen) >= maxLeases {
		l.seen = map[int64]bool{}
	}
	if !l.seen[id] && len(l.unasked) < maxLeases {
		l.seen[id], l.unasked = true, append(l.unasked, id)
	}
}

// ask adds the answers that come in time to the batch, and leaves the other leases for the next batch.
func (l *leases) ask(ctx context.Context, m live.Member, batch *changelog.Builder) {
	answers := make([]*clientv3.LeaseTimeToLiveResponse, len(l.unasked))
	var asking errgroup.Group
	asking.SetLimit(leaseAsker)
	for i := 0; i < len(l.unasked) && ctx.Err() == nil; i++ {
		asking.Go(func() (err error) {
			answers[i], err = m.Lease.TimeToLive(ctx, clientv3.LeaseID(l.unasked[i]))
			return err
		})
	}
	_ = asking.Wait()
	var left []int64
	for i, answer := range answers {
		if answer == nil {
			left = append(left, l.unasked[i])
		} else if answer.GrantedTTL > 0 {
			batch.AddLease(l.unasked[i], answer.GrantedTTL)
		}
	}
	l.unasked = left
}
