package observe

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/quorate/quorate/reconciler/internal/world"
)

// readClientFolders reads the folder of each declared client. A silent host delays one observation, and not every later one.
func (o Observer) readClientFolders(ctx context.Context) map[world.ClientDirKey]world.ClientFolder {
	if len(o.Config.Clients) == 0 {
		return nil
	}
	calls := o.Background.clients.folderCalls(o.Recent != nil)
	folders := map[world.ClientDirKey]world.ClientFolder{}
	var mu sync.Mutex
	var reading sync.WaitGroup
	for _, c := range o.Config.Clients {
		reading.Go(func() {
			dir, cluster := world.ClientDirOf(c), o.Config.Cluster.Name
			read := func(ctx context.Context) world.ClientFolder {
				ctx, cancel := context.WithTimeout(ctx, hostTimeout)
				defer cancel()
				return o.Hosts.ReadClient(ctx, dir, cluster)
			}
			folder := calls.run(ctx, o.Background.life, fmt.Sprint(dir, cluster), read, func(time.Duration) world.ClientFolder {
				return world.ClientFolder{Unreadable: "the client's host has not answered in time"}
			})
			mu.Lock()
			defer mu.Unlock()
			folders[dir.Key()] = folder
		})
	}
	reading.Wait()
	calls.tidy()
	return folders
}

// folderCalls gives a watcher less patience than a command, because a watcher observes again soon.
func (r *clientReads) folderCalls(watcher bool) *slowCalls[world.ClientFolder] {
	if r.folders == nil {
		r.folders = &slowCalls[world.ClientFolder]{patience: hostTimeout + time.Second, failed: func(f world.ClientFolder) bool { return f.Unreadable != "" }}
		if watcher {
			r.folders.patience = hostPatience
		}
	}
	return r.folders
}
