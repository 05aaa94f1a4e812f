// Package archive is a cluster's backups as a whole: which moments the stores can restore, the way back to each, and what is kept.
package archive

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/quorate/quorate/reconciler/internal/backup/changelog"
	"github.com/quorate/quorate/reconciler/internal/backup/pack"
	"github.com/quorate/quorate/reconciler/internal/backup/snapshot"
	"github.com/quorate/quorate/reconciler/internal/backup/store"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

// logReserve is the room that the change log leaves on its disk: two segments of etcd's log, since a member may use the same disk.
const logReserve = 128 << 20

// Archive is the stores that the files name.
//
// Every snapshot is taken to the folder first, and goes to the bucket from there. So no change to the cluster ever waits for the bucket.
type Archive struct {
	// Name is the cluster's name, and Dir is the folder.
	Name, Dir, StateDir string
	Settings            schema.Backup
	// Issuer is nil unless Quorate issues certificates.
	Issuer *schema.Issuer
	// Bucket is nil if the files name none.
	Bucket store.Store
	// Target is the shell words that name the cluster in the commands that errors show.
	Target string
}

// Command returns a quorate command for this cluster, as an error shows it.
func (a Archive) Command(verb string, flags ...string) string {
	return world.Command(verb, cmp.Or(a.Target, "DIR"), flags...)
}

// Of reads no file, and makes no request.
func Of(cfg *schema.Config, stateDir string) Archive {
	a := Archive{Name: cfg.Cluster.Name, Dir: world.BackupDir(cfg, stateDir), StateDir: stateDir, Settings: cfg.Backup, Issuer: cfg.Client.Issuer}
	if s3 := cfg.Backup.S3; s3 != nil {
		a.Bucket = store.NewBucket(*s3)
	}
	return a
}

// Keys pack and unpack the backups.
func (a Archive) Keys() pack.Keys { return pack.Keys(a.Settings.Encrypt) }

// Folder is where snapshots are taken to.
func (a Archive) Folder() snapshot.Folder {
	return snapshot.Folder{Dir: a.Dir, Name: a.Name, Keys: a.Keys(), Staging: a.StateDir}
}

func (a Archive) local() store.Store { return store.Dir{Path: a.Dir} }

// Stores are all the stores that may have backups, the folder first.
func (a Archive) Stores() []store.Store {
	if a.Bucket == nil {
		return []store.Store{a.local()}
	}
	return []store.Store{a.local(), a.Bucket}
}

// bucketOnly is true if the folder is only on the snapshots' way to the bucket.
func (a Archive) bucketOnly() bool { return a.Bucket != nil && a.Settings.Dir == "" }

// Kept are the stores that the files want the backups in.
func (a Archive) Kept() []store.Store {
	if a.bucketOnly() {
		return []store.Store{a.Bucket}
	}
	kept := a.Stores()
	kept[0] = store.Dir{Path: a.Dir, Reserve: logReserve}
	return kept
}

// Catalog is what one store has under the cluster's name, which other clusters may have had too.
type Catalog struct {
	Store store.Store
	snapshot.Listing
	// Logs are sorted, the newest first.
	Logs []changelog.Log
	// Err is why the store could not be listed. If it is set, only Store is set too.
	Err error
}

// Depth says how much of the change logs is listed.
type Depth bool

// The depths. Recent leaves out the segments before each cluster's newest snapshot, which are most of them.
const (
	Whole  Depth = true
	Recent Depth = false
)

// Read lists the stores side by side. It returns when ctx ends, even if the folder is on a dead mount.
func (a Archive) Read(ctx context.Context, depth Depth, stores ...store.Store) []Catalog {
	catalogs, results := make([]Catalog, len(stores)), make([]chan Catalog, len(stores))
	for i, in := range stores {
		results[i] = make(chan Catalog, 1)
		go func() {
			c, err := a.read(ctx, in, depth)
			if err != nil {
				c = Catalog{Store: in, Err: err}
			}
			results[i] <- c
		}()
	}
	for i, in := range stores {
		select {
		case catalogs[i] = <-results[i]:
		case <-ctx.Done():
			catalogs[i] = Catalog{Store: in, Err: &store.Error{Doing: "list", Place: in.Locate(""), Err: errors.New("the store has not answered in time")}}
			if len(results[i]) > 0 {
				catalogs[i] = <-results[i]
			}
		}
	}
	return catalogs
}

func (a Archive) read(ctx context.Context, in store.Store, depth Depth) (Catalog, error) {
	c := Catalog{Store: in}
	var unusable []string
	var listing errgroup.Group
	listing.Go(func() (err error) {
		c.Listing, err = snapshot.Read(ctx, in, a.Name)
		return err
	})
	listing.Go(func() (err error) {
		c.Logs, unusable, err = changelog.List(ctx, in, a.Name)
		return err
	})
	if err := listing.Wait(); err != nil {
		return c, err
	}
	c.Unusable = append(c.Unusable, unusable...)
	listing.SetLimit(8)
	for i := range c.Logs {
		// A log's first snapshot is taken as the log begins. The guess only serves to say that the log's writes cannot be reached.
		for _, e := range c.Entries {
			if c.Logs[i].Headless && (c.Logs[i].Cluster == 0 || !e.TakenAt.Before(c.Logs[i].StartedAt)) {
				c.Logs[i].Cluster, c.Logs[i].UID = e.Cluster, e.UID
			}
		}
		var from int64
		if newest := c.Newest(c.Logs[i].Cluster, c.Logs[i].UID); depth == Recent && newest != nil {
			from = newest.Revision
		}
		listing.Go(func() error { return c.Logs[i].ListSegments(ctx, in, from) })
	}
	return c, listing.Wait()
}

// Newest returns the cluster's newest snapshot that is not suspect, or nil.
func (c Catalog) Newest(cluster world.ClusterID, uid string) *snapshot.Entry {
	i := slices.IndexFunc(c.Entries, func(e snapshot.Entry) bool { return isOf(e, cluster, uid) && e.Verdict != world.SnapshotSuspect })
	if i < 0 {
		return nil
	}
	return &c.Entries[i]
}

// isOf reports whether the snapshot is of that very cluster. A snapshot from before the cluster was adopted has no UID.
func isOf(e snapshot.Entry, cluster world.ClusterID, uid string) bool {
	return e.Cluster == cluster && (e.UID == uid || e.UID == "" || uid == "")
}

// State says how far the store can restore the cluster.
func (c Catalog) State(identity world.Identity) world.StoreState {
	state := world.StoreState{Location: c.Store.Locate("")}
	if c.Err != nil {
		state.Unreachable = store.Cause(c.Err)
	}
	if end := Latest(world.Filter(c.Spans(&identity), func(s Span) bool { return s.Bases[0].Cluster == identity.ID })); end != nil {
		state.Revision, state.At = end.Revision, end.At
	} else {
		state.BeforeRecovery = len(c.Spans(&identity)) > 0
	}
	if log := c.LogOf(identity); log != nil {
		state.Gap, state.GapEnd = log.Gap, log.StartedAt
	}
	return state
}

// LogOf returns the cluster's newest log, or nil.
func (c Catalog) LogOf(identity world.Identity) *changelog.Log {
	if i := slices.IndexFunc(c.Logs, func(l changelog.Log) bool { return !l.Headless && l.Cluster == identity.ID && l.UID == identity.UID }); i >= 0 {
		return &c.Logs[i]
	}
	return nil
}
