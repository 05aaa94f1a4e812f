package subnet_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"

	"github.com/quorate/quorate/reconciler/internal/subnet"
	"github.com/quorate/quorate/schema"
)

// guardOn creates a key and makes every write depend on it, as on a lock.
func (r *rig) guardOn(key string) {
	r.guards = append(r.guards, clientv3.Compare(clientv3.CreateRevision(key), "=", r.put(key, "held")))
}

// rewrite adds a field to a record, as the store's owner does, and returns the new value.
func (r *rig) rewrite(key string) string {
	r.tb.Helper()
	value := r.get(key)
	if strings.HasPrefix(value, "k8s\x00") {
		value += text(9, "stamp")
	} else {
		value = `{"stamp":1,` + value[1:]
	}
	r.put(key, value)
	return value
}

func (r *rig) keyOf(node string) string { return r.Memory.Held[node].Key }

func TestConflicts(t *testing.T) { conflicts(t, startEtcd(t)) }

// conflicts changes the store between a plan that releases a, updates b, leaves c and allocates d, and its write.
func conflicts(t *testing.T, conn *grpc.ClientConn) {
	t.Helper()
	for name, interfere := range map[string]func(*rig){
		"the record to release is rewritten": func(r *rig) { r.rewrite(r.keyOf("a")) },
		"the record to update is rewritten":  func(r *rig) { r.rewrite(r.keyOf("b")) },
		"the record to update is deleted":    func(r *rig) { r.del(r.keyOf("b")) },
		"the new node gets another record":   func(r *rig) { r.putRecord("d", "192.0.2.4", "10.0.9.0/24") },
		"a rival takes the subnet":           func(r *rig) { r.putRecord("x", "192.0.2.9", "10.0.4.0/24") },
		"a rival takes part of the subnet":   func(r *rig) { r.putRecord("x", "192.0.2.9", "10.0.4.128/25") },
		"a bystander moves to the subnet":    func(r *rig) { r.putRecord("c", "192.0.2.3", "10.0.4.0/24") },
		"a bystander takes the address":      func(r *rig) { r.putRecord("c", "192.0.2.4", "10.0.3.0/24") },
		"a bystander is damaged":             func(r *rig) { r.put(r.keyOf("c"), r.get(r.keyOf("c"))+"\xff") },
		"a configuration appears":            func(r *rig) { r.put(r.configKey, "{}") },
		"the lock is lost":                   func(r *rig) { r.del(r.Network.KeyPrefix + "/lock") },
		"the lock is lost beside a rewrite":  func(r *rig) { r.rewrite(r.keyOf("c")); r.del(r.Network.KeyPrefix + "/lock") },
		"a rival comes beside a rewrite":     func(r *rig) { r.rewrite(r.keyOf("c")); r.putRecord("x", "192.0.2.9", "10.0.4.0/24") },
	} {
		t.Run(name, func(t *testing.T) {
			eachStore(t, conn, func(t *testing.T, r *rig) {
				r.guardOn(r.Network.KeyPrefix + "/lock")
				r.declare("a", "192.0.2.1", "10.0.1.0/24")
				r.declare("b", "192.0.2.2", "10.0.2.0/24")
				r.declare("c", "192.0.2.3", "10.0.3.0/24")
				r.apply()
				r.Nodes[0].State, r.Nodes[1].Address = schema.StateAbsent, "192.0.2.22"
				r.declare("d", "192.0.2.4", "10.0.4.0/24")
				steps := r.plan().Steps
				interfere(r)
				before := r.read().Revision
				if err := r.write(steps); !errors.Is(err, subnet.ErrConflict) || !strings.Contains(err.Error(), r.records) {
					t.Errorf("%q: got %v, want a conflict", names(steps), err)
				}
				if after := r.read().Revision; after != before || len(r.done) > 0 {
					t.Errorf("the revision went from %d to %d, and %q was reported done", before, after, r.done)
				}
			})
		})
	}
}

func TestConflictLeavesEarlierTransactionsStanding(t *testing.T) {
	r := newRig(t, startEtcd(t), flannel)
	r.declareMany(4200)
	steps := r.plan().Steps
	r.spy.beforeTxn = func(sent int) {
		if sent == 1 {
			r.putRecord("x", "192.0.2.9", steps[4199].Subnet().CIDRs[0].String())
		}
	}
	err := r.write(steps)
	first := putsOf(r.spy.txns[0])
	if !errors.Is(err, subnet.ErrConflict) || !slices.Equal(r.done, names(steps[:first])) {
		t.Fatalf("got %v after %d steps, want a conflict after %d", err, len(r.done), first)
	}
	r.spy.beforeTxn = nil
	r.declare("x", "192.0.2.9")
	r.expect(names(steps[first:])...)
}

