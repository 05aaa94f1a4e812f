package execute

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/quorate/quorate/reconciler/internal/errs"
	"github.com/quorate/quorate/reconciler/internal/host"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

// onHost locks the data dir, and acts only if its data dir still holds what the plan saw.
func (x Executor) onHost(ctx context.Context, change *world.HostChange, act func(host.Session) error) error {
	session, err := x.Hosts.Open(ctx, change.HostSpec, change.ChangeCount)
	if err != nil {
		return err
	}
	if err = stillHolds(ctx, session, change); err == nil {
		err = act(session)
	}
	return errs.Join(err, session.Close())
}

// stillHolds compares owners and mounts. Whether a log is intact or damaged is known only at rest, so it may differ.
func stillHolds(ctx context.Context, session host.Session, change *world.HostChange) error {
	host := session.Inspect(ctx)
	if host.Unreachable != "" {
		return notYet(host.Unreachable)
	}
	is, was := host.Disk, change.Holds
	if is.Member != was.Member || is.Cluster != was.Cluster || is.Member == 0 && is.State != was.State ||
		is.Mount != was.Mount || is.WALMount != was.WALMount {
		return notYet(change.HostSpec.DataDir + " has changed since the step was planned")
	}
	if host.Deleted != nil && change.Deleted == nil {
		return notYet(host.Deleted.Paths()[0] + " has been deleted or replaced since the step was planned")
	}
	return nil
}

// Mark leaves the cluster's marker on a host.
func (x Executor) Mark(ctx context.Context, change world.HostChange) error {
	return x.onHost(ctx, &change, func(s host.Session) error { return mark(ctx, s, &change) })
}

// mark has the host say whose it is, and on which volumes the data is. The marker goes last, since a host that has it is not marked again.
func mark(ctx context.Context, s host.Session, change *world.HostChange) error {
	if err := s.MarkVolumes(ctx, change.Holds.Volumes()); err != nil {
		return err
	}
	return s.Mark(ctx, change.Marker)
}

// Hold adds to the watchers' orders on a host. It rests on no observation, so it is tried again if another run comes between.
func (x Executor) Hold(ctx context.Context, at world.HostSpec, seen world.Host, control world.Control) error {
	for {
		if err := x.HoldOnce(ctx, at, seen, control); !errors.Is(err, host.ErrSuperseded) || ctx.Err() != nil {
			return err
		}
		seen = x.Hosts.Inspect(ctx, at)
	}
}

// HoldOnce is Hold, but fails with host.ErrSuperseded if the host has changed since it was seen.
func (x Executor) HoldOnce(ctx context.Context, at world.HostSpec, seen world.Host, control world.Control) error {
	if seen.Unreachable != "" {
		return errors.New(seen.Unreachable)
	}
	if seen.Control != nil {
		control = control.Merge(*seen.Control)
	}
	session, err := x.Hosts.Open(ctx, at, seen.ChangeCount)
	if err != nil {
		return err
	}
	return errs.Join(session.Hold(ctx, control), session.Close())
}

func (x Executor) start(ctx context.Context, step world.Step) error {
	if err := x.sameProgram(ctx, step.Host()); err != nil {
		return err
	}
	return x.onHost(ctx, step.Host(), func(s host.Session) error {
		// The configuration that failed may be in a crash loop, and have the files at any moment.
		if step.Host().Launch.Config.Rollback != nil {
			if err := s.Stop(ctx); err != nil {
				return err
			}
		}
		if err := launch(ctx, s, step.Host()); err != nil || !mayIdle(step) {
			return err
		}
		return x.endIdle(ctx, s, step)
	})
}

// launch marks first, so that no host ever has data without saying whose it is.
func launch(ctx context.Context, s host.Session, change *world.HostChange) error {
	if err := mark(ctx, s, change); err != nil {
		return err
	}
	return s.Start(ctx, launchNow(change))
}

func launchNow(change *world.HostChange) world.Launch {
	launch := *change.Launch
	launch.Config = launch.Config.StartedAt(time.Now().UTC())
	return launch
}

// sameProgram fails unless the binary has the minor version that was planned with. No observation covers one that a member is set back to.
func (x Executor) sameProgram(ctx context.Context, change *world.HostChange) error {
	config := change.Launch.Config
	if config.Binary == "" || config.Version == "" {
		return nil
	}
	switch binary := x.Hosts.Binary(ctx, change.HostSpec, config.Binary); {
	case binary.Unusable != "":
		return errors.New(strings.TrimSuffix(binary.Unusable+". "+binary.Remedy, ". "))
	case world.Minor(binary.Version) != world.Minor(config.Version):
		return fmt.Errorf("%s was etcd %s, and is %s now", change.HostSpec.Path(config.Binary), config.Version, binary.Version)
	}
	return nil
}

