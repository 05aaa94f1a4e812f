package reconciler

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/quorate/quorate/reconciler/internal/engine"
	"github.com/quorate/quorate/reconciler/internal/engine/orders"
	"github.com/quorate/quorate/reconciler/internal/observe"
	"github.com/quorate/quorate/reconciler/internal/planner"
	"github.com/quorate/quorate/reconciler/internal/planner/cluster"
	"github.com/quorate/quorate/reconciler/internal/planner/draft"
	"github.com/quorate/quorate/reconciler/internal/source"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/reconciler/report"
)

// RunOptions are the options of the methods that change something.
//
// Each of those methods does what is safe, and reports the rest as blocked, which is not an error.
// When its context ends, the method finishes the running steps and returns an error.
type RunOptions struct {
	// Prune is as for Plan, and only Apply uses it.
	Prune bool
	// UndoCommit lets files be used although they may be older than that commit, the last one that a watcher has applied.
	UndoCommit string
	// Timeout ends the call within a few seconds of that time. It is exceeded only to
	// finish a restart that has stopped its member, or to roll that back. Zero means no limit.
	Timeout time.Duration
	// Confirm, if set, is shown the plan before the first change, and again before
	// a disruptive step that was not in it. An error from it ends the run.
	Confirm func(report.Plan) error
	// Unasked says that Confirm asks no person, as with --yes. A run that is Unasked, or has no Confirm, starts a stopped cluster while a host
	// cannot be read only if NoSuccessor names that node, which vouches that nobody has recovered the cluster there.
	Unasked     bool
	NoSuccessor []string
	// Progress, if set, is told of each step. It is never called concurrently.
	Progress func(report.Event)
}

// Apply makes the members, the data dirs and the subnets match the files.
func (r *Reconciler) Apply(ctx context.Context, opts RunOptions) (report.Outcome, error) {
	job := r.job("apply", planner.Converge, opts)
	job.Converges = true
	return r.run(ctx, job)
}

// Stop stops every member, and holds the watchers, until the next Apply.
func (r *Reconciler) Stop(ctx context.Context, opts RunOptions) (report.Outcome, error) {
	job := r.job("stop", planner.Stop, opts)
	job.Holds, job.commits.lenient = true, true
	return r.run(ctx, job)
}

// Destroy stops every member, quarantines its data and forgets the cluster.
func (r *Reconciler) Destroy(ctx context.Context, opts RunOptions) (report.Outcome, error) {
	job := r.job("destroy", planner.Destroy, opts)
	job.Holds = true
	return r.run(ctx, job)
}

// Purge deletes quarantined data.
func (r *Reconciler) Purge(ctx context.Context, opts RunOptions) (report.Outcome, error) {
	return r.run(ctx, r.job("purge", planner.Purge, opts))
}

// AcceptCluster takes the cluster with that hexadecimal ID, as it is now, for the one that the files describe.
func (r *Reconciler) AcceptCluster(ctx context.Context, clusterID string, opts RunOptions) (report.Outcome, error) {
	var id world.ClusterID
	if err := id.UnmarshalText([]byte(clusterID)); err != nil || id == 0 {
		return report.Outcome{}, fmt.Errorf("%q is not a cluster ID. Give the ID that %s prints, which has up to 16 hexadecimal digits", clusterID, world.Command("status", r.target))
	}
	job := r.job("accept", planner.Accept(id), opts)
	job.Accepting, job.commits.lenient = id, true
	return r.run(ctx, job)
}

// AcceptLostWrites ends the warning about the writes that a node's fenced member took, and lets Purge delete their data.
func (r *Reconciler) AcceptLostWrites(ctx context.Context, node string, opts RunOptions) (report.Outcome, error) {
	job := r.job("accept", planner.AcceptLostWrites(node), opts)
	job.commits.lenient = true
	return r.run(ctx, job)
}

// Forget drops what is remembered of a node's host, with any cleanup that is owed there.
func (r *Reconciler) Forget(ctx context.Context, node string, opts RunOptions) (report.Outcome, error) {
	return r.run(ctx, r.job("forget", planner.Forget(node), opts))
}

// Retry takes up a machine's remediation that has failed, or ends its cooldown. Watch, or the next Apply, carries it out.
func (r *Reconciler) Retry(ctx context.Context, node string, opts RunOptions) (report.Outcome, error) {
	job := r.job("retry", planner.Retry(node), opts)
	job.commits.lenient = true
	return r.run(ctx, job)
}

// guardedJob is a run, with the guard that keeps the run from undoing a commit that a watcher has applied.
type guardedJob struct {
	engine.Job
	commits commitGuard
}

func (r *Reconciler) job(command string, goal draft.Goal, opts RunOptions) guardedJob {
	options := r.plannerOptions(opts.Prune)
	options.Unasked, options.NoSuccessor = opts.Unasked || opts.Confirm == nil, opts.NoSuccessor
	return guardedJob{commits: commitGuard{r: r, undo: strings.ToLower(opts.UndoCommit)}, Job: engine.Job{
		Command: command, Config: r.config, Options: options, Timeout: opts.Timeout,
		Goal: func(_ context.Context, obs *world.Observed, options cluster.Options) (draft.Result, error) {
			return goal(r.config, obs, options)
		},
		Confirm: func(obs *observe.Observation, res draft.Result) error {
			if opts.Confirm == nil {
				return nil
			}
			return opts.Confirm(r.planOf(obs, res))
		},
		Progress: func(record report.Record) {
			if opts.Progress != nil {
				opts.Progress(record.Event)
			}
		},
	}}
}

func (r *Reconciler) run(ctx context.Context, job guardedJob) (report.Outcome, error) {
	if undo := job.commits.undo; undo != "" && !commitPrefix.MatchString(undo) {
		return report.Outcome{}, fmt.Errorf("%q is not a commit's ID. Give at least 7 hexadecimal digits of the commit that the refusal names", undo)
	}
	observer, disconnect, err := r.connect()
	if err != nil {
		return report.Outcome{}, err
	}
	defer disconnect()
	observer.Destroys = job.Command == "destroy"
	journal, progress := r.journal(job.Command), job.Progress
	commit := sync.OnceValue(func() *source.Commit { return r.commit(context.WithoutCancel(ctx)) })
	job.By = journal.by
	job.Progress = func(record report.Record) {
		if record.Result != report.Waiting {
			journal.add(record, commit())
		}
		progress(record)
	}
	job.commits.guard(ctx, &job.Job)
	end, err := engine.Run(ctx, job.Job, observer)
	warnings := journal.warnings()
	if errors.Is(err, errOutdated) {
		end.Result, err = draft.Result{View: end.Result.View, Plan: world.Plan{Blocked: job.commits.problems}}, nil
	} else if err == nil && job.Converges && end.Done > 0 {
		warnings = append(warnings, job.commits.note(ctx, orders.Sender{Observer: observer, Observation: end.Observation, Result: end.Result})...)
	}
	if err != nil {
		return report.Outcome{Done: end.Done}, err
	}
	outcome := report.Outcome{Done: end.Done, Remaining: r.planOf(end.Observation, end.Result)}
	outcome.Remaining.Warnings = append(outcome.Remaining.Warnings, warnings...)
	return outcome, nil
}
