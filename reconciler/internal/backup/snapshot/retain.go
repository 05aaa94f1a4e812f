package snapshot

import (
	"cmp"
	"context"

	"github.com/quorate/quorate/reconciler/internal/world"
)

// Retain deletes each older snapshot of the saved one's cluster that at least keep newer snapshots replace, unless its location is among the spared.
//
// It deletes only snapshots that are older than the one that has just been verified. So the last good snapshot always stays, and two
// runs that finish together cannot delete each other's. It returns the first deletion that has failed, which is tried again after the next snapshot.
func (l Listing) Retain(ctx context.Context, saved Entry, keep int, spared map[string]bool) (failed error) {
	newer := []world.Snapshot{saved.Snapshot}
	for _, e := range l.Entries {
		// A snapshot from before a recovery, or from before the revision fell, has writes that the new snapshot lacks.
		if e.Cluster != saved.Cluster || e.UID != saved.UID || e.Revision > saved.Revision || newestFirst(saved, e) >= 0 {
			continue
		}
		replacements := 0
		for _, s := range newer {
			if s.Replaces(e.Snapshot) {
				replacements++
			}
		}
		// The new snapshot must be one of the replacements, since it is the only one that has just been read back.
		if spared[e.Path] || replacements < keep || !saved.Replaces(e.Snapshot) {
			newer = append(newer, e.Snapshot)
		} else if err := e.Delete(ctx); err != nil {
			newer, failed = append(newer, e.Snapshot), cmp.Or(failed, err)
		}
	}
	return failed
}

// Delete deletes the snapshot, and then its description.
func (e Entry) Delete(ctx context.Context) error {
	if err := e.store.Delete(ctx, e.file); err != nil {
		return err
	}
	return e.store.Delete(ctx, e.file+descriptionSuffix)
}
