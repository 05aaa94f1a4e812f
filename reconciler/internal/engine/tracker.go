package engine

import (
	"cmp"
	"slices"
	"time"

	"github.com/quorate/quorate/reconciler/internal/execute"
	"github.com/quorate/quorate/reconciler/internal/planner/cluster"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/reconciler/report"
)

const (
	// A wait is reported once it has lasted quietFor, and again every remindEvery.
	quietFor    = 500 * time.Millisecond
	remindEvery = 2 * time.Second
)

// wait is a condition that has held for some time.
type wait struct {
	since, reported time.Time
	// cause says what is awaited.
	cause string
	// transfer, if set, is the progress of etcd's own transfer of the database, which says more than any cause.
	transfer string
}

// during returns how long the condition has held without a break.
func (w *wait) during(now time.Time, holds bool) time.Duration {
	if !holds {
		*w = wait{}
		return 0
	}
	if w.since.IsZero() {
		w.since = now
	}
	return now.Sub(w.since)
}

// attempt is a step that has started, and has neither finished nor failed. It can last for many rounds.
type attempt struct {
	wait
	step world.Step
	// advanced is when the step last made progress. Its deadline counts from then.
	advanced time.Time
	// received is the most bytes of the leader's database that the step's member has held so far. Only a rise counts as progress, so a transfer that keeps starting over times out.
	received int64
	pace     world.Transfer
	// running is true while the executor is at work on the step. No observation can judge the step until that ends.
	running bool
	// skipped is true if the step's batch ended before the step began.
	skipped bool
	// refused is true if the step has ended in an error. It fails, unless the next observation shows that it took effect.
	refused bool
	// stopped is true if the step has stopped a member in order to restart it.
	stopped bool
	// launched is true once the step has started an etcd, which the engine then waits for.
	launched bool
	// proving is true while that etcd serves with a pending configuration, until the planner gives its verdict.
	proving bool
	// finding is the message of the line that reports the step as done.
	finding string
	// found is the Node that a step of a remediation has read, and refusedAt is when that step was last refused.
	found     *world.KubeNode
	refusedAt time.Time
}

// tracker follows steps from round to round, keeps their deadlines, and reports on them.
type tracker struct {
	clock       Clock
	progress    func(report.Record)
	joinTimeout time.Duration

	open   []*attempt
	failed []cluster.Failure
	done   int
	// A command counts repeats, and gives up on a step. A watcher has a backoff instead, and never gives up.
	repeats map[repetition]int
	backoff *backoff
	// unmended are the command's attempts that were closed unfinished, and that no step has mended yet.
	unmended []*attempt
	// down has the nodes that the run has restarted or switched off, and has not seen come back.
	// The value turns false once the run has made its last attempt to bring the node back.
	down map[string]bool
	// cameUp is when an etcd that the run was waiting for was last found up.
	cameUp time.Time
	// phases are the finished steps of remediations that the memory does not show yet.
	phases []*attempt
	// unsure are the subnet steps whose write got no answer.
	unsure []world.Step
	// subnets is the wait for a write of subnets to succeed, and alone the wait for started voters to find a quorum.
	subnets, alone wait
}

func newTracker(clock Clock, progress func(report.Record), joinTimeout time.Duration) *tracker {
	return &tracker{clock: clock, progress: progress, joinTimeout: joinTimeout, repeats: map[repetition]int{}, down: map[string]bool{}}
}

func (t *tracker) since(then time.Time) time.Duration { return t.clock.Now().Sub(then) }

// RecordOf reports how far a step that began at since has come.
func RecordOf(step world.Step, since, now time.Time, result report.Result, message string) report.Record {
	return report.Record{Reason: step.Reason, Event: report.Event{
		FormatVersion: report.FormatVersion, Time: now.UTC(), Action: string(step.Action), Node: step.Node,
		Result: result, Message: message, Seconds: float64(now.Sub(since).Milliseconds()) / 1000,
	}}
}

func (t *tracker) emit(step world.Step, since time.Time, result report.Result, message string) {
	t.progress(RecordOf(step, since, t.clock.Now(), result, message))
}

// remind reports what a step waits for, unless it is too soon for another line.
func (t *tracker) remind(w *wait, step world.Step, cause string) {
	if t.since(w.since) >= quietFor && t.since(w.reported) >= remindEvery {
		w.reported = t.clock.Now()
		t.emit(step, w.since, report.Waiting, cmp.Or(w.transfer, cause))
	}
}

// note is remind for a wait that belongs to no step.
func (t *tracker) note(w *wait, action world.Action, cause string) {
	w.cause = cause
	t.remind(w, world.Step{Action: action}, cause)
}

// start marks the step as running, and returns its attempt. A step that is tried again keeps the attempt that it has.
func (t *tracker) start(step world.Step) *attempt {
	now := t.clock.Now()
	for _, a := range t.open {
		if a.step.Key() == step.Key() && dataDirOf(a.step) == dataDirOf(step) {
			if step.Progress > a.step.Progress {
				a.advanced = now
			}
			a.step, a.running = step, true
			return a
		}
	}
	a := &attempt{step: step, wait: wait{since: now}, advanced: now, running: true}
	t.open = append(t.open, a)
	t.emit(step, now, report.Started, step.Reason)
	return a
}

func dataDirOf(step world.Step) world.DataDirKey {
	if step.Host() == nil {
		return ""
	}
	return step.Host().HostSpec.Key()
}

