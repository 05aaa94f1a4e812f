package subnet

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/quorate/quorate/reconciler/internal/etcd"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

// ErrConflict means that the store changed after it was read, or that one of the
// caller's guards failed. That transaction wrote nothing; earlier ones stand.
var ErrConflict = errors.New("another writer has changed the subnet records or the lock since Quorate read them")

const (
	// maxCompares is etcd's default --max-txn-ops. Each operation has a compare, so it bounds both.
	maxCompares = 128
	// maxBytes keeps a transaction without groups smaller than the test write that each member must take after a restart.
	maxBytes = 128 << 10
)

// Batch is the steps of one plan, with the store that they were planned from.
type Batch struct {
	Network schema.Network
	Store   world.SubnetStore
	// Steps are all the plan's subnet steps, in order: one may take a subnet that another gives up.
	Steps []world.Step
	// Guards are added to every transaction.
	Guards []clientv3.Cmp
	Now    time.Time
	// Done, if set, is called with the steps that each transaction completed, in order.
	Done func([]world.Step)
}

// Write carries out the steps in order, in as few transactions as etcd's limits
// allow. After any error but ErrConflict, the last one may or may not have been committed.
func Write(ctx context.Context, kv etcdserverpb.KVClient, w Batch) error {
	l, err := layoutOf(w.Network)
	if err != nil {
		return err
	}
	if err := l.write(ctx, etcd.Keys(kv), w); err != nil {
		return fmt.Errorf("write %s: %w", l.prefix, err)
	}
	return nil
}

func (l layout) write(ctx context.Context, kv clientv3.KV, w Batch) error {
	pending, err := l.mutations(w)
	if err != nil {
		return err
	}
	room := maxCompares - storeCompares - len(w.Guards)
	if room < 1 {
		return fmt.Errorf("%s leave no room in a transaction", world.Count(len(w.Guards), "guard"))
	}
	s := &swapper{layout: l, kv: kv, guards: w.Guards, revision: w.Store.Revision, read: w.Store.Records, written: map[string][]byte{}, room: room, most: maxGrouped}
	steps := w.Steps
	for len(pending) > 0 {
		taken, err := s.commit(ctx, pending)
		switch {
		case err == nil:
		case !overLimit(err):
			return err
		case len(taken) == 1:
			return fmt.Errorf("etcd refuses even a transaction that writes only %q: %w. Raise etcd's max-request-bytes or max-txn-ops", taken[0].key, err)
		default:
			// This cluster's limits are below etcd's defaults, and cannot be asked for, so try half as many.
			s.most = len(taken) / 2
			continue
		}
		completed := 0
		for _, m := range taken {
			if m.completes {
				completed++
			}
		}
		if w.Done != nil && completed > 0 {
			w.Done(steps[:completed:completed])
		}
		pending, steps = pending[len(taken):], steps[completed:]
	}
	return nil
}

// overLimit reports whether a transaction was refused for its size, and so wrote nothing.
func overLimit(err error) bool {
	if errors.Is(err, rpctypes.ErrTooManyOps) || errors.Is(err, rpctypes.ErrRequestTooLarge) {
		return true
	}
	// Far past the limit it is gRPC that refuses, with the code that etcd uses for a full database.
	return status.Code(err) == codes.ResourceExhausted && strings.Contains(err.Error(), "larger than max")
}
