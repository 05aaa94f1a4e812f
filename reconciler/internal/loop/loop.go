// Package loop carries a goal out, in rounds: observe, plan, write down what was
// seen, do the steps that are due. No round trusts another's forecast, so a run
// that follows a crash is no different from any other.
package loop

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/quorate/quorate/reconciler/internal/memory"
	"github.com/quorate/quorate/reconciler/internal/observe"
	"github.com/quorate/quorate/reconciler/internal/planner"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/reconciler/report"
)

// Job is one run of a command that changes something.
type Job struct {
	// Command names the run to whoever finds its locks taken.
	Command string
	// By is user@host.
	By       string
	Goal     planner.Goal
	Options  planner.Options
	Observer observe.Observer
	// Accepting is the cluster that a person has named, if one has.
	Accepting world.ClusterID
	// Converges is true for apply. Other goals have no need of a lease, and some stop the cluster that would hold it.
	Converges bool
	// Holds is true for a goal that watchers would undo. They are held until the next apply.
	Holds bool
	// Recovers is true for recover. It holds the watchers while it runs, and converges once the new cluster serves.
	Recovers bool
	Timeout  time.Duration
	// Confirm is shown the plan before the first change, and again before a disruptive step that was not in it.
	Confirm func(*observe.Observation, planner.Result) error
	// Permit, if set, is shown the plan of every round before anything is written. An error from it ends the run.
	Permit func(*observe.Observation, planner.Result) error
	// Progress is never called concurrently.
	Progress func(report.Record)
}

// End is the last thing that a run saw, and the number of steps that it did.
type End struct {
	Observation *observe.Observation
	Result      planner.Result
	Done        int
}

const (
	// patience is how long something that should pass by itself is tried again.
	patience = time.Minute
	// settleTime is how long a member that runs without serving is given to catch up, before it counts as broken.
	settleTime = 10 * time.Second
	// staleAfter is the age at which an observation is made again, after a person has taken time to answer.
	staleAfter = time.Second
	minPause   = 50 * time.Millisecond
	maxPause   = 500 * time.Millisecond
)

type run struct {
	Job
	keeper  *keeper
	tracker *tracker
	// approved is nil until a plan has been confirmed.
	approved map[consent]bool
	deadline time.Time
	end      End
	// unsettled is the wait for a member that runs without serving, and idle that for a step to become due.
	unsettled, idle wait
	// concluded is true after a step that records a decision, which is the last of its goal.
	concluded bool
	// switched is true once the watchers' hold has been put on or taken off.
	switched bool
}

// verdict is what follows a round.
type verdict int

const (
	goOn verdict = iota
	pause
	finish
)

// Run works until the goal is reached, or only what is blocked is left. When
// ctx ends, the steps in flight are finished and no other is begun.
func Run(ctx context.Context, job Job) (End, error) {
	folder := memory.Folder(job.Observer.StateDir)
	tracker := newTracker(job.Progress, job.Observer.Config.Policy.JoinTimeout)
	lock, err := lockFolder(ctx, folder, job.Command, tracker)
	if err != nil {
		return End{}, err
	}
	defer func() { _ = lock.Release() }()
	local, err := folder.Load()
	if err != nil {
		return End{}, err
	}
	job.Observer.Accepting, job.Options.Began = job.Accepting, time.Now()
	if job.Recovers {
		job.Observer.Away = &observe.Away{}
	}
	job.Observer.Connect(ctx, local)
	r := &run{
		Job: job, tracker: tracker, deadline: time.Now().Add(job.Timeout),
		keeper: &keeper{folder: folder, holder: lock.Holder, local: local, tracker: tracker, config: job.Observer.Config, client: job.Observer.Etcd},
	}
	defer r.keeper.release(ctx)
	if err = r.rounds(ctx); err == nil && r.Recovers && r.Converges {
		err = r.endRecovery(ctx)
	}
	if err != nil {
		err = r.withMachinesLeftOff(err)
	}
	r.sweep()
	r.end.Done, r.end.Result.Warnings = tracker.done, append(r.end.Result.Warnings, r.keeper.warnings...)
	return r.end, err
}

