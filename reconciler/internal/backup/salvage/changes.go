package salvage

import (
	"context"
	"encoding/binary"
	"fmt"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/server/v3/lease/leasepb"
	"go.etcd.io/etcd/server/v3/storage/mvcc"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/reconciler/internal/backup/changelog"
	"github.com/quorate/quorate/reconciler/internal/host/localfs"
)

// unknownTTL is given, in seconds, to a lease that had ended before its TTL could be asked for. Without a lease, its keys would stay for ever.
const unknownTTL = 60

// Extend adds changes to a database, in place. changes must visit the revisions that follow the database's own, in order.
// After an error the database is of no use.
//
// The changes are written as etcd stored them, and not applied as requests. So no limit on a transaction applies, and no index of the keys is needed.
func Extend(ctx context.Context, path string, changes func(changelog.Visitor) error) error {
	var revision int64
	if err := read(&meter{ctx: ctx}, path, func(s source) error { revision = s.revision(); return s.restorable() }); err != nil {
		return err
	}
	return localfs.IfFull(guard(path, func() error {
		return create(path, func(to *store) error {
			release(to.tx)
			leaseKey := func(id int64) []byte { return binary.BigEndian.AppendUint64(nil, uint64(id)) }
			grant := func(id, ttl int64) {
				value, err := proto.Marshal(&leasepb.Lease{ID: id, TTL: ttl})
				check(err)
				to.UnsafePut(schema.Lease, leaseKey(id), value)
			}
			return changes(changelog.Visitor{Lease: grant, Change: func(c changelog.Change) error {
				if c.Sub == 0 {
					if revision++; c.Revision != revision {
						return fmt.Errorf("the change log has revision %d where the database needs %d", c.Revision, revision)
					}
				}
				if id := c.Pair.GetLease(); id != 0 && get(to.tx, schema.Lease, leaseKey(id)) == nil {
					grant(id, unknownTTL)
				}
				id := mvcc.RevToBytes(mvcc.Revision{Main: c.Revision, Sub: c.Sub}, mvcc.NewRevBytes())
				if c.Deleted {
					id = append(id, 't')
				}
				to.UnsafeSeqPut(schema.Key, id, c.Stored)
				to.settle()
				return nil
			}})
		})
	}))
}

// EachKey visits the keys that exist at the end of a database and that wanted accepts, in the order of their last change.
func EachKey(ctx context.Context, path string, wanted func(key []byte) bool, visit func(*mvccpb.KeyValue) error, progress func(string)) error {
	m := &meter{ctx: ctx, progress: progress}
	return read(m, path, func(s source) error {
		found, err := s.newest(m, "finding the keys")
		if err != nil {
			return err
		}
		return s.each(m, "reading the keys", func(r record) error {
			if !wanted(r.key) || !found.has(r) {
				return nil
			}
			var pair mvccpb.KeyValue
			if err := proto.Unmarshal(r.stored, &pair); err != nil {
				return damaged(path, err)
			}
			return visit(&pair)
		})
	})
}
