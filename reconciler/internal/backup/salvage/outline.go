package salvage

import (
	"fmt"
	"path/filepath"
	"slices"

	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.etcd.io/etcd/server/v3/storage/wal/walpb"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"
)

// outline says which of the entries in the files make up the log. The files are only ever appended to, so they also have entries
// that a later leader overwrote. The outline keeps only positions, because the entries may not fit in memory.
type outline struct {
	files segments
	// runs are in order, without gaps.
	runs      []run
	snapshots []position
	commit    uint64
	// written counts the entries in the files.
	written uint64
}

type position struct{ index, term uint64 }

// run is a series of entries of one term that were written one after another. before counts the entries that were written earlier.
type run struct{ first, last, term, before uint64 }

func (o *outline) folder() string { return filepath.Dir(o.files[0]) }

func readOutline(m *meter, files segments) (*outline, error) {
	o := &outline{files: files}
	var done int64
	err := files.each(func(r *walpb.Record) error {
		if err := o.note(r); err != nil {
			return damaged(o.folder(), err)
		}
		done += int64(len(r.GetData()))
		return m.at("reading the log", done, int64(len(files))*wal.SegmentSizeBytes)
	})
	return o, err
}

func (o *outline) note(r *walpb.Record) error {
	switch r.GetType() {
	case wal.EntryType:
		var entry raftpb.Entry
		if err := proto.Unmarshal(r.GetData(), &entry); err != nil {
			return err
		}
		o.add(position{entry.GetIndex(), entry.GetTerm()})
	case wal.StateType:
		var state raftpb.HardState
		if err := proto.Unmarshal(r.GetData(), &state); err != nil {
			return err
		}
		o.commit = state.GetCommit()
	case wal.SnapshotType:
		var snapshot walpb.Snapshot
		if err := proto.Unmarshal(r.GetData(), &snapshot); err != nil {
			return err
		}
		at := position{snapshot.GetIndex(), snapshot.GetTerm()}
		o.snapshots = append(o.snapshots, at)
		// A snapshot from the leader replaces the entries that contradict it.
		if found, ok := o.find(at.index); ok && found.term != at.term {
			o.cut(at.index)
		}
	case wal.MetadataType:
	default:
		return fmt.Errorf("it has a record of the unknown type %d", r.GetType())
	}
	return nil
}

// cut drops the entries from an index on.
func (o *outline) cut(index uint64) {
	for len(o.runs) > 0 && o.runs[len(o.runs)-1].first >= index {
		o.runs = o.runs[:len(o.runs)-1]
	}
	if n := len(o.runs); n > 0 {
		o.runs[n-1].last = min(o.runs[n-1].last, index-1)
	}
}

func (o *outline) add(at position) {
	o.cut(at.index)
	if o.last().index+1 != at.index {
		// The entries in between are missing because the member was sent a snapshot instead.
		o.runs = nil
	}
	if n := len(o.runs) - 1; n >= 0 && o.runs[n].term == at.term && o.runs[n].place(at.index) == o.written {
		o.runs[n].last = at.index
	} else {
		o.runs = append(o.runs, run{first: at.index, last: at.index, term: at.term, before: o.written})
	}
	o.written++
}

// place returns how many entries were written before the run's entry of that index.
func (r run) place(index uint64) uint64 { return r.before + index - r.first }

func (o *outline) last() position {
	if n := len(o.runs); n > 0 {
		return position{o.runs[n-1].last, o.runs[n-1].term}
	}
	return position{}
}

func (o *outline) find(index uint64) (run, bool) {
	at, _ := slices.BinarySearchFunc(o.runs, index, func(r run, index uint64) int {
		if r.last < index {
			return -1
		}
		return 1
	})
	if at == len(o.runs) || o.runs[at].first > index {
		return run{}, false
	}
	return o.runs[at], true
}

// reach returns the position to which the log can bring a database that is at start. It fails if a committed entry would be missed.
func (o *outline) reach(start position) (position, error) {
	missing := func(upTo uint64) error {
		return damaged(filepath.Dir(o.folder()), fmt.Sprintf("its database ends at entry %d, and its log lacks some from there to %d", start.index, upTo))
	}
	end := start
	if last := o.last(); last.index > start.index {
		next, ok := o.find(start.index + 1)
		if !ok {
			return end, missing(last.index)
		}
		// Entries of an older term than the database's are void: the database came from a leader's snapshot, which replaced them.
		if next.term >= start.term {
			end = last
		}
	} else if found, ok := o.find(start.index); ok && end.term == 0 {
		end.term = found.term
	}
	for _, s := range o.snapshots {
		found, ok := o.find(s.index)
		switch {
		case s.index == end.index && end.term == 0:
			end.term = s.term
		// A snapshot beyond the commit index never took effect, because the member stopped while it received that snapshot.
		case s.index <= start.index || s.index > o.commit:
		// A restored cluster begins with a snapshot whose keys were never in any log.
		case !ok || found.term != s.term || s.term == foundingTerm:
			return end, missing(s.index)
		}
	}
	if o.commit > end.index {
		return end, missing(o.commit)
	}
	return end, nil
}

// each visits the log's entries with an index above after, up to and including upTo.
func (o *outline) each(after, upTo uint64, visit func(*raftpb.Entry) error) error {
	var written uint64
	err := o.files.each(func(r *walpb.Record) error {
		if r.GetType() != wal.EntryType {
			return nil
		}
		entry, place := wal.MustUnmarshalEntry(r.GetData()), written
		written++
		index := entry.GetIndex()
		if found, ok := o.find(index); !ok || found.place(index) != place || index != after+1 || index > upTo {
			return nil
		}
		after++
		return visit(entry)
	})
	if err == nil && after != upTo {
		return fmt.Errorf("%s changed while it was read; stop the program that writes to that folder, and run the command again", o.folder())
	}
	return err
}
