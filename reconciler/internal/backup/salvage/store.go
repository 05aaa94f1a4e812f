package salvage

import (
	"bytes"
	"encoding/binary"

	bolt "go.etcd.io/bbolt"
	"go.etcd.io/etcd/server/v3/storage/backend"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"golang.org/x/sync/errgroup"

	"github.com/quorate/quorate/reconciler/internal/errs"
)

// store is a new database, and the backend that etcd's packages write to it through.
//
// etcd's own backend reads the whole file into memory, and commits on a goroutine where a full disk
// would end the process. This one has a single transaction and a single user, and fails through check.
type store struct {
	// Backend is nil, and only completes the interface. Its remaining methods serve a running server, and a replay calls none of them.
	backend.Backend
	db *bolt.DB
	tx *bolt.Tx
	// touched counts the bytes read and written since the last commit. unsynced counts those that were committed since the last sync.
	touched, unsynced int
	syncing           errgroup.Group
}

const (
	syncBytes = 64 << 20
	// sequentialFill is the share of a page that etcd fills in a bucket that only grows at its end.
	sequentialFill = 0.9
)

// create makes a database at path, or opens the one that is there, and syncs it once work has filled it.
func create(path string, work func(*store) error) (err error) {
	// etcd keeps no list of free pages in the file either. A large map saves copying at each growth.
	db, err := bolt.Open(path, 0o600, &bolt.Options{NoSync: true, NoFreelistSync: true, FreelistType: bolt.FreelistMapType, InitialMmapSize: 1 << 30})
	if err != nil {
		return err
	}
	// Otherwise even an empty file would grow in steps of 16 MiB.
	db.AllocSize = 1 << 20
	db.NoGrowSync = true
	defer func() { err = errs.Join(err, db.Close()) }()
	s := &store{db: db}
	defer func() { _ = s.syncing.Wait() }()
	if s.tx, err = db.Begin(true); err != nil {
		return err
	}
	defer func() { _ = s.tx.Rollback() }()
	for _, bucket := range schema.AllBuckets {
		s.UnsafeCreateBucket(bucket)
	}
	if err := work(s); err != nil {
		return err
	}
	if err := s.tx.Commit(); err != nil {
		return err
	}
	return errs.Join(s.syncing.Wait(), db.Sync())
}

// settle commits once the transaction is large enough. Slices that were read before the call must not be used after it.
func (s *store) settle() {
	if s.touched >= batchBytes {
		s.commit()
	}
}

func (s *store) commit() {
	check(s.tx.Commit())
	// Syncing beside the work avoids one long sync at the end, during which no progress could be reported.
	if s.unsynced += s.touched; s.unsynced >= syncBytes {
		s.unsynced = 0
		check(s.syncing.Wait())
		s.syncing.Go(s.db.Sync)
	}
	tx, err := s.db.Begin(true)
	check(err)
	s.tx, s.touched = tx, 0
	release(tx)
}

// entryOverhead is about what bbolt keeps in memory for an entry, besides its bytes.
const entryOverhead = 128

func (s *store) put(bucket, key, value []byte) { s.borrow(bucket, key, append([]byte{}, value...)) }

// borrow stores a value that stays valid until the next commit.
func (s *store) borrow(bucket, key, value []byte) {
	check(s.tx.Bucket(bucket).Put(key, value))
	s.touched += len(key) + len(value) + entryOverhead
}

func (s *store) setNumber(key []byte, n uint64) {
	s.UnsafePut(schema.Meta, key, binary.BigEndian.AppendUint64(nil, n))
}

func (s *store) empty(bucket backend.Bucket) {
	s.UnsafeDeleteBucket(bucket)
	s.UnsafeCreateBucket(bucket)
}

func (s *store) BatchTx() backend.BatchTx         { return s }
func (s *store) ReadTx() backend.ReadTx           { return s }
func (s *store) ConcurrentReadTx() backend.ReadTx { return s }
func (s *store) Size() int64                      { return 0 }
func (s *store) SizeInUse() int64                 { return 0 }
func (s *store) OpenReadTxN() int64               { return 0 }

// The store has one user, so there is nothing to lock. Nothing needs to be forced to
// disk either, since an unfinished database is thrown away.
func (s *store) Lock()             {}
func (s *store) LockInsideApply()  {}
func (s *store) LockOutsideApply() {}
func (s *store) Unlock()           {}
func (s *store) RLock()            {}
func (s *store) RUnlock()          {}
func (s *store) Commit()           {}
func (s *store) CommitAndStop()    {}
func (s *store) ForceCommit()      {}

func (s *store) UnsafeCreateBucket(bucket backend.Bucket) {
	_, err := s.tx.CreateBucketIfNotExists(bucket.Name())
	check(err)
}

func (s *store) UnsafeDeleteBucket(bucket backend.Bucket) { check(s.tx.DeleteBucket(bucket.Name())) }

func (s *store) UnsafePut(bucket backend.Bucket, key, value []byte) { s.put(bucket.Name(), key, value) }

func (s *store) UnsafeSeqPut(bucket backend.Bucket, key, value []byte) {
	s.tx.Bucket(bucket.Name()).FillPercent = sequentialFill
	s.put(bucket.Name(), key, value)
}

func (s *store) UnsafeDelete(bucket backend.Bucket, key []byte) {
	check(s.tx.Bucket(bucket.Name()).Delete(key))
	s.touched += entryOverhead
}

func (s *store) UnsafeForEach(bucket backend.Bucket, visit func(key, value []byte) error) error {
	return s.tx.Bucket(bucket.Name()).ForEach(visit)
}

func (s *store) UnsafeRange(bucket backend.Bucket, from, to []byte, limit int64) (keys, values [][]byte) {
	s.scan(bucket, from, to, limit, func(key, value []byte) { keys, values = append(keys, key), append(values, value) })
	return keys, values
}

// scan visits the keys of a range, or only its first key if the range has no end. A limit of 0 means no limit.
func (s *store) scan(bucket backend.Bucket, from, to []byte, limit int64, visit func(key, value []byte)) {
	cursor := s.tx.Bucket(bucket.Name()).Cursor()
	for key, value := cursor.Seek(from); key != nil && (bytes.Compare(key, to) < 0 || len(to) == 0 && bytes.Equal(key, from)); key, value = cursor.Next() {
		s.touched += len(value)
		visit(key, value)
		if limit--; limit == 0 {
			return
		}
	}
}
