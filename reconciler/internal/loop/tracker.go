package loop

import (
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/quorate/quorate/reconciler/internal/execute"
	"github.com/quorate/quorate/reconciler/internal/planner"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/reconciler/report"
)

const (
	// A wait is reported once it has lasted quietFor, and again every remindEvery.
	quietFor    = 500 * time.Millisecond
	remindEvery = 2 * time.Second
	// aloneFor is how long members that have all started may take to find each other.
	aloneFor = 30 * time.Second
	// maxRepeats ends a run in which something keeps undoing a step.
	maxRepeats = 3
)

// wait is a condition that has held for some time.
type wait struct {
	since, reported time.Time
}

// during returns for how long the condition has held without a break.
func (w *wait) during(holds bool) time.Duration {
	if !holds {
		*w = wait{}
		return 0
	}
	if w.since.IsZero() {
		w.since = time.Now()
	}
	return time.Since(w.since)
}

// attempt is a step that has started, and has neither finished nor failed.
type attempt struct {
	wait
	step world.Step
	// cause is what it waits for, and finding what it has to say once it is done.
	cause, finding string
	// advanced is when it last came nearer.
	advanced time.Time
	// launched: its etcd has been started, and is awaited. refused: cause is final, unless the step turns out to have worked.
	launched, refused bool
	// skipped is true if its lane ended before its turn.
	skipped bool
	// flying is true while a lane is at work on it. No observation says anything of it until then.
	flying bool
	// progress is the lane's, and has what its step last said of itself, if anything.
	progress *atomic.Pointer[string]
	// found and refusedAt are kept for a step of a remediation.
	found     *world.KubeNode
	refusedAt time.Time
}

// tracker follows steps across rounds, gives each its deadline, and reports on them.
type tracker struct {
	progress    func(report.Record)
	joinTimeout time.Duration

	open    []*attempt
	failed  []planner.Failure
	done    int
	repeats map[world.StepKey]int
	// backoff takes the place of repeats in a watcher, which never gives up.
	backoff *backoff
	// phases are the steps of remediations that are done, and not yet in the memory.
	phases []*attempt
	// unsure are subnet steps whose write went unanswered.
	unsure         []world.Step
	subnets, alone wait
}

func newTracker(progress func(report.Record), joinTimeout time.Duration) *tracker {
	return &tracker{progress: progress, joinTimeout: joinTimeout, repeats: map[world.StepKey]int{}}
}

func recordOf(step world.Step, since time.Time, result report.Result, message string) report.Record {
	now := time.Now()
	return report.Record{Reason: step.Reason, Event: report.Event{
		FormatVersion: report.FormatVersion, Time: now.UTC(), Action: string(step.Action), Node: step.Node,
		Result: result, Message: message, Seconds: float64(now.Sub(since).Milliseconds()) / 1000,
	}}
}

func (t *tracker) emit(step world.Step, since time.Time, result report.Result, message string) {
	t.progress(recordOf(step, since, result, message))
}

func (t *tracker) remind(w *wait, step world.Step, cause string) {
	if time.Since(w.since) >= quietFor && time.Since(w.reported) >= remindEvery {
		w.reported = time.Now()
		t.emit(step, w.since, report.Waiting, cause)
	}
}

// note reports a wait that belongs to no step.
func (t *tracker) note(w *wait, action world.Action, cause string) {
	t.remind(w, world.Step{Action: action}, cause)
}

// begin returns the step's attempt, which may have been begun in an earlier round.
func (t *tracker) begin(step world.Step) *attempt {
	now := time.Now()
	for _, a := range t.open {
		if a.step.Key() == step.Key() && siteOf(a.step) == siteOf(step) {
			if step.Progress > a.step.Progress {
				a.advanced = now
			}
			a.step = step
			return a
		}
	}
	a := &attempt{step: step, wait: wait{since: now}, advanced: now}
	t.open = append(t.open, a)
	t.emit(step, now, report.Started, step.Reason)
	return a
}

func siteOf(step world.Step) world.SiteKey {
	if step.Host == nil {
		return ""
	}
	return step.Host.Site.Key()
}

