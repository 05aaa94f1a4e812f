package subnet

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

// ErrConflict means that the store changed after it was read, or that one of the
// caller's guards failed. That transaction wrote nothing; earlier ones stand.
var ErrConflict = errors.New("the subnet records or the lock changed since they were read")

const (
	// maxCompares is etcd's default --max-txn-ops. Each operation has a compare, so it bounds both.
	maxCompares = 128
	// maxBytes leaves room below etcd's default --max-request-bytes of 1.5 MiB.
	maxBytes = 1 << 20
)

// Batch is the steps of one plan, with the store that they were planned from.
type Batch struct {
	Network schema.Network
	Store   world.SubnetStore
	Steps   []world.Step
	// Guards are added to every transaction.
	Guards []*etcdserverpb.Compare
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
	pending, err := l.mutations(w)
	if err != nil {
		return err
	}
	revision, steps := w.Store.Revision, w.Steps
	for len(pending) > 0 {
		txn := &etcdserverpb.TxnRequest{Compare: slices.Concat(w.Guards, l.unchangedSince(revision))}
		if len(txn.Compare) >= maxCompares {
			return fmt.Errorf("write %s: %d guards leave no room in a transaction", l.prefix, len(w.Guards))
		}
		taken, completed := fitting(pending, maxCompares-len(txn.Compare)), 0
		for _, m := range taken {
			txn.Compare = append(txn.Compare, m.compare())
			txn.Success = append(txn.Success, m.operation())
			if m.completes {
				completed++
			}
		}
		response, err := kv.Txn(ctx, txn)
		if err != nil {
			return fmt.Errorf("write %s: %w", l.prefix, err)
		}
		if !response.Succeeded {
			return fmt.Errorf("write %s: %w", l.prefix, ErrConflict)
		}
		if w.Done != nil && completed > 0 {
			w.Done(steps[:completed:completed])
		}
		revision, pending, steps = response.GetHeader().GetRevision(), pending[len(taken):], steps[completed:]
	}
	return nil
}

// unchangedSince fails if any record or the configuration was put after revision.
// Comparing only our own keys would miss a rival that takes the same subnet under
// another key. A deletion goes unnoticed, but cannot cause an overlap.
func (l layout) unchangedSince(revision int64) []*etcdserverpb.Compare {
	records := modRevision(l.prefix, etcdserverpb.Compare_LESS, revision+1)
	records.RangeEnd = l.end()
	return []*etcdserverpb.Compare{records, modRevision(l.configKey, etcdserverpb.Compare_LESS, revision+1)}
}

func modRevision(key string, result etcdserverpb.Compare_CompareResult, revision int64) *etcdserverpb.Compare {
	return &etcdserverpb.Compare{
		Key:         []byte(key),
		Target:      etcdserverpb.Compare_MOD,
		Result:      result,
		TargetUnion: &etcdserverpb.Compare_ModRevision{ModRevision: revision},
	}
}

// fitting returns the leading mutations that fit one transaction, at least one.
// etcd refuses a transaction that writes a key twice.
func fitting(pending []mutation, room int) []mutation {
	pending = pending[:min(room, len(pending))]
	keys, size := make(map[string]bool, len(pending)), 0
	for i, m := range pending {
		size += 2*len(m.key) + len(m.value)
		if i > 0 && (keys[m.key] || size > maxBytes) {
			return pending[:i]
		}
		keys[m.key] = true
	}
	return pending
}
