package reconciler

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/quorate/quorate/reconciler/internal/engine/orders"
	"github.com/quorate/quorate/reconciler/internal/errs"
	"github.com/quorate/quorate/reconciler/internal/observe"
	"github.com/quorate/quorate/reconciler/internal/planner"
	"github.com/quorate/quorate/reconciler/internal/planner/draft"
	"github.com/quorate/quorate/reconciler/internal/planner/explain"
	"github.com/quorate/quorate/reconciler/internal/planner/remediation"
	"github.com/quorate/quorate/reconciler/internal/source"
	"github.com/quorate/quorate/reconciler/internal/state/memory"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/reconciler/report"
)

const (
	defaultAckTimeout = 15 * time.Second
	// orderBudget bounds the observation before an order. It leaves the hosts time to answer after silent members have timed out.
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
// It fails only if the pause can be recorded nowhere. The result names the places that it did not reach.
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
	// A watcher goes on healing with a full state folder, so a pause must work without the folder too.
	hold, unwritten := orders.PauseHere(ctx, memory.Folder(r.stateDir), r.config.Cluster.Name, hold)
	if unwritten != nil && !errors.As(unwritten, new(*memory.WriteError)) {
		return report.Pause{}, unwritten
	}
	journal.add(report.Record{Event: report.Event{Action: "watch." + hold.Command, Result: report.Done}, Reason: hold.Reason}, nil)

	order, disconnect, err := r.order(ctx)
	if err != nil && unwritten != nil {
		return report.Pause{}, errs.Join(unwritten, err)
	}
	left := orders.Receipt{Etcd: err}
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
	if left.Folder != nil {
		result.NotInStateDir = true
		result.Warnings = append(result.Warnings, report.Problem{
			Code: string(world.HoldNotLeft), Message: "the " + hold.Command + " could not be recorded in the state folder: " + left.Folder.Error(),
			Remedy: "Nothing needs doing, since the watchers also read a pause or a resume from etcd and from the members' hosts.",
		})
	}
	if left.Etcd != nil {
		result.Warnings = append(result.Warnings, report.Problem{
			Code: string(world.HoldNotLeft), Message: fmt.Sprintf("the %s could not be recorded in etcd, so no watcher on another host can answer: %v", hold.Command, left.Etcd),
			Remedy: fmt.Sprintf("Before such a watcher changes a member's host, the watcher obeys what is recorded on that host. To be sure, also run %s on the watcher's own host.", world.Command(hold.Command, r.target)),
		})
	}
	if hold.On {
		held := remediation.UnfinishedRemediations(order.Observation.Memory, "is held until resume", fmt.Sprintf("To finish the remediation during the pause, run %s.", world.Command("apply", r.target)))
		result.Warnings = append(result.Warnings, convert(held, problemOf)...)
	}
	if stop := order.Observation.Control.Stop; stop.On && !hold.On {
		result.Warnings = append(result.Warnings, problemOf(explain.HoldProblem(stop, r.target)))
	}
	return result, nil
}

// order observes the cluster, and returns a Sender for it. Even with an error, the Sender can wait for the watcher on this state folder.
func (r *Reconciler) order(ctx context.Context) (order orders.Sender, disconnect func(), err error) {
	order = orders.Sender{Observer: observe.Observer{StateDir: r.stateDir}, Observation: &observe.Observation{}}
	observer, disconnect, err := r.connectToRead()
	if err != nil {
		return order, nil, err
	}
	// A pause must work even if the memory cannot be read, because etcd and the hosts know the cluster too.
	local, _ := memory.Folder(r.stateDir).Load()
	looking, cancel := context.WithTimeout(ctx, orderBudget)
	defer cancel()
	observer.Connect(looking, local)
	obs, err := observer.Observe(looking, local)
	var res draft.Result
	if err == nil {
		res, err = planner.Converge(r.config, &obs.Observed, r.plannerOptions(false))
	}
	if err != nil {
		disconnect()
		return order, nil, err
	}
	return orders.Sender{Observer: observer, Observation: obs, Result: res}, disconnect, nil
}

func answerOf(a orders.Answer) report.Answer {
	answer := report.Answer{Watcher: watcherOf(a.Presence), Acknowledged: a.Acknowledged}
	switch {
	case a.Acknowledged:
	case a.Unasked:
		answer.Detail = "this watcher can be asked only through etcd"
	case a.Role == string(report.RolePaused):
		answer.Detail = "this watcher begins no new step, but may still have a step in flight"
	default:
		answer.Detail = "this watcher has not answered in time"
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
		Action: world.CommitAccept,
		Reason: fmt.Sprintf("the watchers apply commit %s, although that commit does not descend from the last applied commit, %.12s", commit, order.Observation.Control.Applied.Commit),
	}
	res := draft.Result{View: order.Result.View}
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
			Code: string(world.StepPending), Message: "the accepted commit is recorded in the state folder, but not yet in etcd: " + unposted.Error(),
			Remedy: "A watcher that uses this state folder copies the record to etcd. If no watcher runs here, run the command again once etcd serves.",
		})
	}
	return outcome, nil
}
