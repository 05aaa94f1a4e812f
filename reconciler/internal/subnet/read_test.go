package subnet_test

import (
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/quorate/quorate/reconciler/internal/subnet"
)

func TestReadTakesNoNeighbouringKey(t *testing.T) {
	eachStore(t, startEtcd(t), func(t *testing.T, r *rig) {
		folder := strings.TrimSuffix(r.records, "/")
		var revision int64
		for _, key := range []string{folder, folder + ".", folder + "0", folder + "s/a", r.configKey + "2"} {
			revision = r.put(key, "{}")
		}
		if store := r.read(); store.Config != nil || len(store.Records) > 0 || store.Revision != revision {
			t.Errorf("read %+v, want nothing at revision %d", store, revision)
		}
	})
}

func TestReadIsPagedAtOneRevision(t *testing.T) {
	r := newRig(t, startEtcd(t), os4)
	r.declareMany(2001)
	r.apply()
	want := r.Store
	r.spy.ranges = nil
	r.spy.beforeRange = func(*etcdserverpb.RangeRequest) {
		if len(r.spy.ranges) == 2 {
			r.del(r.records + "w1500")
			r.put(r.records+"w2000", "changed")
			r.put(r.records+"x", "new")
		}
	}
	if got := r.read(); len(got.Records) != 2001 || !reflect.DeepEqual(got, want) {
		t.Errorf("%d records at revision %d differ from the 2001 at %d", len(got.Records), got.Revision, want.Revision)
	}
	if len(r.spy.ranges) != 4 {
		t.Fatalf("%d requests, want the configuration and three pages", len(r.spy.ranges))
	}
	for _, request := range r.spy.ranges {
		if request.Serializable || len(request.RangeEnd) > 0 && request.Limit != 1000 {
			t.Errorf("%v is not a linearizable read of one page", request)
		}
	}
}

func TestReadStartsOverAfterACompaction(t *testing.T) {
	r := newRig(t, startEtcd(t), os4)
	compactions := 1
	r.spy.beforeRange = func(request *etcdserverpb.RangeRequest) {
		if request.Revision == 0 || compactions == 0 {
			return
		}
		compactions--
		revision := r.put(r.records+"a", jsonRecord(group, "a", "192.0.2.1", "10.0.1.0/24"))
		_, err := r.kv.Compact(t.Context(), &etcdserverpb.CompactionRequest{Revision: revision})
		r.must(err)
	}
	r.expectRecords("[192.0.2.1] [10.0.1.0/24]")

	compactions = 100
	store, err := subnet.Read(t.Context(), r.spy, r.Network)
	if !errors.Is(err, rpctypes.ErrCompacted) || !strings.Contains(err.Error(), r.records) || len(store.Records) > 0 {
		t.Errorf("under constant compaction: %+v, %v", store, err)
	}
}

func TestKnownRecordsDoNotChangeWhatIsRead(t *testing.T) {
	eachStore(t, startEtcd(t), func(t *testing.T, r *rig) {
		r.declareMany(4)
		r.apply()
		known := r.Store.Records
		r.del(known[0].Key)
		r.rewrite(known[1].Key)
		// After a restore of the cluster, the same revisions can have another value.
		known[2].Value, known[2].CIDRs = []byte("{}"), nil
		r.putRecord("x", "192.0.2.9", "10.9.0.0/24")
		got, err := subnet.Read(t.Context(), r.kv, r.Network, known...)
		if want := r.read(); err != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("got %+v and %v, want %+v", got, err, want)
		}
		if &got.Records[2].CIDRs[0] != &known[3].CIDRs[0] {
			t.Error("a record that has not changed was decoded again")
		}
	})
}

func TestLargeValues(t *testing.T) {
	r := newRig(t, startEtcd(t), os4)
	r.declareMany(12)
	for i, node := range r.Nodes {
		r.put(r.records+node.Name, fmt.Sprintf(`{"host":%q,"hostIP":"192.0.2.1","pad":%q,"subnet":"10.0.%d.0/24"}`, node.Name, strings.Repeat("x", 50<<10), i))
	}
	r.apply()
	if len(r.done) != 12 || len(r.spy.txns) != 6 {
		t.Errorf("%d updates in %d transactions, want 12 in 6", len(r.done), len(r.spy.txns))
	}
}

func TestUnknownStoreIsRefused(t *testing.T) {
	r := newRig(t, startEtcd(t), "flannel")
	r.Network.Store = "calico"
	_, readErr := subnet.Read(t.Context(), r.spy, r.Network)
	for _, err := range []error{readErr, r.write(nil)} {
		if err == nil || !strings.Contains(err.Error(), `network.store "calico"`) {
			t.Errorf("got %v", err)
		}
	}
}
