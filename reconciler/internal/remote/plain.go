package remote

import (
	"context"
	"errors"
	"slices"
	"strconv"

	"github.com/quorate/quorate/reconciler/internal/runner"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// unsupervised is a runner with nothing on the host that would start etcd.
type unsupervised struct{}

func (unsupervised) stop(*view) (script, error)  { return nil, nil }
func (unsupervised) clear(*view) (script, error) { return nil, nil }

// external is an etcd that someone else starts and configures.
type external struct{ unsupervised }

func (external) calls(place) (before, after script) { return nil, nil }

func (external) judge(v *view) {
	if v.user != nil && !v.user.contained() && v.user.unit() != "" {
		v.host.Process.Unit, v.host.Process.Log = v.user.unit(), journalCommand(v.user.unit())
	}
}

func (external) start(context.Context, *Session, *view, world.Launch) (script, error) {
	return nil, errors.New(`its runner is "external", so Quorate never starts it; start it as its vendor does, or choose another runner`)
}

func (external) owner(v *view) script {
	if v.user == nil {
		return nil
	}
	return script{call("owner_of_process", v.user.pid)}
}

// process is an etcd that runs detached, as package runner's does on this host.
type process struct{ unsupervised }

func (process) calls(place) (before, after script) { return nil, script{"process_log"} }

func (process) owner(*view) script { return nil }

func (process) judge(v *view) {
	tasks := v.survey.tasks()
	// The process that was started comes first: it may be a wrapper, or have yet to open the db.
	if at := slices.IndexFunc(tasks, func(t *task) bool { return t.leader() }); at >= 0 {
		v.user, v.obstacle = tasks[at], nil
	}
	found := &v.host.Process
	if v.user != nil {
		*found = world.Process{Running: true, PID: v.user.number(), Frozen: v.user.frozen, Managed: v.user.recorded()}
	}
	if v.survey.has("log", "") && (v.user == nil || found.Managed) {
		found.Log = v.folder.LogFile()
	}
	// Once the configuration is cleared, the log speaks of a member that is no longer here.
	if v.user == nil && v.records.Config != nil {
		found.LastWords = v.lastWords(func(line string) (string, bool) { return line, true })
	}
}

func (process) start(ctx context.Context, s *Session, v *view, launch world.Launch) (script, error) {
	program, _, err := s.driver.program(ctx, v.place, launch.Config.Binary)
	if err != nil {
		return nil, err
	}
	args, err := v.arguments(ctx, launch)
	orders := script{v.stillVacant(), call("give_data", v.logFolder())}
	orders.record(v.folder.ConfigFile(&launch.Config))
	orders.call("detach", append([]string{runner.RunMark, strconv.Itoa(runner.RotateSize), program}, args...)...)
	return orders, err
}
