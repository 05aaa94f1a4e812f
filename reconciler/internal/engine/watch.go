package engine

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/quorate/quorate/reconciler/internal/errs"
	"github.com/quorate/quorate/reconciler/internal/etcd"
	"github.com/quorate/quorate/reconciler/internal/observe"
	"github.com/quorate/quorate/reconciler/internal/planner"
	"github.com/quorate/quorate/reconciler/internal/planner/cluster"
	"github.com/quorate/quorate/reconciler/internal/planner/draft"
	"github.com/quorate/quorate/reconciler/internal/source"
	"github.com/quorate/quorate/reconciler/internal/state/memory"
	"github.com/quorate/quorate/reconciler/internal/timing"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/reconciler/report"
)

const (
	// StallAfter is longer than a watcher ever goes between two calls of Watch.Beat, unless it hangs.
	StallAfter = 30 * time.Second
	// observeTimeout bounds a watcher's observation. Whatever has not answered by then is unknown.
	observeTimeout = 20 * time.Second
)

// Watch is a run that never ends by itself.
type Watch struct {
	Source source.Source
	// Observer has the Config of the first files.
	Observer observe.Observer
	Options  cluster.Options
	DryRun   bool
	// Progress may be called concurrently.
	Progress func(report.Record)
	// Publish is told of every round before its steps start. Nothing that it is given changes afterwards.
	Publish func(Status)
	// Beat is called for as long as the loop runs, whatever the cluster does.
	Beat func()
}

// Status is what a watcher knows after it has planned a round.
type Status struct {
	// Files are the files in force.
	Files source.State
	// Observation is nil if the round failed before it had a Result.
	Observation *observe.Observation
	Result      draft.Result
	Role        report.Role
	// Why says what keeps the role from being active.
	Why string
	// Leads is true if this watcher has won the election, whatever holds it back from acting. Led is true if another watcher has.
	Leads, Led bool
	// Etcd is the way to the members that the Observation was made with.
	Etcd *etcd.Client
	// Busy is true while the watcher has steps to do or to follow, or a person's command has its state folder.
	Busy     bool
	Watchers []memory.Presence
	// Faults are the problems of the watcher itself. They include Failure and Unwritable.
	Faults []world.Problem
	// Failure is why the last round failed, and Unwritable is set while the state folder cannot be written.
	Failure    error
	Unwritable *world.Problem
}

// watcher is the policy of a Watch. It asks nobody, leaves to people what the
// planner says needs a person, retries what fails, and acts only while it leads.
type watcher struct {
	*engine
	live
	election
	folderLocks
	catchUp
	job Watch
	// goal is planner.Converge, unless a test has replaced it.
	goal   draft.Goal
	status Status
	// digest is the digest of the files in force.
	digest string
	// failure is why the last round failed. It is shown until a later round has succeeded.
	failure error
	// concerns carries draft.Result.Concerns to the next round.
	concerns map[cluster.Concern]time.Time

	listener *listener
	// changed is signalled by the listener when something in etcd calls for a round.
	changed timing.Signal
	// nextRound is when the next round is due.
	nextRound time.Time
}

// Run works until ctx ends, and then lets the running steps finish. It fails only before its first round.
func (job Watch) Run(ctx context.Context) error {
	var following sync.WaitGroup
	defer following.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	job.Observer.Recent, job.Observer.SilentHosts = observe.NewRecent(ctx), observe.NewSilentHosts(ctx, true)
	w := newWatcher(job)
	err := w.open(ctx)
	defer w.vacate()
	w.fetchAfter = w.now()
	following.Go(func() { job.Source.Run(ctx) })
	if err != nil {
		return err
	}
	// The source judged a held commit before it knew the anchor, so it gets a moment to judge the commit again.
	if job.Source.State().Held != "" {
		w.Clock.Sleep(ctx, time.Second, job.Source.Changed())
	}
	defer w.close(ctx)
	return w.run(ctx, w)
}

