// Package remote inspects and changes a site through a POSIX shell on its host.
//
// The scripts in sh/ gather facts or carry out orders. Every judgement is made here, or by
// the packages that judge local sites, which read the gathered facts as they would a disk.
package remote

import (
	"context"
	"errors"
	"fmt"
	"path"
	"strings"
	"sync"
	"time"

	"github.com/quorate/quorate/reconciler/internal/datadir"
	"github.com/quorate/quorate/reconciler/internal/host"
	"github.com/quorate/quorate/reconciler/internal/runner"
	"github.com/quorate/quorate/reconciler/internal/shell"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

const (
	builtinCommand = "builtin-etcd"
	builtinBinary  = schema.BuiltinBinary

	// secondLook is the pause in which a passing state passes, and a last line reaches its log.
	secondLook = 150 * time.Millisecond
	// binaryLifetime is how long a program's version is taken on trust.
	binaryLifetime = 30 * time.Second
)

// Driver has the methods of site.Driver, for any site that Shell reaches.
type Driver struct {
	Shell shell.Runner
}

// memo is what is kept about a site between calls, to save trips. Nothing in it is believed without a check, but for a program's version.
type memo struct {
	sync.Mutex
	needed script
	// alarm is what the last inspection found amiss.
	alarm    string
	scan     *scan
	binaries map[string]knownBinary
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

var memos = struct {
	sync.Mutex
	bySite map[memoKey]*memo
}{bySite: map[memoKey]*memo{}}

func memoOf(p place) *memo {
	key := memoKey{p.SSH, p.DataDir, p.WALDir, p.Unit, p.Manifest, p.Runner}
	memos.Lock()
	defer memos.Unlock()
	if memos.bySite[key] == nil {
		memos.bySite[key] = &memo{binaries: map[string]knownBinary{}}
	}
	return memos.bySite[key]
}

// locate refuses a site that lacks its host, lest this host's folder of the same name be taken for it.
func locate(site world.Site) (place, error) {
	paths := map[string]string{"dataDir": site.DataDir}
	if site.WALDir != "" {
		paths["walDir"] = site.WALDir
	}
	switch {
	case supervisors[site.Runner] == nil:
		return place{}, fmt.Errorf("%s has the runner %q, which this Quorate does not know; use the newer one that recorded it", site.DataDir, site.Runner)
	case site.Access == schema.AccessLocal && site.SSH != (world.SSH{}), site.Access != schema.AccessLocal && site.SSH.Host == "":
		return place{}, fmt.Errorf("%s has access %q and the SSH host %q, so it cannot be reached from here; correct either", site.DataDir, site.Access, site.SSH.Host)
	case site.Runner == schema.RunnerSystemd:
		if !strings.HasSuffix(site.Unit, ".service") || strings.ContainsAny(site.Unit, "/*?[ \t\n") {
			return place{}, fmt.Errorf("unit %q is not the name of a service; correct it", site.Unit)
		}
		paths["envFile"] = site.EnvFile
	case site.Runner == schema.RunnerStaticPod:
		paths["manifest"] = site.Manifest
	}
	for field, name := range paths {
		if !path.IsAbs(name) || path.Clean(name) == "/" {
			return place{}, fmt.Errorf("%s %q is not an absolute path below the root; correct it", field, name)
		}
	}
	p := place{Site: site, dir: datadir.Dir{Data: path.Clean(site.DataDir)}, folder: host.FolderOf(site.DataDir)}
	if site.WALDir != "" {
		p.dir.WAL = path.Clean(site.WALDir)
	}
	return p, nil
}

// Inspect is site.Driver's.
func (d Driver) Inspect(ctx context.Context, site world.Site) world.Host {
	p, err := locate(site)
	if err != nil {
		return world.Host{Unreachable: err.Error()}
	}
	v, err := d.inspect(ctx, p)
	// A survey is not one instant, so what has newly gone amiss must be seen twice.
	if err == nil && memoOf(p).raise(v.alarm()) && pause(ctx, secondLook) == nil {
		v, err = d.inspect(ctx, p)
	}
	var unreachable *shell.UnreachableError
	switch {
	case errors.As(err, &unreachable):
		return world.Host{Unreachable: unreachable.Cause, Remedy: unreachable.Remedy}
	case errors.As(err, new(*recordsError)):
		return world.Host{Unreachable: err.Error(), Remedy: "Mend the file that is named. If only root may read it, set ssh.sudo."}
	case err != nil:
		return world.Host{Unreachable: fmt.Sprintf("cannot inspect %s: %v", site.Path(site.DataDir), err)}
	}
	return v.host
}

func (d Driver) inspect(ctx context.Context, p place) (*view, error) {
	v, err := d.look(ctx, p)
	if err == nil && v.host.Disk.Unscanned {
		v.host.Disk = d.scanned(ctx, v)
	}
	return v, err
}

// alarm describes what is amiss, if anything.
func (v *view) alarm() string {
	alarm := v.host.Process.Unknown
	if disk := v.host.Disk; disk.State == world.DiskCorrupt || disk.State == world.DiskUnreadable || disk.State == world.DiskDamaged {
		alarm += disk.Detail
	}
	if v.host.Disk.Unscanned {
		alarm += "unscanned"
	}
	return alarm + v.ended
}

// raise reports whether the alarm is a new one.
func (m *memo) raise(alarm string) bool {
	m.Lock()
	defer m.Unlock()
	previous := m.alarm
	m.alarm = alarm
	return alarm != "" && alarm != previous
}

func pause(ctx context.Context, length time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(length):
		return nil
	}
}

// Binary is site.Driver's.
func (d Driver) Binary(ctx context.Context, site world.Site, binary string) world.Binary {
	p, err := locate(site)
	if err != nil {
		return runner.Unusable(err)
	}
	m := memoOf(p)
	m.Lock()
	known := m.binaries[binary]
	m.Unlock()
	if time.Since(known.asked) < binaryLifetime {
		return known.binary
	}
	var found world.Binary
	switch site.Runner {
	case schema.RunnerExternal:
	case schema.RunnerStaticPod:
		found.Version, err = d.imageVersion(ctx, p, binary)
	default:
		_, found, err = d.program(ctx, p, binary)
	}
	// A failure is not kept, so that mending it shows at once.
	if err != nil {
		return runner.Unusable(err)
	}
	m.Lock()
	defer m.Unlock()
	m.binaries[binary] = knownBinary{found, time.Now()}
	return found
}

// program returns the absolute path of an etcd on the host, and what it says of itself.
func (d Driver) program(ctx context.Context, p place, binary string) (name string, found world.Binary, err error) {
	if binary == builtinBinary {
		return "", found, &runner.UnusableError{Cause: errors.New("the builtin etcd runs only as a local process"), Remedy: "Set etcd.binary to an etcd on the host."}
	}
	s, err := d.survey(ctx, p, script{call("version", binary)}, nil)
	if err != nil {
		return "", found, err
	}
	if name = s.text("program", ""); !path.IsAbs(name) {
		return "", found, &runner.UnusableError{Cause: fmt.Errorf("there is no program %s", p.Path(binary)), Remedy: runner.InstallIt}
	}
	found.Flags = runner.FlagsIn([]byte(s.text("help", "")))
	found.Version, err = runner.VersionIn(p.Path(name), []byte(s.text("version", "")))
	return name, found, err
}
