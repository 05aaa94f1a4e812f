package engine

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/quorate/quorate/reconciler/internal/etcd"
	"github.com/quorate/quorate/reconciler/internal/execute"
	"github.com/quorate/quorate/reconciler/internal/observe"
	"github.com/quorate/quorate/reconciler/internal/planner/cluster"
	"github.com/quorate/quorate/reconciler/internal/planner/draft"
	"github.com/quorate/quorate/reconciler/internal/source"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/reconciler/report"
	"github.com/quorate/quorate/schema"
)

// watch runs a watcher for that long, on a state folder of its own and without a cluster in which to hold an election.
func (l *lab) watch(d time.Duration) (last Status) {
	l.Helper()
	config := l.job.Config
	config.Cluster.Name, config.Policy.Interval = "lab", 10*time.Second
	w := newWatcher(Watch{
		Source: source.Fixed(config), Observer: observe.Observer{Config: config, StateDir: l.TempDir(), Etcd: &etcd.Client{}},
		Progress: l.report, Publish: func(s Status) { last = s }, Beat: func() {},
	})
	w.Observer, w.Executor = l, l
	w.goal = func(_ *schema.Config, _ *world.Observed, opts cluster.Options) (draft.Result, error) {
		return l.plan(opts), l.planFault
	}
	ctx, cancel := context.WithTimeout(l.Context(), d)
	defer cancel()
	defer w.vacate()
	defer w.close(ctx)
	if err := errors.Join(w.open(ctx), w.run(ctx, w)); err != nil {
		l.Fatal(err)
	}
	return last
}

func TestAWatcherAsksNobodyAndRetriesAFailedStepLaterEachTime(t *testing.T) {
	inLab(t, func(l *lab) {
		var tries []time.Duration
		l.do["a"] = func(context.Context, execute.Executor) error {
			if tries = append(tries, time.Since(l.began)); len(tries) < 5 {
				return errors.New("refused")
			}
			return nil
		}
		if status := l.watch(5 * time.Minute); len(tries) != 5 || status.Busy || len(status.Result.Blocked) > 0 {
			l.Fatalf("after the tries %v, the status is %+v", tries, status)
		}
		for i := range 4 {
			if waited, least := tries[i+1]-tries[i], 5*time.Second<<i; waited < least || waited > least+11*time.Second {
				l.Errorf("the tries came after %v", tries)
			}
		}
	}, removal("a"))
}

func TestAWatcherWaitsForNoSlowHostAndFinishesItsStepsBeforeItEnds(t *testing.T) {
	inLab(t, func(l *lab) {
		l.do["old"] = takes(time.Minute)
		l.watch(10 * time.Second)
		l.same("events", l.events, "started old", "started a", "done a", "started b", "done b", "done old")
		if at, _ := l.doneAt(update("b")); at != 0 {
			l.Errorf("the other lane ended after %s", at)
		}
		l.endedBetween(time.Minute, time.Minute)
	}, cleanup("old"), update("a"), update("b"))
}

func TestAWatcherDoesNotObserveWhileItOnlyWritesSubnets(t *testing.T) {
	inLab(t, func(l *lab) {
		var observed []string
		l.observe = func(context.Context) error {
			observed = append(observed, time.Since(l.began).String())
			return nil
		}
		l.do["w"] = func(ctx context.Context, _ execute.Executor) error {
			if time.Since(l.began) > 0 {
				return nil
			}
			return errors.Join(sleep(ctx, 3*time.Second), &execute.NotYetError{Cause: "another writer came first"})
		}
		l.watch(3320 * time.Millisecond)
		l.same("observations", observed, "0s", "3.3s")
	}, world.Step{Action: world.SubnetRestore, Node: "w", Payload: &world.SubnetChange{}})
}

func TestAPausedWatcherStartsNoStep(t *testing.T) {
	inLab(t, func(l *lab) {
		l.control = world.Control{Cluster: "lab", Pause: world.Hold{On: true, At: time.Now(), Command: "pause"}}
		if status := l.watch(time.Minute); status.Role != report.RolePaused || len(l.events) > 0 {
			l.Errorf("the role is %s, after %q", status.Role, l.events)
		}
	}, update("a"))
}

func TestAWatcherOutlastsRoundsThatFail(t *testing.T) {
	inLab(t, func(l *lab) {
		l.observe = func(context.Context) error {
			if l.planFault = nil; time.Since(l.began) < 25*time.Second {
				l.planFault = errors.New("a record is damaged")
			}
			return nil
		}
		status := l.watch(time.Minute)
		if at, done := l.doneAt(update("a")); !done || at != 30*time.Second || status.Failure != nil || status.Role != report.RoleActive {
			l.Errorf("the step was done after %s, and the status is %+v", at, status)
		}
	}, update("a"))
}
