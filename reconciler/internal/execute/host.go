package execute

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/quorate/quorate/reconciler/internal/site"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// onHost locks the site, and acts only if its data dir still holds what the plan saw.
func (x Executor) onHost(ctx context.Context, change *world.HostChange, act func(site.Session) error) error {
	session, err := x.Sites.Open(ctx, change.Site, change.Fence)
	if err != nil {
		return err
	}
	if err = stillHolds(ctx, session, change); err == nil {
		err = act(session)
	}
	return errors.Join(err, session.Close())
}

// stillHolds compares owners and mounts. Whether a log is intact or damaged is known only at rest, so it may differ.
func stillHolds(ctx context.Context, session site.Session, change *world.HostChange) error {
	host := session.Inspect(ctx)
	if host.Unreachable != "" {
		return notYet(host.Unreachable)
	}
	is, was := host.Disk, change.Holds
	if is.Member != was.Member || is.Cluster != was.Cluster || is.Member == 0 && is.State != was.State ||
		is.Mount != was.Mount || is.WALMount != was.WALMount {
		return notYet(change.Site.DataDir + " has changed since the step was planned")
	}
	return nil
}

// Mark leaves the cluster's marker on a host.
func (x Executor) Mark(ctx context.Context, change world.HostChange) error {
	return x.onHost(ctx, &change, func(s site.Session) error { return s.Mark(ctx, change.Marker) })
}

// Hold adds to the watchers' orders on a host. It rests on no observation, so it is tried again if another run comes between.
func (x Executor) Hold(ctx context.Context, at world.Site, seen world.Host, control world.Control) error {
	for {
		if seen.Unreachable != "" {
			return errors.New(seen.Unreachable)
		}
		if seen.Control != nil {
			control = control.Merge(*seen.Control)
		}
		session, err := x.Sites.Open(ctx, at, seen.Fence)
		if err == nil {
			err = errors.Join(session.Hold(ctx, control), session.Close())
		}
		if !errors.Is(err, site.ErrSuperseded) || ctx.Err() != nil {
			return err
		}
		seen = x.Sites.Inspect(ctx, at)
	}
}

func (x Executor) start(ctx context.Context, step world.Step) error {
	if err := x.sameProgram(ctx, step.Host); err != nil {
		return err
	}
	return x.onHost(ctx, step.Host, func(s site.Session) error {
		// The configuration that failed may be in a crash loop, and have the files at any moment.
		if step.Host.Launch.Config.Setback != nil {
			if err := s.Stop(ctx); err != nil {
				return err
			}
		}
		if err := launch(ctx, s, step.Host); err != nil || !mayIdle(step) {
			return err
		}
		return x.endIdle(ctx, s, step)
	})
}

// launch marks first, so that no host ever has data without saying whose it is.
func launch(ctx context.Context, s site.Session, change *world.HostChange) error {
	if err := s.Mark(ctx, change.Marker); err != nil {
		return err
	}
	launch := *change.Launch
	launch.Config = launch.Config.StartedAt(time.Now().UTC())
	return s.Start(ctx, launch)
}

// sameProgram fails unless the binary has the minor version that was planned with. No observation covers one that a member is set back to.
func (x Executor) sameProgram(ctx context.Context, change *world.HostChange) error {
	config := change.Launch.Config
	if config.Binary == "" || config.Version == "" {
		return nil
	}
	switch binary := x.Sites.Binary(ctx, change.Site, config.Binary); {
	case binary.Unusable != "":
		return errors.New(strings.TrimSuffix(binary.Unusable+". "+binary.Remedy, ". "))
	case world.Minor(binary.Version) != world.Minor(config.Version):
		return fmt.Errorf("%s was etcd %s, and is %s now", change.Site.Path(config.Binary), config.Version, binary.Version)
	}
	return nil
}

func (x Executor) restart(ctx context.Context, step world.Step) error {
	if err := x.sameProgram(ctx, step.Host); err != nil {
		return err
	}
	return x.onHost(ctx, step.Host, func(s site.Session) error {
		// Proved under the host's lock, so that no wait comes between the proof and the stop.
		if step.Proof != nil {
			if _, err := x.proveWithoutTarget(ctx, step); err != nil {
				return err
			}
		}
		if err := s.Stop(ctx); err != nil {
			return err
		}
		return launch(ctx, s, step.Host)
	})
}

// clean stops and disables a site's etcd and, for a quarantine, sets its data aside.
func (x Executor) clean(ctx context.Context, step world.Step, now time.Time) error {
	return x.onHost(ctx, step.Host, func(s site.Session) error {
		if step.Proof != nil {
			if _, err := x.prove(ctx, step); err != nil {
				return err
			}
		}
		// A vendor's agent would start etcd again.
		if err := s.Quiet(ctx); err != nil {
			return err
		}
		if err := s.Stop(ctx); err != nil {
			return err
		}
		// An etcd that was still starting may have written a log before it stopped.
		if err := stillHolds(ctx, s, step.Host); err != nil {
			return err
		}
		if err := s.Clear(ctx); err != nil {
			return err
		}
		name := now.UTC().Format("20060102T150405Z") + "-" + cmp.Or(step.Member.String(), "unknown")
		if err := s.Tidy(ctx, name); err != nil {
			return err
		}
		// The data goes last: while it is there, the next run still knows that there is something to clean.
		if step.Action == world.DataDirQuarantine {
			if err := s.Quarantine(ctx, name); err != nil {
				return err
			}
		}
		return s.Mark(ctx, nil)
	})
}
