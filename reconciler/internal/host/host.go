// Package host inspects and changes a member's host: its data dir, its etcd process, whatever
// starts that process, and the records that Quorate keeps beside the data dir.
//
// Every change takes three steps, on this machine as over SSH. A survey gathers facts (survey.go, facts.go). A view
// draws conclusions from them (view.go, and one supervisor for each runner). A session then turns the view into calls
// of the shell functions in scripts/, and runs those calls as one script under the host's lock.
package host

import (
	"context"
	"errors"

	"github.com/quorate/quorate/reconciler/internal/world"
)

// ErrSuperseded means that another run changed the host after the caller observed it.
var ErrSuperseded = errors.New("the host was changed by another run since it was inspected")

// Driver reaches the hosts of members. It keeps what saves round trips between calls, so one run should use one Driver.
type Driver interface {
	Clients
	// Inspect changes nothing, takes no lock that etcd or a writer could trip over, and returns when ctx ends.
	Inspect(ctx context.Context, at world.HostSpec) world.Host
	// Binary asks the etcd program that would be started for its version. It changes nothing. For a
	// static pod, binary is the image, and "" stands for the image in the manifest.
	Binary(ctx context.Context, at world.HostSpec, binary string) world.Binary
	// V2Data and Capacity are too costly for every inspection. They change nothing, and leave unknown what they cannot find out before ctx ends.
	V2Data(ctx context.Context, at world.HostSpec) world.V2Data
	Capacity(ctx context.Context, at world.HostSpec) world.Capacity
	// InstallRelease fetches and verifies a release, and puts its programs in their folder on the host. It touches neither the data dir nor
	// its records. After a crash, the folder either has no etcd or is complete.
	InstallRelease(ctx context.Context, change world.Installation, progress func(string)) error
	// Command tells how the command that Session.BeginCommand has begun for that attempt stands. It changes nothing.
	Command(ctx context.Context, at world.HostSpec, attempt string) CommandState

	// Open raises the fence, which counts the sessions that have been opened on the data dir. It fails with ErrSuperseded unless
	// fence is the present count. From then on, every session that was opened earlier fails with ErrSuperseded too.
	Open(ctx context.Context, at world.HostSpec, fence uint64) (Session, error)
}

// Session changes one member's host. Its methods decide nothing, and each may be repeated after a crash.
type Session interface {
	// Inspect is Driver.Inspect for the checks just before a change. It does not read a stopped member's log to its end.
	Inspect(ctx context.Context) world.Host
	// Mark records which cluster the data dir belongs to. Nil removes the record.
	Mark(ctx context.Context, marker *world.HostMarker) error
	// MarkVolumes records the mount points of the data, for a run that has lost its memory. Zero removes the record.
	MarkVolumes(ctx context.Context, volumes world.Volumes) error
	// Hold records a pause or a stop on the host, for a watcher that cannot read it in etcd.
	Hold(ctx context.Context, control world.Control) error
	// Prepare does all of Start that can be done while the old etcd still runs. It renders and checks the files, writes them
	// under temporary names, and has a new image pulled. The running etcd and its configuration stay as they are.
	Prepare(ctx context.Context, launch world.Launch) error
	// Record stores the configuration of an etcd that someone else started, so that it is still known after a stop.
	Record(ctx context.Context, config world.MemberConfig) error
	// Disarm takes force-new-cluster out of the files that Quorate wrote for the member's unit. It restarts nothing.
	Disarm(ctx context.Context) error
	// PutBack copies the files of Host.Deleted into the data dir while etcd is suspended, and then kills etcd. A file that has replaced a
	// deleted file is quarantined under the given name. If the copy fails, etcd is resumed. PutBack fails if there is nothing to copy.
	PutBack(ctx context.Context, name string) error
	// Start stores launch.Config and starts etcd without waiting for it to serve. It fails if an etcd already uses the data dir.
	Start(ctx context.Context, launch world.Launch) error
	// Stop ends the etcd that uses the data dir, whoever started it, and returns once that etcd has closed its files.
	Stop(ctx context.Context) error
	// Kill is Stop without the time that etcd gives its clients to finish. A static pod is still left to its kubelet.
	Kill(ctx context.Context) error
	// KeepStopped keeps the host's next boot from starting etcd, until Start or Clear.
	KeepStopped(ctx context.Context) error
	// FindProgram fails unless the host has that program.
	FindProgram(ctx context.Context, program string) error
	// BeginCommand starts a person's command and does not wait for it. It does that only once for each attempt, and fails if an etcd uses
	// the data dir. Start fails while the command runs.
	BeginCommand(ctx context.Context, attempt, node string, command []string) error
	// Clear removes the stored configuration, disables the unit or the manifest, and sets issued certificates aside.
	Clear(ctx context.Context) error
	// Quarantine moves etcd's data to <dataDir>.quarantine/<name>/, and a separate log next to its folder. Across file systems it checks the
	// room first, and deletes the data only once the copy is synced and compared.
	// It fails if an etcd uses the data dir, and never overwrites what was set aside before.
	Quarantine(ctx context.Context, name string) error
	// Purge deletes the given paths. Each must be listed in Host.Quarantined, or be gone already.
	Purge(ctx context.Context, paths []string) error
	// MoveOut moves paths of Host.Quarantined that are inside the data dir to the quarantine beside it. A path that is gone counts as moved.
	MoveOut(ctx context.Context, paths []string) error
	// Quiet stops the units that cleanup.stopUnits names. A unit that does not exist counts as stopped.
	Quiet(ctx context.Context) error
	// Tidy sets cleanup.paths aside under the name, and blanks cleanup.envKeys after copying their files. It
	// spares the data dir, the log, their quarantines and Quorate's records, wherever they are.
	Tidy(ctx context.Context, name string) error
	// Put writes each file atomically, for etcd's user to read. The first file that Put replaces at each path is kept among the records.
	Put(ctx context.Context, files []world.File) error
	// BeginReplacement keeps a copy of each path. It then stores unproven, which Inspect reports as Host.Unproven.
	BeginReplacement(ctx context.Context, paths []string, unproven []byte) error
	// EndReplacement puts the copies of those paths back, and then deletes all copies and Host.Unproven.
	// It puts nothing back if no replacement is open.
	EndReplacement(ctx context.Context, putBack []string) error
	// Fetch copies a stopped member's db and log to <to>/member/{snap,wal} on this machine. That folder must not exist, and appears whole or not
	// at all. Fetch fails if an etcd uses the data dir, and changes nothing on the host. progress counts bytes, and may be nil.
	Fetch(ctx context.Context, to string, progress func(done, total int64)) error
	// Install puts <from>/member into the data dir, and its log into walDir, for etcd's user. Neither may hold any of
	// etcd's data. After a crash, either the whole member is there or Install can be repeated. In the second case the
	// data dir is empty or, with a walDir, it is reported as corrupt with a Detail that says so.
	Install(ctx context.Context, from string, progress func(done, total int64)) error
	// Close ends the session, whose methods fail from then on.
	Close() error
}
