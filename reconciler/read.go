package reconciler

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/quorate/quorate/reconciler/internal/engine/orders"
	"github.com/quorate/quorate/reconciler/internal/observe"
	"github.com/quorate/quorate/reconciler/internal/planner"
	"github.com/quorate/quorate/reconciler/internal/planner/cluster"
	"github.com/quorate/quorate/reconciler/internal/planner/draft"
	"github.com/quorate/quorate/reconciler/internal/planner/warn"
	"github.com/quorate/quorate/reconciler/internal/state/memory"
	"github.com/quorate/quorate/reconciler/internal/state/offline"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/reconciler/report"
	"github.com/quorate/quorate/schema"
)

const (
	// statusBudget leaves room to load the files and print within five seconds. What has not answered by then is reported as such.
	statusBudget = 4 * time.Second
	// planBudget is more than all the timeouts of an observation together.
	planBudget = 5 * time.Minute
)

// PlanOptions are the options of Plan.
type PlanOptions struct {
	// Prune removes members and subnets that are merely missing from the files, within policy.maxPrune.
	Prune bool
	// Save, if set, is the file to write the plan to, for ApplySaved.
	Save string
}

// Plan returns what Apply would do. It takes no lock, and writes nothing but opts.Save.
func (r *Reconciler) Plan(ctx context.Context, opts PlanOptions) (report.Plan, error) {
	obs, res, err := r.forecast(ctx, planBudget, opts.Prune)
	if err != nil {
		return report.Plan{}, err
	}
	plan, err := r.reviewed(obs, res, opts)
	plan.Warnings = append(plan.Warnings, convert(r.outdated(ctx, obs.Control.Applied), problemOf)...)
	return plan, err
}

// PlanObserved is Plan from a document that Observe returned. source is its file, or its http or https URL.
// PlanObserved reaches no member or host, and reads no state folder or credential. What the files need
// and the observation lacks is assumed, and each assumption is a warning.
func PlanObserved(ctx context.Context, config *schema.Config, source string, opts PlanOptions) (report.Plan, error) {
	document, err := offline.Load(ctx, source, config.Cluster.Name)
	if err != nil {
		return report.Plan{}, err
	}
	fitted, err := document.Fit(config)
	if err != nil {
		return report.Plan{}, err
	}
	r := &Reconciler{config: fitted.Config, target: fitted.Target}
	res, err := planner.Converge(r.config, fitted.Observed, r.plannerOptions(opts.Prune))
	if err != nil {
		return report.Plan{}, err
	}
	fitted.Restate(&res.Plan)
	res.Warnings = slices.Concat(document.Staleness(time.Now()), res.Warnings, fitted.Assumptions)
	return r.reviewed(&observe.Observation{Observed: *fitted.Observed}, res, opts)
}

// Status judges the cluster against the files, within five seconds. It takes no lock, and changes no key and no file.
func (r *Reconciler) Status(ctx context.Context) (report.Status, error) {
	addStores := r.readStores(ctx)
	deadline := time.Now().Add(statusBudget)
	observer, disconnect, err := r.connectToRead()
	if err != nil {
		return report.Status{}, err
	}
	defer disconnect()
	observer.Hurried = true
	obs, res, glance, err := r.glance(ctx, observer)
	if err != nil {
		return report.Status{}, err
	}
	t, watched := r.watchersTrail()
	// The last reading needs some of the time too.
	if left := time.Until(deadline) - time.Second/2; !watched && res.View.Quorum && !res.InDoubt && left > time.Second/2 && glance.Suspects() {
		bounded, cancel := context.WithDeadline(ctx, deadline)
		defer cancel()
		sample(bounded, observer, obs, &glance, min(left, confirmFor), confirmProposals)
	}
	status := r.statusWithWatchers(ctx, obs, res)
	addStores(&status, obs)
	r.addVitals(&status, glance.Judge(), t, watched)
	r.addCause(&status, obs, t)
	for i, p := range status.Problems {
		if p.Code == string(world.HostUnreachable) && strings.HasSuffix(p.Message, "timed out") {
			status.Problems[i].Remedy = fmt.Sprintf("The host may only be slow. A status waits at most %s for a host, and %s waits longer. %s", statusBudget, world.Command("plan", r.target), p.Remedy)
		}
	}
	return status, nil
}

// glance observes and plans for a status, and reads the members' vitals meanwhile.
func (r *Reconciler) glance(ctx context.Context, observer observe.Observer) (*observe.Observation, draft.Result, warn.Glance, error) {
	readings := observer.Glance(ctx)
	obs, err := r.observeWith(ctx, observer, statusBudget)
	if err != nil {
		readings(nil)
		return nil, draft.Result{}, warn.Glance{}, err
	}
	res, err := planner.Converge(r.config, &obs.Observed, r.plannerOptions(false))
	return obs, res, warn.Glance{Cluster: r.factsOf(obs), Readings: readings(obs.Answered(res.View.Cluster)), Changing: changesMembers(res), Handovers: r.handovers()}, err
}

