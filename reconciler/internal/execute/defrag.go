package execute

import (
	"context"
	"fmt"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/quorate/quorate/reconciler/internal/backup/snapshot"
	"github.com/quorate/quorate/reconciler/internal/errs"
	"github.com/quorate/quorate/reconciler/internal/etcd"
	"github.com/quorate/quorate/reconciler/internal/timing"
	"github.com/quorate/quorate/reconciler/internal/world"
)

const (
	defragPoll = 200 * time.Millisecond
	// defragReturn is how long a member has to serve again, once it has answered.
	defragReturn = time.Minute
)

// defragment returns once the member serves again. The record comes first, for the run that follows a kill.
func (x Executor) defragment(ctx context.Context, step world.Step) error {
	if _, err := x.proveWithoutTarget(ctx, step); err != nil {
		return err
	}
	defragmentation := world.PayloadOf[world.Defragmentation](step)
	target := defragmentation.Member
	return x.Etcd.With(target.URL, func(e etcd.Endpoint) error {
		before, _, err := current(ctx, e, step.Cluster, target.ID)
		if err != nil {
			return fromEtcd(target.URL, err)
		}
		if world.MemberID(before.Leader) == target.ID && !step.Downtime {
			return notYet("it still leads")
		}
		defrag := world.Defrag{Began: time.Now().UTC()}
		record := func() error {
			return snapshot.RecordDefrag(defragmentation.StateDir, step.Proof.Members, target.ID, defrag)
		}
		if err := record(); err != nil {
			return err
		}
		asked := x.awaitDefragment(ctx, e, before.DbSizeInUse)
		if asked != nil && !etcd.Transient(asked) {
			defrag.Ended = time.Now().UTC()
			return errs.Join(fromEtcd(target.URL, asked), record())
		}
		after, err := x.awaitServing(ctx, step.Cluster, target)
		switch {
		case err != nil:
			return fmt.Errorf("the member has not served since it was asked to defragment: %s", etcd.Explain(err))
		case asked != nil && after.DbSize >= before.DbSize:
			// A defragmentation that has failed is not asked for again, since it may be what took the member down.
			return fmt.Errorf("%s gave no answer (%s), and its database is no smaller", target.URL, etcd.Explain(asked))
		}
		defrag.Ended, defrag.Left = time.Now().UTC(), max(0, after.DbSize-after.DbSizeInUse)
		return record()
	})
}

// awaitDefragment keeps the step alive meanwhile, since etcd tells nothing until it is done.
func (x Executor) awaitDefragment(ctx context.Context, e etcd.Endpoint, inUse int64) error {
	ctx, cancel := context.WithTimeout(ctx, world.DefragLimit)
	defer cancel()
	done := make(chan error, 1)
	go func() {
		_, err := e.Maintenance.Defragment(ctx, &pb.DefragmentRequest{})
		done <- err
	}()
	for ticks := time.Tick(time.Second); ; {
		x.tell(fmt.Sprintf("for etcd to rewrite %s; the member serves nothing meanwhile", world.Bytes(inUse)))
		select {
		case err := <-done:
			return err
		case <-ticks:
		}
	}
}

func (x Executor) awaitServing(ctx context.Context, cluster world.ClusterID, target world.Witness) (status *pb.StatusResponse, err error) {
	x.tell("for the member to serve again")
	ctx, cancel := context.WithTimeout(ctx, defragReturn)
	defer cancel()
	for {
		err = x.Etcd.With(target.URL, func(e etcd.Endpoint) (err error) {
			status, _, err = current(ctx, e, cluster, target.ID)
			return err
		})
		if err == nil {
			return status, nil
		}
		if !timing.Sleep(ctx, defragPoll) {
			return nil, err
		}
	}
}
