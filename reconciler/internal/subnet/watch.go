package subnet

import (
	"slices"
	"strings"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

// Replica is a store that follows the changes to its records.
type Replica struct {
	// Store is changed in place by Apply, once that has made it a copy of its own.
	Store  world.SubnetStore
	layout layout
	copied bool
}

// Replicate starts from a store that was read. That value is never changed.
func Replicate(network schema.Network, store world.SubnetStore) (*Replica, error) {
	l, err := layoutOf(network)
	return &Replica{Store: store, layout: l}, err
}

// Watch asks for the changes that the replica lacks.
func (r *Replica) Watch() *etcdserverpb.WatchCreateRequest {
	return &etcdserverpb.WatchCreateRequest{Key: []byte(r.layout.prefix), RangeEnd: r.layout.end(), StartRevision: r.Store.Revision + 1}
}

// Apply takes the next change. The network configuration is not followed, since no restore depends on it.
func (r *Replica) Apply(event *mvccpb.Event) {
	if !r.copied {
		r.Store.Records, r.copied = slices.Clone(r.Store.Records), true
	}
	pair := event.Kv
	i, found := slices.BinarySearchFunc(r.Store.Records, string(pair.Key), byKey)
	if found {
		r.Store.Records = slices.Delete(r.Store.Records, i, i+1)
	}
	if event.Type == mvccpb.PUT {
		r.Store.Records = slices.Insert(r.Store.Records, i, r.layout.recordOf(pair))
	}
	r.Store.Revision = pair.ModRevision
}

func byKey(r world.SubnetRecord, key string) int { return strings.Compare(r.Key, key) }