func lockFolder(ctx context.Context, folder memory.Folder, command string, t *tracker) (*memory.Lock, error) {
	ctx, cancel := context.WithTimeout(ctx, watcherPatience)
	defer cancel()
	var yielding wait
	return folder.Lock(ctx, command, func(watcher memory.Holder) {
		yielding.during(true)
		t.note(&yielding, "cluster.lock", fmt.Sprintf("for %s to finish its step", watcher))
	})
}

// pauseAfter is the time between two rounds of a wait. The longer that has lasted, the less is lost by looking less often.
func pauseAfter(progress time.Time) time.Duration {
	return min(max(time.Since(progress)/10, minPause), maxPause)
}

func (r *run) rounds(ctx context.Context) error {
	for busy := time.Now(); ; {
		next, err := r.round(ctx)
		switch {
		case next == finish && err == nil:
			return nil
		case ctx.Err() != nil:
			r.tracker.abandon("interrupted")
			return fmt.Errorf("interrupted after %s (%w). Run the command again to go on", world.Count(r.tracker.done, "step"), context.Cause(ctx))
		case err != nil:
			r.tracker.abandon("the run has ended")
			return err
		case next == goOn:
			busy = time.Now()
		default:
			select {
			case <-ctx.Done():
			case <-time.After(pauseAfter(busy)):
			}
		}
	}
}

func (r *run) round(ctx context.Context) (verdict, error) {
	obs, err := r.Observer.Observe(ctx, r.keeper.local)
	// What an interrupted observation calls silent may only have been cut short.
	if err = errors.Join(err, ctx.Err()); err != nil {
		return pause, err
	}
	r.keeper.follow(obs)
	r.tracker.review(&obs.Observed)
	r.Options.Failed, r.Options.Tries = r.tracker.failed, r.tracker.tries()
	if r.concluded {
		return finish, r.conclude(ctx, obs)
	}
	res, err := r.Goal(r.Observer.Config, &obs.Observed, r.Options)
	if err != nil {
		return pause, err
	}
	r.tracker.reconcile(&obs.Observed, res)
	r.end.Observation, r.end.Result = obs, res
	if r.Recovers {
		r.Converges = res.Sources.Regrowing
	}

	if res, err = r.permitted(obs, res); err != nil {
		return pause, err
	}
	if stale, err := r.confirm(obs, res); stale || err != nil {
		return goOn, err
	}
	if r.Timeout > 0 && time.Now().After(r.deadline) && (len(res.Steps) > 0 || r.tracker.booting()) {
		r.giveUp(fmt.Sprintf("the time allowed, %s, ran out", r.Timeout), "Run the command again, which goes on from here. For more time, raise --timeout.")
		return finish, nil
	}
	if next, ready, err := r.record(ctx, obs, res); !ready || err != nil {
		return next, err
	}
	return r.act(ctx, obs, res)
}

// record takes the locks and writes down the observation, which must come before any step.
func (r *run) record(ctx context.Context, obs *observe.Observation, res planner.Result) (next verdict, ready bool, err error) {
	if !r.Converges && len(res.Steps) > 0 {
		if free, err := r.keeper.awaitRival(ctx, obs); !free {
			return pause, false, err
		}
	}
	if !r.switched && r.switchesHold(obs, res) {
		// That raises the hosts' fences, which the steps of this round would run into.
		return goOn, false, r.switchHold(ctx, obs, res)
	}
	switch {
	case r.Converges:
		return r.keeper.keep(ctx, obs, res, r.executor())
	case len(res.Steps) == 0:
		return goOn, true, nil
	}
	return goOn, true, r.keeper.save(obs, res.Memory)
}

// due returns the steps that can begin now. settling is true while a member is given time to serve.
func (r *run) due(res planner.Result) (due []world.Step, settling bool) {
	settling = r.unsettled.during(res.Unsettled != "") < settleTime && res.Unsettled != ""
	booting := r.tracker.booting()
	due = slices.DeleteFunc(slices.Clone(res.Steps), func(s world.Step) bool {
		// A start spends nothing, and may be just what the awaited member lacks.
		starts := s.Action == world.EtcdStart && !r.tracker.launched(s.Member)
		return !s.Due || s.Lane == world.LaneMembership && (booting || settling) && !starts || takesMemberDown(s) && booting
	})
	r.keeper.awaitMirror(due)
	return due, settling
}

