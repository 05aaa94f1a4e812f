package engine

import (
	"context"
	"errors"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/quorate/quorate/reconciler/internal/execute"
	"github.com/quorate/quorate/reconciler/internal/host"
	"github.com/quorate/quorate/reconciler/internal/observe"
	"github.com/quorate/quorate/reconciler/internal/planner/cluster"
	"github.com/quorate/quorate/reconciler/internal/planner/draft"
	"github.com/quorate/quorate/reconciler/internal/state/memory"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/reconciler/report"
)

func TestAStepStartsOnlyFromAnObservationThatWasMadeUnderTheLockAndRecorded(t *testing.T) {
	inLab(t, func(l *lab) {
		if end := l.drive(); end.Done != 1 {
			l.Errorf("%d steps were done", end.Done)
		}
		l.same("calls", l.calls, "observe", "confirm", "lock", "observe", "record", "do a", "observe", "record")
	}, update("a"))
}

func TestAGoalThatHoldsTheWatchersDoesSoFirstAndTakesNoLock(t *testing.T) {
	inLab(t, func(l *lab) {
		plan := l.plan
		l.plan = func(opts cluster.Options) draft.Result {
			res := plan(opts)
			res.View.Cluster = 1
			return res
		}
		l.job.Converges, l.job.Holds = false, true
		l.drive()
		l.same("calls", l.calls, "observe", "confirm", "hold", "observe", "save", "do a", "observe")
	}, update("a"))
}

func TestAMarkerIsTriedOnce(t *testing.T) {
	inLab(t, func(l *lab) {
		l.plan = func(cluster.Options) draft.Result { return draft.Result{Unmarked: []world.HostChange{{}}} }
		if end := l.drive(); len(end.Result.Warnings) != 1 {
			l.Errorf("warnings: %+v", end.Result.Warnings)
		}
		l.same("calls", l.calls, "observe", "record", "mark", "observe", "record")
	})
}

func TestStepsAreReportedInTheOrderOfThePlan(t *testing.T) {
	inLab(t, func(l *lab) {
		l.do["old"] = takes(slowAfter - time.Second)
		l.drive()
		l.same("events", l.events, "started old", "started a", "done old", "done a", "started b", "done b")
	}, cleanup("old"), update("a"), update("b"))
}

func TestASlowHostDelaysNoOtherLane(t *testing.T) {
	inLab(t, func(l *lab) {
		l.do["old"] = takes(100 * time.Second)
		l.drive()
		l.same("events", l.events, "started old", "started a", "done a", "started b", "done b", "started c", "done c", "done old")
		if at, _ := l.doneAt(update("c")); at > slowAfter+time.Second {
			l.Errorf("the other lane ended after %s", at)
		}
		l.endedBetween(100*time.Second, 101*time.Second)
	}, cleanup("old"), update("a"), update("b"), update("c"))
}

func TestALongStepKeepsReportingBesideOtherLanes(t *testing.T) {
	waits := cleanup("other")
	waits.Waiting = "for a volume"
	for name, other := range map[string]world.Step{"a step that waits": waits, "a step that must come after it": cleanup("later")} {
		inLab(t, func(l *lab) {
			var lines, observations int
			l.do["slow"] = takes(40 * time.Second)
			l.job.Progress = func(r report.Record) {
				if r.Node == "slow" && r.Result == report.Waiting {
					lines++
				}
			}
			remaining := l.plan
			l.plan = func(opts cluster.Options) draft.Result {
				res := remaining(opts)
				if len(res.Steps) == 2 && other.Waiting == "" {
					res.Steps[1].Due = false
					observations++
				}
				return res
			}
			if l.drive(); lines < 15 || observations > 2 {
				l.Errorf("beside %s, the step had %d lines of progress, and the cluster was observed %d times for nothing", name, lines, observations)
			}
		}, update("slow"), other)
	}
}

func TestNothingIsPlannedFromAHalfDoneStepUnlessAnotherLaneWaits(t *testing.T) {
	for _, c := range []struct {
		converges bool
		steps     []world.Step
	}{{true, []world.Step{update("slow"), update("a")}}, {false, []world.Step{cleanup("slow"), update("a"), update("b")}}} {
		inLab(t, func(l *lab) {
			l.job.Converges, l.do["slow"] = c.converges, takes(time.Minute)
			l.observe = func(context.Context) error {
				if since := time.Since(l.began); since > 0 && since < time.Minute {
					l.Errorf("%+v: observed after %s", c, since)
				}
				return nil
			}
			l.drive()
		}, c.steps...)
	}
}

