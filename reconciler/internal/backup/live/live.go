// Package live reads the keys and the history of a running cluster, for the backups.
package live

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sort"
	"strings"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/quorate/quorate/reconciler/internal/etcd"
	"github.com/quorate/quorate/reconciler/internal/state/memory"
	"github.com/quorate/quorate/reconciler/internal/world"
)

const (
	// proofTimeout is how long a member is given to show that it is part of a quorum.
	proofTimeout = 2 * time.Second
	// RequestTimeout bounds the read of one page, and a write.
	RequestTimeout = time.Minute
	// A page is meant to have pageBytes. etcd limits a page only by its number of keys.
	pageBytes           = 4 << 20
	firstPage, lastPage = 16, 4096
)

// ErrSilent means that the member has stopped answering, so that another member is worth a try.
var ErrSilent = status.Error(codes.Unavailable, "the member has stopped sending its changes")

// Cluster is the way to a cluster that has served.
type Cluster struct {
	Client *etcd.Client
	ID     world.ClusterID
	// URLs are the client URLs of the voters, the best first.
	URLs []string
}

// Member is a connection to a voter.
type Member struct {
	etcd.Endpoint
	cluster world.ClusterID
}

// Revision makes a linearizable read, which proves that the member is of the cluster and has every write up to the revision returned.
func (m Member) Revision(ctx context.Context) (int64, error) {
	ctx, cancel := context.WithTimeout(ctx, proofTimeout)
	defer cancel()
	read, err := m.KV.Range(ctx, &pb.RangeRequest{Key: []byte(memory.MarkerKey), CountOnly: true})
	if found := world.ClusterID(read.GetHeader().GetClusterId()); err == nil && found != m.cluster {
		err = fmt.Errorf("cluster %s now answers at the member's URL", found)
	}
	return read.GetHeader().GetRevision(), err
}

// Compacted reports whether the member no longer serves reads at that revision.
func (m Member) Compacted(ctx context.Context, revision int64) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, proofTimeout)
	defer cancel()
	_, err := m.KV.Range(ctx, &pb.RangeRequest{Key: []byte(memory.MarkerKey), CountOnly: true, Serializable: true, Revision: revision})
	if IsCompacted(err) {
		return true, nil
	}
	return false, err
}

// Oldest returns the oldest revision that the member serves. current is one that it serves.
func (m Member) Oldest(ctx context.Context, current int64) (oldest int64, err error) {
	oldest = 1 + int64(sort.Search(int(current-1), func(i int) bool {
		compacted, failed := m.Compacted(ctx, int64(i+1))
		err = cmp.Or(err, failed)
		return !compacted
	}))
	return oldest, err
}

// IsCompacted reports whether a request has failed because etcd has compacted its revision.
func IsCompacted(err error) bool {
	_, watch := errors.AsType[*CompactedError](err)
	return watch || errors.Is(rpctypes.Error(err), rpctypes.ErrCompacted)
}

// Any calls use with the first member that serves, and with its revision. If that member fails meanwhile, Any calls use again with the next.
func (c Cluster) Any(ctx context.Context, use func(m Member, revision int64) error) error {
	causes := []string{"no member serves"}
	for _, url := range c.URLs {
		served := false
		err := c.Client.With(url, func(e etcd.Endpoint) error {
			m := Member{e, c.ID}
			revision, err := m.Revision(ctx)
			if served = err == nil; !served {
				return err
			}
			return use(m, revision)
		})
		if ctx.Err() != nil && err != nil {
			return context.Cause(ctx)
		}
		if served && (err == nil || !etcd.Transient(err)) {
			return err
		}
		causes = append(causes, url+": "+etcd.Explain(err))
	}
	return errors.New(strings.Join(causes, "; "))
}

// EachKey visits the keys under the prefix in order, as they were at the revision. With revision 0, each page is read at the latest revision.
func (c Cluster) EachKey(ctx context.Context, prefix string, revision int64, visit func(*mvccpb.KeyValue) error) error {
	from := []byte(cmp.Or(prefix, "\x00"))
	return c.Any(ctx, func(m Member, _ int64) error {
		return EachKey(ctx, m.KV, &pb.RangeRequest{Key: from, RangeEnd: []byte(clientv3.GetPrefixRangeEnd(prefix)), Revision: revision}, func(pair *mvccpb.KeyValue) error {
			from = append(slices.Clip(pair.Key), 0)
			return visit(pair)
		})
	})
}

// EachKey visits the keys of the request's range, a page at a time. It changes the request.
func EachKey(ctx context.Context, kv pb.KVClient, request *pb.RangeRequest, visit func(*mvccpb.KeyValue) error) error {
	for request.Limit = firstPage; ; {
		reading, cancel := context.WithTimeout(ctx, RequestTimeout)
		page, err := kv.Range(reading, request)
		cancel()
		size := int64(1)
		for _, pair := range page.GetKvs() {
			size, request.Key = size+int64(len(pair.Key)+len(pair.Value)), append(slices.Clip(pair.Key), 0)
			if err := visit(pair); err != nil {
				return err
			}
		}
		if !page.GetMore() {
			return err
		}
		request.Limit = max(1, min(2*request.Limit, lastPage, request.Limit*pageBytes/size))
	}
}

// CompactedError means that a watch cannot go on, since the member has no revision before Revision any more.
type CompactedError struct{ Revision int64 }

func (e *CompactedError) Error() string {
	return fmt.Sprintf("etcd has compacted its history up to revision %d", e.Revision)
}

// Changes watches every key from the revision on, until ctx ends. next returns the responses that have events.
// A response with Fragment set is continued by the next, so that a deletion of any size takes little memory.
//
// etcd's client is not used here, because it buffers without bound for a reader that is slow.
func (m Member) Changes(ctx context.Context, revision int64) (next func() (*pb.WatchResponse, error), err error) {
	stream, err := m.Watch.Watch(clientv3.WithRequireLeader(ctx))
	if err != nil {
		return nil, err
	}
	// If the stream has broken, Recv has the cause.
	_ = stream.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{
		CreateRequest: &pb.WatchCreateRequest{Key: []byte{0}, RangeEnd: []byte{0}, StartRevision: revision, Fragment: true},
	}})
	return func() (*pb.WatchResponse, error) {
		for {
			switch response, err := stream.Recv(); {
			case errors.Is(err, io.EOF):
				return nil, ErrSilent
			case err != nil:
				return nil, err
			case response.CompactRevision != 0:
				return nil, &CompactedError{response.CompactRevision}
			case response.Canceled:
				return nil, fmt.Errorf("etcd refuses a watch of all keys (%s); Quorate's user needs etcd's root role", response.CancelReason)
			case len(response.Events) > 0:
				return response, nil
			}
		}
	}, nil
}

// IsOwn reports whether the key is one of Quorate's own, which no restore brings back.
func IsOwn(key []byte) bool { return bytes.HasPrefix(key, []byte(memory.Prefix)) }
