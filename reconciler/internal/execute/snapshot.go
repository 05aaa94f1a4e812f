package execute

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/quorate/quorate/reconciler/internal/backup/snapshot"
	"github.com/quorate/quorate/reconciler/internal/etcd"
	"github.com/quorate/quorate/reconciler/internal/state/memory"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// tidyTime is how long a snapshot that was cut short is given to delete its file.
const tidyTime = 3 * time.Second

// SaveSnapshot carries out that step. It returns when ctx ends, even if the folder is on a dead mount.
func (x Executor) SaveSnapshot(ctx context.Context, step world.Step) (world.Snapshot, error) {
	type result struct {
		saved world.Snapshot
		err   error
	}
	done := make(chan result, 1)
	go func() {
		saved, err := x.saveFromAny(ctx, step)
		done <- result{saved, err}
	}()
	select {
	case r := <-done:
		return r.saved, r.err
	case <-ctx.Done():
	}
	select {
	case r := <-done:
		return r.saved, r.err
	case <-time.After(tidyTime):
		return world.Snapshot{}, fmt.Errorf("%s does not answer", x.Archive.Dir)
	}
}

// saveFromAny takes a snapshot from the preferred voter, and then compares the voters. If another voter's data is more trustworthy, it begins again with that voter.
func (x Executor) saveFromAny(ctx context.Context, step world.Step) (world.Snapshot, error) {
	var causes []string
	request, begun := world.PayloadOf[world.SnapshotRequest](step), false
	var queue []world.Witness
	for _, a := range request.Poll.Voters {
		queue = append(queue, world.Witness{ID: a.Member, URL: a.URL})
	}
	// A voter that was passed over is asked once more if the better ones fail. A voter that is spent is not asked again.
	passedOver, spent := map[world.MemberID]bool{}, map[world.MemberID]bool{}
	for len(queue) > 0 {
		source := queue[0]
		queue, spent[source.ID] = queue[1:], true
		judge := func() (world.SnapshotSource, error) {
			ranked := world.Filter(snapshot.Compare(ctx, x.Etcd, request.Poll, source.ID, x.tell), func(s world.SnapshotSource) bool { return s.ID == source.ID || !spent[s.ID] })
			own := slices.IndexFunc(ranked, func(s world.SnapshotSource) bool { return s.ID == source.ID })
			if own == 0 || own > 0 && passedOver[source.ID] {
				return ranked[own], ctx.Err()
			}
			queue, passedOver[source.ID], spent[source.ID] = nil, true, own < 0
			for _, s := range ranked {
				queue = append(queue, s.Witness)
			}
			return world.SnapshotSource{}, errors.New("the hashes of a majority of the members did not confirm the snapshot's data")
		}
		var saved snapshot.Entry
		err := x.Etcd.With(source.URL, func(e etcd.Endpoint) error {
			status, revision, err := current(ctx, e, step.Cluster, source.ID)
			if err != nil {
				begun = begun || !IsNotYet(err) && !etcd.Transient(err)
				return err
			}
			begun = true
			saved, err = x.Archive.Folder().SaveFrom(ctx, e, snapshot.Stream{
				Cluster: step.Cluster, Judge: judge, BeforeChange: request.BeforeChange, V2Data: request.V2Data, Version: status.Version, Revision: revision,
			}, x.tell)
			return err
		})
		if err == nil {
			return saved.Snapshot, x.Archive.Settle(ctx, saved, request.Keep)
		}
		if _, local := errors.AsType[*snapshot.FolderError](err); local || ctx.Err() != nil {
			return world.Snapshot{}, err
		}
		causes = append(causes, source.URL+": "+etcd.Explain(err))
	}
	if !begun {
		return world.Snapshot{}, notYet("no member served a read (" + strings.Join(causes, "; ") + ")")
	}
	return world.Snapshot{}, errors.New(strings.Join(causes, "; "))
}

// current has the member prove, on this connection, who it is and that it has every write up to the revision returned.
func current(ctx context.Context, e etcd.Endpoint, cluster world.ClusterID, member world.MemberID) (*pb.StatusResponse, int64, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	read, err := e.KV.Range(ctx, &pb.RangeRequest{Key: []byte(memory.MarkerKey), KeysOnly: true})
	if err != nil {
		return nil, 0, err
	}
	if err := answeredBy(read.GetHeader(), cluster, member); err != nil {
		return nil, 0, err
	}
	status, err := e.Status(ctx)
	return status, read.GetHeader().GetRevision(), err
}

func (x Executor) tell(progress string) {
	if x.Advance != nil {
		x.Advance(progress)
	}
}