// pauseNotice begins the remedy of a step that is due while the watchers are paused. Whoever has paused them may have stopped a member on purpose.
func pauseNotice(obs *observe.Observation) string {
	if !obs.Control.Pause.On {
		return ""
	}
	return fmt.Sprintf("No watcher makes this change, since %s. First find out whether that work is done. ", strings.TrimSuffix(cluster.WhoHolds(obs.Control.Pause), "."))
}

func (r *Reconciler) afterPause() string {
	return fmt.Sprintf("Then run %s, or make the change yourself with %s.", world.Command("resume", r.target), world.Command("apply", r.target))
}

func (r *Reconciler) statusWithWatchers(ctx context.Context, obs *observe.Observation, res draft.Result) report.Status {
	watchers, apply := orders.Watchers(obs), world.Command("apply", r.target)
	remedy := "Run " + apply + "."
	if i := slices.IndexFunc(watchers, func(w memory.Presence) bool { return w.Role == string(report.RoleActive) }); i >= 0 {
		remedy = fmt.Sprintf("The watcher on %s makes this change if the watcher's own files ask for the change too. The watcher's log says what the watcher is waiting for. Otherwise run %s.", watchers[i].Host, apply)
	}
	if person, atWork := memory.Folder(r.stateDir).Wanted(); atWork {
		remedy = fmt.Sprintf("Wait for the command that is at work: %s.", person)
	}
	paused := pauseNotice(obs)
	if paused != "" {
		remedy = r.afterPause()
	}
	if i := slices.IndexFunc(res.Warnings, func(p world.Problem) bool { return p.Code == world.RollStopped }); i >= 0 {
		remedy = fmt.Sprintf("%s has failed with the configuration that the files give it. %s Then run %s.", res.Warnings[i].Node, res.Warnings[i].Remedy, apply)
	}
	outdated := r.outdated(ctx, obs.Control.Applied)
	if len(outdated) > 0 {
		remedy = leaveOutdated
	}
	status := r.statusOf(obs, res, paused+remedy)
	status.Warnings = append(status.Warnings, convert(outdated, problemOf)...)
	for i, watcher := range watchers {
		status.Watchers = append(status.Watchers, watcherOf(watcher))
		if watcher.Trouble == nil {
			continue
		}
		p := world.Problem(*watcher.Trouble)
		ofSource := slices.Contains(sourceCodes, p.Code)
		if ofSource {
			p = withFilesInForce(p, watcher.FilesLoadedAt)
		}
		// The kept files are this watcher's, so the status must be the watcher's too.
		if ofSource && r.recalled && i == 0 && memory.Folder(r.stateDir).Watched() {
			if status.Problems = append(status.Problems, problemOf(p)); status.Health == report.Healthy {
				status.Health = report.Degraded
			}
			continue
		}
		p.Message = fmt.Sprintf("the watcher on %s says: %s", watcher.Host, p.Message)
		status.Warnings = append(status.Warnings, problemOf(p))
	}
	return status
}

// Observe returns, as JSON, everything that a plan is made from. It takes no lock and writes nothing.
func (r *Reconciler) Observe(ctx context.Context) (json.RawMessage, error) {
	observer, disconnect, err := r.connectToRead()
	if err != nil {
		return nil, err
	}
	defer disconnect()
	observer.AllConnections = true
	obs, err := r.observeWith(ctx, observer, planBudget)
	if err != nil {
		return nil, err
	}
	return r.observedDocument(&obs.Observed)
}

// observedDocument is an observation that was made with r's files, without its secrets. It leaves obs as it is.
func (r *Reconciler) observedDocument(obs *world.Observed) (json.RawMessage, error) {
	return json.Marshal(offline.Publish(r.config, obs, r.target))
}

func (r *Reconciler) observe(ctx context.Context, budget time.Duration) (*observe.Observation, error) {
	observer, disconnect, err := r.connect()
	if err != nil {
		return nil, err
	}
	defer disconnect()
	return r.observeWith(ctx, observer, budget)
}

func (r *Reconciler) observeWith(ctx context.Context, observer observe.Observer, budget time.Duration) (*observe.Observation, error) {
	local, err := memory.Folder(r.stateDir).Load()
	if err != nil {
		return nil, err
	}
	looking, cancel := context.WithTimeout(ctx, budget)
	defer cancel()
	observer.Connect(looking, local)
	obs, err := observer.Observe(looking, local)
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	return obs, err
}

func (r *Reconciler) forecast(ctx context.Context, budget time.Duration, prune bool) (*observe.Observation, draft.Result, error) {
	obs, err := r.observe(ctx, budget)
	if err != nil {
		return nil, draft.Result{}, err
	}
	res, err := planner.Converge(r.config, &obs.Observed, r.plannerOptions(prune))
	return obs, res, err
}

func (r *Reconciler) plannerOptions(prune bool) cluster.Options {
	return cluster.Options{Prune: prune, Nonce: strings.ToLower(rand.Text()), Token: strings.ToLower(rand.Text()), Target: r.target}
}
