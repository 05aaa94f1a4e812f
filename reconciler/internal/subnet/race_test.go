package subnet_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"sync"
	"testing"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/quorate/quorate/reconciler/internal/etcd"
	"github.com/quorate/quorate/reconciler/internal/subnet"
	"github.com/quorate/quorate/reconciler/internal/world"
)

func TestNoRevisionHasAnOverlapWithARacingAllocator(t *testing.T) {
	conn := startEtcd(t)
	for seed := range uint64(2) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			eachStore(t, conn, func(t *testing.T, r *rig) { race(t, r, seed) })
		})
	}
}

// race allocates subnets, and then restores them, while a rival goes for the very subnets that are about
// to be written. The rival knows nothing of Quorate's lock, and only takes care not to take a subnet that has a record.
func race(t *testing.T, r *rig, seed uint64) {
	t.Helper()
	const nodes, raids = 400, 5
	random, kv := rand.New(rand.NewPCG(seed, 0)), etcd.Keys(r.kv)
	r.declareMany(nodes)
	first, conflicts, grouped := r.read().Revision, 0, 0
	for phase := range 2 {
		for raid, steps := 0, r.plan().Steps; len(steps) > 0; raid, steps = raid+1, r.plan().Steps {
			var racing sync.WaitGroup
			r.spy.beforeTxn = func(sent int) {
				if sent > 0 || raid >= raids {
					return
				}
				// The rival takes the whole subnet or its first half, which for flannel is another key.
				wanted := steps[random.IntN(len(steps))].Subnet().CIDRs[0]
				commit := r.rivalFor(fmt.Sprint("x", phase, raid), netip.AddrFrom4([4]byte{192, 0, byte(phase), byte(raid + 1)}),
					netip.PrefixFrom(wanted.Addr(), wanted.Bits()+random.IntN(2)))
				// In the first raids the rival is sure to come first. In the later ones, either may.
				if racing.Go(commit); raid < 2 {
					racing.Wait()
				}
			}
			err := r.write(steps)
			racing.Wait()
			if errors.Is(err, subnet.ErrConflict) {
				conflicts++
			} else {
				r.must(err)
			}
			if slices.ContainsFunc(r.spy.txns, func(txn *etcdserverpb.TxnRequest) bool { return putsOf(txn) > len(txn.Success) }) {
				grouped++
			}
		}
		if got := len(r.Store.Records); got < nodes {
			t.Fatalf("%d records for %d nodes", got, nodes)
		}
		_, err := kv.Delete(t.Context(), r.records, clientv3.WithPrefix())
		r.must(err)
	}
	if conflicts < 4 || grouped < 6 {
		t.Errorf("%d conflicts, and %d writes with nested transactions, are too few to prove anything", conflicts, grouped)
	}
	for revision, last := first+1, r.read().Revision; revision <= last; revision++ {
		r.expectNoOverlapAt(revision)
	}
}

// rivalFor returns a write of a record that fails if anyone has put a record since the rig's last plan.
func (r *rig) rivalFor(node string, address netip.Addr, cidr netip.Prefix) (commit func()) {
	key, value := r.recordFor(node, address.String(), cidr.String())
	unchanged := clientv3.Compare(clientv3.ModRevision(r.records), "<", r.Store.Revision+1).WithPrefix()
	return func() {
		if _, err := etcd.Keys(r.kv).Txn(r.tb.Context()).If(unchanged).Then(clientv3.OpPut(key, value)).Commit(); err != nil {
			r.tb.Error(err)
		}
	}
}

func (r *rig) expectNoOverlapAt(revision int64) {
	r.tb.Helper()
	r.spy.beforeRange = func(request *etcdserverpb.RangeRequest) { request.Revision = revision }
	records := r.read().Records
	r.spy.beforeRange = nil
	slices.SortFunc(records, func(a, b world.SubnetRecord) int { return a.CIDRs[0].Addr().Compare(b.CIDRs[0].Addr()) })
	for i := 1; i < len(records); i++ {
		if a, b := records[i-1], records[i]; a.CIDRs[0].Overlaps(b.CIDRs[0]) {
			r.tb.Fatalf("at revision %d, %s has %s and %s has %s", revision, a.Key, a.CIDRs[0], b.Key, b.CIDRs[0])
		}
	}
}