func TestConsentIsAskedAgainForANewDisruptiveStepButNotWhileAStepIsHalfDone(t *testing.T) {
	for _, lasts := range []bool{true, false} {
		inLab(t, func(l *lab) {
			plan := l.plan
			l.do["old"] = takes(time.Minute)
			l.plan = func(opts cluster.Options) draft.Result {
				if since := time.Since(l.began); since > 0 && (lasts || since < time.Minute) {
					return l.remaining([]world.Step{cleanup("old"), removal("b")}, opts)
				}
				return plan(opts)
			}
			var asked []string
			l.job.Confirm = func(*observe.Observation, draft.Result) error {
				asked = append(asked, time.Since(l.began).Round(time.Second).String())
				return nil
			}
			l.drive()
			if at, removed := l.doneAt(removal("b")); removed != lasts || removed && at < time.Minute {
				l.Errorf("removed: %v, after %s", removed, at)
			}
			l.same("questions", asked, map[bool][]string{true: {"0s", "1m0s"}, false: {"0s"}}[lasts]...)
		}, cleanup("old"), update("a"))
	}
}

func TestARefusalChangesNothing(t *testing.T) {
	inLab(t, func(l *lab) {
		no := errors.New("no")
		l.job.Confirm = func(*observe.Observation, draft.Result) error { return no }
		if _, err := l.job.Drive(l.Context(), l.parts()); !errors.Is(err, no) {
			l.Errorf("got %v", err)
		}
		l.same("calls", l.calls, "observe")
	}, update("a"))
}

func TestAnInterruptFinishesTheRunningStepAndBeginsNoOther(t *testing.T) {
	snapshot := world.Step{Action: world.SnapshotSave, Node: "snapshot"}
	inLab(t, func(l *lab) {
		l.do["a"], l.do["snapshot"] = takes(time.Minute), takes(time.Hour)
		ctx, cancel := context.WithTimeout(l.Context(), time.Second)
		defer cancel()
		if _, err := l.job.Drive(ctx, l.parts()); err == nil || !strings.Contains(err.Error(), "interrupted after 1 step") {
			l.Errorf("got %v", err)
		}
		l.same("events", l.events, "started snapshot", "started a", "done a", "started b", "failed snapshot", "failed b")
		if slices.Contains(l.calls, "do b") {
			l.Error("a step was begun after the interrupt")
		}
		l.endedBetween(time.Minute, time.Minute)
	}, snapshot, update("a"), due(update("b")))
}

func TestAHostThatAnotherRunHasChangedEndsTheRun(t *testing.T) {
	inLab(t, func(l *lab) {
		l.do["a"] = fails(host.ErrSuperseded)
		if _, err := l.job.Drive(l.Context(), l.parts()); !errors.Is(err, host.ErrSuperseded) || slices.Contains(l.calls, "do b") {
			l.Errorf("got %v after %q", err, l.calls)
		}
	}, update("a"), due(update("b")))
}

func TestAStepFailsAtItsDeadline(t *testing.T) {
	advancing := func(ctx context.Context, x execute.Executor) error {
		for range 3 {
			_ = sleep(ctx, time.Minute)
			x.Advance("further")
		}
		return sleep(ctx, time.Hour)
	}
	for _, c := range []struct {
		do    func(context.Context, execute.Executor) error
		after time.Duration
		cause string
	}{
		{fails(errors.New("refused")), 0, "refused"},
		{fails(&execute.NotYetError{Cause: "busy"}), time.Minute, "no progress for 1m0s: busy"},
		{takes(time.Hour), 2 * time.Minute, "no progress for 2m0s"},
		{advancing, 5 * time.Minute, "no progress for 2m0s"},
	} {
		inLab(t, func(l *lab) {
			l.do["a"] = c.do
			l.blockedBy(l.drive(), world.StepFailed, c.cause)
			l.same("events", l.events, "started a", "failed a")
			l.endedBetween(c.after, c.after+time.Second)
		}, update("a"))
	}
}

func TestAStartThatNeverServesHoldsMembershipUntilTheJoinTimeout(t *testing.T) {
	start := launch(world.EtcdStart, "a")
	inLab(t, func(l *lab) {
		l.hosts = map[world.DataDirKey]world.Host{dataDirOf(start): {Process: world.Process{Running: true}}}
		l.blockedBy(l.drive(), world.StepFailed, "waited 5m0s (policy.joinTimeout)")
		l.same("events", l.events, "started a", "failed a", "started b", "done b")
	}, start, update("b"))
}

