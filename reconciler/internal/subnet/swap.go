package subnet

import (
	"context"
	"slices"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/quorate/quorate/reconciler/internal/world"
)

const (
	// storeCompares is how many compares of each transaction watch the store as a whole.
	storeCompares = 2
	// commitAttempts bounds how often one transaction is sent while others keep rewriting records.
	commitAttempts = 20
)

// swapper commits transactions for as long as the store is the one that was planned from.
//
// Comparing only the keys that it writes would miss a rival that takes the same
// subnet under another key, so any put since revision fails a transaction. The
// deletion of another key goes unnoticed, but cannot cause an overlap.
type swapper struct {
	layout
	kv     etcdserverpb.KVClient
	guards []*etcdserverpb.Compare
	// revision is the last one up to which every put is accounted for.
	revision int64
	read     []world.SubnetRecord
	// written overrides read. A deleted key's value is nil.
	written map[string][]byte
}

func newSwapper(l layout, kv etcdserverpb.KVClient, w Batch) *swapper {
	return &swapper{layout: l, kv: kv, guards: w.Guards, revision: w.Store.Revision, read: w.Store.Records, written: map[string][]byte{}}
}

// commit writes all of the mutations or none.
//
// The store's owner rewrites each new record at once: OpenShift stamps a UID, and
// flanneld adds its lease and device. Such puts change no plan, and giving up on
// them would cost a whole read and plan for every transaction.
func (s *swapper) commit(ctx context.Context, mutations []mutation) error {
	for range commitAttempts {
		response, err := s.kv.Txn(ctx, s.request(mutations), anySize)
		if err != nil {
			return err
		}
		// A failure that no put explains is that of a guard, or of one of the mutations' own keys.
		if puts := putsIn(response); !response.Succeeded && (len(puts) == 0 || slices.ContainsFunc(puts, s.matters)) {
			return ErrConflict
		}
		s.revision = response.GetHeader().GetRevision()
		if response.Succeeded {
			for _, m := range mutations {
				s.written[m.key] = m.value
			}
			return nil
		}
	}
	return ErrConflict
}

// request is a transaction that, if it fails, returns what was put since revision.
func (s *swapper) request(mutations []mutation) *etcdserverpb.TxnRequest {
	txn := &etcdserverpb.TxnRequest{Compare: slices.Clone(s.guards)}
	for _, since := range [storeCompares]*etcdserverpb.RangeRequest{
		{Key: []byte(s.prefix), RangeEnd: s.end(), MinModRevision: s.revision + 1},
		{Key: []byte(s.configKey), MinModRevision: s.revision + 1},
	} {
		unchanged := modRevision(string(since.Key), etcdserverpb.Compare_LESS, since.MinModRevision)
		unchanged.RangeEnd = since.RangeEnd
		txn.Compare = append(txn.Compare, unchanged)
		txn.Failure = append(txn.Failure, &etcdserverpb.RequestOp{Request: &etcdserverpb.RequestOp_RequestRange{RequestRange: since}})
	}
	for _, m := range mutations {
		txn.Compare = append(txn.Compare, m.compare())
		txn.Success = append(txn.Success, m.operation())
	}
	return txn
}

func modRevision(key string, result etcdserverpb.Compare_CompareResult, revision int64) *etcdserverpb.Compare {
	return &etcdserverpb.Compare{
		Key:         []byte(key),
		Target:      etcdserverpb.Compare_MOD,
		Result:      result,
		TargetUnion: &etcdserverpb.Compare_ModRevision{ModRevision: revision},
	}
}

func putsIn(response *etcdserverpb.TxnResponse) []*mvccpb.KeyValue {
	var puts []*mvccpb.KeyValue
	for _, r := range response.Responses {
		puts = append(puts, r.GetResponseRange().GetKvs()...)
	}
	return puts
}

// matters is false only for a put that left a valid record with its subnets and addresses.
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

// expected is a key's value if nobody else had written, or nil if it would be no record.
func (s *swapper) expected(key string) []byte {
	if value, ok := s.written[key]; ok {
		return value
	}
	i, found := slices.BinarySearchFunc(s.read, key, byKey)
	if !found {
		return nil
	}
	return s.read[i].Value
}
