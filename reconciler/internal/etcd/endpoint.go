// Package etcd talks to one member at a time.
//
// Leases, watches, transactions and the login go through etcd's client library, but over this package's own
// connections. A connection from clientv3.New would hide which member answered and whether a request was sent
// twice, and it would log in anew each time, which fails without a quorum and on a learner.
package etcd

import (
	"context"
	"errors"
	"regexp"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/quorate/quorate/reconciler/internal/world"
)

// Endpoint is a connection to the client port of one member. A request is
// sent again only after etcd has refused it for its login, and so has done nothing.
type Endpoint struct {
	KV          pb.KVClient
	Cluster     pb.ClusterClient
	Maintenance pb.MaintenanceClient
	Auth        pb.AuthClient
	// Lease allows one call of KeepAliveOnce, and Watch allows one stream. After that, make a new connection.
	Lease clientv3.Lease
	Watch pb.WatchClient

	asked  string
	routes *routes
}

// Keys wraps an Endpoint's KV, or a Recording of it, in etcd's client for keys. That client repeats no request.
func Keys(kv pb.KVClient) clientv3.KV { return clientv3.NewKVFromKVClient(kv, nil) }

// Status asks the member about itself. It answers without a quorum.
func (e Endpoint) Status(ctx context.Context) (*pb.StatusResponse, error) {
	return e.Maintenance.Status(ctx, &pb.StatusRequest{})
}

// Members returns the membership as this member has applied it. etcd 3.4 cannot
// list linearizably, so the answer is current only after a linearizable read.
func (e Endpoint) Members(ctx context.Context) ([]world.Member, error) {
	list, err := e.Cluster.MemberList(ctx, &pb.MemberListRequest{})
	return e.routes.members(list.GetMembers(), e.asked), err
}

// Transient reports whether a request failed only because the member or its quorum was not available
// in time, so that the same request may succeed later. Such a request may also have taken effect.
func Transient(err error) bool {
	code := codeOf(err)
	return code == codes.Unavailable || code == codes.DeadlineExceeded || code == codes.Canceled ||
		errors.Is(err, ErrNoLogin) || errors.Is(err, errStreamEnded) ||
		// Older servers pass these on without a code.
		code == codes.Unknown && transientText.MatchString(err.Error())
}

// codeOf returns the gRPC code of an error, also if etcd's client has turned that into an error of its own or of the context's.
func codeOf(err error) codes.Code {
	if known, ok := errors.AsType[rpctypes.EtcdError](err); ok {
		return known.Code()
	}
	if code := status.FromContextError(err).Code(); code != codes.Unknown {
		return code
	}
	return status.Code(err)
}

var (
	transientText = regexp.MustCompile(`timed out|deadline exceeded|server stopped|leader changed|no leader|proposal dropped`)
	dialTimedOut  = regexp.MustCompile(`dial tcp[^"]*: i/o timeout"?$`)
	dialFailure   = regexp.MustCompile(`dial tcp[^"]*: ([^:"]+)"?$`)
)

// Closed is what Explain returns if the host was reached, and nothing listens on the port.
const Closed = "connection refused"

// Explain says why a request failed, without gRPC's wrapping.
func Explain(err error) string {
	text := err.Error()
	if codeOf(err) == codes.DeadlineExceeded || dialTimedOut.MatchString(text) {
		return "no answer in time"
	}
	if match := dialFailure.FindStringSubmatch(text); match != nil {
		return match[1]
	}
	return rpcPrefix.ReplaceAllString(text, "")
}

var rpcPrefix = regexp.MustCompile(`rpc error: code = \w+ desc = `)