func newWatcher(job Watch) *watcher {
	w := &watcher{job: job, goal: planner.Converge, live: newLive(job.Observer), changed: timing.NewSignal()}
	parts := w.parts()
	parts.Observer = w
	w.engine = newEngine(parts, job.Options, newTracker(parts.Clock, job.Progress, job.Observer.Config.Policy.JoinTimeout))
	w.converges, w.tracker.backoff, w.folder, w.writer.trouble = true, newBackoff(), w.writer.folder, &folderTrouble{}
	return w
}

// open fails for the faults that would make every round fail.
func (w *watcher) open(ctx context.Context) error {
	control, err := w.folder.LoadControl(w.via.Config.Cluster.Name)
	if err = errs.Join(err, w.reload()); err != nil {
		return err
	}
	w.followAnchor(control)
	w.status.Role = report.RoleDryRun
	if !w.job.DryRun {
		// Until etcd can be asked, the other watchers are those that the state folder last knew of.
		watchers, _ := w.folder.LoadWatchers()
		w.others, w.status.Role = watchers.Others, report.RoleStandby
		if err := w.occupy(ctx); err != nil {
			return err
		}
	}
	w.via.Connect(ctx, w.writer.local)
	return nil
}

func (w *watcher) close(ctx context.Context) {
	w.listener.stop()
	w.drain(ctx, w.beat)
	w.tracker.abandon("watch has ended")
	w.writer.release(ctx)
	w.leave(ctx)
	w.giveBack()
}

// takeFiles puts the source's files in force.
func (w *watcher) takeFiles() {
	files, was := w.job.Source.State(), w.status.Files
	if w.status.Files = files; files.Config == was.Config {
		return
	}
	w.listener.stop()
	w.via.Config, w.tracker.joinTimeout = files.Config, files.Config.Policy.JoinTimeout
	w.writer.filesKept, w.digest = false, memory.DigestOf(files.Config.Files)
	w.forgetFailures()
}

// forgetFailures is for when the files have changed or a person has been at work. Either may have mended the cause.
func (w *watcher) forgetFailures() {
	w.tracker.failed, w.marked, w.warnings = nil, nil, nil
	w.tracker.backoff.reset()
	w.progressed, w.options.Began = w.now(), w.now()
}

// outdated reports whether the files have changed since the round began.
func (w *watcher) outdated() bool {
	is, was := w.job.Source.State(), w.status.Files
	return is.Behind != was.Behind || is.Config != was.Config || is.Doubtful != was.Doubtful
}

func faultOf(err error) world.Problem {
	return world.Problem{Code: world.WatchFailed, Message: err.Error(), Remedy: "Fix the cause. The watcher tries again in its next round."}
}

// fault reports an error that does not end the round.
func (w *watcher) fault(err error) { w.status.Faults = append(w.status.Faults, faultOf(err)) }

func (w *watcher) publish() {
	status := w.status
	status.Faults, status.Led, status.Etcd = slices.Clone(status.Faults), w.leader != nil, w.via.Etcd
	status.Busy = len(w.tracker.open)+len(w.running) > 0 || w.person != nil || status.Role == report.RoleActive && len(status.Result.Steps) > 0 && w.failure == nil
	if status.Failure = w.failure; w.failure != nil {
		status.Faults = append(status.Faults, faultOf(w.failure))
	}
	if shown := w.shownRole(); shown != status.Role {
		status.Role, status.Why = shown, "this watcher's rounds fail"
	}
	if status.Unwritable = w.unwritable(); status.Unwritable != nil {
		status.Faults = append(status.Faults, *status.Unwritable)
	}
	if w.mirrorFault != nil {
		status.Faults = append(status.Faults, faultOf(fmt.Errorf("the memory could not be copied to etcd, so only this management host has the current memory: %w", w.mirrorFault)))
	}
	w.job.Publish(status)
}

// beat shows that the loop runs. The leases are renewed only while it does, so a watcher that hangs blocks no other run.
func (w *watcher) beat() {
	w.job.Beat()
	until := w.now().Add(StallAfter)
	w.lease.RenewUntil(until)
	w.writer.lease.Load().RenewUntil(until)
}

// wakeAt brings the next round forward to that time, unless the time is zero.
func (w *watcher) wakeAt(at time.Time) {
	if !at.IsZero() && at.Before(w.nextRound) {
		w.nextRound = at
	}
}
