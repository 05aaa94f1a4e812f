package remote

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/quorate/quorate/reconciler/internal/host"
	"github.com/quorate/quorate/reconciler/internal/runner"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

// supervisor is what a runner adds to a site: the thing that starts its etcd.
type supervisor interface {
	// calls are its part of a survey, before and after the search for processes.
	calls(p place) (before, after script)
	// judge completes the view, whose process so far is the one that uses the files.
	judge(v *view)
	// start, stop and clear give the orders for the session's methods. start stores the records.
	start(ctx context.Context, s *Session, v *view, launch world.Launch) (script, error)
	stop(v *view) (script, error)
	clear(v *view) (script, error)
	// owner gives the orders that find the user whom etcd runs as.
	owner(v *view) script
}

var supervisors = map[schema.Runner]supervisor{
	schema.RunnerSystemd:   systemd{},
	schema.RunnerStaticPod: staticPod{},
	schema.RunnerExternal:  external{},
	schema.RunnerProcess:   process{},
}

// view is a survey of a site, judged.
type view struct {
	place
	survey  *survey
	records host.Records
	host    world.Host
	// user is the etcd that uses the site's files. obstacle is set if something else does, or may.
	user     *task
	obstacle error
	// elsewhere is the data dir of the site's unit or manifest, if that is known to be another.
	elsewhere string
	// ended changes each time that the site's etcd does end.
	ended string
}

func (p place) calls() script {
	calls := script{"machine"}
	// The fence comes first, as in host.Folder.Read.
	for _, file := range []world.File{p.folder.FenceFile(0), p.folder.MarkerFile(nil), p.folder.ConfigFile(nil), p.folder.LaunchFile(nil), p.folder.ControlFile(nil)} {
		calls.call("file", file.Path)
	}
	certificates, keys := host.TLSPaths(p.TLS)
	for _, name := range certificates {
		calls.call("certificates", name)
	}
	for _, name := range keys {
		calls.call("key", name)
	}
	before, after := supervisors[p.Runner].calls(p)
	return slices.Concat(calls, script{"disk", "all="}, before, script{"processes"}, after)
}

// look surveys a site. It leaves a stopped member's log unscanned.
func (d Driver) look(ctx context.Context, p place, extra ...string) (*view, error) {
	m := memoOf(p)
	m.Lock()
	needed := m.needed
	m.Unlock()
	var (
		v       *view
		damaged error
	)
	needed, err := d.settle(ctx, p, append(p.calls(), extra...), needed, func(s *survey) { v, damaged = p.judge(s) })
	if err != nil {
		return nil, err
	}
	m.Lock()
	m.needed = needed
	m.Unlock()
	return v, damaged
}

func (p place) judge(s *survey) (*view, error) {
	records, err := p.folder.ReadWith(s.readFile)
	if err != nil {
		return nil, &recordsError{err}
	}
	v := &view{place: p, survey: s, records: records, host: world.Host{
		Machine: s.text("machine", ""), Fence: records.Fence, Marker: records.Marker, Control: records.Control,
		Quarantined: p.on(s).Quarantined(), TLSFiles: s.tlsFiles(p.TLS),
	}.WithConfig(records.Config)}
	v.findUser()
	supervisors[p.Runner].judge(v)
	v.host.Disk = p.judgeDisk(s, v.host.Process.Running || v.obstacle != nil)
	if v.host.Disk.State == world.DiskUnreadable && v.user == nil && v.obstacle == nil {
		// The locks on a file cannot be found without it.
		v.obstacle = fmt.Errorf("cannot tell whether etcd uses %s: %s", v.DataDir, v.host.Disk.Detail)
	}
	if v.obstacle != nil && !errors.As(v.obstacle, new(*readerError)) {
		v.unknown(v.obstacle.Error(), "")
	}
	return v, nil
}

// recordsError is a record that cannot be read.
type recordsError struct{ error }

// readerError is a process that only reads the db. No etcd runs, but none could start.
type readerError struct{ error }

func (v *view) unknown(why, remedy string) {
	v.host.Process, v.host.Remedy = world.Process{Unknown: why}, remedy
}

// lock is one that is held on the db or the log.
type lock struct {
	pid         string
	write, sure bool
}

func (s *survey) locks() []lock {
	var locks []lock
	for _, line := range s.lines("locks", "") {
		if fields := strings.Fields(line); len(fields) == 3 {
			locks = append(locks, lock{fields[0], fields[1] == "WRITE", fields[2] == "1"})
		}
	}
	return locks
}

func (v *view) findUser() {
	s := v.survey
	tasks, locks := s.tasks(), s.locks()
	for _, t := range tasks {
		holds := slices.ContainsFunc(locks, func(l lock) bool { return l.pid == t.pid })
		// Of two, one is waiting for the other's lock.
		if t.usesSite() && (t.isEtcd() || t.embedsEtcd()) && (v.user == nil || holds) {
			v.user = t
		}
	}
	if v.user != nil {
		if other := s.text("other-log", v.user.pid); other != "" {
			v.obstacle = fmt.Errorf("%s uses %s with the log in %s, not the configured one; set walDir to that folder, or stop it by hand", v.user, v.DataDir, other)
		}
		v.host.Process = world.Process{Running: true, PID: v.user.number(), Frozen: v.user.frozen}
		v.host.Setup = v.user.setup()
		return
	}
	for _, l := range locks {
		at := slices.IndexFunc(tasks, func(t *task) bool { return t.pid == l.pid })
		switch {
		case at >= 0 && tasks[at].usesSite():
			v.obstacle = fmt.Errorf("the data in %s is locked by %s, which is not etcd; let it finish, or end it", v.DataDir, tasks[at])
			if l.write {
				return
			}
			v.obstacle = &readerError{v.obstacle}
		case l.sure || at >= 0 && tasks[at].hidden():
			v.obstacle = fmt.Errorf("the data in %s is locked by a process that cannot be seen from here, such as another user's; set ssh.sudo, or stop it by hand", v.DataDir)
			return
		}
	}
}

// vacant fails if anything uses the site's files, or is about to.
func (v *view) vacant() error {
	switch {
	case v.obstacle != nil:
		return v.obstacle
	case v.user != nil:
		return fmt.Errorf("etcd is using %s, as %s; stop it first", v.DataDir, v.user)
	case v.host.Process.Running:
		return fmt.Errorf("etcd is being started in %s; stop it first", v.DataDir)
	}
	return nil
}

// isElsewhere notes whether a unit's or a manifest's etcd has another data dir than the site.
func (v *view) isElsewhere(configured *world.Setup) bool {
	if configured != nil && configured.Flags["data-dir"] != "" && !v.survey.samePlace(configured.Flags["data-dir"], v.dir.Data) {
		v.elsewhere = configured.Flags["data-dir"]
	}
	return v.elsewhere != ""
}

// lasting leaves out the flags that differ between a first start and the later ones.
func lasting(flags map[string]string) map[string]string {
	flags = maps.Clone(flags)
	maps.DeleteFunc(flags, func(name, _ string) bool { return strings.HasPrefix(name, "initial-cluster") })
	return flags
}

// lastWords reads a log from whose lines cut takes what is etcd's.
func (v *view) lastWords(cut func(line string) (string, bool)) string {
	var log strings.Builder
	for _, line := range v.survey.lines("log", "") {
		if text, ok := cut(line); ok {
			log.WriteString(text + "\n")
		}
	}
	return runner.LastWords("\n" + log.String())
}
