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
	// LeaseTTL is how long a key with a lease outlives a run that was killed.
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

// Lease keeps keys in etcd for as long as its run lives. A nil Lease is not held, and guards nothing.
type Lease struct {
	// revision is that of the key that it was claimed for.
	id, revision int64
	route        atomic.Pointer[route]
	until        atomic.Pointer[time.Time]
	stop         context.CancelFunc
	stopped      chan struct{}
}

type route struct {
	client    *etcd.Client
	endpoints []string
}

// Grant returns a lease with no keys.
func Grant(ctx context.Context, client *etcd.Client, endpoints []string) (*Lease, error) {
	lease := &Lease{stopped: make(chan struct{})}
	err := client.With(endpoints[0], func(e etcd.Endpoint) error {
		grant, err := e.Lease.LeaseGrant(ctx, &pb.LeaseGrantRequest{TTL: int64(LeaseTTL.Seconds())})
		lease.id = grant.GetID()
		return err
	})
	if err != nil {
		return nil, err
	}
	lease.Follow(client, endpoints)
	ctx, lease.stop = context.WithCancel(context.WithoutCancel(ctx))
	go lease.keepAlive(ctx)
	return lease, nil
}

// Acquire takes the lock, if it is still as the mirror shows it. The caller has
// checked that there is no Rival, so a holder there is a dead run on its own state folder.
func (m *Mirror) Acquire(ctx context.Context, client *etcd.Client, endpoints []string, holder Holder) (*Lease, error) {
	return claim(ctx, client, endpoints, lockKey, holder, []*pb.Compare{keyIsAt(lockKey, m.lockRevision)})
}

func claim(ctx context.Context, client *etcd.Client, endpoints []string, key string, holder Holder, guards []*pb.Compare) (*Lease, error) {
	value, err := json.Marshal(holder)
	if err != nil {
		return nil, err
	}
	lease, err := Grant(ctx, client, endpoints)
	if err != nil {
		return nil, err
	}
	response, err := lease.send(ctx, &pb.TxnRequest{Compare: guards, Success: []*pb.RequestOp{putOperation(key, value, lease.id)}})
	if err == nil && !response.Succeeded {
		err = ErrLockLost
	}
	if err != nil {
		lease.Abandon()
		return nil, err
	}
	lease.revision = response.GetHeader().GetRevision()
	return lease, nil
}

func (l *Lease) send(ctx context.Context, txn *pb.TxnRequest) (response *pb.TxnResponse, err error) {
	to := l.route.Load()
	err = to.client.With(to.endpoints[0], func(e etcd.Endpoint) error {
		response, err = e.KV.Txn(ctx, txn)
		return err
	})
	return response, err
}

// keyIsAt holds for a key that is missing if revision is 0.
func keyIsAt(key string, revision int64) *pb.Compare {
	return &pb.Compare{Key: []byte(key), Target: pb.Compare_MOD, Result: pb.Compare_EQUAL, TargetUnion: &pb.Compare_ModRevision{ModRevision: revision}}
}

// keyHasLease holds for a key that is missing if lease is 0.
func keyHasLease(key string, lease int64) *pb.Compare {
	return &pb.Compare{Key: []byte(key), Target: pb.Compare_LEASE, Result: pb.Compare_EQUAL, TargetUnion: &pb.Compare_Lease{Lease: lease}}
}

// HeldIn reports whether the mirror shows this lease as the lock.
func (l *Lease) HeldIn(m *Mirror) bool { return l != nil && m != nil && m.lockRevision == l.revision }

// Guards make a transaction fail once the lock is lost.
func (l *Lease) Guards() []*pb.Compare {
	if l == nil {
		return nil
	}
	return []*pb.Compare{keyIsAt(lockKey, l.revision)}
}

// Follow names the members that serve now, as those that the lease began with may be removed.
func (l *Lease) Follow(client *etcd.Client, endpoints []string) {
	if l != nil && len(endpoints) > 0 {
		l.route.Store(&route{client, endpoints})
	}
}

// RenewUntil lets the lease expire after that time, unless it is called again. So a loop that hangs holds nobody else up.
func (l *Lease) RenewUntil(deadline time.Time) {
	if l != nil {
		l.until.Store(&deadline)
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
		if until := l.until.Load(); until != nil && time.Now().After(*until) {
			continue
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
	to := l.route.Load()
	for _, url := range to.endpoints {
		attempt, cancel := context.WithTimeout(ctx, renewalTimeout)
		err := to.client.With(url, func(e etcd.Endpoint) error { return call(attempt, e) })
		cancel()
		if err == nil || !etcd.Transient(err) {
			return
		}
	}
}

// Abandon lets the lease expire, and sends nothing.
func (l *Lease) Abandon() {
	if l != nil {
		l.stop()
		<-l.stopped
	}
}

// Release deletes the lease's keys. If no member hears of that, they expire.
func (l *Lease) Release(ctx context.Context) {
	if l == nil {
		return
	}
	l.Abandon()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*renewalTimeout)
	defer cancel()
	l.tryEach(ctx, func(ctx context.Context, e etcd.Endpoint) error {
		_, err := e.Lease.LeaseRevoke(ctx, &pb.LeaseRevokeRequest{ID: l.id})
		return err
	})
}
