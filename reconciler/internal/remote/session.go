package remote

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/quorate/quorate/reconciler/internal/datadir"
	"github.com/quorate/quorate/reconciler/internal/host"
	"github.com/quorate/quorate/reconciler/internal/runner"
	"github.com/quorate/quorate/reconciler/internal/shell"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

const (
	// supersededStatus is the exit status of a script that found another fence.
	supersededStatus = 75
	// lockPatience covers the longest script of another run.
	lockPatience = 2 * time.Minute
	// exitPatience is how long a process that is exiting may hold locks without being identifiable.
	exitPatience = 3 * time.Second
	// maxVictims allows for a second etcd that was waiting for the first one's lock.
	maxVictims = 2
)

// Session has the methods of site.Session. It holds nothing on the host: each of its
// scripts takes the lock, and goes on only if the fence is still the one that Open set.
type Session struct {
	driver Driver
	place  place
	fence  uint64
	// locked is true if the caller holds the site's lock on the script's behalf.
	locked bool
	closed bool
}

// Open is site.Driver's.
func (d Driver) Open(ctx context.Context, site world.Site, fence uint64) (*Session, error) {
	p, err := locate(site)
	if err != nil {
		return nil, err
	}
	s := &Session{driver: d, place: p, fence: fence}
	var orders script
	orders.record(p.folder.FenceFile(fence + 1))
	if err := s.run(ctx, "lock", orders); err != nil {
		return nil, err
	}
	s.fence++
	return s, nil
}

// Under returns a session for a caller on the site's host who holds its lock already.
func (d Driver) Under(site world.Site) (*Session, error) {
	p, err := locate(site)
	return &Session{driver: d, place: p, locked: true}, err
}

func (s *Session) failure(verb string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("cannot %s %s: %w", verb, s.place.Path(s.place.DataDir), err)
}

// run carries out orders under the lock. verb completes "cannot ... <data dir>".
func (s *Session) run(ctx context.Context, verb string, orders script) error {
	_, err := s.ask(ctx, verb, orders)
	return err
}

// ask is run for orders that print something.
func (s *Session) ask(ctx context.Context, verb string, orders script) ([]byte, error) {
	if s.closed {
		return nil, s.failure(verb, errors.New("its lock was released; open the site again"))
	}
	if err := ctx.Err(); err != nil {
		return nil, s.failure(verb, err)
	}
	if !s.locked {
		patience := lockPatience
		if deadline, ok := ctx.Deadline(); ok {
			patience = min(patience, time.Until(deadline))
		}
		orders = slices.Insert(orders, 0, call("lock", strconv.FormatUint(s.fence, 10), strconv.Itoa(int(patience.Seconds()))))
	}
	output, err := s.driver.Shell.Run(ctx, s.place.SSH, s.place.text(orderLibrary, orders))
	return output, s.explain(verb, err)
}

// explain words the failure of a script.
func (s *Session) explain(verb string, err error) error {
	var exit *shell.ExitError
	switch {
	case !errors.As(err, &exit):
	case exit.Status == supersededStatus:
		return fmt.Errorf("%s: %w (%s); run again", s.place.Path(s.place.DataDir), host.ErrSuperseded, exit.Stderr)
	case strings.Contains(exit.Stderr, "Permission denied"), strings.Contains(exit.Stderr, "authentication required"):
		err = fmt.Errorf("%s; set ssh.sudo, or log in as a user who may do that", exit.Stderr)
	case strings.Contains(exit.Stderr, "No space left on device"), strings.Contains(exit.Stderr, "quota exceeded"):
		err = fmt.Errorf("%s; make room on that disk and run again", exit.Stderr)
	case exit.Stderr != "":
		err = errors.New(exit.Stderr)
	}
	return s.failure(verb, err)
}

// change looks at the site, and carries out the orders that plan gives for what it found.
func (s *Session) change(ctx context.Context, verb string, plan func(*view) (script, error), extra ...string) error {
	v, err := s.clearView(ctx, s.place, extra...)
	if err != nil {
		return s.failure(verb, err)
	}
	orders, err := plan(v)
	if err != nil {
		// Being overtaken explains any refusal best.
		if !s.locked && v.records.Fence != s.fence {
			return s.run(ctx, verb, nil)
		}
		return s.failure(verb, err)
	}
	return s.run(ctx, verb, orders)
}

