package observe

import (
	"context"
	"fmt"
	"time"

	"github.com/quorate/quorate/reconciler/internal/backup/archive"
	"github.com/quorate/quorate/reconciler/internal/backup/snapshot"
	"github.com/quorate/quorate/reconciler/internal/world"
)

func (o Observer) listBackups(ctx context.Context) *world.Backups {
	folder := snapshot.Folder{Dir: world.BackupDir(o.Config, o.StateDir), Name: o.Config.Cluster.Name}
	backups := o.Background.backups.run(ctx, ctx, folder.Dir+"/"+folder.Name,
		func(context.Context) world.Backups { return folder.List() },
		func(waited time.Duration) world.Backups {
			return world.Backups{Dir: folder.Dir, Unknown: fmt.Sprintf("the folder's disk has not answered within %s", waited.Round(time.Second))}
		})
	var err error
	if backups.Defrags, err = snapshot.LoadDefrags(o.StateDir); err != nil {
		backups.DefragsUnknown = err.Error()
	}
	return &backups
}

// addBucket looks at the bucket only for destroy, and where apply might found a cluster. So no repair ever waits for an object store.
// A recovery lists the bucket itself, once.
func (o Observer) addBucket(ctx context.Context, obs *Observation) {
	mayFound := obs.Mirror == nil && (obs.Memory.Cluster == nil || obs.Memory.Operation.Is(world.Bootstrapping)) && o.Recent == nil && o.Away == nil
	if o.Config.Backup.S3 == nil || !mayFound && !o.Destroys {
		return
	}
	bucket := o.Archive().Bucket
	listed := o.Background.bucket.run(ctx, o.Background.life, bucket.Locate(""),
		func(ctx context.Context) listedBucket {
			l, err := snapshot.Read(ctx, bucket, o.Config.Cluster.Name)
			return listedBucket{l, err}
		},
		func(waited time.Duration) listedBucket {
			return listedBucket{err: fmt.Errorf("the store has not answered within %s", waited.Round(time.Second))}
		})
	archive.AddBucket(obs.Backups, bucket, listed.Listing, listed.err)
}

type listedBucket struct {
	snapshot.Listing
	err error
}

// Archive returns the backups that the files name.
func (o Observer) Archive() archive.Archive { return archive.Of(o.Config, o.StateDir) }
