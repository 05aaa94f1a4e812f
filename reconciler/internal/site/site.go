// Package site inspects and changes the place where one member lives: its data
// dir, its etcd process, and the records that Quorate keeps beside them.
package site

import (
	"context"

	"github.com/quorate/quorate/reconciler/internal/host"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// ErrSuperseded means that the site was changed after the caller observed it.
var ErrSuperseded = host.ErrSuperseded

// Driver reaches sites.
type Driver interface {
	// Inspect changes nothing, takes no lock that etcd or a writer could trip over, and returns when ctx ends.
	Inspect(ctx context.Context, site world.Site) world.Host
	// Binary asks the etcd that would be started at the site for its version. It changes nothing.
	// For a static pod it is given the image, and "" stands for the one in the manifest.
	Binary(ctx context.Context, site world.Site, binary string) world.Binary
	// Open waits for the site's lock and raises its fence. It fails with
	// ErrSuperseded unless fence is the one that the site has now.
	Open(ctx context.Context, site world.Site, fence uint64) (Session, error)
}

// Session holds one site's lock. Its methods decide nothing, and each may be repeated after a crash.
type Session interface {
	// Inspect is Driver.Inspect, for checks that must hold until the session ends.
	Inspect(ctx context.Context) world.Host
	// Mark records whose site this is. Nil removes the record.
	Mark(ctx context.Context, marker *world.HostMarker) error
	// Hold leaves the watchers' orders here, for one that cannot read them in etcd.
	Hold(ctx context.Context, control world.Control) error
	// Start stores launch.Config and starts etcd without waiting for it to serve.
	// It fails if an etcd already uses the site.
	Start(ctx context.Context, launch world.Launch) error
	// Stop ends the etcd that uses the site, whoever started it, and returns once it has let go of the files.
	Stop(ctx context.Context) error
	// Clear removes the stored configuration.
	Clear(ctx context.Context) error
	// Quarantine moves etcd's data to <dataDir>/quarantine/<name>/, and a separate log next to its
	// folder. It fails if an etcd uses the site, and never overwrites what was set aside before.
	Quarantine(ctx context.Context, name string) error
	// Purge deletes the given paths, which must be among the site's Host.Quarantined or already gone.
	Purge(ctx context.Context, paths []string) error
	// Quiet stops the units that the site's Cleanup names. One that does not exist counts as stopped.
	Quiet(ctx context.Context) error
	// Tidy sets the paths of the site's Cleanup aside under the name, and blanks its keys, keeping the
	// originals. It spares the data dir, the log, their quarantines and the records, wherever they are.
	Tidy(ctx context.Context, name string) error
	// Put writes each file atomically, for etcd's user to read. A file that it replaces is kept, once.
	Put(ctx context.Context, files []world.File) error
	// Fetch copies the stopped member's data, with its log wherever that is kept, to <to>/member/{snap,wal} on
	// this host. That must not exist, and appears whole or not at all. It fails if an etcd uses the site,
	// and changes nothing there. progress counts bytes, and may be nil.
	Fetch(ctx context.Context, to string, progress func(done, total int64)) error
	// Install puts <from>/member into the data dir, and its log into walDir, for etcd's user. They must hold none of
	// etcd's data. After a crash the site has the whole member, or takes another Install: it is then empty, or,
	// with a walDir, corrupt with Detail saying so, and Quarantine clears that too.
	Install(ctx context.Context, from string, progress func(done, total int64)) error
	// Close releases the lock.
	Close() error
}
