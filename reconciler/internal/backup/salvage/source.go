package salvage

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"sync/atomic"
	"time"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
	"go.etcd.io/etcd/api/v3/version"
	"go.etcd.io/etcd/server/v3/storage/backend"
	"go.etcd.io/etcd/server/v3/storage/schema"

	"github.com/quorate/quorate/reconciler/internal/host/datadir"
	"github.com/quorate/quorate/reconciler/internal/host/localfs"
)

// batchBytes bounds what a transaction holds in memory, and how much is read before the mapped pages are released.
const batchBytes = 8 << 20

// source is a database that is only read. Its methods are called under guard.
type source struct {
	path string
	tx   *bolt.Tx
	// size is the length of the file.
	size int64
}

// read checks a database or a snapshot, and then calls work with it.
func read(m *meter, path string, work func(source) error) error {
	file, err := localfs.OpenRegular(path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	if err := checkOnce(m, file, info.Size()); err != nil {
		return err
	}
	return readChecked(path, info.Size(), work)
}

// readChecked is for a database that is known to be whole.
func readChecked(path string, size int64, work func(source) error) error {
	return guard(path, func() error {
		db, err := bolt.Open(path, 0o600, &bolt.Options{ReadOnly: true, Timeout: time.Second})
		switch {
		case errors.Is(err, bolterrors.ErrTimeout):
			return fmt.Errorf("%s is in use; stop the etcd that has the file open, or take a snapshot", path)
		case err != nil:
			return damaged(path, err)
		}
		defer func() { _ = db.Close() }()
		return db.View(func(tx *bolt.Tx) error { return work(source{path: path, tx: tx, size: size}) })
	})
}

// checked is the last file that has passed checkOnce. A recovery reads its source several times, and the checks take as long as a reading.
var checked atomic.Pointer[localfs.Stamp]

// Vouch calls check, which must verify the snapshot's checksum and visit all its pages. If that succeeds, this package does not check the file again
// for as long as the file is unchanged.
func Vouch(path string, check func() error) error {
	began := time.Now()
	stamp, unknown := localfs.StampOf(path)
	err := check()
	if err == nil && unknown == nil && stamp.Settled(began) {
		checked.Store(&stamp)
	}
	return err
}

func checkOnce(m *meter, file *os.File, size int64) error {
	stamp, err := localfs.StampOf(file.Name())
	if last := checked.Load(); err != nil || last != nil && *last == stamp {
		return err
	}
	return Vouch(file.Name(), func() error {
		if err := checkSum(m, file, size); err != nil {
			return err
		}
		// The pages are checked before bbolt sees them, because bbolt would follow a loop of pages until the memory runs out.
		problem, err := datadir.CheckPages(file.Name(), func(done int64) error { return m.at("checking the database", done, size) })
		if problem != "" {
			return damaged(file.Name(), problem)
		}
		return err
	})
}

// checkSum verifies the SHA-256 at the end of a snapshot. A plain database has none, and etcd
// tells it from a snapshot by its length, which is a whole number of sectors.
func checkSum(m *meter, file *os.File, size int64) error {
	const sector = 512
	switch size % sector {
	case 0:
		return nil
	case sha256.Size:
	default:
		return damaged(file.Name(), fmt.Sprintf("no database or snapshot has %d bytes, so it was cut short or is something else", size))
	}
	hash, body := sha256.New(), size-sha256.Size
	for done := int64(0); done < body; done += batchBytes {
		if err := m.at("verifying the checksum", done, body); err != nil {
			return err
		}
		if _, err := io.CopyN(hash, file, min(batchBytes, body-done)); err != nil {
			return err
		}
	}
	want := make([]byte, sha256.Size)
	if _, err := io.ReadFull(file, want); err != nil {
		return err
	}
	if !bytes.Equal(hash.Sum(nil), want) {
		return damaged(file.Name(), "its content does not match its SHA-256")
	}
	return nil
}

func get(tx *bolt.Tx, bucket backend.Bucket, key []byte) []byte {
	if b := tx.Bucket(bucket.Name()); b != nil {
		return b.Get(key)
	}
	return nil
}

// number decodes a stored index, a term, or the main part of a revision. A missing value gives 0.
func number(value []byte) uint64 {
	if value == nil {
		return 0
	}
	return binary.BigEndian.Uint64(value)
}

// compacted returns the revision before which no history is served.
func compacted(tx *bolt.Tx) int64 {
	return int64(max(number(get(tx, schema.Meta, schema.FinishedCompactKeyName)), number(get(tx, schema.Meta, schema.ScheduledCompactKeyName))))
}

// revision returns the revision at which etcd would start. A compaction may have removed the newest record, so that counts too.
func (s source) revision() int64 {
	var last []byte
	if b := s.tx.Bucket(schema.Key.Name()); b != nil {
		last, _ = b.Cursor().Last()
	}
	return max(1, int64(number(last)), compacted(s.tx))
}

func clusterVersion(tx *bolt.Tx) string {
	return string(get(tx, schema.Cluster, schema.ClusterClusterVersionKeyName))
}

// minor returns the 5 of "3.5.0", or 0 if the text is not a version of etcd 3.
func minor(text string) (n int) {
	_, _ = fmt.Sscanf(text, "3.%d", &n)
	return n
}

// known refuses the data of an etcd whose formats may have changed since this program was built.
func known(path, found string) error {
	// A cluster has etcd's lowest version for its first seconds, until the members have told each other theirs.
	if found != "" && found != version.MinClusterVersion && (minor(found) == 0 || minor(found) > minor(version.Version)) {
		return fmt.Errorf("%s is from etcd %.20q, and this Quorate knows up to %s; upgrade Quorate", path, found, version.Version)
	}
	return nil
}

func (s source) known() error {
	if err := known(s.path, string(get(s.tx, schema.Meta, schema.MetaStorageVersionName))); err != nil {
		return err
	}
	return known(s.path, clusterVersion(s.tx))
}

// each visits every record of a key's history, oldest first. What it passes is valid only during the call.
func (s source) each(m *meter, stage string, visit func(record) error) error {
	bucket := s.tx.Bucket(schema.Key.Name())
	if bucket == nil {
		return nil
	}
	var (
		previous     []byte
		place        uint32
		done, paused int64
	)
	if err := m.at(stage, 0, s.size); err != nil {
		return err
	}
	return bucket.ForEach(func(id, stored []byte) error {
		r, err := parseRecord(id, stored)
		if err == nil && previous != nil && bytes.Compare(previous[:revisionBytes], id[:revisionBytes]) >= 0 {
			err = errors.New("its revisions are out of order")
		}
		if err != nil {
			return damaged(s.path, err)
		}
		place++
		previous, r.place = id, place
		if done += int64(len(id) + len(stored)); done-paused >= batchBytes {
			paused = done
			release(s.tx)
			if err := m.at(stage, done, s.size); err != nil {
				return err
			}
		}
		return visit(r)
	})
}

// copyTo fills a new database with the records that keep accepts, and with all that the other buckets hold.
func (s source) copyTo(m *meter, to *store, keep func(record) bool) error {
	err := s.tx.ForEach(func(name []byte, bucket *bolt.Bucket) error {
		if _, err := to.tx.CreateBucketIfNotExists(bytes.Clone(name)); err != nil || bytes.Equal(name, schema.Key.Name()) {
			return err
		}
		return bucket.ForEach(func(key, value []byte) error {
			to.put(name, key, value)
			to.settle()
			return nil
		})
	})
	if err != nil {
		return err
	}
	err = s.each(m, "copying the keys", func(r record) error {
		if keep(r) {
			to.tx.Bucket(schema.Key.Name()).FillPercent = sequentialFill
			to.borrow(schema.Key.Name(), r.id, r.stored)
			to.settle()
		}
		return nil
	})
	if err == nil {
		// The borrowed values are gone once the source is closed.
		to.commit()
	}
	return err
}