// await returns the next result, and shows meanwhile that the step is still at work.
func (t *tracker) await(a *attempt, results <-chan error) error {
	for ticks := time.Tick(remindEvery); ; {
		select {
		case err := <-results:
			return err
		case <-ticks:
			t.remind(&a.wait, a.step, a.awaited())
		}
	}
}

func (a *attempt) awaited() string {
	if a.progress != nil {
		if text := a.progress.Load(); text != nil {
			return *text
		}
	}
	// A try that lasts as long as a reminder would otherwise always speak before its own result can.
	if a.cause != "" && !a.launched {
		return a.cause
	}
	if host := a.step.Host; host != nil {
		return "for its host and its etcd process, at " + host.Site.DataDir
	}
	return "for etcd to answer"
}

// attempted takes the result of carrying a step out, and reports whether the world has moved on.
func (t *tracker) attempted(a *attempt, err error) bool {
	switch {
	case err != nil && phased(a.step):
		if a.cause = err.Error(); !execute.IsNotYet(err) {
			a.refusedAt = time.Now()
		}
		t.remind(&a.wait, a.step, a.cause)
		return false
	case err != nil:
		a.cause, a.refused = err.Error(), !execute.IsNotYet(err)
		if !a.refused {
			t.remind(&a.wait, a.step, a.cause)
		}
		return a.refused
	case a.step.Host != nil && a.step.Host.Launch != nil:
		a.launched, a.advanced, a.cause = true, time.Now(), "for etcd to start"
	default:
		t.finish(a)
	}
	return true
}

func (t *tracker) close(a *attempt) {
	t.open = slices.DeleteFunc(t.open, func(o *attempt) bool { return o == a })
}

func (t *tracker) finish(a *attempt) {
	t.close(a)
	t.emit(a.step, a.since, report.Done, a.finding)
	t.done++
	if a.step.Machine != nil {
		t.phases = append(t.phases, a)
	}
	// Attempts and cooldowns bound how often a remediation comes again.
	if phased(a.step) {
		return
	}
	if t.backoff != nil {
		t.backoff.done(a.step)
		return
	}
	key := a.step.Key()
	if t.repeats[key]++; t.repeats[key] == maxRepeats {
		t.failed = append(t.failed, planner.Failure{Step: a.step, Cause: fmt.Sprintf("it was done %d times, and something undid it each time", maxRepeats)})
	}
}

func (t *tracker) fail(a *attempt, cause string) {
	t.close(a)
	t.emit(a.step, a.since, report.Failed, cause)
	failure := planner.Failure{Step: a.step, Cause: cause}
	if t.backoff != nil {
		failure.Retry = t.backoff.failed(a.step)
	}
	t.failed = append(t.failed, failure)
}

// abandon reports that the run ends with steps unfinished.
func (t *tracker) abandon(why string) {
	t.drop(func(*attempt) bool { return true }, func(a *attempt) string {
		switch {
		case a.launched:
			return "its etcd was started, and is no longer awaited: " + why
		case a.skipped:
			return "not begun: " + why
		}
		return "no longer awaited: " + why
	})
}

// drop gives up on attempts that are not in flight, and holds nothing against their steps.
func (t *tracker) drop(which func(*attempt) bool, why func(*attempt) string) {
	for _, a := range slices.Clone(t.open) {
		if !a.flying && which(a) {
			t.close(a)
			t.emit(a.step, a.since, report.Failed, why(a))
		}
	}
}

func (t *tracker) booting() bool {
	return slices.ContainsFunc(t.open, func(a *attempt) bool { return a.launched })
}

func (t *tracker) launched(id world.MemberID) bool {
	return slices.ContainsFunc(t.open, func(a *attempt) bool { return a.launched && a.step.Member == id })
}

