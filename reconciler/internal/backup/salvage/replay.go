package salvage

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/client/pkg/v3/types"
	"go.etcd.io/etcd/server/v3/auth"
	"go.etcd.io/etcd/server/v3/etcdserver/api/membership"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3alarm"
	"go.etcd.io/etcd/server/v3/etcdserver/apply"
	etcdversion "go.etcd.io/etcd/server/v3/etcdserver/version"
	"go.etcd.io/etcd/server/v3/lease"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"go.etcd.io/raft/v3/raftpb"
	"golang.org/x/crypto/bcrypt"
	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/reconciler/internal/world"
)

// minLeaseTTL is what etcd raises a shorter lease to, in seconds, with its default election timeout.
const minLeaseTTL = 2

// replayer applies entries with the code that a server applies them with.
type replayer struct {
	to      *store
	applier apply.UberApplier
	users   auth.AuthStore
	lessor  lease.Lessor
	rules   accessRules
	folder  string
	denied  int
}

// replay applies the base's log to a copy of the base's database.
func replay(m *meter, to *store, b base, rules accessRules) (Flat, error) {
	cluster := membership.NewCluster(quiet)
	// A lessor that is never promoted lets no lease expire.
	lessor := lease.NewLessor(quiet, to, cluster, lease.LessorConfig{MinLeaseTTL: minLeaseTTL})
	defer lessor.Stop()
	keys, err := openKeys(m, to, lessor)
	defer func() { _ = keys.Close() }()
	if err != nil {
		return Flat{}, err
	}
	tokens, err := auth.NewTokenProvider(quiet, "", nil, 0)
	if err != nil {
		return Flat{}, err
	}
	users := auth.NewAuthStore(quiet, schema.NewAuthBackend(quiet, to), tokens, bcrypt.DefaultCost)
	alarms, err := v3alarm.NewAlarmStore(quiet, schema.NewAlarmBackend(quiet, to))
	if err != nil {
		return Flat{}, damaged(b.path, err)
	}
	r := replayer{to: to, users: users, lessor: lessor, rules: rules, folder: b.log.folder(), applier: apply.NewUberApplier(apply.ApplierOptions{
		Logger: quiet, KV: keys, AlarmStore: alarms, AuthStore: users, Lessor: lessor, Cluster: cluster, Backend: to, RaftStatus: noRaft{},
		// A write over the quota takes effect all the same. Only the alarm, which is in the log, stops later ones.
		QuotaBackendBytesCfg: -1, WarningApplyDuration: time.Hour,
	})}

	var flat Flat
	err = b.log.each(b.start.index, b.end.index, func(entry *raftpb.Entry) error {
		if err := m.atEntry("replaying the log", int64(flat.Applied), int64(b.end.index-b.start.index)); err != nil {
			return err
		}
		flat.Applied++
		if entry.GetIndex() > b.log.commit {
			flat.Uncommitted++
		}
		to.settle()
		return r.apply(entry)
	})
	if err != nil {
		return Flat{}, err
	}
	to.setNumber(schema.MetaConsistentIndexKeyName, b.end.index)
	if get(to.tx, schema.Meta, schema.MetaTermKeyName) != nil {
		to.setNumber(schema.MetaTermKeyName, b.end.term)
	}
	flat.Revision, flat.Version, flat.Denied = keys.Rev(), clusterVersion(to.tx), r.denied
	for _, alarm := range alarms.Get(etcdserverpb.AlarmType_CORRUPT) {
		flat.Corrupt = append(flat.Corrupt, world.MemberID(alarm.GetMemberID()))
	}
	return flat, nil
}

func (r *replayer) apply(entry *raftpb.Entry) error {
	if entry.GetType() != raftpb.EntryNormal || len(entry.GetData()) == 0 {
		return nil
	}
	if v2, ok := parseV2(entry.GetData()); ok {
		// This is how 3.4 and 3.5 set the cluster's version. replayV2 has the other requests.
		if v2.path == membership.StoreClusterVersionKey() {
			return r.setVersion(v2.value)
		}
		return nil
	}
	var request etcdserverpb.InternalRaftRequest
	if err := proto.Unmarshal(entry.GetData(), &request); err != nil {
		return damaged(r.folder, fmt.Sprintf("entry %d: %v", entry.GetIndex(), err))
	}
	switch {
	case request.ClusterVersionSet != nil:
		return r.setVersion(request.ClusterVersionSet.GetVer())
	case request.DowngradeInfoSet != nil:
		r.setDowngrade(request.DowngradeInfoSet.GetEnabled(), request.DowngradeInfoSet.GetVer())
		return nil
	case request.ClusterMemberAttrSet != nil, request.Authenticate != nil, request.Range != nil:
		// These requests change nothing that a new cluster keeps.
		return nil
	case request.Txn != nil && minor(clusterVersion(r.to.tx)) < 7:
		// Before 3.7, only the member that received a transaction runs its reads. The other members, and a member that
		// restarts, skip the reads. They therefore carry out the writes even if a read would have failed.
		isRead := func(op *etcdserverpb.RequestOp) bool { return op.GetRequestRange() != nil }
		request.Txn.Success, request.Txn.Failure = slices.DeleteFunc(request.Txn.Success, isRead), slices.DeleteFunc(request.Txn.Failure, isRead)
	}
	r.rules.admit(&request, r.users, r.lessor)
	// A request that fails here failed on every member, and its client was told so.
	result := r.applier.Apply(&apply.InternalRaftRequestWrapper{InternalRaftRequest: &request, SkipRangeExecution: true}, membership.ApplyBoth)
	if request.Txn != nil && errors.Is(result.Err, auth.ErrPermissionDenied) {
		r.denied++
	}
	return nil
}

// setVersion stands in for the applier, which would also switch this process's own etcd packages to that version.
func (r *replayer) setVersion(version string) error {
	r.to.UnsafePut(schema.Cluster, schema.ClusterClusterVersionKeyName, []byte(version))
	return known(r.folder, version)
}

func (r *replayer) setDowngrade(enabled bool, target string) {
	info := etcdversion.DowngradeInfo{Enabled: enabled}
	if enabled {
		info.TargetVersion = target
	}
	schema.NewMembershipBackend(quiet, r.to).MustSaveDowngradeToBackend(&info)
}

// noRaft fills the headers of responses that nobody reads.
type noRaft struct{}

func (noRaft) MemberID() types.ID     { return 0 }
func (noRaft) Leader() types.ID       { return 0 }
func (noRaft) CommittedIndex() uint64 { return 0 }
func (noRaft) AppliedIndex() uint64   { return 0 }
func (noRaft) Term() uint64           { return 0 }
