package engine

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/quorate/quorate/reconciler/internal/planner"
	"github.com/quorate/quorate/reconciler/internal/planner/cluster"
	"github.com/quorate/quorate/reconciler/internal/planner/draft"
	"github.com/quorate/quorate/reconciler/internal/planner/rollout"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/reconciler/report"
)

// aloneFor is how long voters that have all started may take to find a quorum.
const aloneFor = 30 * time.Second

// review judges the open steps by an observation, and forgets the failures that a watcher may retry. It comes before the plan.
func (t *tracker) review(obs *world.Observed) {
	for _, a := range slices.Clone(t.open) {
		limit := patience
		if a.step.Action.Traits().Deadline == world.DeadlineJoin {
			limit = t.joinTimeout
		}
		if a.launched || a.step.Action.Traits().Deadline == world.DeadlineJoin {
			t.followTransfer(a, obs)
		}
		switch {
		case a.launched, a.running, isPhase(a.step):
		case planner.Achieved(a.step, obs):
			t.finish(a)
		case a.refused:
			t.fail(a, a.cause)
		case planner.RunsPendingConfig(a.step, obs, a.since):
			a.launched, a.advanced = true, t.clock.Now()
		case t.since(a.advanced) > limit:
			t.fail(a, fmt.Sprintf("no progress for %s: %s", limit, a.cause))
		}
	}
	t.reviewLaunches(obs, false, &t.alone)
	t.reviewLaunches(obs, true, &wait{})
	if t.backoff != nil {
		t.failed = slices.DeleteFunc(t.failed, func(f cluster.Failure) bool { return !f.Retry.After(obs.At) })
	}
}

// followTransfer counts a growing copy of the leader's database as progress. A member answers no client until it has the whole database.
func (t *tracker) followTransfer(a *attempt, obs *world.Observed) {
	received, size := planner.Incoming(a.step, obs)
	if a.transfer = ""; received == 0 {
		return
	}
	if received > a.received {
		a.received, a.advanced = received, t.clock.Now()
	}
	a.pace.Doing = "receiving the leader's database"
	a.transfer = a.pace.Line(t.clock.Now(), received, size)
}

// reviewLaunches judges the started etcds of learners, or those of voters. Voters finish
// together, because each may need the others to serve. No voter needs a learner.
func (t *tracker) reviewLaunches(obs *world.Observed, learners bool, noQuorum *wait) {
	var launched, pending []*attempt
	alone := true
	for _, a := range slices.Clone(t.open) {
		if !a.launched || a.step.Join != learners {
			continue
		}
		boot := planner.Booted(a.step, obs)
		switch a.cause, a.proving = boot.Detail, false; {
		case boot.Failed:
			t.fail(a, boot.Detail)
			continue
		case boot.Up:
			delete(t.down, a.step.Node)
			a.advanced, t.cameUp = t.clock.Now(), t.clock.Now()
		case t.since(a.advanced) > t.joinTimeout:
			t.fail(a, fmt.Sprintf("waited %s (policy.joinTimeout) %s", t.joinTimeout, boot.Detail))
			continue
		default:
			pending, alone = append(pending, a), alone && boot.Alone
		}
		launched = append(launched, a)
	}
	// Members that lack only a quorum get less time than a member that still reads its data, and less again if a peer's start has failed.
	limit := aloneFor
	if slices.ContainsFunc(t.failed, func(f cluster.Failure) bool { return f.Step.Action == world.EtcdStart }) {
		limit = settleTime
	}
	if noQuorum.during(t.clock.Now(), len(pending) > 0 && alone) < limit && len(pending) > 0 {
		t.remind(&pending[0].wait, pending[0].step, pending[0].cause)
		return
	}
	for _, a := range launched {
		switch {
		case slices.Contains(pending, a):
			t.fail(a, "etcd runs, but has found no quorum")
		case rollout.StartsPendingConfig(a.step):
			a.proving = true
		default:
			t.finish(a)
		}
	}
}

// reconcile judges the open steps by a new plan.
func (t *tracker) reconcile(obs *world.Observed, res draft.Result) {
	// A phase whose deadline has passed is closed even if the remediation's next attempt plans the same step.
	for _, f := range res.Expired {
		t.drop(func(a *attempt) string {
			if a.step.Key() != f.Step.Key() {
				return ""
			}
			return f.Cause
		})
	}
	t.reviewPendingConfigs(res.Pending)
	planned := make(map[world.StepKey]bool, len(res.Steps))
	for _, s := range res.Steps {
		planned[s.Key()] = true
	}
	t.drop(func(a *attempt) string {
		// A membership change that got no answer can be judged only once a member serves again.
		undecided := a.step.Proof != nil && a.step.Machine() == nil && len(obs.Serving(a.step.Cluster)) == 0
		if a.launched && !removes(res.Steps, a.step) || !a.launched && (planned[a.step.Key()] || undecided) {
			return ""
		}
		return strings.TrimSuffix("dropped, since the plan has changed; the step was waiting: "+a.cause, "; the step was waiting: ")
	})
	// A write of subnets that got no answer has taken effect if the plan no longer has its step.
	if obs.Subnets != nil && obs.Subnets.Unknown == "" {
		t.finishAll(slices.DeleteFunc(t.unsure, func(s world.Step) bool { return planned[s.Key()] }))
		t.unsure = nil
	}
	if !slices.ContainsFunc(res.Steps, func(s world.Step) bool { return s.Lane() == world.LaneSubnets }) {
		t.subnets = wait{}
	}
}

// reviewPendingConfigs judges each start with a new configuration by the planner's verdict on that configuration.
func (t *tracker) reviewPendingConfigs(verdicts map[world.MemberID]cluster.PendingVerdict) {
	for _, a := range slices.Clone(t.open) {
		if !a.launched || a.running || !rollout.StartsPendingConfig(a.step) {
			continue
		}
		switch verdict := verdicts[a.step.Member]; {
		case verdict.State == cluster.PendingFailed:
			t.fail(a, verdict.Detail)
		case verdict.State == cluster.PendingWithdrawn || verdict.State == cluster.PendingInconclusive:
			t.close(a, report.Failed, "no longer awaited: "+verdict.Detail)
		case !a.proving:
		case verdict.State == cluster.PendingUnproven:
			a.cause = verdict.Detail
			t.remind(&a.wait, a.step, a.cause)
		default:
			t.finish(a)
		}
	}
}

// removes reports whether the plan is due to remove the member that the step works on.
func removes(plan []world.Step, step world.Step) bool {
	return slices.ContainsFunc(plan, func(s world.Step) bool { return s.Action == world.MemberRemove && s.Due && s.Member == step.Member })
}
