package snapshot

import (
	"context"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"

	"github.com/quorate/quorate/reconciler/internal/etcd"
	"github.com/quorate/quorate/reconciler/internal/testing/etcdtest"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// hasher stands for a member, since a real member with a small database has its hash too soon for an overlap to show.
type hasher struct {
	pb.UnimplementedKVServer
	pb.UnimplementedMaintenanceServer
	id         uint64
	hashing    *sync.Mutex
	overlapped *atomic.Bool
}

func (h *hasher) header() *pb.ResponseHeader {
	return &pb.ResponseHeader{ClusterId: 9, MemberId: h.id, Revision: 5}
}

func (h *hasher) Range(context.Context, *pb.RangeRequest) (*pb.RangeResponse, error) {
	return &pb.RangeResponse{Header: h.header()}, nil
}

func (h *hasher) HashKV(context.Context, *pb.HashKVRequest) (*pb.HashKVResponse, error) {
	if h.hashing.TryLock() {
		defer h.hashing.Unlock()
		<-time.After(100 * time.Millisecond)
	} else {
		h.overlapped.Store(true)
	}
	return &pb.HashKVResponse{Header: h.header(), Hash: 7}, nil
}

func TestMembersHashInTurn(t *testing.T) {
	t.Parallel()
	var (
		hashing    sync.Mutex
		overlapped atomic.Bool
		serving    []world.ClientAnswer
	)
	for id := uint64(1); id <= 3; id++ {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		etcdtest.Must(t, err)
		server, member := grpc.NewServer(), &hasher{id: id, hashing: &hashing, overlapped: &overlapped}
		pb.RegisterKVServer(server, member)
		pb.RegisterMaintenanceServer(server, member)
		go func() { _ = server.Serve(listener) }()
		t.Cleanup(server.Stop)
		serving = append(serving, world.ClientAnswer{URL: "http://" + listener.Addr().String(), Member: world.MemberID(id), Cluster: 9})
	}
	hashes := Hashes(t.Context(), &etcd.Client{}, serving)
	if len(hashes) != 3 || slices.ContainsFunc(hashes, func(h world.MemberHash) bool { return h.Hash != 7 }) || overlapped.Load() {
		t.Fatalf("got %+v, and two members hashed at once: %t", hashes, overlapped.Load())
	}
}
