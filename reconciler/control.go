package reconciler

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/quorate/quorate/reconciler/internal/loop"
	"github.com/quorate/quorate/reconciler/internal/memory"
	"github.com/quorate/quorate/reconciler/internal/observe"
	"github.com/quorate/quorate/reconciler/internal/planner"
	"github.com/quorate/quorate/reconciler/internal/source"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/reconciler/report"
)

const (
	defaultAckTimeout = 15 * time.Second
	// orderBudget leaves the hosts time to answer after members that do not.
	orderBudget = 8 * time.Second
)

// PauseOptions are the options of Pause and Resume.
type PauseOptions struct {
	// Reason is shown to whoever finds the watchers paused.
	Reason string
	// Timeout is how long to wait for the watchers to acknowledge. Zero means 15 seconds.
	Timeout time.Duration
}

// Pause keeps every watcher from changing anything until Resume. It needs neither git nor etcd, and takes no lock.
// It fails only if the state folder cannot be written: what else it did not reach is in the result.
func (r *Reconciler) Pause(ctx context.Context, opts PauseOptions) (report.Pause, error) {
	return r.pause(ctx, world.Hold{On: true, Command: "pause"}, opts)
}

// Resume ends a pause, in the same way.
func (r *Reconciler) Resume(ctx context.Context, opts PauseOptions) (report.Pause, error) {
	return r.pause(ctx, world.Hold{Command: "resume"}, opts)
}

func (r *Reconciler) pause(ctx context.Context, hold world.Hold, opts PauseOptions) (report.Pause, error) {
	journal := r.journal(hold.Command)
	hold.At, hold.By, hold.Reason = time.Now(), journal.by, strings.ToValidUTF8(opts.Reason, "\uFFFD")
	hold, err := loop.PauseHere(ctx, memory.Folder(r.stateDir), r.config.Cluster.Name, hold)
	if err != nil {
		return report.Pause{}, err
	}
	journal.add(report.Record{Event: report.Event{Action: "watch." + hold.Command, Result: report.Done}, Reason: hold.Reason}, nil)

	order, disconnect, err := r.order(ctx)
	left := loop.Spread{Etcd: err}
	if err == nil {
		defer disconnect()
		if hold, left, err = order.Pause(ctx, hold); err != nil {
			return report.Pause{}, err
		}
	}
	waiting, cancel := context.WithTimeout(ctx, cmp.Or(opts.Timeout, defaultAckTimeout))
	defer cancel()
	result := report.Pause{
		FormatVersion: report.FormatVersion, Cluster: r.config.Cluster.Name, Paused: hold.On, StateDir: r.stateDir,
		InEtcd: left.Etcd == nil, OnNodes: list(left.Nodes), Warnings: append(convert(left.Missed, problemOf), journal.warnings()...),
		Watchers: convert(order.Await(waiting, hold, left.Etcd == nil), answerOf),
	}
	if left.Etcd != nil {
		result.Warnings = append(result.Warnings, report.Problem{
			Code: string(world.HoldNotLeft), Message: fmt.Sprintf("etcd was not told, so no watcher on another host can answer: %v", left.Etcd),
			Remedy: fmt.Sprintf("Such a watcher reads it on the members' hosts that were told, before it touches one. To be sure, run `quorate %s` on its host too.", hold.Command),
		})
	}
	if hold.On {
		held := planner.UnfinishedRemediations(order.Observation.Memory, "is held until resume", fmt.Sprintf("To finish it meanwhile, run %s.", world.Command("apply", r.target)))
		result.Warnings = append(result.Warnings, convert(held, problemOf)...)
	}
	if stop := order.Observation.Control.Stop; stop.On && !hold.On {
		result.Warnings = append(result.Warnings, problemOf(planner.HoldProblem(stop, r.target)))
	}
	return result, nil
}

// order observes. Even with an error, what it returns can ask the watcher on this state folder.
func (r *Reconciler) order(ctx context.Context) (order loop.Order, disconnect func(), err error) {
	order = loop.Order{Observer: observe.Observer{StateDir: r.stateDir}, Observation: &observe.Observation{}}
	observer, disconnect, err := r.connect()
	if err != nil {
		return order, nil, err
	}
	// The stop switch must work with a memory that cannot be read: etcd and the hosts know the cluster too.
	local, _ := memory.Folder(r.stateDir).Load()
	looking, cancel := context.WithTimeout(ctx, orderBudget)
	defer cancel()
	observer.Connect(looking, local)
	obs, err := observer.Observe(looking, local)
	var res planner.Result
	if err == nil {
		res, err = planner.Converge(r.config, &obs.Observed, r.plannerOptions(false))
	}
	if err != nil {
		disconnect()
		return order, nil, err
	}
	return loop.Order{Observer: observer, Observation: obs, Result: res}, disconnect, nil
}

func answerOf(a loop.Answer) report.Answer {
	answer := report.Answer{Watcher: watcherOf(a.Presence), Acknowledged: a.Acknowledged}
	switch {
	case a.Acknowledged:
	case a.Unasked:
		answer.Detail = "etcd is needed to ask it"
	case a.Role == string(report.RolePaused):
		answer.Detail = "it begins no step, but may still have one in flight"
	default:
		answer.Detail = "it has not answered in time"
	}
	return answer
}

var commitPrefix = regexp.MustCompile(`^[0-9a-f]{7,64}$`)

// AcceptCommit lets the watchers go on from a commit that one of them holds, since the branch's history was rewritten.
func (r *Reconciler) AcceptCommit(ctx context.Context, commit string, opts RunOptions) (report.Outcome, error) {
	if commit = strings.ToLower(commit); !commitPrefix.MatchString(commit) {
		return report.Outcome{}, fmt.Errorf("%q is not a commit's ID. Give at least 7 of the hexadecimal digits that the watcher reports", commit)
	}
	order, disconnect, err := r.order(ctx)
	if err != nil {
		return report.Outcome{}, err
	}
	defer disconnect()
	if commit, err = order.HeldCommit(ctx, commit); err != nil {
		return report.Outcome{}, err
	}
	step := world.Step{
		Action: world.CommitAccept, Disruptive: true,
		Reason: fmt.Sprintf("the watchers apply commit %s, although it does not descend from the last one applied, %.12s", commit, order.Observation.Control.Applied.Commit),
	}
	res := planner.Result{View: order.Result.View}
	outcome := report.Outcome{Remaining: r.planOf(order.Observation, res)}
	if res.Steps = []world.Step{step}; opts.Confirm != nil {
		if err := opts.Confirm(r.planOf(order.Observation, res)); err != nil {
			return report.Outcome{}, err
		}
	}
	unposted, err := order.Accept(ctx, commit)
	if err != nil {
		return report.Outcome{}, err
	}
	journal := r.journal("accept")
	record := journal.add(report.Record{Event: report.Event{Action: string(step.Action), Result: report.Done}, Reason: step.Reason}, &source.Commit{ID: commit})
	if opts.Progress != nil {
		opts.Progress(record.Event)
	}
	outcome.Done, outcome.Remaining.Warnings = 1, append(outcome.Remaining.Warnings, journal.warnings()...)
	if unposted != nil {
		outcome.Remaining.Warnings = append(outcome.Remaining.Warnings, report.Problem{
			Code: string(world.StepPending), Message: "this is recorded in the state folder, but not yet in etcd: " + unposted.Error(),
			Remedy: "A watcher on this state folder copies it there. If none runs here, run the command again once etcd serves.",
		})
	}
	return outcome, nil
}
