package reconciler

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/quorate/quorate/reconciler/internal/loop"
	"github.com/quorate/quorate/reconciler/internal/observe"
	"github.com/quorate/quorate/reconciler/internal/planner"
	"github.com/quorate/quorate/reconciler/internal/source"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/reconciler/report"
)

// RunOptions are the options of the methods that change something.
//
// Each of those does what is safe and reports the rest as blocked, which is not
// an error. When its context ends, it finishes the steps in flight and returns an error.
type RunOptions struct {
	// Prune is as for Plan, and only Apply uses it.
	Prune bool
	// Timeout is the time after which no step is begun or awaited. Zero means no limit.
	Timeout time.Duration
	// Confirm, if set, is shown the plan before the first change, and again before
	// a disruptive step that was not in it. An error from it ends the run.
	Confirm func(report.Plan) error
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
	job.Holds = true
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
		return report.Outcome{}, fmt.Errorf("%q is not a cluster ID. Give the up to 16 hexadecimal digits that `quorate status` prints", clusterID)
	}
	job := r.job("accept", planner.Accept(id), opts)
	job.Accepting = id
	return r.run(ctx, job)
}

// Forget drops what is remembered of a node's host, with any cleanup that is owed there.
func (r *Reconciler) Forget(ctx context.Context, node string, opts RunOptions) (report.Outcome, error) {
	return r.run(ctx, r.job("forget", planner.Forget(node), opts))
}

// Retry takes up a machine's remediation that has failed, or ends its cooldown. Watch, or the next Apply, carries it out.
func (r *Reconciler) Retry(ctx context.Context, node string, opts RunOptions) (report.Outcome, error) {
	return r.run(ctx, r.job("retry", planner.Retry(node), opts))
}

func (r *Reconciler) job(command string, goal planner.Goal, opts RunOptions) loop.Job {
	return loop.Job{
		Command: command, Goal: goal, Options: r.plannerOptions(opts.Prune), Timeout: opts.Timeout,
		Confirm: func(obs *observe.Observation, res planner.Result) error {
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
	}
}

func (r *Reconciler) run(ctx context.Context, job loop.Job) (report.Outcome, error) {
	observer, disconnect, err := r.connect()
	if err != nil {
		return report.Outcome{}, err
	}
	defer disconnect()
	journal, progress := r.journal(job.Command), job.Progress
	commit := sync.OnceValue(func() *source.Commit { return r.commit(context.WithoutCancel(ctx)) })
	job.Observer, job.By = observer, journal.by
	job.Progress = func(record report.Record) {
		if record.Result != report.Waiting {
			journal.add(record, commit())
		}
		progress(record)
	}
	end, err := loop.Run(ctx, job)
	unlogged := journal.warnings()
	if err != nil {
		return report.Outcome{Done: end.Done}, err
	}
	outcome := report.Outcome{Done: end.Done, Remaining: r.planOf(end.Observation, end.Result)}
	outcome.Remaining.Warnings = append(outcome.Remaining.Warnings, unlogged...)
	return outcome, nil
}
