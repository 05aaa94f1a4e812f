package execute

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/quorate/quorate/reconciler/internal/etcd"
	"github.com/quorate/quorate/reconciler/internal/memory"
	"github.com/quorate/quorate/reconciler/internal/snapshot"
	"github.com/quorate/quorate/reconciler/internal/world"
)

const (
	// streamSilence is how long a member may send nothing before the next one is asked.
	streamSilence = 30 * time.Second
	// tidyTime is how long a snapshot that was cut short is given to delete its file.
	tidyTime = 3 * time.Second
)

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
		return world.Snapshot{}, fmt.Errorf("%s does not answer", step.Upkeep.Dir)
	}
}

func (x Executor) saveFromAny(ctx context.Context, step world.Step) (world.Snapshot, error) {
	var causes []string
	begun := false
	for _, source := range step.Upkeep.Members {
		var saved world.Snapshot
		err := x.Etcd.With(source.URL, func(e etcd.Endpoint) error {
			status, revision, err := current(ctx, e, step.Cluster, source.ID)
			if err != nil {
				begun = begun || !IsNotYet(err) && !etcd.Transient(err)
				return err
			}
			begun = true
			saved, err = x.saveFrom(ctx, e, step.Upkeep, snapshot.Stream{Cluster: step.Cluster, Member: source.ID, Version: status.Version, Revision: revision})
			return err
		})
		if _, local := errors.AsType[*snapshot.FolderError](err); err == nil || local || ctx.Err() != nil {
			return saved, err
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

func (x Executor) saveFrom(ctx context.Context, e etcd.Endpoint, upkeep *world.Upkeep, stream snapshot.Stream) (world.Snapshot, error) {
	streaming, cancel := context.WithCancel(ctx)
	defer cancel()
	parts, err := e.Maintenance.Snapshot(streaming, &pb.SnapshotRequest{})
	if err != nil {
		return world.Snapshot{}, err
	}
	stream.Next = func() ([]byte, int64, error) {
		silence := time.AfterFunc(streamSilence, cancel)
		part, err := parts.Recv()
		if !silence.Stop() && !errors.Is(err, io.EOF) {
			err = fmt.Errorf("it sent nothing for %s", streamSilence)
		}
		return part.GetBlob(), int64(part.GetRemainingBytes()), err
	}
	return snapshot.Folder{Dir: upkeep.Dir, Name: upkeep.Name}.Save(ctx, stream, upkeep.Keep, x.tell)
}

func (x Executor) tell(progress string) {
	if x.Advance != nil {
		x.Advance(progress)
	}
}
