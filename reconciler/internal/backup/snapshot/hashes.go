package snapshot

import (
	"context"
	"errors"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/quorate/quorate/reconciler/internal/etcd"
	"github.com/quorate/quorate/reconciler/internal/state/memory"
	"github.com/quorate/quorate/reconciler/internal/timing"
	"github.com/quorate/quorate/reconciler/internal/world"
)

const (
	readTimeout = 10 * time.Second
	// hashTimeout is for a member to read its whole database from a slow disk.
	hashTimeout = 10 * time.Minute
	// hashTries is how often the members are asked while a compaction keeps coming between their answers.
	hashTries = 3
	hashPause = 500 * time.Millisecond
)

// Hashes asks the serving members to hash their keys, up to one revision that they all have.
// A member applies no writes while it hashes, so the members take turns, and the other members go on serving their clients.
func Hashes(ctx context.Context, client *etcd.Client, serving []world.ClientAnswer) []world.MemberHash {
	return hashesWithin(ctx, client, serving, hashTimeout)
}

// hashesWithin gives each member that long for its hash.
func hashesWithin(ctx context.Context, client *etcd.Client, serving []world.ClientAnswer, turn time.Duration) []world.MemberHash {
	var members []world.ClientAnswer
	for _, a := range serving {
		if !slices.ContainsFunc(members, func(b world.ClientAnswer) bool { return b.Member == a.Member }) {
			members = append(members, a)
		}
	}
	for try := 1; ; try++ {
		hashes := hashOnce(ctx, client, members, turn)
		known := slices.DeleteFunc(slices.Clone(hashes), func(h world.MemberHash) bool { return h.Unknown != "" })
		if try == hashTries || !slices.ContainsFunc(known, func(h world.MemberHash) bool {
			return h.Compacted != known[0].Compacted || h.Revision != known[0].Revision
		}) || !timing.Sleep(ctx, hashPause) {
			return hashes
		}
	}
}

func hashOnce(ctx context.Context, client *etcd.Client, members []world.ClientAnswer, turn time.Duration) []world.MemberHash {
	hashes := make([]world.MemberHash, len(members))
	each := func(atOnce int, timeout time.Duration, ask func(context.Context, etcd.Endpoint, *world.MemberHash) (*pb.ResponseHeader, error)) {
		var asking errgroup.Group
		asking.SetLimit(atOnce)
		for i, a := range members {
			if hashes[i].Member = a.Member; hashes[i].Unknown != "" {
				continue
			}
			asking.Go(func() error {
				ctx, cancel := context.WithTimeout(ctx, timeout)
				defer cancel()
				if err := client.With(a.URL, func(e etcd.Endpoint) error {
					header, err := ask(ctx, e, &hashes[i])
					if err == nil && (world.MemberID(header.GetMemberId()) != a.Member || world.ClusterID(header.GetClusterId()) != a.Cluster) {
						return errors.New("another member answers at this member's URL now")
					}
					return err
				}); err != nil {
					hashes[i] = world.MemberHash{Member: a.Member, Unknown: etcd.Explain(err)}
				}
				return nil
			})
		}
		_ = asking.Wait()
	}
	// A linearizable read waits for a member that lags.
	read := func(ctx context.Context, e etcd.Endpoint, h *world.MemberHash) (*pb.ResponseHeader, error) {
		response, err := e.KV.Range(ctx, &pb.RangeRequest{Key: []byte(memory.MarkerKey), KeysOnly: true})
		h.Revision = response.GetHeader().GetRevision()
		return response.GetHeader(), err
	}
	each(len(members), readTimeout, read)
	var reached int64
	for _, h := range hashes {
		reached = max(reached, h.Revision)
	}
	each(len(members), readTimeout, read)
	common := reached
	for i, h := range hashes {
		if h.Unknown == "" {
			hashes[i].Short, common = h.Revision < reached, min(common, h.Revision)
		}
	}
	each(1, turn, func(ctx context.Context, e etcd.Endpoint, h *world.MemberHash) (*pb.ResponseHeader, error) {
		h.Revision = common
		// For the revision of its last compaction, etcd either refuses a hash or repeats the hash that it computed back then, whatever
		// has happened to the data since. Only a request for the latest revision is sure to be computed afresh.
		var response *pb.HashKVResponse
		_, err := e.KV.Range(ctx, &pb.RangeRequest{Key: []byte(memory.MarkerKey), KeysOnly: true, Serializable: true, Revision: common - 1})
		if err == nil {
			response, err = e.Maintenance.HashKV(ctx, &pb.HashKVRequest{Revision: common})
		}
		if errors.Is(rpctypes.Error(err), rpctypes.ErrCompacted) {
			response, err = e.Maintenance.HashKV(ctx, &pb.HashKVRequest{})
			h.Revision = response.GetHeader().GetRevision()
		}
		h.Hash, h.Compacted = response.GetHash(), max(0, response.GetCompactRevision())
		return response.GetHeader(), err
	})
	return hashes
}
