package etcd

import (
	"context"
	"fmt"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/metadata"
)

// Follow passes on the changes that the requests ask for, each with the position of its request, until ctx ends or
// the member can no longer promise to miss none: after a compaction, or without a leader. begun is true if it ever could.
func (e Endpoint) Follow(ctx context.Context, requests []*pb.WatchCreateRequest, changed func(request int, events []*mvccpb.Event)) (begun bool, err error) {
	ctx, cancel := context.WithCancel(metadata.AppendToOutgoingContext(ctx, rpctypes.MetadataRequireLeaderKey, rpctypes.MetadataHasLeader))
	defer cancel()
	stream, err := e.Watch.Watch(ctx)
	if err != nil {
		return false, err
	}
	for _, request := range requests {
		if err := stream.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: request}}); err != nil {
			return false, err
		}
	}
	// etcd answers the requests in order.
	positions := map[int64]int{}
	for {
		response, err := stream.Recv()
		switch begun = len(positions) == len(requests); {
		case err != nil:
			return begun, err
		case response.CompactRevision != 0:
			return true, rpctypes.ErrCompacted
		case response.Canceled:
			return begun, fmt.Errorf("etcd ended the watch: %s", response.CancelReason)
		case response.Created:
			positions[response.WatchId] = len(positions)
		case len(response.Events) > 0:
			changed(positions[response.WatchId], response.Events)
		}
	}
}
