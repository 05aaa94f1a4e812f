package memory

import (
	"bytes"
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/quorate/quorate/reconciler/internal/world"
)

const (
	pageSize = 2000
	// maxOperations and maxBytes keep a transaction within etcd's default limits.
	maxOperations = 128
	maxBytes      = 1 << 20
)

// Mirror is etcd's copy of the memory, its lock and the watchers' keys, at one revision.
type Mirror struct {
	Board
	Revision   int64
	Generation uint64
	Records    Records
	// lock is the lock key's value, and lockRevision is 0 when there is none.
	lock         Holder
	lockRevision int64
}

// ReadMirror reads it linearizably. It fails with ErrNewer for a format that this release does not know.
func ReadMirror(ctx context.Context, kv pb.KVClient) (*Mirror, error) {
	m := &Mirror{Records: Records{}}
	request := &pb.RangeRequest{Key: []byte(prefix), RangeEnd: []byte(prefixEnd), Limit: pageSize}
	for more := true; more; {
		page, err := kv.Range(ctx, request)
		if err != nil {
			return nil, err
		}
		if request.Revision == 0 {
			m.Revision = page.GetHeader().GetRevision()
			request.Revision = m.Revision
		}
		for _, pair := range page.Kvs {
			switch key := string(pair.Key); {
			case key == generationKey:
				// A damaged generation counts as the oldest.
				if generation, err := strconv.ParseUint(string(pair.Value), 10, 63); err == nil {
					m.Generation = generation
				}
			case key == lockKey:
				m.lock, m.lockRevision = holderIn(pair.Value), pair.ModRevision
			case isRecord(key):
				m.Records[key] = pair.Value
			case strings.HasPrefix(key, boardPrefix):
				if err := m.add(pair); err != nil {
					return nil, err
				}
			}
			request.Key = slices.Concat(pair.Key, []byte{0})
		}
		more = page.More && len(page.Kvs) > 0
	}
	if err := checkVersion("the key "+MarkerKey+" in etcd", m.Records[MarkerKey]); errors.Is(err, ErrNewer) {
		return nil, err
	}
	return m, nil
}

// Marker is the identity that the mirror is of, or nil.
func (m *Mirror) Marker() *world.Identity { return Marker(m.Records[MarkerKey]) }

// Newer returns the newer of the local memory and the mirror, which is that of the given cluster.
func (m *Mirror) Newer(local world.Memory, cluster world.ClusterID) (world.Memory, error) {
	marker := m.Marker()
	// A cluster restored from a snapshot carries the memory of its source, whose hosts may still be in use.
	if marker == nil || marker.ID != cluster {
		return local, nil
	}
	// What is remembered of a cluster that has been recovered is of another history. A mirror has a generation once it is whole.
	if marker.Succeeds(local.Cluster, cluster) && m.Generation > 0 {
		memory, err := m.Records.memory()
		memory.Generation = m.Generation
		return memory, err
	}
	if ours := local.Cluster; ours != nil {
		newer := m.Generation > local.Generation && marker.UID == ours.UID
		// A stopped cluster that was accepted with no memory at all is known by nothing but its ID.
		bare := ours.UID == "" && len(ours.Predecessors) == 0 && len(local.Sites) == 0 && marker.Name == ours.Name
		if marker.ID != ours.ID || !newer && !bare {
			return local, nil
		}
	}
	memory, err := m.Records.memory()
	if err != nil {
		return world.Memory{}, err
	}
	memory.Generation, memory.Marks, memory.Recovery = max(m.Generation, local.Generation), local.Marks, local.Recovery
	if local.Operation.Is(world.Recovering) {
		memory.Operation = local.Operation
	}
	return memory, nil
}

// Holds reports whether the mirror is up to date.
func (m *Mirror) Holds(records Records, generation uint64) bool {
	return m.Generation == generation && m.Records.Equal(records)
}

// Write brings etcd from this mirror to the given records. The marker goes
// first and the generation last, so that a mirror cut short never counts as newer.
func (m *Mirror) Write(ctx context.Context, kv pb.KVClient, records Records, generation uint64, guards []*pb.Compare) error {
	var operations []*pb.RequestOp
	// The marker sorts before every other record.
	for _, key := range slices.Sorted(maps.Keys(records)) {
		if !bytes.Equal(m.Records[key], records[key]) {
			operations = append(operations, putOperation(key, records[key], 0))
		}
	}
	for key := range m.Records {
		if _, kept := records[key]; !kept {
			operations = append(operations, deleteOperation(key))
		}
	}
	operations = append(operations, putOperation(generationKey, strconv.AppendUint(nil, generation, 10), 0))

	for len(operations) > 0 {
		n, size := 0, 0
		for ; n < min(len(operations), maxOperations) && size < maxBytes; n++ {
			size += len(operations[n].GetRequestPut().GetValue())
		}
		response, err := kv.Txn(ctx, &pb.TxnRequest{Compare: guards, Success: operations[:n]})
		if err != nil {
			return err
		}
		if !response.Succeeded {
			return ErrLockLost
		}
		operations = operations[n:]
	}
	return nil
}

func putOperation(key string, value []byte, lease int64) *pb.RequestOp {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestPut{RequestPut: &pb.PutRequest{Key: []byte(key), Value: value, Lease: lease}}}
}

func deleteOperation(key string) *pb.RequestOp {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestDeleteRange{RequestDeleteRange: &pb.DeleteRangeRequest{Key: []byte(key)}}}
}
