package reconciler

import (
	"context"
	"errors"

	"github.com/quorate/quorate/reconciler/internal/consent"
	"github.com/quorate/quorate/reconciler/internal/observe"
	"github.com/quorate/quorate/reconciler/internal/planner"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/reconciler/report"
)

// ApplySaved is Apply within the plan that PlanOptions.Save wrote to path, whose prune setting replaces that of opts.
//
// It fails on another cluster, on other files, and before any step that the plan does not list.
// It can be repeated until the plan is finished. After that, it allows no step.
func (r *Reconciler) ApplySaved(ctx context.Context, path string, opts RunOptions) (report.Outcome, error) {
	plan, err := consent.Load(path)
	if err != nil {
		return report.Outcome{}, err
	}
	guard := &consent.Guard{Plan: plan, Path: path, Target: r.target, StateDir: r.stateDir}
	if err := plan.CheckFiles(r.config); err != nil {
		return report.Outcome{}, guard.Refusal(err)
	}
	opts.Prune = plan.Prune
	job := r.job("apply", planner.Converge, opts)
	// Waste grows by itself, and must not void a review.
	job.Converges, job.Options.MayDefrag = true, guard.ListsDefrag
	job.Permit = func(obs *observe.Observation, res planner.Result) error { return guard.Permit(roundOf(obs, res)) }
	progress := job.Progress
	job.Progress = func(event report.Record) {
		if event.Result == report.Done {
			guard.Done(world.Action(event.Action), event.Node)
		}
		progress(event)
	}
	outcome, err := r.run(ctx, job)
	blocked := convert(outcome.Remaining.Blocked, func(p report.Problem) consent.Blocker {
		return consent.Blocker{Code: world.Code(p.Code), Node: p.Node}
	})
	return outcome, errors.Join(err, guard.Close(err == nil && len(outcome.Remaining.Steps) == 0, blocked))
}

// reviewed returns a forecast as a plan, which it has saved if opts ask for that.
func (r *Reconciler) reviewed(obs *observe.Observation, res planner.Result, opts PlanOptions) (report.Plan, error) {
	if opts.Save != "" {
		if err := consent.New(r.config, opts.Prune, roundOf(obs, res)).Save(opts.Save); err != nil {
			return report.Plan{}, err
		}
	}
	return r.planOf(obs, res), nil
}

func roundOf(obs *observe.Observation, res planner.Result) consent.Round {
	return consent.Round{
		Observed: &obs.Observed, Cluster: res.View.Cluster, Plan: res.Plan,
		Members: convert(res.View.Members, func(m planner.MemberView) world.MemberID { return m.ID }),
	}
}
