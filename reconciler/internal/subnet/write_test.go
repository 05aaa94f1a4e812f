package subnet_test

import (
	"errors"
	"fmt"
	"net/netip"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"go.etcd.io/etcd/server/v3/embed"
	"google.golang.org/grpc"

	"github.com/quorate/quorate/reconciler/internal/subnet"
	"github.com/quorate/quorate/reconciler/internal/testing/etcdtest"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

// lifeCycle takes two nodes through every action, and checks that no revision on the way had an overlap.
func lifeCycle(t *testing.T, r *rig) {
	t.Helper()
	r.spy.beforeTxn = func(int) {
		seen := map[netip.Prefix]bool{}
		for _, record := range r.read().Records {
			if seen[record.CIDRs[0]] {
				t.Fatalf("two records have %s", record.CIDRs[0])
			}
			seen[record.CIDRs[0]] = true
		}
	}
	r.declare("a", "192.0.2.1", "10.0.1.0/24")
	r.declare("b", "192.0.2.2", "10.0.2.0/24")
	r.expect("allocate a", "allocate b")
	r.expectRecords("[192.0.2.1] [10.0.1.0/24]", "[192.0.2.2] [10.0.2.0/24]")

	r.Nodes[0].Subnets, r.Nodes[1].Subnets = nil, nil
	r.del(r.Memory.Held["a"].Key)
	r.Nodes[1].Address = "192.0.2.22"
	r.expect("restore a", "update b")
	r.expectRecords("[192.0.2.1] [10.0.1.0/24]", "[192.0.2.22] [10.0.2.0/24]")

	r.Nodes[0].Subnets, r.Nodes[1].Subnets = prefixes("10.0.2.0/24"), prefixes("10.0.1.0/24")
	r.expect("renumber a", "renumber b")
	r.expectRecords("[192.0.2.1] [10.0.2.0/24]", "[192.0.2.22] [10.0.1.0/24]")

	r.Nodes[0].State = schema.StateAbsent
	r.declare("c", "192.0.2.3", "10.0.2.0/24")
	r.expect("release a", "allocate c")
	r.expectRecords("[192.0.2.3] [10.0.2.0/24]", "[192.0.2.22] [10.0.1.0/24]")

	r.Nodes, r.Prune, r.MaxPrune = nil, true, 2
	r.expect("release b", "release c")
	r.expectRecords()
	if r.expect(); len(r.spy.txns) > 0 {
		t.Errorf("with nothing to do, %d transactions were sent", len(r.spy.txns))
	}
}

func TestLifeCycle(t *testing.T) { eachStore(t, startEtcd(t), lifeCycle) }

// With room for one write in each, every state between two writes is a revision that lifeCycle sees.
func TestLifeCycleOneWriteAtATime(t *testing.T) {
	eachStore(t, startEtcd(t, func(c *embed.Config) { c.MaxTxnOps = 3 }), lifeCycle)
}

func TestOlderEtcd(t *testing.T) {
	for _, minor := range []string{"3.4", "3.5", "3.6"} {
		t.Run(minor, func(t *testing.T) {
			conn := startBinary(t, etcdtest.Binary(t, minor))
			t.Run("life cycle", func(t *testing.T) { eachStore(t, conn, lifeCycle) })
			t.Run("conflicts", func(t *testing.T) { conflicts(t, conn) })
			t.Run("rewrites", func(t *testing.T) { eachStore(t, conn, harmlessRewrites) })
			t.Run("race", func(t *testing.T) { race(t, newRig(t, conn, os4), 1) })
			t.Run("no space", func(t *testing.T) { noSpace(t, newRig(t, conn, os4)) })
		})
	}
}

func startBinary(t *testing.T, path string) *grpc.ClientConn {
	t.Helper()
	ports := etcdtest.Ports(t, 2)
	client, peer := fmt.Sprint("127.0.0.1:", ports[0]), fmt.Sprint("http://127.0.0.1:", ports[1])
	etcd := exec.CommandContext(t.Context(), path, "--data-dir", t.TempDir(), "--heartbeat-interval=20",
		"--listen-client-urls=http://"+client, "--advertise-client-urls=http://"+client,
		"--listen-peer-urls="+peer, "--initial-advertise-peer-urls="+peer, "--initial-cluster=default="+peer)
	// etcd refuses to start if an ETCD_ variable repeats a flag.
	etcd.Env = []string{}
	if err := etcd.Start(); err != nil {
		t.Fatal(err)
	}
	// The context has killed it by then.
	t.Cleanup(func() { _ = etcd.Wait() })
	conn := dial(t, client)
	etcdtest.Eventually(t, path+" to serve", func() bool {
		conn.ResetConnectBackoff()
		_, err := etcdserverpb.NewKVClient(conn).Range(t.Context(), &etcdserverpb.RangeRequest{Key: []byte("any")})
		return err == nil
	})
	return conn
}

// putsOf counts the puts of a transaction, and of those nested in it.
func putsOf(txn *etcdserverpb.TxnRequest) (puts int) {
	for _, op := range txn.GetSuccess() {
		if op.GetRequestPut() != nil {
			puts++
		} else if nested := op.GetRequestTxn(); nested != nil {
			puts += putsOf(nested)
		}
	}
	return puts
}

// Each transaction has etcd read every record, so their number decides how the time grows with the nodes.
func TestWritesAreBatched(t *testing.T) {
	r := newRig(t, startEtcd(t), os4)
	r.guardOn(r.Network.KeyPrefix + "/lock")
	r.declareMany(4200)
	if r.apply(); len(r.spy.txns) != 2 || len(r.Store.Records) != 4200 {
		t.Errorf("%d records in %d transactions, want 4200 in 2", len(r.Store.Records), len(r.spy.txns))
	}

	t.Log("a record that exists needs a compare of its own")
	for i := range 376 {
		r.Nodes[i].Address = strings.Replace(r.Nodes[i].Address, "198.18", "198.19", 1)
	}
	r.apply()
	var sizes []int
	for _, txn := range r.spy.txns {
		sizes = append(sizes, len(txn.Success))
		if len(txn.Compare) != 3+putsOf(txn) {
			t.Errorf("a transaction has %d compares for %d puts", len(txn.Compare), putsOf(txn))
		}
	}
	if want := []int{125, 125, 125, 1}; !slices.Equal(sizes, want) {
		t.Errorf("updates in transactions of %v, want %v", sizes, want)
	}
}

func TestAKeyThatWasReadIsNeverCreatedOver(t *testing.T) {
	r := newRig(t, startEtcd(t), os4)
	r.declareMany(300)
	steps := r.plan().Steps
	r.put(r.records+"w0200", "")
	r.Store = r.read()
	if err := r.write(steps); !errors.Is(err, subnet.ErrConflict) || len(r.done) != 200 {
		t.Errorf("got %v after %d steps, want a conflict after 200", err, len(r.done))
	}
	r.expectValue(r.records+"w0200", "")
}

// noSpace leaves etcd under a NOSPACE alarm.
func noSpace(t *testing.T, r *rig) {
	t.Helper()
	r.declareMany(300)
	steps := r.plan().Steps
	_, err := etcdserverpb.NewMaintenanceClient(r.conn).Alarm(t.Context(),
		&etcdserverpb.AlarmRequest{Action: etcdserverpb.AlarmRequest_ACTIVATE, Alarm: etcdserverpb.AlarmType_NOSPACE})
	r.must(err)
	if err := r.write(steps); !errors.Is(err, rpctypes.ErrNoSpace) {
		t.Errorf("got %v", err)
	}
	r.expectRecords()
}

func TestBatchesShrinkToAClustersLimits(t *testing.T) {
	for name, limit := range map[string]func(*embed.Config){
		"operations": func(c *embed.Config) { c.MaxTxnOps = 20 },
		"bytes":      func(c *embed.Config) { c.MaxRequestBytes = 8 << 10 },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, startEtcd(t, limit), os4)
			r.declareMany(200)
			if r.apply(); len(r.Store.Records) != 200 || len(r.spy.txns) > 30 {
				t.Errorf("%d records in %d transactions", len(r.Store.Records), len(r.spy.txns))
			}
		})
	}
}

