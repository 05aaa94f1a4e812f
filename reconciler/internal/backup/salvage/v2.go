package salvage

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"path/filepath"
	"slices"

	bolt "go.etcd.io/bbolt"
	"go.etcd.io/etcd/server/v3/etcdserver"
	"go.etcd.io/etcd/server/v3/etcdserver/api/membership"
	"go.etcd.io/etcd/server/v3/etcdserver/api/snap"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v2store"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/quorate/quorate/reconciler/internal/errs"
	"github.com/quorate/quorate/reconciler/internal/host/datadir"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// etcd keeps its v2 store in raft snapshots and in the log, and never in the database. Between
// Flatten and Restore it travels in a bucket of its own, so that one file has all of the data.
var v2Bucket, v2Key = []byte("quorate-v2"), []byte("store")

func carriedV2(tx *bolt.Tx) []byte {
	if b := tx.Bucket(v2Bucket); b != nil {
		return bytes.Clone(b.Get(v2Key))
	}
	return nil
}

// carryV2 replaces the v2 store that is kept in the database. With nil, the database keeps none.
func (s *store) carryV2(state []byte) {
	if s.tx.Bucket(v2Bucket) != nil {
		check(s.tx.DeleteBucket(v2Bucket))
	}
	if state != nil {
		_, err := s.tx.CreateBucket(v2Bucket)
		check(err)
		s.put(v2Bucket, v2Key, state)
	}
}

func v2DataIn(state []byte) world.V2Data {
	switch {
	case state == nil:
		return world.V2Unknown
	case datadir.HasV2Node(state):
		return world.V2Present
	}
	return world.V2Absent
}

// v2Start is the v2 store as of one entry. An empty store has no state.
type v2Start struct {
	at    position
	state []byte
}

// replayV2 returns the v2 store as of the end of the base's log, or nil if the files are not enough to rebuild it.
func replayV2(m *meter, dir datadir.Dir, b base, carried []byte) ([]byte, error) {
	all, err := dir.Segments()
	if err != nil {
		return nil, err
	}
	starts := []v2Start{{}}
	if carried != nil {
		starts = append(starts, v2Start{b.start, carried})
	}
	pieces, err := dir.Pieces()
	if err != nil {
		return nil, err
	}
	for _, p := range pieces {
		if filepath.Ext(p.Name) != ".snap" {
			continue
		}
		// etcd too passes over a raft snapshot that it cannot read.
		if s, err := snap.Read(quiet, p.Path); err == nil && s.GetMetadata().GetIndex() <= b.end.index {
			starts = append(starts, v2Start{position{s.GetMetadata().GetIndex(), s.GetMetadata().GetTerm()}, s.GetData()})
		}
	}
	slices.SortFunc(starts, func(a, b v2Start) int { return cmp.Compare(b.at.index, a.at.index) })
	for _, start := range starts {
		var state []byte
		err := guard(dir.Data, func() (err error) {
			state, err = start.replay(m, all, b.end.index)
			return err
		})
		if !errors.Is(err, ErrDamaged) {
			return state, err
		}
	}
	return nil, nil
}

func (start v2Start) replay(m *meter, all segments, end uint64) ([]byte, error) {
	st := newV2Store()
	if start.state != nil {
		if err := st.Recovery(start.state); err != nil {
			return nil, damaged("the v2 store", err)
		}
	}
	if start.at.index == end {
		return st.SaveNoCopy()
	}
	files, err := all.after(start.at.index)
	if err != nil {
		return nil, err
	}
	log, err := readOutline(m, files)
	if err != nil {
		return nil, err
	}
	if reached, err := log.reach(start.at); err != nil || reached.index < end {
		return nil, damaged(log.folder(), "it does not lead from a raft snapshot to the database")
	}
	err = log.each(start.at.index, end, func(entry *raftpb.Entry) error {
		return errs.Join(applyV2(st, entry), m.atEntry("replaying the v2 store", int64(entry.GetIndex()-start.at.index), int64(end-start.at.index)))
	})
	if err != nil {
		return nil, err
	}
	return st.SaveNoCopy()
}

func newV2Store() v2store.Store {
	return v2store.New(etcdserver.StoreClusterPrefix, etcdserver.StoreKeysPrefix)
}

// foundingV2 returns the new cluster's v2 store: its own membership, and the clients' part of the old store if there is one.
// The store's index is raised by bump and its history is left out, so that a client that resumes a watch is told to read again.
func foundingV2(cluster *membership.RaftCluster, old []byte, bump uint64) ([]byte, error) {
	st := newV2Store()
	if v2DataIn(old) == world.V2Present {
		var kept struct {
			Root         struct{ Children map[string]json.RawMessage }
			CurrentIndex uint64
		}
		if err := json.Unmarshal(old, &kept); err != nil {
			return nil, damaged("the v2 store", err)
		}
		delete(kept.Root.Children, filepath.Base(etcdserver.StoreClusterPrefix))
		kept.CurrentIndex += bump
		state, err := json.Marshal(kept)
		if err == nil {
			err = st.Recovery(state)
		}
		if err != nil {
			return nil, damaged("the v2 store", err)
		}
	}
	cluster.Store(st)
	return st.SaveNoCopy()
}
