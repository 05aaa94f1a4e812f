package subnet_test

import (
	"context"
	"fmt"
	"math"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/embed"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/quorate/quorate/reconciler/internal/planner/subnets"
	"github.com/quorate/quorate/reconciler/internal/subnet"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

// startEtcd runs a one-member etcd in this process until the test ends.
func startEtcd(tb testing.TB, tune ...func(*embed.Config)) *grpc.ClientConn {
	tb.Helper()
	config := embed.NewConfig()
	anyPort := []url.URL{{Scheme: "http", Host: "127.0.0.1:0"}}
	config.ListenPeerUrls, config.AdvertisePeerUrls = anyPort, anyPort
	config.ListenClientUrls, config.AdvertiseClientUrls = anyPort, anyPort
	config.InitialCluster = config.InitialClusterFromName(config.Name)
	config.Dir, config.UnsafeNoFsync, config.EnableGRPCGateway = tb.TempDir(), true, false
	config.TickMs, config.ElectionMs = 20, 1000
	config.ZapLoggerBuilder = embed.NewZapLoggerBuilder(zap.NewNop())
	for _, change := range tune {
		change(config)
	}
	server, err := embed.StartEtcd(config)
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(server.Close)
	select {
	case <-server.Server.ReadyNotify():
	case <-time.After(time.Minute):
		tb.Fatal("etcd did not get ready")
	}
	return dial(tb, server.Clients[0].Addr().String())
}

func dial(tb testing.TB, address string) *grpc.ClientConn {
	tb.Helper()
	conn, err := grpc.NewClient(address, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy(),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(math.MaxInt32)))
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() { _ = conn.Close() })
	return conn
}

// spy records the adapter's requests, and lets a test act just before each one.
type spy struct {
	etcdserverpb.KVClient
	ranges      []*etcdserverpb.RangeRequest
	txns        []*etcdserverpb.TxnRequest
	beforeRange func(*etcdserverpb.RangeRequest)
	// beforeTxn is given how many transactions were sent before.
	beforeTxn func(sent int)
}

func (s *spy) Range(ctx context.Context, r *etcdserverpb.RangeRequest, options ...grpc.CallOption) (*etcdserverpb.RangeResponse, error) {
	if s.beforeRange != nil {
		s.beforeRange(r)
	}
	s.ranges = append(s.ranges, r)
	return s.KVClient.Range(ctx, r, options...)
}

func (s *spy) Txn(ctx context.Context, r *etcdserverpb.TxnRequest, options ...grpc.CallOption) (*etcdserverpb.TxnResponse, error) {
	if s.beforeTxn != nil {
		s.beforeTxn(len(s.txns))
	}
	s.txns = append(s.txns, r)
	return s.KVClient.Txn(ctx, r, options...)
}

// rig joins the planner and the adapter to one store in a real etcd.
type rig struct {
	subnets.Input
	tb   testing.TB
	conn *grpc.ClientConn
	// kv is for what others do, and spy for the adapter.
	kv     etcdserverpb.KVClient
	spy    *spy
	guards []clientv3.Cmp
	// done lists the steps that the last write reported.
	done []string
	// records is the prefix of the records' keys.
	records, configKey string
}

var allStores = []schema.Store{schema.StoreOpenShift4, schema.StoreOpenShift3, schema.StoreFlannel}

// newRig uses the test's name as the key prefix, so that tests can share a server.
func newRig(tb testing.TB, conn *grpc.ClientConn, store schema.Store) *rig {
	kv := etcdserverpb.NewKVClient(conn)
	r := &rig{tb: tb, conn: conn, kv: kv, spy: &spy{KVClient: kv}}
	root := "/" + tb.Name()
	r.Network = schema.Network{Store: store, KeyPrefix: root, Ranges: []schema.Range{{CIDR: netip.MustParsePrefix("10.0.0.0/8"), NodePrefix: 24}}}
	r.Now = time.Date(2030, 1, 2, 3, 4, 5, 0, time.UTC)
	switch store {
	case schema.StoreOpenShift4:
		r.records, r.configKey = root+"/network.openshift.io/hostsubnets/", root+"/network.openshift.io/clusternetworks/default"
	case schema.StoreOpenShift3:
		r.records, r.configKey = root+"/registry/sdnsubnets/", root+"/registry/sdnnetworks/default"
	case schema.StoreFlannel:
		r.records, r.configKey = root+"/subnets/", root+"/config"
	default:
		tb.Fatalf("the %s store has no keys", store)
	}
	return r
}

func eachStore(t *testing.T, conn *grpc.ClientConn, test func(*testing.T, *rig)) {
	t.Helper()
	for _, store := range allStores {
		t.Run(string(store), func(t *testing.T) { test(t, newRig(t, conn, store)) })
	}
}

func (r *rig) declare(name, address string, pins ...string) {
	r.Nodes = append(r.Nodes, schema.Node{Name: name, Address: address, State: schema.StatePresent, Subnets: prefixes(pins...)})
}