func TestRecordBeyondTheLimitIsNamed(t *testing.T) {
	conn := startEtcd(t, func(c *embed.Config) { c.MaxRequestBytes = 8 << 10 })
	for refuser, size := range map[string]int{"etcd": 16 << 10, "gRPC": 768 << 10} {
		t.Run(refuser, func(t *testing.T) {
			r := newRig(t, conn, os4)
			r.declareMany(2)
			steps := r.plan().Steps
			steps[1].Subnet().Template = fmt.Appendf(nil, `{"pad":%q}`, strings.Repeat("x", size))
			err := r.write(steps)
			if err == nil || !strings.Contains(err.Error(), r.records+"w0001") || !strings.Contains(err.Error(), "Raise etcd's max-request-bytes") {
				t.Errorf("got %v", err)
			}
			r.expectRecords("[198.18.0.0] [10.0.0.0/24]")
		})
	}
}

func TestIllFormedStepStopsTheWholeBatch(t *testing.T) {
	v4, v6 := netip.MustParseAddr("192.0.2.9"), netip.MustParseAddr("2001:db8::9")
	cidrs := prefixes("10.0.9.0/24")
	conn := startEtcd(t)
	for _, c := range []struct {
		cause  string
		action world.Action
		change *world.SubnetChange
	}{
		{"changes no subnet", world.SubnetAllocate, nil},
		{"lacks its address or subnet", world.SubnetAllocate, &world.SubnetChange{Address: v4}},
		{"lacks its record", world.SubnetRelease, &world.SubnetChange{Address: v4, CIDRs: cidrs}},
		{"lacks its record", world.SubnetUpdate, &world.SubnetChange{Address: v4, CIDRs: cidrs}},
		{"is malformed", world.SubnetRelease, &world.SubnetChange{Old: &world.SubnetRecord{Key: "/x", Malformed: "not JSON"}}},
		{"an IPv4 address", world.SubnetAllocate, &world.SubnetChange{Address: v6, CIDRs: cidrs}},
		{"an IPv4 address", world.SubnetUpdate, &world.SubnetChange{Old: &world.SubnetRecord{Value: []byte("{}")}, Address: v6, CIDRs: cidrs}},
		{"not JSON", world.SubnetRestore, &world.SubnetChange{Address: v4, CIDRs: cidrs, Template: []byte("{")}},
	} {
		t.Run(c.cause, func(t *testing.T) {
			r := newRig(t, conn, os4)
			r.declareMany(200)
			err := r.write(append(r.plan().Steps, world.Step{Action: c.action, Node: "x", Payload: c.change}))
			if err == nil || !strings.Contains(err.Error(), string(c.action)+" x: ") || !strings.Contains(err.Error(), c.cause) {
				t.Errorf("got %v", err)
			}
			r.expectRecords()
		})
	}
}
