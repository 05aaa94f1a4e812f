package datadir

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.etcd.io/etcd/server/v3/storage/wal/walpb"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/reconciler/internal/world"
)

// identity says which member of which cluster a log belongs to.
type identity struct {
	member  world.MemberID
	cluster world.ClusterID
}

// HeadSize is how many bytes at the start of a segment are needed to read its member ID and cluster ID.
const HeadSize = 256

// decoderInput is a file as etcd's decoder takes it. The decoder uses only the name and the size of the fs.FileInfo.
type decoderInput struct {
	io.Reader
	info sizedName
}

type sizedName struct {
	fs.FileInfo
	name string
	size int64
}

func (s sizedName) Name() string { return s.name }
func (s sizedName) Size() int64  { return s.size }

func (in decoderInput) FileInfo() (fs.FileInfo, error) { return in.info, nil }

func newDecoder(file io.ReaderAt, path string, size int64) wal.Decoder {
	return wal.NewDecoder(decoderInput{io.NewSectionReader(file, 0, size), sizedName{name: path, size: size}})
}

// readHead returns the identity that starts every segment: a checksum seed, then the IDs.
func (d Dir) readHead(path string) (identity, error) {
	file, err := d.files().Open(path)
	if err != nil {
		return identity{}, err
	}
	defer func() { _ = file.Close() }()

	decoder := newDecoder(file, path, min(file.Size(), HeadSize))
	var record walpb.Record
	for _, want := range []int64{wal.CrcType, wal.MetadataType} {
		err := decoder.Decode(&record)
		if isIOError(err) {
			return identity{}, err
		}
		if err != nil || record.GetType() != want {
			return identity{}, badContent(path, "does not start with a valid member and cluster ID")
		}
		if want == wal.CrcType {
			decoder.UpdateCRC(record.GetCrc())
		}
	}
	var ids etcdserverpb.Metadata
	if err := proto.Unmarshal(record.GetData(), &ids); err != nil || ids.GetNodeID() == 0 || ids.GetClusterID() == 0 {
		return identity{}, badContent(path, "names no member and cluster")
	}
	return identity{world.MemberID(ids.GetNodeID()), world.ClusterID(ids.GetClusterID())}, nil
}

func isIOError(err error) bool {
	var path *fs.PathError
	return errors.As(err, &path)
}

// position identifies an entry in the raft log.
type position struct{ term, index uint64 }

// replay is what etcd would learn from reading a log at its next start.
type replay struct {
	// entry is the entry that was written last. It supersedes any earlier entry with a higher index.
	entry     position
	commit    uint64
	snapshots []position
	checksum  uint32
	// partial is true if older segments were not read.
	partial bool
	writes  tally
	// gap is the index of the last entry that is missing before later entries.
	// received has the snapshots whose entries were never in this log.
	gap      uint64
	received []position
}

// snapshot returns the snapshot that etcd would start from, or zero. A snapshot beyond the
// commit index does not count, because etcd died before it had applied that snapshot.
func (r *replay) snapshot() position {
	var newest position
	for _, s := range r.snapshots {
		if s.index <= r.commit && s.index > newest.index {
			newest = s
		}
	}
	return newest
}

// end returns the end of the log. That is a snapshot, if the leader sent one in place of the entries.
func (r *replay) end() position {
	if s := r.snapshot(); s.index > r.entry.index || s.term > r.entry.term {
		return s
	}
	return r.entry
}

