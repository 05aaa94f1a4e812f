// Package snapshot takes, lists and copies etcd snapshots. Each is the file that `etcdctl snapshot save`
// would write, or that file packed, with a description beside it.
package snapshot

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/quorate/quorate/reconciler/internal/backup/store"
	"github.com/quorate/quorate/reconciler/internal/host/datadir"
	"github.com/quorate/quorate/reconciler/internal/protofield"
	"github.com/quorate/quorate/reconciler/internal/state/document"
	"github.com/quorate/quorate/reconciler/internal/state/memory"
	"github.com/quorate/quorate/reconciler/internal/state/versioned"
	"github.com/quorate/quorate/reconciler/internal/world"
)

const (
	// A database is a whole number of sectors, which is how etcd tells that a checksum follows it.
	sector = 512
	// revisionSize is that of a key in the bucket "key". A deletion's has one more byte.
	revisionSize = 17
	// progressStep is how many bytes pass between two reports.
	progressStep = 1 << 20
)

// Verify reads the whole file, and returns what it is a snapshot of. progress may be nil.
//
// Without a description, TakenAt is zero, as the file's time may be that of a copy, and Version is the cluster's, such as "3.5.0".
// Cluster and UID are then those of the marker in it, and zero if it has none.
func Verify(ctx context.Context, path string, progress func(string)) (world.Snapshot, error) {
	// Opening a named pipe would wait for a writer.
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return world.Snapshot{}, fmt.Errorf("cannot read the snapshot %s: %w", path, document.Cause(err))
	}
	defer func() { _ = file.Close() }()
	found, sum, err := examine(ctx, file, progress)
	if err != nil {
		return world.Snapshot{}, err
	}
	described, err := readDescription(ctx, store.Dir{Path: filepath.Dir(path)}, filepath.Base(path))
	switch {
	case errors.Is(err, versioned.ErrNewer):
		return world.Snapshot{}, fmt.Errorf("%w. Use the newer Quorate, or copy the snapshot to another folder without its description", err)
	case err != nil:
		// The snapshot has passed its checks, and a recovery must not fail because its description is missing or damaged.
		return found, nil
	case described.SHA256 != sum:
		return world.Snapshot{}, fmt.Errorf("%s is a snapshot, but not the snapshot that %s describes. To use the snapshot all the same, move that description away", path, path+descriptionSuffix)
	}
	return described.snapshot(path), nil
}

// examine returns what the file itself tells, and its checksum.
func examine(ctx context.Context, file *os.File, progress func(string)) (world.Snapshot, string, error) {
	path := file.Name()
	info, err := file.Stat()
	switch {
	case err != nil:
		return world.Snapshot{}, "", err
	case !info.Mode().IsRegular():
		return world.Snapshot{}, "", fmt.Errorf("%s is not a file, and so not a snapshot", path)
	case info.Size() < sector || info.Size()%sector != sha256.Size:
		return world.Snapshot{}, "", fmt.Errorf("%s does not end with a checksum: it is cut short, compressed, or not what `etcdctl snapshot save` writes", path)
	}
	size := info.Size() - sha256.Size
	pass := func(doing string) *meteredFile {
		return &meteredFile{file, meter{ctx: ctx, size: size, transfer: world.Transfer{Doing: doing}, progress: progress}}
	}

	hash, stated := sha256.New(), make([]byte, sha256.Size)
	if _, err = io.CopyBuffer(hash, io.NewSectionReader(pass("verifying the snapshot's checksum"), 0, size), make([]byte, progressStep)); err == nil {
		_, err = file.ReadAt(stated, size)
	}
	if err != nil {
		return world.Snapshot{}, "", fmt.Errorf("cannot read the snapshot %s: %w", path, document.Cause(err))
	}
	if !bytes.Equal(hash.Sum(nil), stated) {
		return world.Snapshot{}, "", fmt.Errorf("%s is damaged: its content does not match its checksum", path)
	}
	found := world.Snapshot{Path: path, Size: info.Size(), Revision: 1}
	if err := readDatabase(pass("verifying the snapshot's keys"), &found); err != nil {
		return world.Snapshot{}, "", err
	}
	return found, hex.EncodeToString(stated), nil
}

// readDatabase visits every key. The checksum shows only that the file is what the member sent, and the member's database may be damaged.
func readDatabase(file datadir.File, found *world.Snapshot) error {
	var marker *world.Identity
	var last []byte
	isEtcd := false
	err := datadir.WalkDatabase(file, found.Path, func(bucket string, key, value []byte) error {
		switch name := string(key); {
		case bucket == "key":
			storedKey, storedValue, whole := pairIn(value)
			if len(key) < revisionSize || bytes.Compare(key, last) <= 0 || !whole {
				return fmt.Errorf("%s is damaged: the record after revision %d cannot be read", found.Path, found.Revision)
			}
			last, found.Revision = append(last[:0], key...), max(found.Revision, revisionIn(key))
			if string(storedKey) == memory.MarkerKey {
				marker = memory.Marker(storedValue)
			}
		case bucket == "meta" && (name == "finishedCompactRev" || name == "scheduledCompactRev") && len(value) >= revisionSize:
			// A compaction can drop the last revision, if that was a deletion.
			found.Revision = max(found.Revision, revisionIn(value))
		case bucket == "auth" && name == "authRevision" && len(value) == 8:
			found.AuthRevision = binary.BigEndian.Uint64(value)
		case bucket == "cluster" && name == "clusterVersion":
			found.Version = string(value)
		case bucket == "meta" && name == "storageVersion":
			found.Version = cmp.Or(found.Version, string(value))
		}
		isEtcd = isEtcd || bucket == "key" || bucket == "meta" || bucket == "members"
		return nil
	})
	if err == nil && !isEtcd {
		err = fmt.Errorf("%s is a database, but not etcd's", found.Path)
	}
	if marker != nil {
		found.Cluster, found.UID, found.AutoCompaction = marker.ID, marker.UID, marker.AutoCompaction
	}
	return err
}

// pairIn reads an mvccpb.KeyValue without copying its value, which is most of a database.
func pairIn(record []byte) (key, value []byte, whole bool) {
	const keyField, valueField = 1, 5
	whole = protofield.Each(record, func(f protofield.Field) {
		switch f.Number {
		case keyField:
			key = f.Bytes
		case valueField:
			value = f.Bytes
		default:
		}
	})
	return key, value, whole
}

func revisionIn(key []byte) int64 { return int64(binary.BigEndian.Uint64(key)) }

// meter tells how much of a snapshot has been read, and ends the reading with its context.
type meter struct {
	ctx              context.Context
	size, read, told int64
	transfer         world.Transfer
	progress         func(string)
}

func (m *meter) count(n int) error {
	if m.read += int64(n); m.progress != nil && (m.told == 0 || m.read-m.told >= progressStep) {
		m.told = m.read
		m.progress(m.transfer.Line(time.Now(), min(m.read, m.size), m.size))
	}
	return context.Cause(m.ctx)
}

// meteredFile is the database in a snapshot.
type meteredFile struct {
	*os.File
	meter
}

func (m *meteredFile) Size() int64 { return m.size }

func (m *meteredFile) ReadAt(p []byte, offset int64) (int, error) {
	if err := m.count(len(p)); err != nil {
		return 0, err
	}
	return m.File.ReadAt(p, offset)
}
