package execute

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/quorate/quorate/reconciler/internal/etcd"
	"github.com/quorate/quorate/reconciler/internal/planner/budget"
	"github.com/quorate/quorate/reconciler/internal/state/memory"
	"github.com/quorate/quorate/reconciler/internal/world"
)

const (
	proofTimeout   = 2500 * time.Millisecond
	requestTimeout = 10 * time.Second
)

// testimony is what one witness said just now.
type testimony struct {
	world.Witness
	leader  world.MemberID
	members []world.MemberID
	// unreached are the peers that the witness has no connection to. They are asked for only if the step has a grant.
	unreached []world.MemberID
	err       error
}

// prove repeats the reads that the step's safety rests on, and returns the witnesses that served.
func (x Executor) prove(ctx context.Context, step world.Step) ([]testimony, error) {
	ctx, cancel := context.WithTimeout(ctx, proofTimeout)
	defer cancel()
	proof := step.Proof
	all := make([]testimony, len(proof.Witnesses))
	var asking sync.WaitGroup
	for i, w := range proof.Witnesses {
		all[i].Witness = w
		asking.Go(func() {
			all[i].err = x.Etcd.With(w.URL, func(e etcd.Endpoint) error { return x.testify(ctx, e, proof.Cluster, &all[i]) })
			if step.Grant != nil && all[i].err == nil {
				all[i].unreached, all[i].err = x.unreachedBy(ctx, all[i])
			}
		})
	}
	asking.Wait()

	var served []testimony
	var silent []string
	for _, t := range all {
		switch {
		case errors.Is(t.err, memory.ErrLockLost):
			return nil, notYet(t.err.Error())
		case t.err != nil:
			silent = append(silent, t.URL+": "+etcd.Explain(t.err))
		case !membershipHolds(step, t.members):
			return nil, notYet("the membership has changed since the step was planned")
		default:
			served = append(served, t)
		}
	}
	if need := max(proof.Need, 1); len(served) < need {
		return nil, notYet(fmt.Sprintf("%d of the %s that must serve a read did so (%s)", len(served), world.Count(need, "voter"), strings.Join(silent, "; ")))
	}
	if grant, gated := step.Grant.(budget.Grant); gated {
		serving := map[world.MemberID][]world.MemberID{}
		for _, t := range served {
			serving[t.ID] = t.unreached
		}
		if refusal := grant.Recheck(serving); refusal != nil {
			return nil, notYet(strings.Join(append([]string{refusal.Message}, silent...), "; "))
		}
	}
	return served, nil
}

func (x Executor) unreachedBy(ctx context.Context, t testimony) ([]world.MemberID, error) {
	switch links := x.Etcd.Links(ctx, t.URL, t.ID, t.members); {
	case links == nil:
		return nil, nil
	case links.Unknown != "":
		return nil, errors.New(links.Unknown)
	default:
		return links.Unreached, nil
	}
}

// membershipHolds reports whether the membership is still as the plan saw it. A cleanup runs beside membership changes, so it needs only that
// its data is no member's.
func membershipHolds(step world.Step, members []world.MemberID) bool {
	if step.Lane() == world.LaneCleanup && step.Grant == nil {
		return step.Host().Holds.Cluster != step.Proof.Cluster || !slices.Contains(members, step.Host().Holds.Member)
	}
	return slices.Equal(members, step.Proof.Members)
}

func (x Executor) testify(ctx context.Context, e etcd.Endpoint, cluster world.ClusterID, t *testimony) error {
	// A transaction that only reads is linearizable, and checks the lock on the way.
	read, err := etcd.Keys(e.KV).Txn(ctx).If(x.Guards...).Then(clientv3.OpGet(memory.MarkerKey)).Commit()
	if err != nil {
		return err
	}
	if err := answeredBy(read.Header, cluster, t.ID); err != nil {
		return err
	}
	if !read.Succeeded {
		return memory.ErrLockLost
	}
	members, err := e.Members(ctx)
	if err != nil {
		return err
	}
	self, err := e.Status(ctx)
	if err != nil {
		return err
	}
	t.members, t.leader = world.IDs(members), world.MemberID(self.Leader)
	return nil
}

func answeredBy(header *pb.ResponseHeader, cluster world.ClusterID, member world.MemberID) error {
	gotCluster, gotMember := world.ClusterID(header.GetClusterId()), world.MemberID(header.GetMemberId())
	if gotCluster != cluster || gotMember != member {
		return notYet(fmt.Sprintf("member %s of cluster %s answers there now", gotMember, gotCluster))
	}
	return nil
}

// proveWithoutTarget is prove for a step that takes its member away. If that member leads, it hands the leadership over first.
func (x Executor) proveWithoutTarget(ctx context.Context, step world.Step) ([]testimony, error) {
	served, err := x.prove(ctx, step)
	if err != nil || served[0].leader != step.Member || step.Downtime || step.Proof.Target == "" {
		return served, err
	}
	err = x.request(ctx, step.Proof.Target, func(ctx context.Context, e etcd.Endpoint) error {
		_, err := e.Maintenance.MoveLeader(ctx, &pb.MoveLeaderRequest{TargetID: uint64(served[0].ID)})
		return err
	})
	// etcd 3.2 cannot hand over, so its members hold an election.
	if err != nil && status.Code(err) != codes.Unimplemented {
		return nil, notYet("the member is the leader, and could not transfer the leadership: " + etcd.Explain(err))
	}
	return x.prove(ctx, step)
}

func (x Executor) request(ctx context.Context, clientURL string, send func(context.Context, etcd.Endpoint) error) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	return x.Etcd.With(clientURL, func(e etcd.Endpoint) error { return send(ctx, e) })
}
