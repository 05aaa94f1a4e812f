package memory

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/gofrs/flock"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/quorate/quorate/reconciler/internal/host"
	"github.com/quorate/quorate/reconciler/internal/world"
)

const (
	controlFile = "control.json"
	// controlPatience is how long a writer waits for another, which holds the lock for one write.
	controlPatience = 5 * time.Second
	swapAttempts    = 5
)

type storedControl struct {
	versioned
	world.Control
}

// LoadControl returns the folder's copy, as that of the named cluster. A
// file that cannot be read may have been a pause, and so counts as one.
func (f Folder) LoadControl(cluster string) (world.Control, error) {
	var stored storedControl
	path := f.file(controlFile)
	err := read(path, &stored, "It counts as a pause")
	if errors.Is(err, ErrNewer) {
		return world.Control{}, err
	}
	if info, missing := os.Lstat(path); err != nil && missing == nil {
		stored.Control = world.Control{Pause: world.Hold{On: true, At: info.ModTime().UTC(), Command: "pause", By: "Quorate", Reason: err.Error()}}
	}
	stored.Cluster = cluster
	return stored.Control, nil
}

// MergeControl adds what is later to the folder's copy. It needs no lock on the folder, so a pause never waits for a step.
func (f Folder) MergeControl(ctx context.Context, control world.Control) error {
	ctx, cancel := context.WithTimeout(ctx, controlPatience)
	defer cancel()
	lock := flock.New(f.file("control.lock"))
	err := host.MakeDir(string(f))
	if err == nil {
		_, err = lock.TryLockContext(ctx, lockRetry)
	}
	if err != nil {
		return fmt.Errorf("cannot lock %s: %w. Run as the state folder's owner, or name another with --state-dir", lock.Path(), err)
	}
	defer func() { _ = lock.Unlock() }()
	stored, err := f.LoadControl(control.Cluster)
	if err != nil {
		return err
	}
	return write(f.file(controlFile), storedControl{versioned{formatVersion}, stored.Merge(control)})
}

// ControlStamp changes whenever the folder's copy does.
func (f Folder) ControlStamp() host.Stamp { return f.stamp(controlFile) }

// controlIn is the zero value for a key that is damaged, which a watcher then writes again.
func controlIn(value []byte) (world.Control, error) {
	if err := checkVersion("the key "+controlKey+" in etcd", value); errors.Is(err, ErrNewer) {
		return world.Control{}, err
	}
	var stored storedControl
	if json.Unmarshal(value, &stored) != nil {
		return world.Control{}, nil
	}
	return stored.Control, nil
}

// MergeControl adds what is later to etcd's copy.
func MergeControl(ctx context.Context, kv pb.KVClient, control world.Control) error {
	for range swapAttempts {
		board, err := ReadBoard(ctx, kv)
		if err != nil {
			return err
		}
		if board.Control.Cluster == control.Cluster && !board.Control.Lacks(control) {
			return nil
		}
		value, err := json.Marshal(storedControl{versioned{formatVersion}, control.Merge(board.Control)})
		if err != nil {
			return err
		}
		response, err := kv.Txn(ctx, &pb.TxnRequest{
			Compare: []*pb.Compare{keyIsAt(controlKey, board.controlRevision)}, Success: []*pb.RequestOp{putOperation(controlKey, value, 0)},
		})
		if err != nil || response.Succeeded {
			return err
		}
	}
	return fmt.Errorf("something else keeps writing %s", controlKey)
}
