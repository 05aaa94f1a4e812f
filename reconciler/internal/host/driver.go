package host

import (
	"context"
	"errors"
	"fmt"
	"path"
	"runtime"
	"strings"
	"sync"
	"time"

	"github.com/quorate/quorate/reconciler/internal/host/datadir"
	"github.com/quorate/quorate/reconciler/internal/host/process"
	"github.com/quorate/quorate/reconciler/internal/host/records"
	"github.com/quorate/quorate/reconciler/internal/host/runner"
	"github.com/quorate/quorate/reconciler/internal/host/shell"
	"github.com/quorate/quorate/reconciler/internal/timing"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

const (
	// secondLook is the pause before a host is looked at again. It lets a process
	// finish starting or exiting, and its last line reach its log.
	secondLook = 150 * time.Millisecond
	// binaryLifetime is how long the version of a program on another host is used without asking again.
	binaryLifetime = 30 * time.Second
)

// driver is the Driver for every kind of host.
type driver struct {
	shell shell.Runner
	// programs finds the etcd of a local process.
	programs *runner.Programs
	// darwin is true if this machine runs macOS.
	darwin bool
	guard  guard

	mu    sync.Mutex
	memos map[memoKey]*memo
}

// New returns a Driver that runs its scripts through sh. builtinEtcd is an executable that runs etcd when its
// first argument is "builtin-etcd". It is copied into the state folder stateDir, and local members run from there.
func New(stateDir, builtinEtcd string, sh shell.Runner) Driver {
	return &driver{shell: sh, programs: &runner.Programs{StateDir: stateDir, Builtin: builtinEtcd}, darwin: runtime.GOOS == "darwin"}
}

// memo is what a driver keeps about one data dir between calls, to save round trips. Only
// the versions in binaries are used without checking that they still hold.
type memo struct {
	sync.Mutex
	needed script
	// fault is what the last inspection found to be wrong.
	fault    string
	scan     *scan
	binaries map[string]knownBinary
	// finder is used only for a local process.
	finder *process.Finder
}

type knownBinary struct {
	binary world.Binary
	asked  time.Time
}

type memoKey struct {
	ssh                       world.SSH
	data, wal, unit, manifest string
	runner                    schema.Runner
}

func (d *driver) memoOf(p memberHost) *memo {
	key := memoKey{p.SSH, p.DataDir, p.WALDir, p.Unit, p.Manifest, p.Runner}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.memos == nil {
		d.memos = map[memoKey]*memo{}
	}
	if d.memos[key] == nil {
		d.memos[key] = &memo{binaries: map[string]knownBinary{}, finder: &process.Finder{Dir: p.dir, PIDFile: p.folder.PIDFile(), WithoutProc: d.darwin}}
	}
	return d.memos[key]
}

// locate checks how a member is reached, and works out its paths. It refuses SSH access without a host name,
// because a folder of the same name on this machine would otherwise be taken for the member's.
func locate(at world.HostSpec) (memberHost, error) {
	paths := map[string]string{"dataDir": at.DataDir}
	if at.WALDir != "" {
		paths["walDir"] = at.WALDir
	}
	switch {
	case supervisors[at.Runner] == nil:
		return memberHost{}, fmt.Errorf("%s has the runner %q, which this Quorate does not know; use the newer Quorate that recorded this runner", at.DataDir, at.Runner)
	case at.Access == schema.AccessLocal && at.SSH != (world.SSH{}), at.Access != schema.AccessLocal && at.SSH.Host == "":
		return memberHost{}, fmt.Errorf("%s has access %q and the SSH host %q, so the data dir cannot be reached from here; correct etcd.access or ssh.host", at.DataDir, at.Access, at.SSH.Host)
	case at.Runner == schema.RunnerSystemd:
		if !strings.HasSuffix(at.Unit, ".service") || strings.ContainsAny(at.Unit, "/*?[ \t\n") {
			return memberHost{}, fmt.Errorf("unit %q is not the name of a service; correct etcd.unit", at.Unit)
		}
		paths["envFile"] = at.EnvFile
	case at.Runner == schema.RunnerStaticPod:
		paths["manifest"] = at.Manifest
	}
	for field, name := range paths {
		if !path.IsAbs(name) || path.Clean(name) == "/" {
			return memberHost{}, fmt.Errorf("%s %q is not an absolute path below the root; correct that path in the files", field, name)
		}
	}
	p := memberHost{HostSpec: at, dir: datadir.Dir{Data: path.Clean(at.DataDir)}, folder: records.FolderOf(at.DataDir)}
	if at.WALDir != "" {
		p.dir.WAL = path.Clean(at.WALDir)
	}
	return p, nil
}

func (d *driver) Inspect(ctx context.Context, at world.HostSpec) world.Host {
	p, err := locate(at)
	if err != nil {
		return world.Host{Unreachable: err.Error()}
	}
	return d.inspect(ctx, p, true)
}

// inspect reads the log of a stopped member to its end only if scan is true.
func (d *driver) inspect(ctx context.Context, p memberHost, scan bool) world.Host {
	look := func() (*view, error) {
		v, err := d.look(ctx, p, false)
		if err == nil && scan && v.host.Disk.Unscanned {
			v.host.Disk = d.scanned(ctx, v)
		}
		return v, err
	}
	v, err := look()
	// The facts of a survey are not all from one instant, so a new fault counts only if a second survey shows it too.
	if err == nil && d.memoOf(p).isNew(v.fault(scan)) && timing.Sleep(ctx, secondLook) {
		v, err = look()
	}
	var unreachable *shell.UnreachableError
	switch {
	case errors.As(err, &unreachable):
		return world.Host{Unreachable: unreachable.Cause, Remedy: unreachable.Remedy}
	case errors.As(err, new(*recordsError)) && p.Access == schema.AccessSSH:
		return world.Host{Unreachable: err.Error(), Remedy: "Repair the file that this message names. If only root may read the file, set ssh.sudo."}
	case errors.As(err, new(*recordsError)):
		return world.Host{Unreachable: err.Error()}
	case err != nil:
		return world.Host{Unreachable: fmt.Sprintf("cannot inspect %s: %v", p.Path(p.DataDir), err)}
	}
	return v.host
}

// fault describes what is wrong on the host, or is empty. The text is only compared with that of the previous inspection.
func (v *view) fault(scanned bool) string {
	fault := v.host.Process.Unknown
	if disk := v.host.Disk; disk.State == world.DiskCorrupt || disk.State == world.DiskUnreadable || disk.State == world.DiskDamaged {
		fault += disk.Detail
	}
	if scanned && v.host.Disk.Unscanned {
		fault += "unscanned"
	}
	if deleted := v.host.Deleted; deleted != nil {
		fault += strings.Join(deleted.Paths(), " ")
	}
	return fault + v.ended
}

// isNew remembers the fault, and reports whether it differs from the previous one.
func (m *memo) isNew(fault string) bool {
	m.Lock()
	defer m.Unlock()
	previous := m.fault
	m.fault = fault
	return fault != "" && fault != previous
}

func (d *driver) Binary(ctx context.Context, at world.HostSpec, binary string) world.Binary {
	p, err := locate(at)
	if err != nil {
		return runner.Unusable(err)
	}
	if p.isLocalProcess() {
		found, err := guarded(ctx, &d.guard, binary+" --version", func() (world.Binary, error) { return d.programs.Describe(ctx, binary) })
		if err != nil {
			return runner.Unusable(err)
		}
		return found
	}
	m := d.memoOf(p)
	m.Lock()
	known := m.binaries[binary]
	m.Unlock()
	if time.Since(known.asked) < binaryLifetime {
		return known.binary
	}
	var found world.Binary
	switch at.Runner {
	case schema.RunnerExternal:
	case schema.RunnerStaticPod:
		found.Version, err = d.imageVersion(ctx, p, binary)
	default:
		_, found, err = d.program(ctx, p, binary)
	}
	// A failure is not remembered, so that the next observation shows when it has been mended.
	if err != nil {
		return runner.Unusable(err)
	}
	m.Lock()
	defer m.Unlock()
	m.binaries[binary] = knownBinary{found, time.Now()}
	return found
}

// program returns the absolute path of an etcd program on the host, with its version and its flags.
func (d *driver) program(ctx context.Context, p memberHost, binary string) (name string, found world.Binary, err error) {
	if binary == schema.BuiltinBinary {
		return "", found, &runner.UnusableError{Cause: errors.New("the builtin etcd runs only as a local process"), Remedy: "Set etcd.binary to an etcd on the host."}
	}
	s, err := d.survey(ctx, p, script{call("version", binary, runner.ArchiveRecord)}, nil)
	if err != nil {
		return "", found, err
	}
	if name = s.text("program", ""); !path.IsAbs(name) {
		return "", found, &runner.UnusableError{Cause: fmt.Errorf("there is no program %s", p.Path(binary)), Remedy: runner.InstallIt, Missing: true}
	}
	found.Flags, found.Archive = runner.FlagsIn([]byte(s.text("help", ""))), s.text("archive", "")
	found.Version, err = runner.VersionIn(p.Path(name), []byte(s.text("version", "")))
	return name, found, err
}
