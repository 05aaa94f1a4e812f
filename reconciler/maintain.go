package reconciler

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/quorate/quorate/reconciler/internal/planner"
	"github.com/quorate/quorate/reconciler/internal/planner/maintain"
	"github.com/quorate/quorate/reconciler/report"
)

// MaintainOptions are the options of Maintain.
type MaintainOptions struct {
	RunOptions
	// Nodes are taken in this order. Without any, every member is taken, and the leader last.
	Nodes []string
	// Command is a program on the hosts, and its arguments. No shell reads them.
	Command []string
	// HostTimeout is how long the command and a reboot may take on one host. Zero means no limit.
	HostTimeout time.Duration
}

// Maintain takes one member's host at a time. It stops etcd, runs the command, waits for the host, and has the member prove itself.
// It stops at the first failure. Called again with the same command and nodes, it goes on where it stopped.
func (r *Reconciler) Maintain(ctx context.Context, opts MaintainOptions) (report.Outcome, error) {
	if len(opts.Command) == 0 || opts.Command[0] == "" {
		return report.Outcome{}, errors.New("no command was given. Name a program on the hosts, and its arguments")
	}
	req := maintain.Request{Nodes: slices.Clone(opts.Nodes), Command: slices.Clone(opts.Command), By: whoRuns(), HostTimeout: opts.HostTimeout}
	job := r.job("maintain", planner.Maintain(req), opts.RunOptions)
	job.Maintains, job.commits.lenient = true, true
	return r.run(ctx, job)
}

// CheckHosts asks the gate whether the hosts of those nodes may go down now, all at once. They may if nothing is blocked in the plan, which has
// no steps. CheckHosts takes no lock and writes nothing, so the answer reserves nothing.
func (r *Reconciler) CheckHosts(ctx context.Context, nodes []string) (report.Plan, error) {
	if len(nodes) == 0 {
		return report.Plan{}, errors.New("no node was named. Name the node whose host is to go down")
	}
	obs, err := r.observe(ctx, planBudget)
	if err != nil {
		return report.Plan{}, err
	}
	res, err := planner.CheckHosts(nodes)(r.config, &obs.Observed, r.plannerOptions(false))
	return r.planOf(obs, res), err
}

// CancelMaintain forgets an unfinished Maintain, and so lets Watch and Apply act on the node that it held.
func (r *Reconciler) CancelMaintain(ctx context.Context, opts RunOptions) (report.Outcome, error) {
	job := r.job("maintain", planner.CancelMaintain, opts)
	job.commits.lenient = true
	return r.run(ctx, job)
}
