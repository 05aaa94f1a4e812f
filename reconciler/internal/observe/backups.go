package observe

import (
	"context"
	"fmt"
	"time"

	"github.com/quorate/quorate/reconciler/internal/snapshot"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// listings belong to the process, since nothing ends a look at a dead mount: each folder may hold one thread, and no more.
var listings = errands[world.Backups]{patience: hostPatience, failed: func(b world.Backups) bool { return b.Unknown != "" }}

func (o Observer) listBackups(ctx context.Context) *world.Backups {
	folder := snapshot.Folder{Dir: world.BackupDir(o.Config, o.StateDir), Name: o.Config.Cluster.Name}
	backups := listings.run(ctx, ctx, folder.Dir+"/"+folder.Name,
		func(context.Context) world.Backups { return folder.List() },
		func(waited time.Duration) world.Backups {
			return world.Backups{Dir: folder.Dir, Unknown: fmt.Sprintf("it has not answered within %s", waited.Round(time.Second))}
		})
	var err error
	if backups.Defrags, err = snapshot.LoadDefrags(o.StateDir); err != nil {
		backups.DefragsUnknown = err.Error()
	}
	return &backups
}
