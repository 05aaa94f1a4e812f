package loop

import (
	"context"
	"os"
	"path/filepath"

	"github.com/quorate/quorate/reconciler/internal/world"
)

// endRecovery lets the watchers go, and forgets the recovery. While anything is left it stays
// remembered, so that the same command goes on with it rather than begin another.
func (r *run) endRecovery(ctx context.Context) error {
	obs, res := r.end.Observation, r.end.Result
	if len(res.Steps) > 0 {
		return nil
	}
	if obs.Control.Stop.On {
		if err := r.switchHold(ctx, obs, res); err != nil {
			return err
		}
	}
	if len(res.Blocked) > 0 {
		return nil
	}
	ended := r.keeper.local
	ended.Recovery = nil
	return r.keeper.store(ended, r.keeper.storedRecords())
}

// sweep deletes the copies that no recovery needs any longer. The folder itself stays if it is a link to a larger volume.
func (r *run) sweep() {
	if r.keeper.local.Operation.Is(world.Recovering) {
		return
	}
	work := string(world.WorkFolderOf(r.Observer.StateDir))
	entries, _ := os.ReadDir(work)
	for _, entry := range entries {
		path := filepath.Join(work, entry.Name())
		if !world.WorkFolder(work).Owns(path) {
			continue
		}
		if err := os.RemoveAll(path); err != nil {
			r.keeper.warnings = append(r.keeper.warnings, world.Problem{
				Code: world.StepFailed, Message: "a recovery's copy of the data could not be deleted: " + err.Error(), Remedy: "Delete " + path + ", which holds the cluster's secrets.",
			})
		}
	}
	if info, err := os.Lstat(work); err == nil && info.IsDir() {
		// It stays if it holds anything else.
		_ = os.Remove(work)
	}
}
