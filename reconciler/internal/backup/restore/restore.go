// Package restore puts keys back into a running cluster as they were at an earlier revision, and finds the deletions that call for it.
package restore

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	bolt "go.etcd.io/bbolt"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/reconciler/internal/backup/live"
	"github.com/quorate/quorate/reconciler/internal/errs"
	"github.com/quorate/quorate/reconciler/internal/host/localfs"
)

const (
	// maxListed bounds the keys that a plan names.
	maxListed = 1000
	// commitBytes bounds what the spool holds in memory.
	commitBytes = 4 << 20
	// writers is how many keys are written at once. Each key gets a revision of its own, which kube-apiserver's watches rely on.
	writers = 16
)

// Keys counts keys, and names the first of them.
type Keys struct {
	Count int
	Names []string
}

func (k *Keys) add(key []byte) {
	if k.Count++; k.Count <= maxListed {
		k.Names = append(k.Names, string(key))
	}
}

// Plan says how the keys of the earlier revision compare with the present ones.
type Plan struct {
	// Missing keys are recreated. Changed keys have another value or lease now, and are reset only on request.
	Missing, Changed Keys
	// Unchanged, LeaseEnded and Added count the keys that are left alone: those that are as they were, those whose lease has ended, and those that did not exist then.
	Unchanged, LeaseEnded, Added int
}

// Work is one restore. It keeps the earlier keys in a file, since they may not fit in memory and etcd may compact them while a person reads the plan.
type Work struct {
	Plan
	cluster   live.Cluster
	prefixes  []string
	overwrite bool

	db *bolt.DB
	tx *bolt.Tx
	// uncommitted counts the bytes that tx holds.
	uncommitted int
	// alive says of each lease whether it has not ended.
	alive map[int64]bool
}

// In the spool, a key's ModRevision is the one that the key must still have when it is written. That is 0 for a missing key.
var spool = []byte("keys")

// Open begins a restore, with its file in the folder. The caller closes the result.
func Open(dir string, cluster live.Cluster, prefixes []string, overwrite bool) (*Work, error) {
	db, err := bolt.Open(filepath.Join(dir, "keys"), 0o600, &bolt.Options{NoSync: true, NoGrowSync: true, NoFreelistSync: true, FreelistType: bolt.FreelistMapType})
	if err != nil {
		return nil, localfs.IfFull(err)
	}
	w := &Work{cluster: cluster, overwrite: overwrite, db: db, alive: map[int64]bool{}}
	for _, prefix := range slices.Sorted(slices.Values(prefixes)) {
		if n := len(w.prefixes); n == 0 || !strings.HasPrefix(prefix, w.prefixes[n-1]) {
			w.prefixes = append(w.prefixes, prefix)
		}
	}
	if w.tx, err = db.Begin(true); err == nil {
		_, err = w.tx.CreateBucket(spool)
	}
	if err != nil {
		return nil, errs.Join(err, db.Close())
	}
	return w, nil
}

// Close leaves the file to its folder's owner.
func (w *Work) Close() { _, _ = w.tx.Rollback(), w.db.Close() }

// Wants reports whether the key is one that the restore is about.
func (w *Work) Wants(key []byte) bool {
	return !live.IsOwn(key) && slices.ContainsFunc(w.prefixes, func(prefix string) bool { return bytes.HasPrefix(key, []byte(prefix)) })
}

// slot shortens a key that is longer than bbolt allows.
func slot(key []byte) []byte {
	if len(key) <= bolt.MaxKeySize/2 {
		return key
	}
	sum := sha256.Sum256(key)
	return slices.Concat(key[:bolt.MaxKeySize/2], sum[:])
}

// Add takes a key as it was.
func (w *Work) Add(pair *mvccpb.KeyValue) error {
	return w.put(&mvccpb.KeyValue{Key: pair.Key, Value: pair.Value, Lease: pair.Lease})
}

func (w *Work) put(pair *mvccpb.KeyValue) error {
	stored, err := proto.Marshal(pair)
	if err == nil {
		err = w.tx.Bucket(spool).Put(slot(pair.Key), stored)
	}
	return cmp.Or(err, w.settle(len(stored)))
}

func (w *Work) settle(bytes int) error {
	const overhead = 256
	if w.uncommitted += bytes + overhead; w.uncommitted < commitBytes {
		return nil
	}
	if err := w.tx.Commit(); err != nil {
		return localfs.IfFull(err)
	}
	tx, err := w.db.Begin(true)
	if err == nil {
		w.tx, w.uncommitted = tx, 0
	}
	return err
}

// eachLive visits the cluster's keys that the restore is about.
func (w *Work) eachLive(ctx context.Context, revision int64, visit func(*mvccpb.KeyValue) error) error {
	for _, prefix := range w.prefixes {
		if err := w.cluster.EachKey(ctx, prefix, revision, func(pair *mvccpb.KeyValue) error {
			if live.IsOwn(pair.Key) {
				return nil
			}
			return visit(pair)
		}); err != nil {
			return err
		}
	}
	return nil
}

// AddFromHistory takes the keys from etcd's own history. If etcd compacts the revision meanwhile, the keys can be added again from a backup.
func (w *Work) AddFromHistory(ctx context.Context, revision int64) error {
	return w.eachLive(ctx, revision, w.Add)
}