// act does what is due, and says whether anything is left.
func (r *run) act(ctx context.Context, obs *observe.Observation, res planner.Result) (verdict, error) {
	due, settling := r.due(res)
	booting := r.tracker.booting()
	stalled := r.idle.during(len(due) == 0 && !booting && !settling)
	switch {
	case len(due) > 0:
		return r.perform(ctx, obs, due)
	case booting:
	case settling:
		r.tracker.note(&r.unsettled, "cluster.settle", res.Unsettled)
	case len(res.Steps) == 0 && r.keeper.mirrorFault == nil:
		return finish, nil
	case stalled > patience:
		r.giveUp("what the next step rests on could not be observed",
			"Check what "+world.Command("status", r.Options.Target)+" reports, then run the command again.")
		return finish, nil
	case r.keeper.mirrorFault != nil:
		r.tracker.note(&r.idle, "memory.mirror", r.keeper.mirrorFault.Error())
	default:
		r.tracker.note(&r.idle, "cluster.observe", fmt.Sprintf("for %s to become due", res.Steps[0].Action))
	}
	return pause, nil
}

// giveUp ends the run with a blocker that says what it was waiting for.
func (r *run) giveUp(why, remedy string) {
	problem := world.Problem{Code: world.TimedOut, Message: fmt.Sprintf("%s, with %s left", why, world.Count(len(r.end.Result.Steps), "step")), Remedy: remedy}
	if len(r.tracker.open) > 0 {
		a := r.tracker.open[0]
		problem.Node, problem.Message = a.step.Node, fmt.Sprintf("%s while %s was waiting: %s", why, a.step.Action, a.cause)
	} else if fault := r.keeper.mirrorFault; fault != nil {
		problem.Message = "the memory could not be copied to etcd, so the state folder has the only current copy: " + fault.Error()
	}
	r.tracker.abandon(why)
	r.end.Result.Blocked = append(r.end.Result.Blocked, problem)
}

// conclude copies a decision to etcd at once, where that is possible. Otherwise the next apply does.
func (r *run) conclude(ctx context.Context, obs *observe.Observation) error {
	res, err := planner.Converge(r.Observer.Config, &obs.Observed, r.Options)
	if err != nil {
		return err
	}
	r.end.Observation, r.end.Result = obs, planner.Result{View: res.View}
	if !res.Writable {
		return nil
	}
	decided := obs.Memory
	decided.Marks = res.Memory.Marks
	if err := r.keeper.mirrorOnce(ctx, obs, decided); err != nil {
		r.end.Result.Warnings = []world.Problem{{
			Code: world.StepPending, Message: "this is recorded in the state folder, but not yet in etcd: " + err.Error(), Remedy: "The next apply copies it there.",
		}}
	}
	return nil
}

// consent is what a person agrees to in a disruptive step.
type consent struct {
	key world.StepKey
	// paths matter for a deletion, which must not grow after it was shown.
	paths string
}

func consentTo(s world.Step) consent {
	c := consent{key: s.Key()}
	if s.Salvage != nil {
		// The source is what matters, and not which host is the first to get its data.
		if c.paths = s.Salvage.Snapshot; s.Action == world.RecoveryPrepare {
			c.key.Node = ""
		}
	} else if s.Host != nil {
		c.paths = fmt.Sprintf("%q", s.Host.Paths)
	}
	return c
}

func (r *run) confirm(obs *observe.Observation, res planner.Result) (stale bool, err error) {
	ask := r.approved == nil && (len(res.Steps) > 0 || res.Adopts) ||
		slices.ContainsFunc(res.Steps, func(s world.Step) bool { return s.Disruptive && !r.approved[consentTo(s)] })
	if !ask {
		return false, nil
	}
	asked := time.Now()
	if err := r.Confirm(obs, res); err != nil {
		return false, err
	}
	r.approved = map[consent]bool{}
	for _, s := range res.Steps {
		if s.Disruptive {
			r.approved[consentTo(s)] = true
		}
	}
	took := time.Since(asked)
	r.deadline = r.deadline.Add(took)
	return took > staleAfter, nil
}