func (r *rig) declareMany(n int) {
	for i := range n {
		r.declare(fmt.Sprintf("w%04d", i), fmt.Sprintf("198.18.%d.%d", i/256, i%256))
	}
}

func prefixes(texts ...string) []netip.Prefix {
	var cidrs []netip.Prefix
	for _, text := range texts {
		cidrs = append(cidrs, netip.MustParsePrefix(text))
	}
	return cidrs
}

func (r *rig) must(err error) {
	r.tb.Helper()
	if err != nil {
		r.tb.Fatal(err)
	}
}

// put returns the new revision.
func (r *rig) put(key, value string) int64 {
	r.tb.Helper()
	response, err := r.kv.Put(r.tb.Context(), &etcdserverpb.PutRequest{Key: []byte(key), Value: []byte(value)})
	r.must(err)
	return response.Header.Revision
}

// recordFor returns the least that the store takes for a valid record.
func (r *rig) recordFor(node, address, cidr string) (key, value string) {
	if r.Network.Store == schema.StoreFlannel {
		return r.records + strings.Replace(cidr, "/", "-", 1), fmt.Sprintf(`{"PublicIP":%q}`, address)
	}
	return r.records + node, fmt.Sprintf(`{"host":%q,"hostIP":%q,"subnet":%q}`, node, address, cidr)
}

// putRecord writes a recordFor, and returns its key.
func (r *rig) putRecord(node, address, cidr string) string {
	r.tb.Helper()
	key, value := r.recordFor(node, address, cidr)
	r.put(key, value)
	return key
}

func (r *rig) del(key string) {
	r.tb.Helper()
	response, err := r.kv.DeleteRange(r.tb.Context(), &etcdserverpb.DeleteRangeRequest{Key: []byte(key)})
	r.must(err)
	if response.Deleted != 1 {
		r.tb.Fatalf("there is no key %q to delete", key)
	}
}

func (r *rig) get(key string) string {
	r.tb.Helper()
	response, err := r.kv.Range(r.tb.Context(), &etcdserverpb.RangeRequest{Key: []byte(key)})
	r.must(err)
	if len(response.Kvs) != 1 {
		r.tb.Fatalf("there is no key %q", key)
	}
	return string(response.Kvs[0].Value)
}

func (r *rig) read() world.SubnetStore {
	r.tb.Helper()
	store, err := subnet.Read(r.tb.Context(), r.spy, r.Network)
	r.must(err)
	return store
}

func (r *rig) plan() world.Plan {
	r.tb.Helper()
	r.Store = r.read()
	result := subnets.Plan(r.Input)
	r.Memory = result.Memory
	return result.Plan
}

func (r *rig) write(steps []world.Step) error {
	r.done, r.spy.txns = nil, nil
	return subnet.Write(r.tb.Context(), r.spy, subnet.Batch{
		Network: r.Network, Store: r.Store, Steps: steps, Guards: r.guards, Now: r.Now,
		Done: func(steps []world.Step) { r.done = append(r.done, names(steps)...) },
	})
}

func names(steps []world.Step) []string {
	var lines []string
	for _, step := range steps {
		lines = append(lines, strings.TrimPrefix(string(step.Action), "subnet.")+" "+step.Node)
	}
	return lines
}

// apply checks that exactly the planned steps are reported done, and that they settle everything.
func (r *rig) apply() {
	r.tb.Helper()
	steps := r.plan().Steps
	r.must(r.write(steps))
	if !slices.Equal(r.done, names(steps)) {
		r.tb.Fatalf("planned %q, but did %q", names(steps), r.done)
	}
	if again := r.plan(); len(again.Steps)+len(again.Blocked) > 0 {
		r.tb.Fatalf("a second plan has %q and %+v", names(again.Steps), again.Blocked)
	}
}

func (r *rig) expect(steps ...string) {
	r.tb.Helper()
	if r.apply(); !slices.Equal(r.done, steps) {
		r.tb.Fatalf("did %q, want %q", r.done, steps)
	}
}

func describe(record world.SubnetRecord) string { return fmt.Sprint(record.Addresses, record.CIDRs) }

// expectRecords compares the store with lines such as "[192.0.2.1] [10.0.1.0/24]", in any order.
func (r *rig) expectRecords(want ...string) {
	r.tb.Helper()
	var got []string
	for _, record := range r.read().Records {
		got = append(got, describe(record)+record.Malformed)
	}
	slices.Sort(got)
	if slices.Sort(want); !slices.Equal(got, want) {
		r.tb.Fatalf("the store holds %q, want %q", got, want)
	}
}

func (r *rig) expectValue(key, want string) {
	r.tb.Helper()
	if got := r.get(key); got != want {
		r.tb.Fatalf("%s holds\n%q, want\n%q", key, got, want)
	}
}
