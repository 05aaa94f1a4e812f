package subnet

import (
	"context"
	"slices"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/quorate/quorate/reconciler/internal/world"
)

const (
	// storeCompares is how many compares of each transaction watch the store as a whole.
	storeCompares = 2
	// commitAttempts bounds how often one transaction is sent while others keep rewriting records.
	commitAttempts = 20
	// groupSize is how many puts each nested transaction has. etcd adds the longest list of a
	// transaction to that of the transaction nested in it, and holds the sum to --max-txn-ops.
	groupSize = maxCompares / 2
	// maxGrouped is the most puts in a transaction with groups: one put of its own, and a group in each other place.
	maxGrouped = 1 + (groupSize-1)*groupSize
	// maxGroupedBytes leaves room for the compares within etcd's default --max-request-bytes of 1.5 MiB.
	maxGroupedBytes = 1400 << 10
	// framing is about what the encoding of a put adds to its key and value.
	framing = 16
)

// swapper commits transactions for as long as the store is the one that was planned from.
//
// Comparing only the keys that it writes would miss a rival that takes the same
// subnet under another key, so any put since revision fails a transaction. The
// deletion of another key goes unnoticed, but cannot cause an overlap.
//
// For that compare, every member reads every record, and etcd offers no cheaper way to make a write depend on
// keys that it does not name. Many new records are therefore written in few, large transactions: see fitting.
type swapper struct {
	layout
	kv     clientv3.KV
	guards []clientv3.Cmp
	// revision is the last one up to which every put is accounted for.
	revision int64
	read     []world.SubnetRecord
	// written has the values that this swapper has written, which take precedence over read. A deleted key's value is nil.
	written map[string][]byte
	// room is how many mutations fit a transaction that compares each key. most is how many fit any transaction.
	room, most int
}

// commit writes the leading mutations that fit one transaction, all of them or none. It returns the mutations that it last sent.
//
// The store's owner rewrites each new record at once: OpenShift stamps a UID, and
// flanneld adds its lease and device. Such puts change no plan, and giving up on
// them would cost a whole read and plan for every transaction.
func (s *swapper) commit(ctx context.Context, pending []mutation) (sent []mutation, _ error) {
	for range commitAttempts {
		sent = s.fitting(pending)
		response, err := s.transaction(ctx, sent).Commit()
		if err != nil {
			return sent, err
		}
		// If no put explains the failure, then a guard failed, or one of the keys to be written has changed.
		if puts := putsIn(response); !response.Succeeded && (len(puts) == 0 || slices.ContainsFunc(puts, s.matters)) {
			return sent, ErrConflict
		}
		s.revision = response.Header.GetRevision()
		if response.Succeeded {
			for _, m := range sent {
				s.written[m.key] = m.value
			}
			return sent, nil
		}
		// A transaction that fails still fills the members' logs, so none is large while others keep writing.
		s.most = min(s.most, s.room)
	}
	return sent, ErrConflict
}

// fitting returns the leading mutations that fit one transaction, at least one. It returns more than room only if all of them create a record.
func (s *swapper) fitting(pending []mutation) []mutation {
	pending = pending[:min(s.most, len(pending))]
	creations := pending
	if i := slices.IndexFunc(pending, func(m mutation) bool { return !s.creates(m) }); i >= 0 {
		creations = pending[:i]
	}
	if grouped := within(creations, maxGroupedBytes, 1); len(grouped) > s.room {
		return grouped
	}
	// Each key is sent twice, because it is in a compare too.
	return within(pending[:min(s.room, len(pending))], maxBytes, 2)
}

// creates reports whether the mutation puts a key that did not exist at revision.
// Such a key needs no compare of its own, because any put since revision fails the transaction.
func (s *swapper) creates(m mutation) bool {
	if m.value == nil || m.expected != 0 {
		return false
	}
	if value, ok := s.written[m.key]; ok {
		return value == nil
	}
	return find(s.read, m.key) == nil
}

// within returns the leading mutations that stay within that many bytes, at least one.
// It stops at a repeated key, because etcd refuses a transaction that writes a key twice.
func within(mutations []mutation, bytes, copiesOfKey int) []mutation {
	keys, size := make(map[string]bool, len(mutations)), 0
	for i, m := range mutations {
		size += copiesOfKey*len(m.key) + len(m.value) + framing
		if i > 0 && (keys[m.key] || size > bytes) {
			return mutations[:i]
		}
		keys[m.key] = true
	}
	return mutations
}

// transaction writes the mutations if nothing was put since revision, and otherwise returns what was put.
func (s *swapper) transaction(ctx context.Context, mutations []mutation) clientv3.Txn {
	next := s.revision + 1
	compares := append(slices.Clone(s.guards),
		clientv3.Compare(clientv3.ModRevision(s.prefix), "<", next).WithPrefix(),
		clientv3.Compare(clientv3.ModRevision(s.configKey), "<", next))
	writes := make([]clientv3.Op, len(mutations))
	for i, m := range mutations {
		writes[i] = m.operation()
	}
	if len(mutations) > s.room {
		writes = inGroups(writes)
	} else {
		for _, m := range mutations {
			compares = append(compares, clientv3.Compare(clientv3.ModRevision(m.key), "=", m.expected))
		}
	}
	since := clientv3.WithMinModRev(next)
	return s.kv.Txn(ctx).If(compares...).Then(writes...).Else(clientv3.OpGet(s.prefix, since, clientv3.WithPrefix()), clientv3.OpGet(s.configKey, since))
}

// inGroups nests the puts, except the first. Older releases of etcd do not count a nested put
// against the quota, and would take a transaction of nested puts alone even under a NOSPACE alarm.
func inGroups(puts []clientv3.Op) []clientv3.Op {
	groups := []clientv3.Op{puts[0]}
	for group := range slices.Chunk(puts[1:], groupSize) {
		groups = append(groups, clientv3.OpTxn(nil, group, nil))
	}
	return groups
}

func putsIn(response *clientv3.TxnResponse) []*mvccpb.KeyValue {
	var puts []*mvccpb.KeyValue
	for _, r := range response.Responses {
		puts = append(puts, r.GetResponseRange().GetKvs()...)
	}
	return puts
}

// matters reports whether another writer's put could change the plan. It is false only
// if the record is valid and has kept its subnets and addresses.
func (s *swapper) matters(put *mvccpb.KeyValue) bool {
	key := string(put.Key)
	value := s.expected(key)
	if value == nil {
		return true
	}
	before, after := s.record(key, value), s.record(key, put.Value)
	return before.Malformed != "" || after.Malformed != "" ||
		!slices.Equal(before.CIDRs, after.CIDRs) || !slices.Equal(before.Addresses, after.Addresses)
}

// expected returns the value that a key would have if nobody else had written, or nil if the key would not exist.
func (s *swapper) expected(key string) []byte {
	if value, ok := s.written[key]; ok {
		return value
	}
	if record := find(s.read, key); record != nil {
		return record.Value
	}
	return nil
}
