package site

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/quorate/quorate/reconciler/internal/datadir"
	"github.com/quorate/quorate/reconciler/internal/host"
	"github.com/quorate/quorate/reconciler/internal/runner"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

// Local is the Driver for sites on the host that Quorate runs on.
type Local struct {
	// StateDir is the state folder. The builtin etcd is copied into it, and run from there.
	StateDir string
	// BuiltinEtcd is an executable that runs etcd when its first argument is "builtin-etcd".
	BuiltinEtcd string
}

var _ Driver = Local{}

func (l Local) programs() runner.Programs {
	return runner.Programs{StateDir: l.StateDir, Builtin: l.BuiltinEtcd}
}

// locate refuses a site that is meant to be elsewhere, lest this host's folder of the same name be taken for it.
func locate(site world.Site) (runner.Process, error) {
	if site.Access != schema.AccessLocal || site.Runner != schema.RunnerProcess {
		return runner.Process{}, fmt.Errorf("%s has access %q and runner %q, which cannot be reached from here; use %q and %q",
			site.DataDir, site.Access, site.Runner, schema.AccessLocal, schema.RunnerProcess)
	}
	if !filepath.IsAbs(site.DataDir) || site.WALDir != "" && !filepath.IsAbs(site.WALDir) {
		return runner.Process{}, fmt.Errorf("dataDir %q or walDir %q is a relative path; make it absolute", site.DataDir, site.WALDir)
	}
	return runner.Process{
		Dir:    datadir.Dir{Data: filepath.Clean(site.DataDir), WAL: site.WALDir},
		Folder: host.FolderOf(site.DataDir),
	}, nil
}

// Inspect implements Driver.
func (Local) Inspect(ctx context.Context, site world.Site) world.Host {
	process, err := locate(site)
	if err != nil {
		return world.Host{Unreachable: err.Error()}
	}
	return inspect(ctx, process, site.TLS)
}

func inspect(ctx context.Context, process runner.Process, tls world.TLS) world.Host {
	found, err := detach(ctx, "inspect "+process.Dir.Data, func() world.Host { return look(process, tls) })
	if err != nil {
		return world.Host{Unreachable: fmt.Sprintf("reading %s did not finish: %v; check that its file system responds", process.Dir.Data, err)}
	}
	return found
}

func look(process runner.Process, tls world.TLS) world.Host {
	records, err := process.Folder.Read()
	if err != nil {
		return world.Host{Unreachable: err.Error()}
	}
	found := world.Host{Fence: records.Fence, Marker: records.Marker, Control: records.Control, Process: process.Probe()}.WithConfig(records.Config)
	found.Disk = process.Dir.Inspect(found.Process.Running)
	if !found.Process.Running && found.Disk.State != world.DiskEmpty {
		// An etcd that started meanwhile was writing to what was judged as being at rest.
		if found.Process = process.Probe(); found.Process.Running {
			found.Disk = process.Dir.Inspect(true)
		}
	}
	// Once the configuration is cleared, the log speaks of a member that is no longer here.
	if found.Config != nil && !found.Process.Running && found.Process.Log != "" {
		found.Process.LastWords = process.LastWords()
	}
	if found.Process.PID != 0 && !found.Process.Managed {
		found.Setup = runner.SetupOf(found.Process.PID)
	}
	found.Quarantined = process.Dir.Quarantined()
	found.TLSFiles = host.ReadTLS(tls)
	return found
}

// Binary implements Driver.
func (l Local) Binary(ctx context.Context, site world.Site, binary string) world.Binary {
	if _, err := locate(site); err != nil {
		return runner.Unusable(err)
	}
	found, err := detach(ctx, "ask "+binary+" for "+l.StateDir, func() world.Binary {
		program, err := l.programs().Find(binary)
		if err != nil {
			return runner.Unusable(err)
		}
		described, err := program.Describe(ctx)
		if err != nil {
			return runner.Unusable(err)
		}
		return described
	})
	if err != nil {
		return runner.Unusable(runner.Mute(binary, err))
	}
	return found
}

// Open implements Driver.
func (l Local) Open(ctx context.Context, site world.Site, fence uint64) (Session, error) {
	process, err := locate(site)
	if err != nil {
		return nil, err
	}
	lock, err := process.Folder.Lock(ctx)
	if err != nil {
		return nil, err
	}
	records, err := process.Folder.Read()
	if err == nil && records.Fence != fence {
		err = fmt.Errorf("%s: %w (its fence is %d, not %d); run again", site.DataDir, ErrSuperseded, records.Fence, fence)
	}
	if err == nil {
		err = lock.SetFence(fence + 1)
	}
	if err != nil {
		return nil, errors.Join(err, lock.Release())
	}
	return &localSession{site: site, process: process, programs: l.programs(), lock: lock}, nil
}
