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
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/quorate/quorate/reconciler/internal/etcd"
	"github.com/quorate/quorate/reconciler/internal/host/localfs"
	"github.com/quorate/quorate/reconciler/internal/state/versioned"
	"github.com/quorate/quorate/reconciler/internal/world"
)

const (
	controlFile = "control.json"
	// controlPatience is how long a writer waits for another, which holds the lock for one write.
	controlPatience = 5 * time.Second
	swapAttempts    = 5
)

type storedControl struct {
	versioned.Header
	world.Control
}

// LoadControl returns the state folder's copy of the pause and the other orders to watchers, labelled with the
// cluster's name. A file that cannot be read may have held a pause, and so counts as a pause.
func (f Folder) LoadControl(cluster string) (world.Control, error) {
	path := f.file(controlFile)
	stored, err := read[storedControl](path, "The damaged file counts as a pause")
	if errors.Is(err, versioned.ErrNewer) {
		return world.Control{}, err
	}
	if info, missing := os.Lstat(path); err != nil && missing == nil {
		stored.Control = world.Control{Pause: world.Hold{On: true, At: info.ModTime().UTC(), Command: "pause", By: "Quorate", Reason: err.Error()}}
	}
	stored.Cluster = cluster
	return stored.Control, nil
}

// MergeControl adds the newer orders to the state folder's copy. It needs no lock on the folder, so a pause never waits for a step.
func (f Folder) MergeControl(ctx context.Context, control world.Control) error {
	ctx, cancel := context.WithTimeout(ctx, controlPatience)
	defer cancel()
	lock := flock.New(f.file("control.lock"))
	err := localfs.MakeDir(string(f))
	if err == nil {
		_, err = lock.TryLockContext(ctx, lockRetry)
	}
	if err != nil && ctx.Err() == nil {
		return &WriteError{lock.Path(), err}
	}
	if err != nil {
		return fmt.Errorf("cannot lock %s: %w. Run Quorate as the state folder's owner, or name another state folder with --state-dir", lock.Path(), err)
	}
	defer func() { _ = lock.Unlock() }()
	stored, err := f.LoadControl(control.Cluster)
	if err != nil {
		return err
	}
	return write(f.file(controlFile), storedControl{versioned.Version(formatVersion), stored.Merge(control)})
}

// ControlStamp changes whenever the folder's copy does.
func (f Folder) ControlStamp() localfs.Stamp { return f.stamp(controlFile) }

// controlIn decodes the value of controlKey. A damaged value gives the zero Control, and a watcher then writes the key again.
func controlIn(value []byte) (world.Control, error) {
	stored, err := decodeKey[storedControl](controlKey, value)
	return stored.Control, err
}

// MergeControl adds the newer orders to etcd's copy.
func MergeControl(ctx context.Context, kv pb.KVClient, control world.Control) error {
	for range swapAttempts {
		board, err := ReadBoard(ctx, kv)
		if err != nil {
			return err
		}
		if board.Control.Cluster == control.Cluster && !board.Control.Lacks(control) {
			return nil
		}
		value, err := json.Marshal(storedControl{versioned.Version(formatVersion), control.Merge(board.Control)})
		if err != nil {
			return err
		}
		response, err := etcd.Keys(kv).Txn(ctx).If(keyIsAt(controlKey, board.controlRevision)).Then(clientv3.OpPut(controlKey, string(value))).Commit()
		if err != nil || response.Succeeded {
			return err
		}
	}
	return fmt.Errorf("another writer keeps changing the key %s in etcd", controlKey)
}