// review settles the open steps by what is observed, before the next plan is made.
func (t *tracker) review(obs *world.Observed) {
	for _, a := range slices.Clone(t.open) {
		limit := patience
		if a.step.Action == world.MemberPromote || a.step.Action == world.MemberAwait {
			limit = t.joinTimeout
		}
		switch {
		case a.launched, a.flying, phased(a.step):
		case planner.Achieved(a.step, obs):
			t.finish(a)
		case a.refused:
			t.fail(a, a.cause)
		case planner.OnTrial(a.step, obs, a.since):
			a.launched, a.advanced = true, time.Now()
		case time.Since(a.advanced) > limit:
			t.fail(a, fmt.Sprintf("no progress for %s: %s", limit, a.cause))
		}
	}
	t.reviewLaunches(obs, false, &t.alone)
	t.reviewLaunches(obs, true, &wait{})
}

// reviewLaunches finishes the starts of voters together, since one may need the others to serve. None needs a learner.
func (t *tracker) reviewLaunches(obs *world.Observed, joins bool, lonely *wait) {
	var launched, pending []*attempt
	alone := true
	for _, a := range slices.Clone(t.open) {
		if !a.launched || a.step.Join != joins {
			continue
		}
		boot := planner.Booted(a.step, obs)
		switch a.cause = boot.Detail; {
		case boot.Failed:
			t.fail(a, boot.Detail)
			continue
		case boot.Up:
		case time.Since(a.advanced) > t.joinTimeout:
			t.fail(a, fmt.Sprintf("waited %s (policy.joinTimeout) %s", t.joinTimeout, boot.Detail))
			continue
		default:
			pending, alone = append(pending, a), alone && boot.Alone
		}
		launched = append(launched, a)
	}
	// Members that run and lack only a quorum are not waited for as long as one that is still reading its data.
	limit := aloneFor
	if slices.ContainsFunc(t.failed, func(f planner.Failure) bool { return f.Step.Action == world.EtcdStart }) {
		limit = settleTime
	}
	if lonely.during(len(pending) > 0 && alone) < limit && len(pending) > 0 {
		t.remind(&pending[0].wait, pending[0].step, pending[0].cause)
		return
	}
	for _, a := range launched {
		if slices.Contains(pending, a) {
			t.fail(a, "etcd runs, but has found no quorum")
		} else {
			t.finish(a)
		}
	}
}

// reconcile drops the open steps that the new plan no longer has.
func (t *tracker) reconcile(obs *world.Observed, res planner.Result) {
	t.endPhases(res)
	steps := res.Steps
	planned := make(map[world.StepKey]bool, len(steps))
	for _, s := range steps {
		planned[s.Key()] = true
	}
	t.drop(func(a *attempt) bool {
		if a.launched {
			return removes(steps, a.step)
		}
		// A membership change that went unanswered can be judged only once a member serves again.
		return !planned[a.step.Key()] && (a.step.Proof == nil || a.step.Machine != nil || len(obs.Serving(a.step.Cluster)) > 0)
	}, func(a *attempt) string {
		return strings.TrimSuffix("dropped, since the plan has changed; it was waiting: "+a.cause, "; it was waiting: ")
	})
	if obs.Subnets != nil && obs.Subnets.Unknown == "" {
		t.wroteEach(slices.DeleteFunc(t.unsure, func(s world.Step) bool { return planned[s.Key()] }))
		t.unsure = nil
	}
}

// removes reports whether the plan is to remove, next, the member that the step works on.
func removes(plan []world.Step, step world.Step) bool {
	return slices.ContainsFunc(plan, func(s world.Step) bool { return s.Action == world.MemberRemove && s.Due && s.Member == step.Member })
}

// wrote takes the result of a batch of subnet steps.
func (t *tracker) wrote(written, rest []world.Step, unsure bool, err error) {
	t.wroteEach(written)
	if len(written) > 0 {
		t.subnets = wait{}
	}
	if unsure {
		t.unsure = rest
	}
	tried := t.subnets.during(err != nil)
	switch {
	case err == nil || len(rest) == 0:
	case execute.IsNotYet(err) && tried < patience:
		t.remind(&t.subnets, rest[0], err.Error())
	default:
		t.unsure = nil
		t.fail(t.begin(rest[0]), err.Error())
	}
}

// wroteEach reports a subnet step only once it is written, as one that loses a race is planned anew.
func (t *tracker) wroteEach(steps []world.Step) {
	for _, s := range steps {
		t.finish(t.begin(s))
	}
}