// Compare sets the Plan. It follows the last Add.
func (w *Work) Compare(ctx context.Context) error {
	err := w.eachLive(ctx, 0, func(now *mvccpb.KeyValue) error {
		stored, was := w.tx.Bucket(spool).Get(slot(now.Key)), &mvccpb.KeyValue{}
		switch err := proto.Unmarshal(stored, was); {
		case err != nil || stored == nil:
			w.Added++
			return err
		case isSame(was, now):
			w.Unchanged++
			return cmp.Or(w.tx.Bucket(spool).Delete(slot(now.Key)), w.settle(len(stored)))
		}
		was.ModRevision = now.ModRevision
		return w.put(was)
	})
	if err != nil {
		return err
	}
	return w.cluster.Any(ctx, func(m live.Member, _ int64) error {
		w.Missing, w.Changed, w.LeaseEnded = Keys{}, Keys{}, 0
		return w.each(func(pair *mvccpb.KeyValue) error {
			switch alive, err := w.leaseAlive(ctx, m, pair.Lease); {
			case err != nil:
				return err
			case !alive && (pair.ModRevision == 0 || w.overwrite):
				w.LeaseEnded++
			case pair.ModRevision == 0:
				w.Missing.add(pair.Key)
			default:
				w.Changed.add(pair.Key)
			}
			return nil
		})
	})
}

func isSame(a, b *mvccpb.KeyValue) bool { return bytes.Equal(a.Value, b.Value) && a.Lease == b.Lease }

func (w *Work) each(visit func(*mvccpb.KeyValue) error) error {
	return w.tx.Bucket(spool).ForEach(func(_, stored []byte) error {
		pair := &mvccpb.KeyValue{}
		if err := proto.Unmarshal(stored, pair); err != nil {
			return err
		}
		return visit(pair)
	})
}

func (w *Work) leaseAlive(ctx context.Context, m live.Member, id int64) (bool, error) {
	if alive, asked := w.alive[id]; asked || id == 0 {
		return alive || id == 0, nil
	}
	ctx, cancel := context.WithTimeout(ctx, live.RequestTimeout)
	defer cancel()
	lease, err := m.Lease.TimeToLive(ctx, clientv3.LeaseID(id))
	if err != nil {
		return false, err
	}
	w.alive[id] = lease.TTL >= 0
	return w.alive[id], nil
}

// Writes is the number of keys that Write is to write.
func (w *Work) Writes() int {
	if w.overwrite {
		return w.Missing.Count + w.Changed.Count
	}
	return w.Missing.Count
}

// Result counts what has become of the keys that were to be written.
type Result struct {
	Written int
	// Overtaken are the keys that a client has written or deleted since the plan. LeaseEnded counts those whose lease has ended since.
	Overtaken  Keys
	LeaseEnded int
}

// Write writes each key unless a client has changed it since Compare. After an error the Result says how far it has come.
func (w *Work) Write(ctx context.Context, progress func(string)) (result Result, err error) {
	var mu sync.Mutex
	// settled marks the keys, by their place in the spool, that another member need not be asked about.
	var settled []bool
	err = w.cluster.Any(ctx, func(m live.Member, _ int64) error {
		writing, ctx := errgroup.WithContext(ctx)
		writing.SetLimit(writers)
		place := -1
		err := w.each(func(pair *mvccpb.KeyValue) error {
			mu.Lock()
			if place++; place == len(settled) {
				settled = append(settled, pair.Lease != 0 && !w.alive[pair.Lease] || pair.ModRevision != 0 && !w.overwrite)
			}
			own, skip := place, settled[place]
			mu.Unlock()
			if !skip {
				writing.Go(func() error {
					written, err := swap(ctx, m, pair)
					mu.Lock()
					defer mu.Unlock()
					switch {
					case errors.Is(rpctypes.Error(err), rpctypes.ErrLeaseNotFound):
						result.LeaseEnded++
					case err != nil:
						return err
					case written:
						result.Written++
					default:
						result.Overtaken.add(pair.Key)
					}
					settled[own] = true
					progress(fmt.Sprintf("%d of %d keys are written", result.Written, w.Writes()))
					return nil
				})
			}
			return ctx.Err()
		})
		return cmp.Or(writing.Wait(), err)
	})
	return result, err
}

// swap reports whether the key now is as it was. That also covers a write whose reply was lost.
func swap(ctx context.Context, m live.Member, pair *mvccpb.KeyValue) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, live.RequestTimeout)
	defer cancel()
	reply, err := m.KV.Txn(ctx, &pb.TxnRequest{
		Compare: []*pb.Compare{{Key: pair.Key, Target: pb.Compare_MOD, TargetUnion: &pb.Compare_ModRevision{ModRevision: pair.ModRevision}}},
		Success: []*pb.RequestOp{{Request: &pb.RequestOp_RequestPut{RequestPut: &pb.PutRequest{Key: pair.Key, Value: pair.Value, Lease: pair.Lease}}}},
		Failure: []*pb.RequestOp{{Request: &pb.RequestOp_RequestRange{RequestRange: &pb.RangeRequest{Key: pair.Key}}}},
	})
	if err != nil || reply.Succeeded {
		return err == nil, err
	}
	now := reply.Responses[0].GetResponseRange().GetKvs()
	return len(now) == 1 && isSame(now[0], pair), nil
}
