package subnet

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/quorate/quorate/reconciler/internal/etcd"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

const (
	pageSize = 1000
	// readAttempts bounds how often a read starts over because its revision was compacted.
	readAttempts = 5
)

// Read returns the store at one revision, linearizably. A value that cannot be
// decoded is reported in the result, and is not an error. known are
// the records of an earlier read of the same store. Those that have not changed are not decoded again.
func Read(ctx context.Context, kv etcdserverpb.KVClient, network schema.Network, known ...world.SubnetRecord) (world.SubnetStore, error) {
	l, err := layoutOf(network)
	if err != nil {
		return world.SubnetStore{}, err
	}
	for attempt := 1; ; attempt++ {
		store, err := l.read(ctx, etcd.Keys(kv), known)
		if err == nil {
			return store, nil
		}
		if attempt == readAttempts || !errors.Is(err, rpctypes.ErrCompacted) {
			return world.SubnetStore{}, fmt.Errorf("read %s: %w", l.prefix, err)
		}
	}
}

func (l layout) read(ctx context.Context, kv clientv3.KV, known []world.SubnetRecord) (world.SubnetStore, error) {
	config, err := kv.Get(ctx, l.configKey)
	if err != nil {
		return world.SubnetStore{}, err
	}
	store := world.SubnetStore{Revision: config.Header.GetRevision()}
	if len(config.Kvs) > 0 {
		store.Config = l.config(config.Kvs[0].Value)
	}
	for from, end := l.prefix, clientv3.GetPrefixRangeEnd(l.prefix); ; {
		page, err := kv.Get(ctx, from, clientv3.WithRange(end), clientv3.WithLimit(pageSize), clientv3.WithRev(store.Revision))
		if err != nil {
			return world.SubnetStore{}, err
		}
		// Count includes the keys of the pages to come.
		store.Records = slices.Grow(store.Records, int(page.Count))
		for _, pair := range page.Kvs {
			if old := find(known, string(pair.Key)); old != nil && unchanged(old, pair) {
				store.Records = append(store.Records, *old)
			} else {
				store.Records = append(store.Records, l.recordOf(pair))
			}
		}
		if !page.More || len(page.Kvs) == 0 {
			return store, nil
		}
		from = store.Records[len(store.Records)-1].Key + "\x00"
	}
}

// unchanged compares the values too, because a restore of the cluster can reuse a revision.
func unchanged(old *world.SubnetRecord, pair *mvccpb.KeyValue) bool {
	return old.ModRevision == pair.ModRevision && old.CreateRevision == pair.CreateRevision && bytes.Equal(old.Value, pair.Value)
}

func (l layout) recordOf(pair *mvccpb.KeyValue) world.SubnetRecord {
	record := l.record(string(pair.Key), pair.Value)
	record.ModRevision, record.CreateRevision = pair.ModRevision, pair.CreateRevision
	// flannel's udp and alloc backends leave no name in a record, so there only the lease shows that a flanneld has claimed it.
	record.Unclaimed = record.Unclaimed && pair.Lease == 0
	return record
}

func (l layout) record(key string, value []byte) world.SubnetRecord {
	record := world.SubnetRecord{Key: key, Value: value}
	l.decode(key[len(l.prefix):], &record)
	return record
}

func (l layout) config(value []byte) *world.StoredNetwork {
	config, err := l.decodeConfig(value)
	if err != nil {
		config = &world.StoredNetwork{Malformed: err.Error(), Encrypted: errors.Is(err, errEncrypted)}
	}
	config.Key = l.configKey
	return config
}
