package host

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/quorate/quorate/reconciler/internal/host/process"
	"github.com/quorate/quorate/reconciler/internal/host/records"
	"github.com/quorate/quorate/reconciler/internal/host/runner"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

// supervisor has what differs between the runners: how to read, and how to instruct, whatever starts etcd on the host.
type supervisor interface {
	// calls returns the supervisor's own calls in a survey, to be made before and after the search for processes.
	calls(p memberHost) (before, after script)
	// judge completes the view. Until then, the view knows only which process uses the data dir.
	judge(v *view)
	// obstacle returns what would make start fail whatever the configuration is, or nil.
	obstacle(v *view) *world.Obstacle
	// start, stop and clear return the commands for those methods of a session, and start also stores the records. Prepare rehearses
	// start while etcd still runs, so every command that does more than check or write a file must be added with act.
	start(ctx context.Context, s *session, v *view, launch world.Launch) (script, error)
	stop(v *view, g grace) (script, error)
	clear(v *view) (script, error)
	// owner returns the commands that set the script's variable owner to the user that etcd runs as.
	owner(v *view) script
}

var supervisors = map[schema.Runner]supervisor{
	schema.RunnerSystemd:   systemd{},
	schema.RunnerStaticPod: staticPod{},
	schema.RunnerExternal:  external{},
	schema.RunnerProcess:   detached{},
}

// view is a survey of one member's host, with the conclusions that were drawn from it.
type view struct {
	memberHost
	survey  *survey
	records records.Records
	host    world.Host
	// etcd is the process that uses the data dir, or nil. blocked is set if another program uses the data dir, or if that cannot be told.
	etcd    *task
	blocked error
	// elsewhere is set if the member's unit or manifest runs an etcd with another data dir. It is the path of that data dir.
	elsewhere string
	// ended has a new value after each exit of an etcd that systemd or the kubelet restarts.
	ended string
}

// recordFiles are the paths of the JSON records. The fence comes first, for the reason that records.Folder.Read gives.
func (p memberHost) recordFiles() []string {
	f := p.folder
	return []string{f.FenceFile(0).Path, f.MarkerFile(nil).Path, f.ConfigFile(nil).Path, f.LaunchFile(nil).Path, f.ControlFile(nil).Path, p.VolumesFile()}
}

// calls is the body of the usual survey script.
func (p memberHost) calls() script {
	calls := script{"machine", "incoming", p.spaceCall()}
	for _, file := range p.recordFiles() {
		calls.call("file", file)
	}
	if folders := p.writtenFolders(); len(folders) > 0 {
		calls.call("folders", folders...)
	}
	before, after := supervisors[p.Runner].calls(p)
	return slices.Concat(calls, p.certificateCalls(), script{"disk", "all="}, before, script{"processes"}, after)
}