func TestGuardsAreInEveryTransaction(t *testing.T) {
	r := newRig(t, startEtcd(t), os3)
	r.guardOn("/lock")
	r.declareMany(4200)
	r.spy.beforeTxn = func(sent int) {
		if sent == 1 {
			r.del("/lock")
		}
	}
	err := r.write(r.plan().Steps)
	if got, want := len(r.read().Records), putsOf(r.spy.txns[0]); !errors.Is(err, subnet.ErrConflict) || got != want {
		t.Errorf("got %v with %d records, want a conflict with %d", err, got, want)
	}

	r.guards = slices.Repeat(r.guards, 126)
	if err := r.write(r.plan().Steps); err == nil || !strings.Contains(err.Error(), "126 guards leave no room") {
		t.Errorf("got %v", err)
	}
}

func TestReleasedRecordThatComesBackIsAConflict(t *testing.T) {
	r := newRig(t, startEtcd(t), os4)
	r.putRecord("a", "192.0.2.1", "10.0.1.0/24")
	r.declareMany(200)
	r.declare("z", "192.0.2.2", "10.0.1.0/24")
	r.Prune, r.MaxPrune = true, 1
	steps := r.plan().Steps
	// The release and the allocation of its subnet go into different transactions.
	steps = slices.Concat(steps[:1], steps[2:], steps[1:2])
	r.spy.beforeTxn = func(sent int) {
		if sent == 1 {
			r.putRecord("a", "192.0.2.1", "10.0.1.0/24")
		}
	}
	if err := r.write(steps); !errors.Is(err, subnet.ErrConflict) || !slices.Contains(r.done, "release a") || slices.Contains(r.done, "allocate z") {
		t.Errorf("got %v after %d steps, want a conflict between the release and the allocation", err, len(r.done))
	}
}

func TestHarmlessRewritesAreNoConflict(t *testing.T) { eachStore(t, startEtcd(t), harmlessRewrites) }

// harmlessRewrites has the owner touch a record that was read, and then one that was just written.
func harmlessRewrites(t *testing.T, r *rig) {
	t.Helper()
	r.declareMany(200)
	r.declare("z", "192.0.2.1")
	bystander := r.putRecord("z", "192.0.2.1", "10.9.0.0/24")
	want := map[string]string{}
	r.spy.beforeTxn = func(sent int) {
		switch sent {
		case 0:
			want[bystander] = r.rewrite(bystander)
		case 2:
			key := string(r.spy.txns[1].Success[0].GetRequestPut().Key)
			want[key] = r.rewrite(key)
		}
	}
	if r.apply(); len(r.done) != 200 || len(want) != 2 {
		t.Errorf("%d steps done beside %d rewrites, want 200 beside 2", len(r.done), len(want))
	}
	if puts := putsOf(r.spy.txns[1]); puts > 128 {
		t.Errorf("after a rewrite by the owner, a transaction has %d puts", puts)
	}
	for key, value := range want {
		r.expectValue(key, value)
	}
}

func TestEndlessRewritesEndInAConflict(t *testing.T) {
	r := newRig(t, startEtcd(t), flannel)
	key := r.putRecord("a", "192.0.2.1", "10.9.0.0/24")
	r.declare("b", "192.0.2.2")
	r.spy.beforeTxn = func(int) { r.rewrite(key) }
	if err := r.write(r.plan().Steps); !errors.Is(err, subnet.ErrConflict) {
		t.Errorf("got %v", err)
	}
	r.expectRecords("[192.0.2.1] [10.9.0.0/24]")
}

// lostReply commits a transaction and then reports a timeout.
type lostReply struct{ etcdserverpb.KVClient }

func (l lostReply) Txn(ctx context.Context, r *etcdserverpb.TxnRequest, options ...grpc.CallOption) (*etcdserverpb.TxnResponse, error) {
	_, err := l.KVClient.Txn(ctx, r, options...)
	return nil, errors.Join(err, context.DeadlineExceeded)
}

func TestRenumberingCutOffAfterItsDeletionIsFinished(t *testing.T) {
	r := newRig(t, startEtcd(t), os3)
	key := r.records + "a"
	r.put(key, richProto("192.0.2.1", "10.0.1.0/24", oldUID, true))
	r.declare("a", "192.0.2.1", "10.0.2.0/24")
	r.spy.KVClient = lostReply{r.kv}
	err := r.write(r.plan().Steps)
	if !errors.Is(err, context.DeadlineExceeded) || errors.Is(err, subnet.ErrConflict) || len(r.spy.txns) != 1 || len(r.done) > 0 {
		t.Fatalf("got %v after %d transactions and %q", err, len(r.spy.txns), r.done)
	}
	r.expectRecords()

	r.spy.KVClient = r.kv
	r.expect("renumber a")
	r.expectValue(key, richProto("192.0.2.1", "10.0.2.0/24", r.freshUID(key), false))
}
