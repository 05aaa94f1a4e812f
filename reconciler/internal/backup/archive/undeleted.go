package archive

import (
	"context"
	"os"
	"path/filepath"
	"time"

	"github.com/quorate/quorate/reconciler/internal/backup/store"
	"github.com/quorate/quorate/reconciler/internal/state/versioned"
	"github.com/quorate/quorate/reconciler/internal/world"
)

const retentionVersion = 1

// storedRetention is a stored format.
type storedRetention struct {
	versioned.Header
	world.FailedRetention
}

// retentionFile is a file for each store, since the folder and the bucket are pruned side by side.
func (a Archive) retentionFile(in store.Store) string {
	if world.InBucket(in.Locate("")) {
		return filepath.Join(a.StateDir, "retention-bucket.json")
	}
	return filepath.Join(a.StateDir, "retention-folder.json")
}

// recordRetention keeps the outcome of deleting a store's old backups for status, whichever command has taken the snapshot. failed is nil for a success.
// A snapshot that is saved must not fail for the sake of this record, and the next snapshot writes the record again.
func (a Archive) recordRetention(ctx context.Context, in store.Store, failed error) {
	switch {
	case failed == nil:
		_ = os.Remove(a.retentionFile(in))
	case ctx.Err() == nil:
		_ = versioned.WriteFile(a.retentionFile(in), storedRetention{
			versioned.Version(retentionVersion), world.FailedRetention{Location: in.Locate(""), At: time.Now().UTC(), Cause: failed.Error()},
		})
	}
}

// FailedRetentions returns the stores in which the last try to delete old backups has failed.
func (a Archive) FailedRetentions() (failed []world.FailedRetention) {
	for _, in := range a.Stores() {
		if stored, _ := versioned.ReadFile[storedRetention](a.retentionFile(in), retentionVersion); stored.Location == in.Locate("") {
			failed = append(failed, stored.FailedRetention)
		}
	}
	return failed
}