// clearView waits out the moments at the start and end of a process in which it cannot be identified.
func (s *Session) clearView(ctx context.Context, p place, extra ...string) (*view, error) {
	for began := time.Now(); ; {
		v, err := s.driver.look(ctx, p, extra...)
		if err != nil || v.obstacle == nil || time.Since(began) > exitPatience {
			return v, err
		}
		if err := pause(ctx, secondLook); err != nil {
			return nil, err
		}
	}
}

func (s *Session) supervisor() supervisor { return supervisors[s.place.Runner] }

// Inspect is site.Session's.
func (s *Session) Inspect(ctx context.Context) world.Host { return s.driver.Inspect(ctx, s.place.Site) }

// Mark is site.Session's.
func (s *Session) Mark(ctx context.Context, marker *world.HostMarker) error {
	var orders script
	orders.record(s.place.folder.MarkerFile(marker))
	return s.run(ctx, "mark", orders)
}

// Hold is site.Session's.
func (s *Session) Hold(ctx context.Context, control world.Control) error {
	var orders script
	orders.record(s.place.folder.ControlFile(&control))
	return s.run(ctx, "leave a hold beside", orders)
}

// Start is site.Session's.
func (s *Session) Start(ctx context.Context, launch world.Launch) error {
	var names []string
	config := launch.Config
	for _, text := range slices.Concat(config.ListenPeerURLs, config.ListenClientURLs, strings.Fields(config.MetricsURL)) {
		if u, err := url.Parse(text); err == nil {
			if _, err := netip.ParseAddr(u.Hostname()); err != nil && !slices.Contains(names, u.Hostname()) {
				names = append(names, u.Hostname())
			}
		}
	}
	return s.change(ctx, "start etcd in", func(v *view) (script, error) {
		if err := v.vacant(); err != nil {
			return nil, err
		}
		if why := v.host.Process.Unknown; why != "" {
			return nil, errors.New(strings.TrimSpace(why + ". " + v.host.Remedy))
		}
		if disk := v.host.Disk; !datadir.Startable(disk) {
			return nil, fmt.Errorf("it is %s: %s", disk.State, disk.Detail)
		}
		return s.supervisor().start(ctx, s, v, launch)
	}, call("addresses", names...))
}

// logFolder is where the log is, or would be.
func (v *view) logFolder() string {
	if folder, err := v.on(v.survey).LogFolder(); err == nil {
		return folder
	}
	return path.Join(v.dir.Data, "member", "wal")
}

// stillVacant is the order that makes sure of what vacant found.
func (v *view) stillVacant() string { return call("vacant", v.dir.DB(), v.logFolder()) }

// arguments returns etcd's, with the host's own idea of its names and links.
func (v *view) arguments(ctx context.Context, launch world.Launch) ([]string, error) {
	addresses := func(k kind, subject string) (found []netip.Addr) {
		for _, line := range v.survey.lines(k, subject) {
			if address, err := netip.ParseAddr(line); err == nil && !slices.Contains(found, address) {
				found = append(found, address)
			}
		}
		return found
	}
	dir := v.dir
	if dir.WAL != "" {
		dir.WAL = v.logFolder()
	}
	return runner.Flags(ctx, runner.Network{
		Lookup: func(_ context.Context, _, name string) ([]netip.Addr, error) {
			if found := addresses("addresses", name); len(found) > 0 {
				return found, nil
			}
			return nil, fmt.Errorf("%s has no address there", name)
		},
		Has: func(address netip.Addr) bool {
			return address.IsLoopback() || slices.Contains(addresses("own", ""), address)
		},
	}, dir, launch)
}

// flags is arguments as a map.
func (v *view) flags(ctx context.Context, launch world.Launch) (map[string]string, error) {
	args, err := v.arguments(ctx, launch)
	flags := map[string]string{}
	for _, arg := range args {
		name, value, _ := strings.Cut(strings.TrimPrefix(arg, "--"), "=")
		flags[name] = value
	}
	return flags, err
}