// awaited says what a running step waits for, given the progress that the step last reported.
func (a *attempt) awaited(progress string) string {
	switch {
	case progress != "":
		return progress
	case a.cause != "" && !a.launched:
		// The last try's error says more than the general texts below.
		return a.cause
	case a.step.Host() != nil:
		return "for the node's host and its etcd process, at " + a.step.Host().HostSpec.DataDir
	}
	return "for etcd to answer"
}

// attempted takes the executor's result, and reports whether the next plan will differ for it.
func (t *tracker) attempted(a *attempt, err error) bool {
	switch {
	case err == nil && a.step.Host() != nil && a.step.Host().Launch != nil:
		a.launched, a.advanced, a.cause = true, t.clock.Now(), "for etcd to start"
		return true
	case err == nil:
		t.finish(a)
		return true
	}
	a.cause, a.refused = err.Error(), !execute.IsNotYet(err)
	if a.refused && isPhase(a.step) {
		a.refused, a.refusedAt = false, t.clock.Now()
	}
	if !a.refused {
		t.remind(&a.wait, a.step, a.cause)
	}
	return a.refused
}

// isPhase reports whether the step is a phase of a remediation. The deadline of
// a phase is in the memory, so that it outlasts the run, and the planner enforces it.
func isPhase(s world.Step) bool {
	return s.Action.Traits().Deadline == world.DeadlinePhase && !s.Machine().Deadline.IsZero()
}

func (t *tracker) close(a *attempt, result report.Result, message string) {
	t.open = slices.DeleteFunc(t.open, func(other *attempt) bool { return other == a })
	if result == report.Failed && t.backoff == nil {
		t.unmended = append(t.unmended, a)
	}
	t.emit(a.step, a.since, result, message)
}

func (t *tracker) finish(a *attempt) {
	t.close(a, report.Done, a.finding)
	if t.done++; a.step.Machine() != nil {
		t.phases = append(t.phases, a)
	}
	switch a.step.Action {
	case world.MachinePowerOff:
		t.tookDown(a.step.Node)
	case world.MachinePowerOn:
		delete(t.down, a.step.Node)
	default:
	}
	switch {
	case isPhase(a.step):
		// The planner limits how often a remediation is repeated.
	case t.backoff != nil:
		t.backoff.done(a.step, t.clock.Now())
	default:
		t.countRepeat(a.step)
	}
}

// fail closes the attempt, and has the planner avoid its step.
func (t *tracker) fail(a *attempt, cause string) {
	if t.close(a, report.Failed, cause); a.stopped {
		t.tookDown(a.step.Node)
	}
	failure := cluster.Failure{Step: a.step, Cause: cause}
	if t.backoff != nil {
		failure.Retry = t.backoff.failed(a.step, t.clock.Now())
	}
	t.failed = append(t.failed, failure)
}

// drop closes the attempts that are not running and for which why gives a reason. The planner may plan their steps again.
func (t *tracker) drop(why func(*attempt) string) {
	for _, a := range slices.Clone(t.open) {
		if reason := why(a); reason != "" && !a.running {
			t.close(a, report.Failed, reason)
		}
	}
}

// abandon reports the steps that are unfinished when the run ends.
func (t *tracker) abandon(why string) {
	t.drop(func(a *attempt) string {
		switch {
		case a.launched:
			return "etcd was started, and is no longer awaited: " + why
		case a.skipped:
			return "not begun: " + why
		}
		return "no longer awaited: " + why
	})
}

// booting reports whether the run waits for an etcd that it has started.
func (t *tracker) booting() bool {
	return slices.ContainsFunc(t.open, func(a *attempt) bool { return a.launched })
}

func (t *tracker) launched(id world.MemberID) bool {
	return slices.ContainsFunc(t.open, func(a *attempt) bool { return a.launched && a.step.Member == id })
}

func (t *tracker) tookDown(node string) {
	if _, known := t.down[node]; !known {
		t.down[node] = true
	}
}

// bringsBack reports whether the step starts a node that the run has taken down.
func (t *tracker) bringsBack(s world.Step) bool {
	_, down := t.down[s.Node]
	return down && (s.Rollback || s.Action == world.EtcdStart || s.Action == world.MachinePowerOn)
}

// revives is bringsBack for a step that can start now, on a node that has not had its last attempt.
func (t *tracker) revives(s world.Step) bool {
	return t.bringsBack(s) && t.down[s.Node] && s.Due && s.Waiting == ""
}

// tries tells the planner how the steps of remediations stand.
func (t *tracker) tries() map[string]cluster.Try {
	tries := map[string]cluster.Try{}
	for _, a := range slices.Concat(t.open, t.phases) {
		if a.step.Machine() != nil {
			tries[a.step.Node] = cluster.Try{
				Step: a.step, Began: a.since, Running: a.running, Done: slices.Contains(t.phases, a), Cause: a.cause, Refused: a.refusedAt, Found: a.found,
			}
		}
	}
	return tries
}

// wroteSubnets takes the outcome of a batch of subnet steps.
func (t *tracker) wroteSubnets(steps []world.Step, o Outcome) {
	rest := slices.Clone(steps[len(o.Written):])
	if t.finishAll(o.Written); len(o.Written) > 0 {
		t.subnets = wait{}
	}
	if o.Unsure {
		t.unsure = rest
	}
	tried := t.subnets.during(t.clock.Now(), o.Err != nil)
	switch {
	case o.Err == nil || len(rest) == 0:
	case execute.IsNotYet(o.Err) && tried < patience:
		t.remind(&t.subnets, rest[0], o.Err.Error())
	default:
		t.unsure = nil
		t.fail(t.start(rest[0]), o.Err.Error())
	}
}

func (t *tracker) finishAll(steps []world.Step) {
	for _, s := range steps {
		t.finish(t.start(s))
	}
}
