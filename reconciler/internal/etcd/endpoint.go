// Package etcd talks to one member at a time.
//
// It uses etcd's gRPC API without the official client, whose balancing and
// retries would hide which member answered, and whether a request was sent twice.
package etcd

import (
	"context"
	"errors"
	"regexp"
	"slices"
	"strings"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/quorate/quorate/reconciler/internal/world"
)

// Endpoint is a connection to the client port of one member.
type Endpoint struct {
	KV          pb.KVClient
	Cluster     pb.ClusterClient
	Lease       pb.LeaseClient
	Watch       pb.WatchClient
	Maintenance pb.MaintenanceClient
}

// Status asks the member about itself. It answers without a quorum.
func (e Endpoint) Status(ctx context.Context) (*pb.StatusResponse, error) {
	return e.Maintenance.Status(ctx, &pb.StatusRequest{})
}

// Members returns the membership as this member has applied it. etcd 3.4 cannot
// list linearizably, so the answer is current only after a linearizable read.
func (e Endpoint) Members(ctx context.Context) ([]world.Member, error) {
	list, err := e.Cluster.MemberList(ctx, &pb.MemberListRequest{})
	if err != nil {
		return nil, err
	}
	members := make([]world.Member, len(list.Members))
	for i, x := range list.Members {
		members[i] = world.Member{
			ID: world.MemberID(x.ID), Name: x.Name, Learner: x.IsLearner,
			PeerURLs: canonical(x.PeerURLs), ClientURLs: canonical(x.ClientURLs),
		}
	}
	return members, nil
}

// canonical spells URLs as the schema does, so that equal addresses compare equal.
func canonical(urls []string) []string {
	var out []string
	for _, u := range urls {
		out = append(out, strings.TrimSuffix(strings.ToLower(u), "/"))
	}
	slices.Sort(out)
	return out
}

// Transient reports whether a request failed for a reason that says nothing
// against it. Such a request may also have taken effect.
func Transient(err error) bool {
	code := status.Code(err)
	return code == codes.Unavailable || code == codes.DeadlineExceeded || code == codes.Canceled ||
		errors.Is(err, context.DeadlineExceeded) || errors.Is(err, ErrNoLogin) ||
		// Older servers pass these on without a code.
		code == codes.Unknown && transientText.MatchString(err.Error())
}

var (
	transientText = regexp.MustCompile(`timed out|deadline exceeded|server stopped|leader changed|no leader|proposal dropped`)
	dialFailure   = regexp.MustCompile(`dial tcp[^"]*: ([^:"]+)"?$`)
)

// Closed is what Explain says of a port that was reached, and on which nothing listens.
const Closed = "connection refused"

// Explain says why a request failed, without gRPC's wrapping.
func Explain(err error) string {
	if status.Code(err) == codes.DeadlineExceeded || errors.Is(err, context.DeadlineExceeded) {
		return "no answer in time"
	}
	text := err.Error()
	if match := dialFailure.FindStringSubmatch(text); match != nil {
		return match[1]
	}
	return rpcPrefix.ReplaceAllString(text, "")
}

var rpcPrefix = regexp.MustCompile(`rpc error: code = \w+ desc = `)
