package observe

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/quorate/quorate/reconciler/internal/etcd"
	"github.com/quorate/quorate/reconciler/internal/state/memory"
	"github.com/quorate/quorate/reconciler/internal/timing"
	"github.com/quorate/quorate/reconciler/internal/world"
)

const readRetry = 50 * time.Millisecond

// askClient asks one member who it is, and has it prove that it is part of a quorum.
func askClient(ctx context.Context, client *etcd.Client, url string) world.ClientAnswer {
	answer := world.ClientAnswer{URL: url}
	err := client.With(url, func(e etcd.Endpoint) error {
		status, err := e.Status(ctx)
		if err != nil {
			return err
		}
		if describe(status, &answer); status.IsLearner {
			answer.NotServing = "it is a learner"
			return nil
		}
		// The read hangs without a quorum, and the list is then all that is known of the membership.
		listed := listMembers(ctx, e)
		read, err := readMarker(ctx, e)
		if unlisted := listed(&answer); unlisted != nil {
			return unlisted
		}
		if err == nil {
			// Only what the member says after the read is known to be current.
			listed = listMembers(ctx, e)
			if status, err = e.Status(ctx); err == nil {
				describe(status, &answer)
			}
			err = cmp.Or(err, listed(&answer))
		}
		if err != nil && !etcd.Transient(err) {
			answer.Refusal = client.Refusal(ctx, url, err)
		}
		switch {
		case answer.Refusal != nil:
			answer.NotServing = answer.Refusal.Detail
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
	if err == nil {
		return answer
	}
	if refusal := client.Refusal(ctx, url, err); refusal != nil {
		return world.ClientAnswer{URL: url, Silent: refusal.Detail, Present: true, Refusal: refusal}
	}
	return world.ClientAnswer{URL: url, Silent: etcd.Explain(err), Present: errors.Is(err, etcd.ErrNoLogin)}
}

// refusePlain is for an http URL that a member advertises while the files ask for TLS. Nothing is sent there but a
// request for its status, without a login, to learn whether it is alive.
func refusePlain(ctx context.Context, url string) world.ClientAnswer {
	err := new(etcd.Client).With(url, func(e etcd.Endpoint) error {
		_, err := e.Status(ctx)
		return err
	})
	if err != nil && etcd.Transient(err) {
		return world.ClientAnswer{URL: url, Silent: etcd.Explain(err)}
	}
	refusal := &world.Refusal{Code: world.TLSMismatch, Detail: "the URL is plain http, which the files do not allow for this member"}
	return world.ClientAnswer{URL: url, Silent: refusal.Detail, Present: true, Refusal: refusal}
}

// listMembers asks for the member list beside the caller's next request, which saves a round trip. The function that it returns waits for the list.
func listMembers(ctx context.Context, e etcd.Endpoint) func(*world.ClientAnswer) error {
	var members []world.Member
	var asking errgroup.Group
	asking.Go(func() (err error) {
		members, err = e.Members(ctx)
		return err
	})
	return func(answer *world.ClientAnswer) error {
		err := asking.Wait()
		answer.Members = members
		return err
	}
}

func describe(status *pb.StatusResponse, answer *world.ClientAnswer) {
	answer.Member, answer.Cluster = world.MemberID(status.GetHeader().GetMemberId()), world.ClusterID(status.GetHeader().GetClusterId())
	answer.Leader, answer.Version, answer.Applied = world.MemberID(status.Leader), status.Version, status.RaftAppliedIndex
	answer.DBSize, answer.DBInUse, answer.Quota = status.DbSize, status.DbSizeInUse, status.DbSizeQuota
	answer.Storage, answer.Downgrade = status.StorageVersion, ""
	if downgrade := status.GetDowngradeInfo(); downgrade.GetEnabled() {
		answer.Downgrade = downgrade.GetTargetVersion()
	}
	answer.Alarms = alarms(status.Errors)
}

var alarmText = regexp.MustCompile(`(?:memberID:\s*(\d+)\s+)?alarm:\s*(\w+)`)

// alarms picks the alarms out of a status, which also lists a missing leader.
func alarms(errs []string) []string {
	var found []string
	for _, text := range errs {
		match := alarmText.FindStringSubmatch(text)
		if match == nil {
			continue
		}
		if id, err := strconv.ParseUint(match[1], 10, 64); err == nil {
			match[2] += fmt.Sprintf(" on member %s", world.MemberID(id))
		}
		found = append(found, match[2])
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
		if !timing.Sleep(ctx, readRetry) {
			return nil, err
		}
	}
}

func askPeer(ctx context.Context, client *etcd.Client, url string) world.PeerAnswer {
	cluster, members, err := client.AskPeer(ctx, url)
	if err != nil {
		if refusal := client.Refusal(ctx, url, err); refusal != nil {
			return world.PeerAnswer{URL: url, Silent: refusal.Detail, Present: client.Certificates != nil && !refusal.WrongScheme}
		}
		return world.PeerAnswer{URL: url, Silent: etcd.Explain(err), Stranger: errors.Is(err, etcd.ErrNoPeer)}
	}
	return world.PeerAnswer{URL: url, Cluster: cluster, Members: members}
}
