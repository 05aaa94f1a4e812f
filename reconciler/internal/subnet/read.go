package subnet

import (
	"context"
	"errors"
	"fmt"
	"math"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"

	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

const (
	pageSize = 1000
	// readAttempts bounds how often a read starts over because its revision was compacted.
	readAttempts = 5
)

// anySize lifts gRPC's default of 4 MiB, which a page of large values exceeds.
var anySize = grpc.MaxCallRecvMsgSize(math.MaxInt32)

// Read returns the store at one revision, linearizably. A value that cannot be
// decoded is reported in the result, and is not an error.
func Read(ctx context.Context, kv etcdserverpb.KVClient, network schema.Network) (world.SubnetStore, error) {
	l, err := layoutOf(network)
	if err != nil {
		return world.SubnetStore{}, err
	}
	for attempt := 1; ; attempt++ {
		store, err := l.read(ctx, kv)
		if err == nil {
			return store, nil
		}
		if attempt == readAttempts || !errors.Is(rpctypes.Error(err), rpctypes.ErrCompacted) {
			return world.SubnetStore{}, fmt.Errorf("read %s: %w", l.prefix, err)
		}
	}
}

func (l layout) read(ctx context.Context, kv etcdserverpb.KVClient) (world.SubnetStore, error) {
	config, err := kv.Range(ctx, &etcdserverpb.RangeRequest{Key: []byte(l.configKey)}, anySize)
	if err != nil {
		return world.SubnetStore{}, err
	}
	store := world.SubnetStore{Revision: config.GetHeader().GetRevision()}
	if len(config.Kvs) > 0 {
		store.Config = l.config(config.Kvs[0].Value)
	}
	for from := []byte(l.prefix); ; {
		page, err := kv.Range(ctx, &etcdserverpb.RangeRequest{Key: from, RangeEnd: l.end(), Limit: pageSize, Revision: store.Revision}, anySize)
		if err != nil {
			return world.SubnetStore{}, err
		}
		for _, pair := range page.Kvs {
			store.Records = append(store.Records, l.recordOf(pair))
		}
		if !page.More || len(page.Kvs) == 0 {
			return store, nil
		}
		from = []byte(store.Records[len(store.Records)-1].Key + "\x00")
	}
}

func (l layout) recordOf(pair *mvccpb.KeyValue) world.SubnetRecord {
	record := l.record(string(pair.Key), pair.Value)
	record.ModRevision, record.CreateRevision = pair.ModRevision, pair.CreateRevision
	return record
}

func (l layout) record(key string, value []byte) world.SubnetRecord {
	record := world.SubnetRecord{Key: key, Value: value}
	l.decode(key[len(l.prefix):], &record)
	return record
}

func (l layout) config(value []byte) *world.StoredNetwork {
	ranges, err := l.decodeConfig(value)
	if err != nil {
		return &world.StoredNetwork{Key: l.configKey, Malformed: err.Error(), Encrypted: errors.Is(err, errEncrypted)}
	}
	config := &world.StoredNetwork{Key: l.configKey, Ranges: ranges}
	if l.dialects {
		config.Value = value
	}
	return config
}