// Stop is site.Session's.
func (s *Session) Stop(ctx context.Context) error {
	const verb = "stop etcd in"
	var (
		victims []*task
		// Until then, an etcd may yet appear.
		watch time.Time
	)
	for first := true; ; first = false {
		var found *view
		err := s.change(ctx, verb, func(v *view) (orders script, err error) {
			found = v
			switch {
			case v.obstacle != nil:
				return nil, v.obstacle
			case v.user != nil && v.user.embedsEtcd():
				return nil, fmt.Errorf("it is part of %s; %s", v.user, stopItsUnit(v.user))
			case v.user != nil && len(victims) == maxVictims:
				return nil, fmt.Errorf("something keeps starting it, now as %s; %s", v.user, stopItsUnit(v.user))
			case v.user == nil && !first:
				return nil, v.aboutToRestart(victims)
			}
			if orders, err = s.supervisor().stop(v); v.user != nil {
				orders = append(orders, v.end())
			}
			return orders, err
		}, unitsOf(victims)...)
		switch {
		case err != nil:
			return err
		case found.user != nil:
			victims = append(victims, found.user)
		case !first && time.Now().After(watch):
			return nil
		case !first:
			if err := pause(ctx, secondLook); err != nil {
				return s.failure(verb, err)
			}
			continue
		}
		watch = time.Now().Add(found.respawnTime())
	}
}

// end is the order that ends the site's user, if its supervisor has not.
func (v *view) end() string {
	target, wait := v.user.pid, "0"
	if v.user.leader() {
		target = "-" + target
	}
	if v.Runner == schema.RunnerStaticPod && v.kubeletRuns() && v.user.contained() {
		wait = "10"
	}
	return call("end", v.user.pid, v.user.started, target, wait)
}

// respawnTime is how long to watch, after stopping what the view has, for something to start etcd.
func (v *view) respawnTime() time.Duration {
	switch {
	case v.Runner == schema.RunnerExternal && v.user != nil:
		return 3 * time.Second
	case v.Runner == schema.RunnerStaticPod && v.user == nil && v.kubeletRuns() && v.survey.has("file", v.Manifest) && v.elsewhere == "":
		// The kubelet may be making the container.
		return 3 * time.Second
	}
	return 0
}

func unitsOf(victims []*task) (calls script) {
	for _, t := range victims {
		if name := t.unit(); name != "" {
			calls.call("unit", name)
		}
	}
	return calls
}

// aboutToRestart fails if systemd is only waiting to start one of the victims' units again.
func (v *view) aboutToRestart(victims []*task) error {
	for _, t := range victims {
		if u := v.survey.unit(t.unit()); u.waitingToRestart() {
			return fmt.Errorf("something keeps starting it; %s", stopItsUnit(t))
		}
	}
	return nil
}

func stopItsUnit(t *task) string {
	if name := t.unit(); name != "" && !t.contained() {
		return fmt.Sprintf("it belongs to %s, so add that to cleanup.stopUnits", name)
	}
	return fmt.Sprintf("its cgroup is %s, so add the unit of whatever runs that to cleanup.stopUnits", runner.OneLine(t.survey.cgroup(t.pid)))
}

// Clear is site.Session's.
func (s *Session) Clear(ctx context.Context) error {
	return s.change(ctx, "clear the configuration of", func(v *view) (script, error) {
		orders, err := s.supervisor().clear(v)
		// If the unit or manifest is another etcd's, the certificates may be too.
		if v.elsewhere == "" {
			for _, name := range host.IssuedPaths(v.TLS) {
				orders.call("take", name, v.folder.Retired(name))
			}
		}
		orders.record(v.folder.ConfigFile(nil))
		return orders, err
	})
}

// Put is site.Session's.
func (s *Session) Put(ctx context.Context, files []world.File) error {
	return s.change(ctx, "write files for", func(v *view) (script, error) {
		orders := s.supervisor().owner(v)
		for _, file := range files {
			if !path.IsAbs(file.Path) {
				return nil, fmt.Errorf("%q is not an absolute path; correct it", file.Path)
			}
			orders.call("reachable", path.Dir(file.Path))
		}
		for _, file := range files {
			orders.call("keep_unless", file.Path, v.folder.Original(file.Path), digest(file.Content))
			if file.Secret {
				orders.feed(file.Content, "write_secret", file.Path)
			} else {
				orders.feed(file.Content, "write", file.Path, "644")
			}
		}
		return orders, nil
	})
}

// Close is site.Session's.
func (s *Session) Close() error {
	s.closed = true
	return nil
}