// scanLog reads every record of the segments, and fails where etcd's start would fail. It skips the segments that
// cannot be read whole, and fails with ErrNotFetched if the others do not show where the log ends.
func (d Dir) scanLog(segments []segment) (*replay, error) {
	var r replay
	for i, s := range segments {
		if i > 0 && s.sequence != segments[i-1].sequence+1 {
			return nil, badContent(s.path, "follows a gap in the log: the segment before it is missing")
		}
		if !d.files().Whole(s.path) {
			r = replay{partial: true}
		} else if err := r.read(d.files(), s.path, i == len(segments)-1); err != nil {
			return nil, err
		}
	}
	if r.partial && r.entry.index == 0 {
		return nil, ErrNotFetched
	}
	if oldest := segments[0]; !r.partial && oldest.first > r.snapshot().index {
		return nil, badContent(oldest.path, "is the oldest segment left, and no snapshot covers the missing segments before it")
	}
	if last := max(r.entry.index, r.snapshot().index); r.commit > last {
		return nil, badContent(segments[len(segments)-1].path, fmt.Sprintf("ends at entry %d, although %d was committed", last, r.commit))
	}
	return &r, nil
}

func (r *replay) read(files Files, path string, newest bool) error {
	file, err := files.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()

	decoder := newDecoder(file, path, file.Size())
	decoder.UpdateCRC(r.checksum)
	var record walpb.Record
	for {
		offset, sum := decoder.LastOffset(), decoder.LastCRC()
		err := decoder.Decode(&record)
		if err == nil {
			err = r.apply(decoder, &record)
		}
		switch {
		case err == nil:
		case isIOError(err):
			return err
		// A write that a crash tore was never acknowledged, and etcd drops it by itself.
		case errors.Is(err, io.EOF), newest && errors.Is(err, io.ErrUnexpectedEOF) && plausibleLength(file, offset):
			// A hole in an older segment breaks the checksum of the next.
			if r.checksum = sum; !newest {
				return nil
			}
			return checkEnd(file, path, offset, sum)
		case errors.Is(err, wal.ErrCRCMismatch):
			return badContent(path, fmt.Sprintf("fails its checksum at byte %d", offset))
		default:
			return badContent(path, fmt.Sprintf("has a broken record at byte %d", offset))
		}
	}
}

// plausibleLength tells a torn record from garbage. etcd would drop the garbage too, and every acknowledged
// entry after it. A crash cannot tear a record's length, because that is eight aligned bytes.
func plausibleLength(file io.ReaderAt, offset int64) bool {
	const lengthBits, largestMessage = 1<<56 - 1, 1 << 31
	var frame [8]byte
	_, err := file.ReadAt(frame[:], offset)
	return err != nil || binary.LittleEndian.Uint64(frame[:])&lengthBits < largestMessage
}

func (r *replay) apply(decoder wal.Decoder, record *walpb.Record) error {
	switch record.GetType() {
	case wal.MetadataType:
	case wal.CrcType:
		// Each segment continues the checksum of the one before it.
		if sum := decoder.LastCRC(); sum != 0 && sum != record.GetCrc() {
			return wal.ErrCRCMismatch
		}
		decoder.UpdateCRC(record.GetCrc())
	case wal.EntryType:
		var entry raftpb.Entry
		if err := proto.Unmarshal(record.GetData(), &entry); err != nil {
			return err
		}
		if entry.GetIndex() > r.entry.index+1 {
			r.gap = entry.GetIndex() - 1
		}
		r.entry = position{entry.GetTerm(), entry.GetIndex()}
		r.writes.add(&entry)
	case wal.StateType:
		var state raftpb.HardState
		if err := proto.Unmarshal(record.GetData(), &state); err != nil {
			return err
		}
		r.commit = state.GetCommit()
	case wal.SnapshotType:
		var snapshot walpb.Snapshot
		if err := proto.Unmarshal(record.GetData(), &snapshot); err != nil {
			return err
		}
		at := position{snapshot.GetTerm(), snapshot.GetIndex()}
		r.snapshots = append(r.snapshots, at)
		// The snapshot came from a leader or from a restore. A restore gives a new cluster its keys in term 1.
		if at.index > r.entry.index || at.term > r.entry.term || at.term == 1 {
			r.received = append(r.received, at)
		}
	default:
		return fmt.Errorf("unknown record type %d", record.GetType())
	}
	return nil
}
