package host

import (
	"context"
	"errors"
	"os"
	"slices"
	"strconv"
	"syscall"
	"time"

	"github.com/quorate/quorate/reconciler/internal/host/runner"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// unsupervised has the methods that the runners share for which nothing on the host starts etcd.
type unsupervised struct{}

func (unsupervised) stop(*view, grace) (script, error) { return nil, nil }
func (unsupervised) clear(*view) (script, error)       { return nil, nil }

func (unsupervised) obstacle(*view) *world.Obstacle { return nil }

// external is an etcd that someone else starts and configures.
type external struct{ unsupervised }

func (external) calls(memberHost) (before, after script) { return nil, nil }

func (external) judge(v *view) {
	if v.etcd != nil && !v.etcd.contained() && v.etcd.unit() != "" {
		v.host.Process.Unit, v.host.Process.Log = v.etcd.unit(), journalCommand(v.etcd.unit())
	}
}

func (external) start(context.Context, *session, *view, world.Launch) (script, error) {
	return nil, errors.New(`the member's runner is "external", so Quorate never starts the member; start etcd with the tool that manages it, or choose another runner`)
}

func (external) owner(v *view) script {
	if v.etcd == nil {
		return nil
	}
	return script{call("owner_of_process", v.etcd.pid)}
}

// detached is the runner "process": an etcd that Quorate starts in a session of its own, and that nothing restarts.
type detached struct{ unsupervised }

func (detached) calls(memberHost) (before, after script) { return nil, script{"process_log"} }

func (detached) owner(*view) script { return nil }

func (detached) judge(v *view) {
	tasks := v.survey.tasks()
	// The process that Quorate started counts as the member's etcd even if it is a wrapper, or has yet to open the db.
	if at := slices.IndexFunc(tasks, func(t *task) bool { return t.Leader }); at >= 0 {
		v.etcd, v.blocked = tasks[at], nil
	}
	found := &v.host.Process
	if v.etcd != nil {
		*found = world.Process{Running: true, PID: v.etcd.PID, Suspended: v.etcd.Suspended, Managed: v.etcd.Recorded}
	}
	if v.survey.hasLog() && (v.etcd == nil || found.Managed) {
		found.Log = v.folder.LogFile()
	}
	// Once the configuration is cleared, the log is about a member that is no longer here.
	if v.etcd == nil && v.records.Config != nil {
		found.LastWords = v.lastWords(func(line string) (string, bool) { return line, true })
	}
}

func (detached) start(ctx context.Context, s *session, v *view, launch world.Launch) (script, error) {
	command, err := s.driver.command(ctx, v.memberHost, launch.Config.Binary)
	if err != nil {
		return nil, err
	}
	args, err := v.arguments(ctx, launch)
	commands := script{v.stillVacant()}
	commands.act("give_data", v.logFolder())
	commands.act("give_logs", logFiles(launch.Config.Settings)...)
	commands.call("reserve")
	commands.record(v.folder.ConfigFile(&launch.Config))
	mark := runner.RunMark + " at " + time.Now().UTC().Format(time.RFC3339)
	commands.act("detach", slices.Concat([]string{mark, strconv.Itoa(runner.RotateSize)}, command, args)...)
	return commands, err
}

// command returns the start of the command line that runs etcd on the host.
func (d *driver) command(ctx context.Context, p memberHost, binary string) ([]string, error) {
	if !p.isLocalProcess() {
		program, _, err := d.program(ctx, p, binary)
		return []string{program}, err
	}
	sealInherited()
	program, err := d.programs.Install(ctx, binary)
	return program.Command(), err
}

// sealInherited keeps the descriptors that Quorate was started with from its children. A local etcd would otherwise
// hold the lock of a `flock FILE quorate apply` for ever, because a POSIX shell cannot close a descriptor above 9.
func sealInherited() {
	entries, _ := os.ReadDir("/dev/fd")
	for _, entry := range entries {
		if fd, err := strconv.Atoi(entry.Name()); err == nil && fd > 2 {
			syscall.CloseOnExec(fd)
		}
	}
}