// restart stops nothing until everything that can fail before the start has succeeded.
func (x Executor) restart(ctx context.Context, step world.Step) error {
	if err := x.sameProgram(ctx, step.Host()); err != nil {
		return err
	}
	return x.onHost(ctx, step.Host(), func(s host.Session) error {
		if err := mark(ctx, s, step.Host()); err != nil {
			return err
		}
		if err := s.Prepare(ctx, launchNow(step.Host())); err != nil {
			return err
		}
		x.tell("the member's next start is prepared")
		// Pulling an image can take a minute.
		if err := stillHolds(ctx, s, step.Host()); err != nil {
			return err
		}
		// Proved under the host's lock, so that no wait comes between the proof and the stop.
		if step.Proof != nil {
			if _, err := x.proveWithoutTarget(ctx, step); err != nil {
				return err
			}
		}
		if x.Commit != nil {
			if err := x.Commit(); err != nil {
				return err
			}
		}
		if err := x.stop(ctx, s, step.Host()); err != nil {
			return err
		}
		return s.Start(ctx, launchNow(step.Host()))
	})
}

// stop first saves what only the running etcd still has: its configuration, and its deleted files.
func (x Executor) stop(ctx context.Context, s host.Session, change *world.HostChange) error {
	// A unit or a manifest outlasts its process, and a command line does not.
	if change.Former != nil && change.HostSpec.Runner == schema.RunnerProcess && !s.Inspect(ctx).Process.Managed {
		if err := s.Record(ctx, *change.Former); err != nil {
			return err
		}
	}
	if change.PutBack {
		if err := x.putBack(ctx, s); err != nil {
			return err
		}
	}
	if change.Kill {
		return s.Kill(ctx)
	}
	x.tell("for etcd to end, which first gives its clients some seconds to finish")
	if err := s.Stop(ctx); err != nil || !change.StaysStopped {
		return err
	}
	return s.KeepStopped(ctx)
}

func (x Executor) putBack(ctx context.Context, s host.Session) error {
	if s.Inspect(ctx).Deleted == nil {
		return notYet("the member's etcd no longer has the deleted files open")
	}
	return x.whileCopying(ctx, "its deleted files", func(ctx context.Context) error { return s.PutBack(ctx, quarantineName(time.Now(), "replacement")) })
}

func (x Executor) moveOut(ctx context.Context, step world.Step) error {
	return x.onHost(ctx, step.Host(), func(s host.Session) error {
		return x.whileCopying(ctx, "its quarantined files", func(ctx context.Context) error { return s.MoveOut(ctx, step.Host().Paths) })
	})
}

// copyLimit is how long the copy of a large database is awaited.
const copyLimit = 30 * time.Minute

// whileCopying keeps the step's deadline from running out during work, since the host reports no progress while it copies.
func (x Executor) whileCopying(ctx context.Context, files string, work func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, copyLimit)
	defer cancel()
	began, done := time.Now(), make(chan error, 1)
	go func() { done <- work(ctx) }()
	for ticks := time.Tick(10 * time.Second); ; {
		select {
		case err := <-done:
			return err
		case <-ticks:
			x.tell(fmt.Sprintf("%s have been copying for %s", files, time.Since(began).Round(time.Second)))
		}
	}
}

func quarantineName(now time.Time, whose string) string {
	return now.UTC().Format("20060102T150405Z") + "-" + whose
}

// clean stops and disables a data dir's etcd and, for a quarantine, sets its data aside.
func (x Executor) clean(ctx context.Context, step world.Step, now time.Time) error {
	return x.onHost(ctx, step.Host(), func(s host.Session) error {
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
		if err := stillHolds(ctx, s, step.Host()); err != nil {
			return err
		}
		if err := s.Clear(ctx); err != nil {
			return err
		}
		name := quarantineName(now, cmp.Or(step.Member.String(), "unknown"))
		if err := s.Tidy(ctx, name); err != nil {
			return err
		}
		// The data goes last: while it is there, the next run still knows that there is something to clean.
		if step.Action == world.DataDirQuarantine {
			if err := x.whileCopying(ctx, "its files", func(ctx context.Context) error { return s.Quarantine(ctx, name) }); err != nil {
				return err
			}
		}
		return mark(ctx, s, &world.HostChange{})
	})
}