func TestATransferOutlastsTheJoinTimeoutForAsLongAsItGrows(t *testing.T) {
	const mib, size = 1 << 20, 2 << 30
	start := launch(world.EtcdStart, "a")
	// Each receives 1 MiB a second. The first then stands still, and the second keeps starting over.
	for end, received := range map[time.Duration]func(seconds int64) int64{
		25 * time.Minute: func(seconds int64) int64 { return min(seconds, 1200) * mib },
		15 * time.Minute: func(seconds int64) int64 { return seconds % 600 * mib },
	} {
		inLab(t, func(l *lab) {
			var lines []string
			l.job.Progress = func(r report.Record) { lines = append(lines, r.Message) }
			l.clients = []world.ClientAnswer{{Serving: true, Cluster: start.Cluster, Member: start.Member + 1, DBSize: size}}
			l.observe = func(context.Context) error {
				l.hosts = map[world.DataDirKey]world.Host{dataDirOf(start): {
					Process: world.Process{Running: true}, Disk: world.Disk{Member: start.Member}, Incoming: received(int64(time.Since(l.began).Seconds())),
				}}
				return nil
			}
			l.blockedBy(l.drive(), world.StepFailed, "policy.joinTimeout")
			l.endedBetween(end-2*time.Second, end+2*time.Second)
			if !slices.ContainsFunc(lines, regexp.MustCompile(`^receiving the leader's database: \d+ MiB of 2.0 GiB, 1.0 MiB/s, \d+m\d+s left$`).MatchString) {
				l.Errorf("no line has the bytes, the rate and the time left: %q", lines[:20])
			}
		}, start)
	}
}

func TestAStepThatKeepsBeingUndoneIsGivenUp(t *testing.T) {
	inLab(t, func(l *lab) {
		l.observe = func(context.Context) error { clear(l.done); return nil }
		l.blockedBy(l.drive(), world.StepFailed, "the step was done 3 times")
	}, update("a"))
}

func TestThePowerStaysOnUntilEtcdHasTheRecord(t *testing.T) {
	inLab(t, func(l *lab) {
		l.behind, l.mirror = true, func(context.Context) error {
			if time.Since(l.began) < 20*time.Second {
				return errors.New("no leader")
			}
			return nil
		}
		l.drive()
		first, _ := l.doneAt(update("a"))
		if off, _ := l.doneAt(powerOff("b")); first != 0 || off < 20*time.Second {
			l.Errorf("the update was done after %s, and the power-off after %s", first, off)
		}
	}, update("a"), powerOff("b"))
}

func TestAnotherRunsLockIsAwaitedForAsLongAsItCanBeLeftOver(t *testing.T) {
	for command, limit := range map[string]time.Duration{"apply": rivalPatience, memory.WatchCommand: watcherPatience} {
		inLab(t, func(l *lab) {
			l.rival = &memory.Holder{Command: command}
			if _, err := l.job.Drive(l.Context(), l.parts()); err == nil || !strings.Contains(err.Error(), "is locked by") {
				l.Errorf("got %v", err)
			}
			l.endedBetween(limit, limit+time.Second)
		}, update("a"))
	}
}

func TestWhichStepsWaitForARunningStep(t *testing.T) {
	subnets := world.Step{Action: world.SubnetRestore, Node: "a"}
	restart, start := launch(world.EtcdRestart, "a"), launch(world.EtcdStart, "b")
	for _, c := range []struct {
		running, next world.Step
		waits         bool
	}{
		{restart, update("b"), true}, {restart, cleanup("a"), true}, {restart, powerOff("b"), true}, {powerOff("a"), update("b"), true}, {subnets, subnets, true},
		{restart, start, false}, {restart, cleanup("b"), false}, {restart, subnets, false}, {cleanup("a"), powerOff("a"), false}, {powerOff("a"), start, false},
	} {
		if got := conflicts(c.next, []*Batch{{Steps: []world.Step{c.running}}}); got != c.waits {
			t.Errorf("%s %s waits for %s %s: %v", c.next.Action, c.next.Node, c.running.Action, c.running.Node, got)
		}
	}
}

func TestThePeersOfASlowMemberGetTimeToDialIt(t *testing.T) {
	start := launch(world.EtcdStart, "a")
	inLab(t, func(l *lab) {
		const upAt, dialledAt = 2 * settleTime, 2*settleTime + 2*time.Second
		l.do["a"] = func(ctx context.Context, _ execute.Executor) error {
			err := sleep(ctx, upAt)
			l.hosts = map[world.DataDirKey]world.Host{start.Host().HostSpec.Key(): {Process: world.Process{Running: true}}}
			l.clients = []world.ClientAnswer{{Cluster: 1, Member: 1, Serving: true}}
			return err
		}
		remaining := l.plan
		l.plan = func(opts cluster.Options) draft.Result {
			res := remaining(opts)
			if time.Since(l.began) < dialledAt {
				res.Unsettled = "b does not reach a"
			}
			return res
		}
		l.drive()
		l.endedBetween(dialledAt, dialledAt+time.Second)
	}, start)
}
