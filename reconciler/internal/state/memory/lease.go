package memory

import (
	"context"
	"encoding/json"
	"errors"
	"sync/atomic"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/quorate/quorate/reconciler/internal/etcd"
)

const (
	// LeaseTTL is how long a key with a lease outlives a run that was killed.
	LeaseTTL       = 10 * time.Second
	renewEvery     = 2 * time.Second
	renewalTimeout = 2 * time.Second
)

// ErrLockLost means that the lock in etcd expired, or went to another run.
var ErrLockLost = errors.New("this run no longer holds the lock in etcd")

// Rival returns the run that holds the lock in etcd. A holder with the same state folder as self is no rival, because it must be dead.
func (m *Mirror) Rival(self Holder) (Holder, bool) {
	return m.lock, m.lockRevision != 0 && !m.lock.sharesFolder(self)
}

// Lease keeps keys in etcd for as long as its run lives. A nil Lease is not held, and guards nothing.
//
// It is no concurrency.Session, which renews over one stream. That stream would hang on a frozen member until the
// lease had expired, and a session gives up after one TTL without a quorum, although etcd then extends the lease.
type Lease struct {
	id clientv3.LeaseID
	// revision is the one at which the lease's key was written, if the lease was claimed for a key.
	revision int64
	route    atomic.Pointer[route]
	until    atomic.Pointer[time.Time]
	stop     context.CancelFunc
	stopped  chan struct{}
}

type route struct {
	client    *etcd.Client
	endpoints []string
}

// Grant returns a lease with no keys.
func Grant(ctx context.Context, client *etcd.Client, endpoints []string) (*Lease, error) {
	var id clientv3.LeaseID
	err := client.With(endpoints[0], func(e etcd.Endpoint) error {
		grant, err := e.Lease.Grant(ctx, int64(LeaseTTL.Seconds()))
		if err == nil {
			id = grant.ID
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return keep(ctx, id, client, endpoints), nil
}

// keep renews a lease until it is abandoned or released.
func keep(ctx context.Context, id clientv3.LeaseID, client *etcd.Client, endpoints []string) *Lease {
	lease := &Lease{id: id, stopped: make(chan struct{})}
	lease.Follow(client, endpoints)
	ctx, lease.stop = context.WithCancel(context.WithoutCancel(ctx))
	go lease.keepAlive(ctx)
	return lease
}

// Acquire takes the lock, if the lock's key is still as the mirror shows it. The caller has checked
// that there is no Rival, so any holder in that key is a dead run with the caller's state folder.
func (m *Mirror) Acquire(ctx context.Context, client *etcd.Client, endpoints []string, holder Holder) (*Lease, error) {
	return claim(ctx, client, endpoints, lockKey, holder, []clientv3.Cmp{keyIsAt(lockKey, m.lockRevision)})
}

// claim writes the holder to key under a new lease, if the guards hold.
func claim(ctx context.Context, client *etcd.Client, endpoints []string, key string, holder Holder, guards []clientv3.Cmp) (*Lease, error) {
	value, err := json.Marshal(holder)
	if err != nil {
		return nil, err
	}
	lease, err := Grant(ctx, client, endpoints)
	if err != nil {
		return nil, err
	}
	revision, err := lease.commit(ctx, lease.put(key, value), guards...)
	if err == nil && revision == 0 {
		err = ErrLockLost
	}
	if err != nil {
		lease.Abandon()
		return nil, err
	}
	lease.revision = revision
	return lease, nil
}

// put writes a key that ends with the lease.
func (l *Lease) put(key string, value []byte) clientv3.Op {
	return clientv3.OpPut(key, string(value), clientv3.WithLease(l.id))
}

// commit sends op to the first of the lease's members. It returns etcd's revision after op, or 0 if a guard did not hold.
func (l *Lease) commit(ctx context.Context, op clientv3.Op, guards ...clientv3.Cmp) (revision int64, err error) {
	to := l.route.Load()
	err = to.client.With(to.endpoints[0], func(e etcd.Endpoint) error {
		response, err := etcd.Keys(e.KV).Txn(ctx).If(guards...).Then(op).Commit()
		if err == nil && response.Succeeded {
			revision = response.Header.GetRevision()
		}
		return err
	})
	return revision, err
}

// keyIsAt holds if the key was last written at that revision. A missing key has the revision 0.
func keyIsAt(key string, revision int64) clientv3.Cmp {
	return clientv3.Compare(clientv3.ModRevision(key), "=", revision)
}

// keyHasLease holds if the key has that lease. A missing key has NoLease.
func keyHasLease(key string, lease clientv3.LeaseID) clientv3.Cmp {
	return clientv3.Compare(clientv3.LeaseValue(key), "=", lease)
}

// HeldIn reports whether the mirror shows this lease as the lock.
func (l *Lease) HeldIn(m *Mirror) bool { return l != nil && m != nil && m.lockRevision == l.revision }

// Guards make a transaction fail once the lock is lost.
func (l *Lease) Guards() []clientv3.Cmp {
	if l == nil {
		return nil
	}
	return []clientv3.Cmp{keyIsAt(lockKey, l.revision)}
}

// Follow has the lease use the members that serve now, because those that it began with may have been removed.
func (l *Lease) Follow(client *etcd.Client, endpoints []string) {
	if l != nil && len(endpoints) > 0 {
		l.route.Store(&route{client, endpoints})
	}
}

// RenewUntil lets the lease expire after that time, unless RenewUntil is called again.
// A watcher whose loop hangs therefore loses its keys, and another watcher can take over.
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
		if until := l.until.Load(); until == nil || !time.Now().After(*until) {
			l.renew(ctx)
		}
	}
}

func (l *Lease) renew(ctx context.Context) {
	l.tryEach(ctx, func(ctx context.Context, e etcd.Endpoint) error {
		_, err := e.Lease.KeepAliveOnce(ctx, l.id)
		return err
	})
}

// tryEach calls one member after another, until a member gives an answer.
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
		_, err := e.Lease.Revoke(ctx, l.id)
		return err
	})
}
