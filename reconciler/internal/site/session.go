package site

import (
	"context"
	"fmt"
	"slices"

	"github.com/quorate/quorate/reconciler/internal/host"
	"github.com/quorate/quorate/reconciler/internal/remote"
	"github.com/quorate/quorate/reconciler/internal/runner"
	"github.com/quorate/quorate/reconciler/internal/shell"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// localSession is the Session of Local.
type localSession struct {
	site     world.Site
	process  runner.Process
	programs runner.Programs
	lock     *host.Lock
}

// change begins no change without the lock, or for a run that was interrupted or has lost its lease.
func (s *localSession) change(ctx context.Context, do func() error) error {
	if !s.lock.Held() {
		return fmt.Errorf("not changing %s: its lock was released; open the site again", s.process.Dir.Data)
	}
	if err := ctx.Err(); err != nil {
		return fmt.Errorf("not changing %s: %w", s.process.Dir.Data, err)
	}
	return do()
}

func (s *localSession) Inspect(ctx context.Context) world.Host {
	return inspect(ctx, s.process, s.site.TLS)
}

func (s *localSession) Mark(ctx context.Context, marker *world.HostMarker) error {
	return s.change(ctx, func() error { return s.lock.SetMarker(marker) })
}

func (s *localSession) Hold(ctx context.Context, control world.Control) error {
	return s.change(ctx, func() error { return s.lock.SetControl(control) })
}

func (s *localSession) Start(ctx context.Context, launch world.Launch) error {
	return s.change(ctx, func() error {
		program, err := s.programs.Install(ctx, launch.Config.Binary)
		if err != nil {
			return err
		}
		command, err := s.process.Command(ctx, program, launch)
		if err != nil {
			return err
		}
		if err := s.process.Vacant(ctx); err != nil {
			return err
		}
		if err := s.process.Dir.Startable(); err != nil {
			return err
		}
		// Stored after all that can refuse, and before the start, so that it describes any etcd that runs.
		if err := s.lock.SetConfig(&launch.Config); err != nil {
			return err
		}
		return s.process.Start(ctx, command)
	})
}

func (s *localSession) Stop(ctx context.Context) error {
	return s.change(ctx, func() error { return s.process.Stop(ctx) })
}

func (s *localSession) Clear(ctx context.Context) error {
	return s.change(ctx, func() error {
		if err := s.lock.Retire(s.site.TLS); err != nil {
			return err
		}
		return s.lock.SetConfig(nil)
	})
}

func (s *localSession) Quarantine(ctx context.Context, name string) error {
	return s.change(ctx, func() error {
		if err := s.process.Vacant(ctx); err != nil {
			return err
		}
		return s.process.Dir.Quarantine(name)
	})
}

func (s *localSession) Purge(ctx context.Context, paths []string) error {
	return s.change(ctx, func() error {
		for _, path := range s.process.Dir.Quarantined() {
			if !slices.Contains(paths, path) {
				continue
			}
			// Someone may be running etcd on it, to get keys back.
			kept := runner.Process{Dir: s.process.Dir.KeptIn(path), Folder: host.FolderOf(path)}
			if err := kept.Vacant(ctx); err != nil {
				return fmt.Errorf("refusing to delete %s: %w", path, err)
			}
		}
		return s.process.Dir.Purge(paths)
	})
}

func (s *localSession) Fetch(ctx context.Context, to string, progress func(done, total int64)) error {
	return s.change(ctx, func() error { return s.process.Dir.Fetch(ctx, to, s.process.Vacant, progress) })
}

func (s *localSession) Install(ctx context.Context, from string, progress func(done, total int64)) error {
	return s.change(ctx, func() error { return s.process.Dir.Install(ctx, from, s.process.Vacant, progress) })
}

func (s *localSession) Put(ctx context.Context, files []world.File) error {
	return s.change(ctx, func() error { return s.lock.Put(files) })
}

func (s *localSession) Quiet(ctx context.Context) error {
	return s.cleanUp(ctx, func(scripts *remote.Session) error { return scripts.Quiet(ctx) })
}

func (s *localSession) Tidy(ctx context.Context, name string) error {
	return s.cleanUp(ctx, func(scripts *remote.Session) error { return scripts.Tidy(ctx, name) })
}

// cleanUp runs, under this session's lock, the scripts that clean up after a vendor on any other site.
func (s *localSession) cleanUp(ctx context.Context, do func(*remote.Session) error) error {
	return s.change(ctx, func() error {
		if s.site.Cleanup == nil {
			return nil
		}
		pool := shell.NewPool()
		defer pool.Close()
		scripts, err := remote.Driver{Shell: pool}.Under(s.site)
		if err != nil {
			return err
		}
		return do(scripts)
	})
}

func (s *localSession) Close() error { return s.lock.Release() }
