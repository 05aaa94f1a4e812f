package salvage

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/client/pkg/v3/types"
	"go.etcd.io/etcd/server/v3/etcdserver/api/membership"
	"go.etcd.io/etcd/server/v3/etcdserver/api/snap"
	"go.etcd.io/etcd/server/v3/storage/mvcc"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.etcd.io/etcd/server/v3/storage/wal/walpb"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/reconciler/internal/errs"
	"github.com/quorate/quorate/reconciler/internal/host/localfs"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// Founding describes a new cluster of one member. Its IDs follow from PeerURLs and Token, as at a bootstrap.
type Founding struct {
	Name     string
	PeerURLs []string
	Token    string
	// Revision is the new cluster's first revision, and everything before it counts as compacted. It must be above the source's revision.
	Revision int64
	// Drop has prefixes of keys to leave out. Their leases go too, unless a key that stays has one of them.
	Drop []string
	// DropV2 leaves out the content of the v2 store.
	DropV2 bool
	// ForDrill makes a cluster that the builtin etcd starts whichever etcd wrote the data, and that asks for no login.
	ForDrill bool
}

// Restored is the new cluster.
type Restored struct {
	Member   world.MemberID
	Cluster  world.ClusterID
	Revision int64
	// Size is that of its database, as etcd counts it against the quota.
	Size int64
}

// A new cluster's log is one entry, which adds its member, and a snapshot of that.
const (
	foundingIndex uint64 = 1
	foundingTerm  uint64 = 1
)

// Restore makes <dataDir>/member, which must not exist, from a database or a snapshot file. It
// appears whole or not at all. The new database has no history, no free pages and no alarms.
func Restore(ctx context.Context, dbPath, dataDir string, f Founding, progress func(string)) (Restored, error) {
	cluster, err := f.cluster()
	if err != nil {
		return Restored{}, fmt.Errorf("cannot found a cluster: %w", err)
	}
	member := filepath.Join(dataDir, "member")
	if _, err := os.Lstat(member); err == nil {
		return Restored{}, fmt.Errorf("%s exists; move that folder away, or restore into another folder", member)
	} else if !errors.Is(err, fs.ErrNotExist) {
		return Restored{}, err
	}
	m := &meter{ctx: ctx, progress: progress}
	var size int64
	err = read(m, dbPath, func(s source) error {
		if err := s.restorable(); err != nil {
			return err
		}
		if revision := s.revision(); f.Revision <= revision {
			return fmt.Errorf("the new cluster cannot start at revision %d, since %s is at %d; choose a higher revision", f.Revision, dbPath, revision)
		}
		var oldV2 []byte
		if !f.DropV2 {
			oldV2 = carriedV2(s.tx)
		}
		v2, err := foundingV2(cluster, oldV2, uint64(f.Revision))
		if err != nil {
			return err
		}
		return localfs.Publish(member, func(staged string) error {
			if err := localfs.MakeDir(filepath.Join(staged, "snap")); err != nil {
				return err
			}
			db := filepath.Join(staged, "snap", "db")
			if err := create(db, func(to *store) error { return f.fill(m, s, to, cluster) }); err != nil {
				return err
			}
			if err := readChecked(db, 0, func(made source) error { size = made.tx.Size(); return nil }); err != nil {
				return err
			}
			return errs.Join(writeLog(staged, cluster, v2), localfs.Sync(filepath.Join(staged, "snap")))
		})
	})
	if err != nil {
		return Restored{}, localfs.IfFull(err)
	}
	return Restored{Member: world.MemberID(cluster.Members()[0].ID), Cluster: world.ClusterID(cluster.ID()), Revision: f.Revision, Size: size}, nil
}

func (f Founding) cluster() (*membership.RaftCluster, error) {
	switch {
	case f.Name == "" || f.Token == "":
		return nil, errors.New("the new cluster needs a member's name and a token")
	case slices.Contains(f.Drop, ""):
		return nil, errors.New("the empty prefix would leave out every key")
	}
	urls, err := types.NewURLs(f.PeerURLs)
	if err != nil {
		return nil, fmt.Errorf("the peer URLs of %s: %w", f.Name, err)
	}
	return membership.NewClusterFromURLsMap(quiet, f.Token, types.URLsMap{f.Name: urls})
}

