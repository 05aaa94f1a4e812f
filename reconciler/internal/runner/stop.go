package runner

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// gracePeriod covers the seven seconds for which a leader tries to hand over.
	gracePeriod = 10 * time.Second
	// killPatience is how long a killed process may take to leave the kernel.
	killPatience = 20 * time.Second
	// exitPatience is how long a process that is exiting may hold locks without being identifiable.
	exitPatience = 3 * time.Second
	// readerPatience tells a reader of the db from a probe, which locks it for an instant.
	readerPatience = 500 * time.Millisecond
	// maxVictims allows for a second etcd that was waiting for the first one's lock.
	maxVictims = 3
)

// Vacant fails if any process has the site's data locked, be it only to read it.
func (p Process) Vacant(ctx context.Context) error {
	user, err := p.identified(ctx)
	switch {
	case err != nil:
		return err
	case user != nil:
		return fmt.Errorf("etcd is using %s, as %s; stop it first", p.Dir.Data, user.task)
	}
	return p.noReaders(ctx)
}

// Stop ends the etcd that uses the site, whoever started it, and returns once its files and ports are free.
func (p Process) Stop(ctx context.Context) error { return p.stop(ctx, gracePeriod) }

func (p Process) stop(ctx context.Context, grace time.Duration) error {
	for victims := 0; ; victims++ {
		user, err := p.identified(ctx)
		switch {
		case err != nil:
			return err
		case user == nil:
			return p.noReaders(ctx)
		case victims == maxVictims:
			return fmt.Errorf("something keeps starting etcd in %s, now as %s; disable the service that does", p.Dir.Data, user.task)
		}
		if err := p.end(ctx, user, grace); err != nil {
			return fmt.Errorf("cannot stop %s in %s: %w", user.task, p.Dir.Data, err)
		}
	}
}

// identified returns the etcd that uses the site, with its pid, or nil. It waits
// out the moments at the start and end of a process in which that cannot be told.
func (p Process) identified(ctx context.Context) (*occupant, error) {
	var user *occupant
	done, err := poll(ctx, exitPatience, func() (done bool, err error) {
		wipeChecks.Delete(p.Dir.DB())
		if user, err = p.occupant(); user == nil && err == nil {
			// An etcd that waits for the db's lock takes a moment to notice that it is free.
			if t, ok := etcdWithOpen(p.Dir.DB()); ok {
				user = &occupant{task: t}
			}
		}
		return user == nil || user.pid != 0, err
	})
	switch {
	case err != nil:
		return nil, fmt.Errorf("looking for the etcd that uses %s: %w", p.Dir.Data, err)
	case !done && user.managed:
		return nil, fmt.Errorf("%s is still held by %s, which etcd's start left behind; end that by hand", p.Folder.PIDFile(), writerOf(p.Folder.PIDFile()))
	case !done:
		return nil, fmt.Errorf("%s is in use by %s, such as another user's or container's; stop that by hand", p.Dir.Data, user.task)
	case user != nil && user.stranger():
		return nil, p.strangerError(user.task)
	}
	return user, nil
}

// end signals only a process that it has just seen to use the site, never a pid that it remembers.
func (p Process) end(ctx context.Context, user *occupant, grace time.Duration) error {
	gone := func() (bool, error) { return exited(user.pid) && !p.leftChild(user), nil }
	// A frozen process acts on TERM only once it continues.
	if err := user.signal(unix.SIGTERM, unix.SIGCONT); err != nil {
		return err
	}
	if done, err := poll(ctx, grace, gone); done || err != nil {
		return err
	}
	if !p.leftChild(user) {
		if again, err := p.identified(ctx); err != nil || again == nil || again.pid != user.pid {
			return err
		}
	}
	if err := user.signal(unix.SIGKILL); err != nil {
		return err
	}
	if done, err := poll(ctx, killPatience, gone); done || err != nil {
		return err
	}
	return fmt.Errorf("it is still there %s after being killed, probably stuck on its disk; check the disk", killPatience)
}

// leftChild reports whether the process that Quorate started has ended, and left
// in its group a child that shares its lock. The group's ID is then still its own.
func (p Process) leftChild(user *occupant) bool {
	if !user.leader || !exited(user.pid) {
		return false
	}
	if locked, _, _ := p.recorded(); !locked {
		return false
	}
	return slices.ContainsFunc(lockers(p.Folder.PIDFile(), true), func(pid int) bool {
		group, err := unix.Getpgid(pid)
		return err == nil && group == user.pid
	})
}

func (o *occupant) signal(signals ...unix.Signal) error {
	target := o.pid
	if o.leader {
		// The group includes the real etcd if the binary is a wrapper script.
		target = -o.pid
	}
	for _, signal := range signals {
		if err := unix.Kill(target, signal); err != nil && !errors.Is(err, unix.ESRCH) && !exited(o.pid) {
			return fmt.Errorf("%w; run as its user, or stop it by hand", err)
		}
	}
	return nil
}

// noReaders fails if a process keeps a shared lock on the db, as backup tools do. etcd would wait for it for ever.
func (p Process) noReaders(ctx context.Context) error {
	readers := lockers(p.Dir.DB(), false)
	if len(readers) == 0 {
		return nil
	}
	done, err := poll(ctx, readerPatience, func() (bool, error) {
		still := lockers(p.Dir.DB(), false)
		readers = slices.DeleteFunc(readers, func(pid int) bool { return !slices.Contains(still, pid) })
		return len(readers) == 0, nil
	})
	if err != nil {
		return fmt.Errorf("waiting for %s to be released: %w", p.Dir.DB(), err)
	}
	if done {
		return nil
	}
	reader, _ := describe(readers[0])
	return p.strangerError(reader)
}

// poll calls check until it is done or fails, patience runs out, or ctx ends.
func poll(ctx context.Context, patience time.Duration, check func() (bool, error)) (bool, error) {
	deadline := time.Now().Add(patience)
	for {
		if done, err := check(); done || err != nil || time.Now().After(deadline) {
			return done, err
		}
		select {
		case <-ctx.Done():
			return false, ctx.Err()
		case <-time.After(pollInterval):
		}
	}
}
