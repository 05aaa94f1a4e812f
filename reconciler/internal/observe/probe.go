package observe

import (
	"context"
	"strings"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/quorate/quorate/reconciler/internal/etcd"
	"github.com/quorate/quorate/reconciler/internal/memory"
	"github.com/quorate/quorate/reconciler/internal/world"
)

const readRetry = 50 * time.Millisecond

// askClient asks one member who it is, and has it prove that it is part of a quorum.
func askClient(ctx context.Context, url string) world.ClientAnswer {
	answer := world.ClientAnswer{URL: url}
	err := etcd.With(url, func(e etcd.Endpoint) error {
		learner, err := describe(ctx, e, &answer)
		if err != nil {
			return err
		}
		if learner {
			answer.NotServing = "it is a learner"
			return nil
		}
		read, err := readMarker(ctx, e)
		if err == nil {
			// Only what the member says after the read is known to be current.
			_, err = describe(ctx, e, &answer)
		}
		switch {
		case err != nil && answer.Leader == 0:
			answer.NotServing = "it has no leader"
		case err != nil:
			answer.NotServing = etcd.Explain(err)
		default:
			answer.Serving, answer.Revision = true, read.GetHeader().GetRevision()
			if len(read.Kvs) > 0 {
				answer.Marker = memory.Marker(read.Kvs[0].Value)
			}
		}
		return nil
	})
	if err != nil {
		return world.ClientAnswer{URL: url, Silent: etcd.Explain(err)}
	}
	return answer
}

func describe(ctx context.Context, e etcd.Endpoint, answer *world.ClientAnswer) (learner bool, err error) {
	status, err := e.Status(ctx)
	if err != nil {
		return false, err
	}
	answer.Member, answer.Cluster = world.MemberID(status.GetHeader().GetMemberId()), world.ClusterID(status.GetHeader().GetClusterId())
	answer.Leader, answer.Version, answer.Applied = world.MemberID(status.Leader), status.Version, status.RaftAppliedIndex
	answer.Alarms = alarms(status.Errors)
	if !status.IsLearner {
		answer.Members, err = e.Members(ctx)
	}
	return status.IsLearner, err
}

// alarms picks the alarms out of a status, which also lists a missing leader. Their spacing differs between versions.
func alarms(errs []string) []string {
	var found []string
	for _, text := range errs {
		if strings.Contains(text, "alarm:") {
			found = append(found, strings.Join(strings.Fields(text), " "))
		}
	}
	return found
}

// readMarker reads linearizably. It outlasts an election, during which a read fails at once.
func readMarker(ctx context.Context, e etcd.Endpoint) (*pb.RangeResponse, error) {
	for {
		read, err := e.KV.Range(ctx, &pb.RangeRequest{Key: []byte(memory.MarkerKey)})
		if err == nil || !strings.Contains(err.Error(), "leader") {
			return read, err
		}
		select {
		case <-ctx.Done():
			return nil, err
		case <-time.After(readRetry):
		}
	}
}

func askPeer(ctx context.Context, url string) world.PeerAnswer {
	cluster, members, err := etcd.AskPeer(ctx, url)
	if err != nil {
		return world.PeerAnswer{URL: url, Silent: etcd.Explain(err)}
	}
	return world.PeerAnswer{URL: url, Cluster: cluster, Members: members}
}