// look surveys a host. It leaves a stopped member's log unscanned. beforeChange asks for a thorough search for local processes.
func (d *driver) look(ctx context.Context, p memberHost, beforeChange bool, extra ...string) (*view, error) {
	if p.isLocalProcess() {
		return d.lookLocally(ctx, p, beforeChange)
	}
	m := d.memoOf(p)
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

func (p memberHost) judge(s *survey) (*view, error) {
	stored, err := p.folder.Read(s.readFile)
	if err != nil {
		return nil, &recordsError{err}
	}
	v := &view{memberHost: p, survey: s, records: stored, host: world.Host{
		Machine: s.machine(), ChangeCount: stored.Fence, Marker: stored.Marker, Control: stored.Control,
		Quarantined: p.on(s).Quarantined(), TLSFiles: s.tlsFiles(p), Unproven: s.tlsFile(p.folder.UnprovenFile()).PEM,
	}.WithConfig(stored.Config)}
	if v.host.Volumes, err = records.ReadVolumes(p.VolumesFile(), s.readFile); err != nil {
		return nil, &recordsError{err}
	}
	v.findEtcd()
	supervisors[p.Runner].judge(v)
	v.host.Disk = p.judgeDisk(s, v.host.Process.Running || v.blocked != nil)
	if v.host.Disk.State == world.DiskUnreadable && v.etcd == nil && v.blocked == nil {
		// The locks on a file cannot be found without access to the file.
		v.blocked = fmt.Errorf("cannot tell whether etcd uses %s: %s", v.DataDir, v.host.Disk.Detail)
	}
	if v.blocked != nil && !errors.As(v.blocked, new(*readerError)) {
		v.unknown(v.blocked.Error(), "")
	}
	if v.host.Process.Running {
		_, v.host.Deleted = v.deleted()
	}
	v.noteVitals()
	if s.commandRuns() {
		v.host.CommandLog = p.record("maintain.log")
	}
	v.host.Unstartable = cmp.Or(supervisors[p.Runner].obstacle(v), v.folderObstacle())
	return v, nil
}

// recordsError is a record that cannot be read.
type recordsError struct{ error }

// readerError means that a process has the db locked for reading. No etcd runs, but none could start.
type readerError struct{ error }

func (v *view) unknown(why, remedy string) {
	v.host.Process, v.host.Remedy = world.Process{Unknown: why}, remedy
}

func (v *view) findEtcd() {
	s := v.survey
	found, err := s.processes()
	tasks, locks := s.tasks(), found.Locks
	for _, t := range tasks {
		holds := slices.ContainsFunc(locks, func(l process.Lock) bool { return l.PID == t.PID })
		// If two etcds have the files open, the one without the lock is only waiting for it.
		if t.UsesData() && (t.IsEtcd() || t.embedsEtcd()) && (v.etcd == nil || holds) {
			v.etcd = t
		}
	}
	if v.etcd != nil {
		if other := v.etcd.OtherLog; other != "" {
			v.blocked = fmt.Errorf("%s uses %s with the log in %s, which is not the configured folder; set walDir to that folder, or stop that etcd by hand", v.etcd, v.DataDir, other)
		}
		v.host.Process = world.Process{Running: true, PID: v.etcd.PID, Suspended: v.etcd.Suspended}
		v.host.Setup = v.etcd.setup()
		return
	}
	if err != nil {
		v.blocked = fmt.Errorf("cannot tell whether etcd uses %s: %w; check that this user may read the data dir", v.DataDir, err)
		return
	}
	for _, l := range locks {
		at := slices.IndexFunc(tasks, func(t *task) bool { return t.PID == l.PID })
		switch {
		case at >= 0 && tasks[at].UsesData():
			v.blocked = fmt.Errorf("the data in %s is locked by %s, which is not etcd; let that process finish, or end it", v.DataDir, tasks[at])
			if l.Write {
				return
			}
			v.blocked = &readerError{v.blocked}
		case l.Sure || at >= 0 && tasks[at].Use == process.Hidden:
			v.blocked = fmt.Errorf("the data in %s is locked by a process that cannot be seen from here, such as another user's; %s, or stop that process by hand", v.DataDir, v.becomeOwner())
			return
		}
	}
}

// vacant fails if any process uses the data dir, or is about to.
func (v *view) vacant() error {
	switch {
	case v.blocked != nil:
		return v.blocked
	case v.etcd != nil:
		return fmt.Errorf("etcd is using %s, as %s; stop it first", v.DataDir, v.etcd)
	case v.host.Process.Running:
		return fmt.Errorf("etcd is being started in %s; stop it first", v.DataDir)
	}
	return nil
}

// isElsewhere reports whether a unit or a manifest is configured with another data dir than the member's, and notes that in the view.
func (v *view) isElsewhere(configured *world.Setup) bool {
	if configured != nil && configured.Flags["data-dir"] != "" && !v.survey.samePath(configured.Flags["data-dir"], v.dir.Data) {
		v.elsewhere = configured.Flags["data-dir"]
	}
	return v.elsewhere != ""
}

// lasting returns the flags without those that differ between a first start and the later starts.
func lasting(flags map[string]string) map[string]string {
	flags = maps.Clone(flags)
	maps.DeleteFunc(flags, func(name, _ string) bool { return strings.HasPrefix(name, "initial-cluster") })
	return flags
}

// lastWords quotes why etcd ended. cut takes etcd's own text out of a line of the log, and returns false for a line to skip.
func (v *view) lastWords(cut func(line string) (string, bool)) string {
	var log strings.Builder
	for line := range strings.Lines(v.survey.logTail()) {
		if text, ok := cut(strings.TrimSuffix(line, "\n")); ok {
			log.WriteString(text + "\n")
		}
	}
	return runner.LastWords("\n" + log.String())
}