// fill copies the newest record of each key, which is all that a compaction at f.Revision would keep.
func (f Founding) fill(m *meter, from source, to *store, cluster *membership.RaftCluster) error {
	found, err := from.newest(m, "finding the keys")
	if err != nil {
		return err
	}
	// needed has the lease of every key. Its value is false for a lease that only dropped keys have.
	needed := map[int64]bool{}
	err = from.copyTo(m, to, func(r record) bool {
		if !found.has(r) {
			return false
		}
		stays := !slices.ContainsFunc(f.Drop, func(prefix string) bool { return bytes.HasPrefix(r.key, []byte(prefix)) })
		needed[r.lease] = needed[r.lease] || stays
		return stays
	})
	if err != nil {
		return err
	}
	for lease, stays := range needed {
		if !stays {
			to.UnsafeDelete(schema.Lease, binary.BigEndian.AppendUint64(nil, uint64(lease)))
		}
	}
	mvcc.UnsafeSetScheduledCompact(to, f.Revision)
	mvcc.UnsafeSetFinishedCompact(to, f.Revision)

	to.carryV2(nil)
	// Alarms name members that are gone. etcd raises NOSPACE again if the data is still over its quota.
	to.empty(schema.Alarm)
	// An unfinished downgrade would make the cluster refuse the members that are to join.
	to.UnsafeDelete(schema.Cluster, schema.ClusterDowngradeKeyName)
	to.empty(schema.Members)
	to.empty(schema.MembersRemoved)
	schema.NewMembershipBackend(quiet, to).MustSaveMemberToBackend(cluster.Members()[0])
	to.setNumber(schema.MetaConsistentIndexKeyName, foundingIndex)
	if f.ForDrill {
		to.UnsafeDelete(schema.Auth, schema.AuthEnabledKeyName)
		to.UnsafeDelete(schema.Cluster, schema.ClusterClusterVersionKeyName)
	}
	// These two keys are how later versions recognise the storage of 3.5.
	if f.ForDrill || get(to.tx, schema.Meta, schema.MetaTermKeyName) != nil || minor(clusterVersion(to.tx)) >= 5 {
		to.setNumber(schema.MetaTermKeyName, foundingTerm)
		schema.MustUnsafeSaveConfStateToBackend(quiet, to, votersOf(cluster))
	}
	return nil
}

func votersOf(cluster *membership.RaftCluster) *raftpb.ConfState {
	return &raftpb.ConfState{Voters: []uint64{uint64(cluster.Members()[0].ID)}, AutoLeave: new(false)}
}

// writeLog writes the log and the raft snapshot. The snapshot makes a member that joins fetch the database.
func writeLog(folder string, cluster *membership.RaftCluster, v2 []byte) (err error) {
	member := cluster.Members()[0]
	id, index, term := new(uint64(member.ID)), new(foundingIndex), new(foundingTerm)
	identity, err := proto.Marshal(&etcdserverpb.Metadata{NodeID: id, ClusterID: new(uint64(cluster.ID()))})
	if err != nil {
		return err
	}
	described, err := json.Marshal(member)
	if err != nil {
		return err
	}
	change, err := proto.Marshal(&raftpb.ConfChange{Type: raftpb.ConfChangeAddNode.Enum(), NodeId: id, Context: described})
	if err != nil {
		return err
	}
	log, err := wal.Create(quiet, filepath.Join(folder, "wal"), identity)
	if err != nil {
		return err
	}
	defer func() { err = errs.Join(err, log.Close()) }()
	entry := &raftpb.Entry{Type: raftpb.EntryConfChange.Enum(), Term: term, Index: index, Data: change}
	if err := log.Save(&raftpb.HardState{Term: term, Vote: id, Commit: index}, []*raftpb.Entry{entry}); err != nil {
		return err
	}
	snapshot := &raftpb.Snapshot{
		Data:     v2,
		Metadata: &raftpb.SnapshotMetadata{Index: index, Term: term, ConfState: votersOf(cluster)},
	}
	if err := snap.New(quiet, filepath.Join(folder, "snap")).SaveSnap(snapshot); err != nil {
		return err
	}
	return log.SaveSnapshot(&walpb.Snapshot{Index: index, Term: term, ConfState: votersOf(cluster)})
}
