package engine

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/quorate/quorate/reconciler/internal/execute"
	"github.com/quorate/quorate/reconciler/internal/observe"
	"github.com/quorate/quorate/reconciler/internal/planner/cluster"
	"github.com/quorate/quorate/reconciler/internal/planner/draft"
	"github.com/quorate/quorate/reconciler/internal/state/memory"
	"github.com/quorate/quorate/reconciler/internal/world"
)

const timeout = 20 * time.Second

func TestTheTimeoutIsKeptWhateverIsAwaited(t *testing.T) {
	hang := func(ctx context.Context) error { return sleep(ctx, time.Hour) }
	refuse := func(context.Context) error { return errors.New("too many operations") }
	for name, c := range map[string]struct {
		prepare func(*lab)
		steps   []world.Step
		says    string
	}{
		"a lock that is refused":   {func(l *lab) { l.behind, l.lock = true, refuse }, nil, "could not be taken: too many operations"},
		"a lock that hangs":        {func(l *lab) { l.behind, l.lock = true, hang }, nil, "could not be taken"},
		"a watcher's lock":         {func(l *lab) { l.behind, l.rival = true, &memory.Holder{Command: memory.WatchCommand} }, nil, "holds the lock"},
		"a mirror that is refused": {func(l *lab) { l.behind, l.mirror = true, refuse }, nil, "could not be copied to etcd"},
		"a mirror that hangs":      {func(l *lab) { l.behind, l.mirror = true, hang }, []world.Step{update("a")}, "could not be copied to etcd"},
		"the first observation":    {func(l *lab) { l.observe = hang }, nil, "before a plan could be made"},
		"a later observation": {func(l *lab) {
			l.job.Confirm = func(*observe.Observation, draft.Result) error { l.observe = hang; return nil }
		}, []world.Step{update("a")}, "with 1 step left"},
		"a cleanup":                 {func(l *lab) { l.do["a"] = takes(time.Hour) }, []world.Step{cleanup("a")}, "etcd.clear was waiting: for the node's host"},
		"a restart before its stop": {func(l *lab) { l.do["a"] = takes(time.Hour) }, []world.Step{launch(world.EtcdRestart, "a")}, "etcd.restart was waiting"},
	} {
		t.Run(name, func(t *testing.T) {
			inLab(t, func(l *lab) {
				l.job.Timeout = timeout
				c.prepare(l)
				end := l.drive()
				l.blockedBy(end, world.TimedOut, c.says)
				l.endedBetween(timeout, timeout+4*time.Second)
				if end.Done > 0 || end.Observation == nil {
					l.Errorf("the run ended with %+v", end)
				}
			}, c.steps...)
		})
	}
}

func TestTheTimeoutCountsNeitherAPersonsAnswerNorARunWithNothingToDo(t *testing.T) {
	for _, steps := range [][]world.Step{nil, {update("a")}} {
		inLab(t, func(l *lab) {
			l.job.Timeout = timeout
			l.job.Confirm = func(*observe.Observation, draft.Result) error { return sleep(l.Context(), time.Hour) }
			if steps == nil {
				l.observe = func(ctx context.Context) error { return sleep(ctx, timeout+time.Second) }
			}
			if end := l.drive(); end.Done != len(steps) || len(end.Result.Blocked) > 0 {
				l.Errorf("the run ended with %+v", end)
			}
		}, steps...)
	}
}

// stopsFor is a restart that stops its member at once, and needs that long to start it again.
func stopsFor(d time.Duration) func(context.Context, execute.Executor) error {
	return func(ctx context.Context, x execute.Executor) error { return errors.Join(x.Commit(), sleep(ctx, d)) }
}

func TestTheTimeoutLetsARestartStartTheMemberThatItHasStopped(t *testing.T) {
	restart := launch(world.EtcdRestart, "a")
	inLab(t, func(l *lab) {
		l.job.Timeout, l.do["a"] = timeout, stopsFor(time.Minute)
		l.clients = []world.ClientAnswer{{Cluster: 1, Member: 1, Serving: true}}
		l.hosts = map[world.DataDirKey]world.Host{dataDirOf(restart): {Process: world.Process{Running: true}}}
		l.blockedBy(l.drive(), world.TimedOut, "with 1 step left")
		l.same("events", l.events, "started a", "done a")
		l.endedBetween(time.Minute, time.Minute)
	}, restart, update("b"))
}

func TestARestartThatTheTimeoutHasAbortedStopsNothing(t *testing.T) {
	inLab(t, func(l *lab) {
		l.job.Timeout, l.do["a"] = timeout, func(ctx context.Context, x execute.Executor) error {
			<-ctx.Done()
			return x.Commit()
		}
		if l.drive(); len(l.done) > 0 {
			l.Error("the restart went on")
		}
	}, launch(world.EtcdRestart, "a"))
}

func TestAfterTheTimeoutAMemberThatDidNotComeBackIsStartedOnce(t *testing.T) {
	restart, start := launch(world.EtcdRestart, "a"), due(launch(world.EtcdStart, "a"))
	inLab(t, func(l *lab) {
		l.job.Timeout, l.do["a"] = timeout, stopsFor(time.Minute)
		l.plan = func(opts cluster.Options) (res draft.Result) {
			if res.Steps = []world.Step{due(restart)}; len(opts.Failed) > 0 {
				res.Steps, l.do["a"] = []world.Step{due(cleanup("b")), start}, takes(10*time.Second)
			}
			return res
		}
		l.blockedBy(l.drive(), world.TimedOut, "ran out")
		l.same("steps", slices.DeleteFunc(l.calls, func(call string) bool { return !strings.HasPrefix(call, "do ") }), "do a", "do a")
		if _, done := l.doneAt(start); !done {
			l.Error("the timeout has aborted the start")
		}
		l.endedBetween(70*time.Second, 71*time.Second)
	})
}
