package memory

import (
	"context"
	"encoding/json"
	"errors"
	"sync/atomic"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/quorate/quorate/reconciler/internal/etcd"
)

const (
	// LeaseTTL is how long the lock in etcd outlives a run that was killed.
	LeaseTTL       = 10 * time.Second
	renewEvery     = 2 * time.Second
	renewalTimeout = 2 * time.Second
)

// ErrLockLost means that the lock in etcd expired, or went to another run.
var ErrLockLost = errors.New("the lock in etcd is no longer this run's")

// Rival returns the run that holds the lock in etcd, unless that shares the given one's state folder.
func (m *Mirror) Rival(self Holder) (Holder, bool) {
	return m.lock, m.lockRevision != 0 && !m.lock.sharesFolder(self)
}

// Lease is the lock in etcd. A nil Lease is not held, and guards nothing.
type Lease struct {
	client       *etcd.Client
	id, revision int64
	endpoints    atomic.Pointer[[]string]
	stop         context.CancelFunc
	stopped      chan struct{}
}

// Acquire takes the lock, if it is still as the mirror shows it. The caller has
// checked that there is no Rival, so a holder there is a dead run on its own state folder.
func (m *Mirror) Acquire(ctx context.Context, client *etcd.Client, endpoints []string, holder Holder) (*Lease, error) {
	value, err := json.Marshal(holder)
	if err != nil {
		return nil, err
	}
	lease := &Lease{client: client, stopped: make(chan struct{})}
	err = client.With(endpoints[0], func(e etcd.Endpoint) error {
		grant, err := e.Lease.LeaseGrant(ctx, &pb.LeaseGrantRequest{TTL: int64(LeaseTTL.Seconds())})
		if err != nil {
			return err
		}
		response, err := e.KV.Txn(ctx, &pb.TxnRequest{
			Compare: lockIsAt(m.lockRevision), Success: []*pb.RequestOp{putOperation(lockKey, value, grant.ID)},
		})
		if err != nil {
			return err
		}
		if !response.Succeeded {
			return ErrLockLost
		}
		lease.id, lease.revision = grant.ID, response.GetHeader().GetRevision()
		return nil
	})
	if err != nil {
		return nil, err
	}
	lease.Follow(endpoints)
	ctx, lease.stop = context.WithCancel(context.WithoutCancel(ctx))
	go lease.keepAlive(ctx)
	return lease, nil
}

func lockIsAt(revision int64) []*pb.Compare {
	return []*pb.Compare{{
		Key: []byte(lockKey), Target: pb.Compare_MOD, Result: pb.Compare_EQUAL,
		TargetUnion: &pb.Compare_ModRevision{ModRevision: revision},
	}}
}

// HeldIn reports whether the mirror shows this lease as the lock.
func (l *Lease) HeldIn(m *Mirror) bool { return l != nil && m != nil && m.lockRevision == l.revision }

// Guards make a transaction fail once the lock is lost.
func (l *Lease) Guards() []*pb.Compare {
	if l == nil {
		return nil
	}
	return lockIsAt(l.revision)
}

// Follow names the members that serve now, as those that the lease began with may be removed.
func (l *Lease) Follow(endpoints []string) {
	if l != nil && len(endpoints) > 0 {
		l.endpoints.Store(&endpoints)
	}
}

// keepAlive ignores failures: the guards notice a lease that has expired.
func (l *Lease) keepAlive(ctx context.Context) {
	defer close(l.stopped)
	for ticks := time.Tick(renewEvery); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
		l.tryEach(ctx, func(ctx context.Context, e etcd.Endpoint) error {
			stream, err := e.Lease.LeaseKeepAlive(ctx)
			if err != nil {
				return err
			}
			if err := stream.Send(&pb.LeaseKeepAliveRequest{ID: l.id}); err != nil {
				return err
			}
			_, err = stream.Recv()
			return err
		})
	}
}

func (l *Lease) tryEach(ctx context.Context, call func(context.Context, etcd.Endpoint) error) {
	for _, url := range *l.endpoints.Load() {
		attempt, cancel := context.WithTimeout(ctx, renewalTimeout)
		err := l.client.With(url, func(e etcd.Endpoint) error { return call(attempt, e) })
		cancel()
		if err == nil || !etcd.Transient(err) {
			return
		}
	}
}

// Release gives the lock up. If no member hears of that, it expires.
func (l *Lease) Release(ctx context.Context) {
	if l == nil {
		return
	}
	l.stop()
	<-l.stopped
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*renewalTimeout)
	defer cancel()
	l.tryEach(ctx, func(ctx context.Context, e etcd.Endpoint) error {
		_, err := e.Lease.LeaseRevoke(ctx, &pb.LeaseRevokeRequest{ID: l.id})
		return err
	})
}
