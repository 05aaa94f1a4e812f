package subnet

import (
	"context"
	"slices"
	"strconv"
	"strings"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/quorate/quorate/reconciler/internal/errs"
	"github.com/quorate/quorate/reconciler/internal/etcd"
	"github.com/quorate/quorate/reconciler/internal/kube"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

// Replica is a store that follows the changes to its records.
type Replica struct {
	// Store is changed in place by Apply. The first Apply copies it, so that the caller's value is never changed.
	Store world.SubnetStore
	// source has no kind unless the store was read through the API server.
	source api
	copied bool
}

// Change is what has become of one key.
type Change struct {
	Key      string
	revision int64
	// record is nil if the key was deleted.
	record *world.SubnetRecord
}

// Loses reports whether the change leaves a node without a subnet: its record was deleted, or its Node has no podCIDRs.
func (c Change) Loses() bool { return c.record == nil || vacant(*c.record) }

// Record is what the key has now, or nil if the key was deleted.
func (c Change) Record() *world.SubnetRecord { return c.record }

// Replicate starts from a store that was read. That value is never changed.
func Replicate(network schema.Network, store world.SubnetStore) (r *Replica, err error) {
	r = &Replica{Store: store}
	if store.API {
		r.source, err = apiOf(network)
	} else {
		r.source.layout, err = layoutOf(network)
	}
	return r, err
}

// Watch asks etcd for the changes that the replica lacks.
func (r *Replica) Watch() etcd.Watch {
	return etcd.Watch{Key: r.source.prefix, Options: []clientv3.OpOption{clientv3.WithPrefix(), clientv3.WithRev(r.Store.Revision + 1)}}
}

// Changes decodes the events of Watch. It leaves out the events that the replica has already, so several watches may feed one replica.
func (r *Replica) Changes(events []*mvccpb.Event) (changes []Change) {
	for _, event := range events {
		change := Change{Key: string(event.Kv.Key), revision: event.Kv.ModRevision}
		if !r.Lacks(change) {
			continue
		}
		if event.Type == mvccpb.PUT {
			change.record = new(r.source.layout.recordOf(event.Kv))
		}
		changes = append(changes, change)
	}
	return changes
}

// Lacks reports whether the change is later than the replica. One revision can have many changes, so ask about all of them before any Apply.
func (r *Replica) Lacks(c Change) bool { return c.revision > r.Store.Revision }

// Follow asks the API server for the changes that the replica lacks. It calls take with each, until take returns false or
// the watch ends. take must Apply the change. begun is false if the server did not accept the watch.
func (r *Replica) Follow(ctx context.Context, client *kube.Client, take func(Change) bool) (begun bool, err error) {
	var undecoded error
	begun, err = client.Watch(ctx, r.source.kind, strconv.FormatInt(r.Store.Revision, 10), func(o kube.Object, deleted bool) bool {
		var record world.SubnetRecord
		if record, undecoded = r.source.recordOf(o, nil); undecoded != nil {
			return false
		}
		change := Change{Key: record.Key, revision: record.ModRevision}
		if !deleted {
			// A Node that has never had podCIDRs changes with every status report, and that is not the loss of a subnet.
			if known := find(r.Store.Vacant, record.Key); known != nil && known.UID == record.UID && vacant(record) {
				return true
			}
			change.record = &record
		}
		return take(change)
	})
	return begun, errs.Join(err, undecoded)
}

// Apply takes the next change. The network configuration is not followed, since no restore depends on it.
func (r *Replica) Apply(c Change) {
	if !r.copied {
		r.Store.Records, r.Store.Vacant, r.copied = slices.Clone(r.Store.Records), slices.Clone(r.Store.Vacant), true
	}
	place := func(records []world.SubnetRecord, belongs bool) []world.SubnetRecord {
		i, found := slices.BinarySearchFunc(records, c.Key, byKey)
		if found {
			records = slices.Delete(records, i, i+1)
		}
		if belongs {
			records = slices.Insert(records, i, *c.record)
		}
		return records
	}
	r.Store.Records = place(r.Store.Records, !c.Loses())
	r.Store.Vacant = place(r.Store.Vacant, c.Loses() && c.record != nil)
	r.Store.Revision = c.revision
}

func byKey(r world.SubnetRecord, key string) int { return strings.Compare(r.Key, key) }
