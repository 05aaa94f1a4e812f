package execute

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/quorate/quorate/reconciler/internal/etcd"
	"github.com/quorate/quorate/reconciler/internal/memory"
	"github.com/quorate/quorate/reconciler/internal/world"
)

const (
	catchUpTimeout = 2 * time.Second
	catchUpPoll    = 10 * time.Millisecond
)

// passing are the refusals that end by themselves, or that mean that an earlier
// attempt went through. A member's ID comes from its URL and the current second,
// so a quick second add can collide with the first.
var passing = []error{
	rpctypes.ErrMemberExist, rpctypes.ErrPeerURLExist, rpctypes.ErrMemberNotFound, rpctypes.ErrMemberNotLearner,
	rpctypes.ErrMemberLearnerNotReady, rpctypes.ErrMemberNotEnoughStarted, rpctypes.ErrTooManyLearners,
}

// reconfigure sends a membership change. etcd judges it by the links of the member that
// receives it, so one that was just restarted refuses what another accepts.
func (x Executor) reconfigure(ctx context.Context, served []testimony, send func(context.Context, etcd.Endpoint) error) error {
	for _, t := range served {
		err := x.request(ctx, t.URL, send)
		switch known := rpctypes.Error(err); {
		case errors.Is(known, rpctypes.ErrUnhealthy):
		case slices.ContainsFunc(passing, func(p error) bool { return errors.Is(known, p) }):
			return notYet(etcd.Explain(err))
		default:
			return fromEtcd(t.URL, err)
		}
	}
	return notYet("etcd accepts a change only once its members have been connected for 5 s")
}

func (x Executor) add(ctx context.Context, step world.Step) error {
	served, err := x.prove(ctx, step)
	if err != nil {
		return err
	}
	return x.reconfigure(ctx, served, func(ctx context.Context, e etcd.Endpoint) error {
		_, err := e.Cluster.MemberAdd(ctx, &pb.MemberAddRequest{PeerURLs: step.PeerURLs, IsLearner: true})
		return err
	})
}

func (x Executor) update(ctx context.Context, step world.Step) error {
	served, err := x.prove(ctx, step)
	if err != nil {
		return err
	}
	return x.reconfigure(ctx, served, func(ctx context.Context, e etcd.Endpoint) error {
		_, err := e.Cluster.MemberUpdate(ctx, &pb.MemberUpdateRequest{ID: uint64(step.Member), PeerURLs: step.PeerURLs})
		return err
	})
}

func (x Executor) remove(ctx context.Context, step world.Step) error {
	served, err := x.proveWithoutTarget(ctx, step)
	if err != nil {
		return err
	}
	return x.reconfigure(ctx, served, func(ctx context.Context, e etcd.Endpoint) error {
		_, err := e.Cluster.MemberRemove(ctx, &pb.MemberRemoveRequest{ID: uint64(step.Member)})
		return err
	})
}

func (x Executor) promote(ctx context.Context, step world.Step) error {
	served, err := x.prove(ctx, step)
	if err != nil {
		return err
	}
	// Only the leader knows how far the learner is, and a follower would have to forward the request.
	if i := slices.IndexFunc(served, func(t testimony) bool { return t.ID == t.leader }); i > 0 {
		served[0], served[i] = served[i], served[0]
	}
	if err := x.learnerFollows(ctx, served[0].URL, step); err != nil {
		return err
	}
	return x.reconfigure(ctx, served, func(ctx context.Context, e etcd.Endpoint) error {
		_, err := e.Cluster.MemberPromote(ctx, &pb.MemberPromoteRequest{ID: uint64(step.Member)})
		return err
	})
}

// learnerFollows commits an entry that changes nothing, and waits for the learner to apply it.
// etcd's own check passes a learner that is a tenth of the log behind, or cut off, or dead.
func (x Executor) learnerFollows(ctx context.Context, voterURL string, step world.Step) error {
	var committed uint64
	err := x.request(ctx, voterURL, func(ctx context.Context, e etcd.Endpoint) error {
		if _, err := e.KV.DeleteRange(ctx, &pb.DeleteRangeRequest{Key: []byte(memory.NoKey)}); err != nil {
			return err
		}
		status, err := e.Status(ctx)
		committed = status.GetRaftIndex()
		return err
	})
	if err != nil {
		return fromEtcd(voterURL, err)
	}
	deadline := time.Now().Add(catchUpTimeout)
	return fromEtcd(step.Proof.Target, x.request(ctx, step.Proof.Target, func(ctx context.Context, e etcd.Endpoint) error {
		for ; ; time.Sleep(catchUpPoll) {
			status, err := e.Status(ctx)
			if err != nil {
				return err
			}
			if err := answeredBy(status.GetHeader(), step.Cluster, step.Member); err != nil || status.RaftAppliedIndex >= committed {
				return err
			}
			if time.Now().After(deadline) {
				return notYet(fmt.Sprintf("the learner has applied entry %d of %d", status.RaftAppliedIndex, committed))
			}
		}
	}))
}
