package reconciler

import (
	"context"
	"slices"

	"github.com/quorate/quorate/reconciler/internal/errs"
	"github.com/quorate/quorate/reconciler/internal/observe"
	"github.com/quorate/quorate/reconciler/internal/planner"
	"github.com/quorate/quorate/reconciler/internal/planner/cluster"
	"github.com/quorate/quorate/reconciler/internal/planner/draft"
	"github.com/quorate/quorate/reconciler/internal/planner/warn"
	"github.com/quorate/quorate/reconciler/internal/state/consent"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/reconciler/report"
	"github.com/quorate/quorate/schema"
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
	// A database fragments by itself. A defragmentation that has become due since the review is left out, so that it does not void the plan.
	job.Converges, job.Options.MayDefrag = true, guard.ListsDefrag
	// A person has reviewed the plan, and it allows no disruptive start that it does not list.
	job.Options.Unasked = false
	job.Permit = func(obs *observe.Observation, res draft.Result) error { return guard.Permit(roundOf(obs, res)) }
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
	return outcome, errs.Join(err, guard.Close(err == nil && len(outcome.Remaining.Steps) == 0, blocked))
}

// reviewed returns a forecast as a report.Plan. It saves the plan too, if opts ask for that.
func (r *Reconciler) reviewed(obs *observe.Observation, res draft.Result, opts PlanOptions) (report.Plan, error) {
	if opts.Save != "" {
		if err := consent.New(r.config, opts.Prune, roundOf(obs, res)).Save(opts.Save); err != nil {
			return report.Plan{}, err
		}
	}
	if slices.ContainsFunc(r.config.Nodes, func(n schema.Node) bool { return n.Zone != "" }) {
		res.Warnings = slices.Concat(res.Warnings, warn.Zones(r.factsOf(obs)))
	}
	return r.planOf(obs, res), nil
}

func roundOf(obs *observe.Observation, res draft.Result) consent.Round {
	return consent.Round{
		Observed: &obs.Observed, Cluster: res.View.Cluster, Plan: res.Plan,
		Members: convert(res.View.Members, func(m cluster.MemberView) world.MemberID { return m.ID }),
	}
}
