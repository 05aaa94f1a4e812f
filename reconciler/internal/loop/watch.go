package loop

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/quorate/quorate/reconciler/internal/host"
	"github.com/quorate/quorate/reconciler/internal/memory"
	"github.com/quorate/quorate/reconciler/internal/observe"
	"github.com/quorate/quorate/reconciler/internal/planner"
	"github.com/quorate/quorate/reconciler/internal/source"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/reconciler/report"
)

const (
	// StallAfter is longer than a watcher ever goes between two beats, unless it hangs.
	StallAfter = 30 * time.Second
	// observeBudget covers a member that fails in the middle of a read. What has not answered by then is unknown.
	observeBudget = 20 * time.Second
	// folderPoll is how often the state folder is looked at for a pause, or a person's command.
	folderPoll = 200 * time.Millisecond
)

// Watch is a run that never ends by itself.
type Watch struct {
	Source source.Source
	// Observer has the first files' Config.
	Observer observe.Observer
	Options  planner.Options
	DryRun   bool
	// Progress may be called concurrently.
	Progress func(report.Record)
	// Publish is told of every turn before its steps begin. Nothing that it is given changes afterwards.
	Publish func(Sight)
	// Beat is called for as long as the loop turns, whatever the cluster does.
	Beat func()
}

// Sight is what a watcher knows at the end of a turn.
type Sight struct {
	// Files are those in force.
	Files source.State
	// Observation is nil if the turn failed before it had a Result.
	Observation *observe.Observation
	Result      planner.Result
	Role        report.Role
	// Why says what keeps the role from being active.
	Why string
	// Busy is true while the watcher has steps to do or to follow, or a person's command is at work here.
	Busy     bool
	Watchers []memory.Presence
	// Faults are the watcher's own.
	Faults []world.Problem
}

type watcher struct {
	*run
	watch  Watch
	folder memory.Folder
	sight  Sight
	// digest is that of the files in force.
	digest string
	// failure is why the last turn failed, if it did. It stands until a turn has come to its end.
	failure error
	// concerns are the planner's, from turn to turn.
	concerns map[planner.Concern]time.Time

	// watching makes it the folder's only watcher. It is nil in a dry run.
	watching *memory.Lock
	// borrowed is the state folder's lock, held during a turn and while a step is in flight. person is who has it instead.
	borrowed *memory.Lock
	person   *memory.Holder
	// loaded and control are the stamps of the memory and of the watchers' orders when they were last read.
	loaded, control host.Stamp

	election
	catchUp
	flights []*flight
	// landed and stirred cut a rest short. They are 1-buffered.
	landed, stirred chan struct{}
	listener        *listener
	// progressed is when a step last came nearer, and next when the next turn is due.
	progressed, next time.Time
}

// Run turns until ctx ends, and then finishes the steps in flight. It fails only before its first turn.
func (job Watch) Run(ctx context.Context) error {
	var following sync.WaitGroup
	defer following.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	job.Observer.Recent = observe.NewRecent(ctx)
	w := newWatcher(job)
	err := w.begin(ctx)
	defer w.vacate()
	w.catchUp = catchUp{fetchAfter: time.Now()}
	following.Go(func() { job.Source.Run(ctx) })
	if err != nil {
		return err
	}
	// A commit that is held was judged before the anchor, and the command that accepts it, were known.
	if job.Source.State().Held != "" {
		select {
		case <-job.Source.Changed():
		case <-time.After(time.Second):
		}
	}
	for ctx.Err() == nil {
		w.turn(ctx)
		w.rest(ctx)
	}
	w.end(ctx)
	return nil
}

func newWatcher(job Watch) *watcher {
	folder := memory.Folder(job.Observer.StateDir)
	tracker := newTracker(job.Progress, job.Observer.Config.Policy.JoinTimeout)
	tracker.backoff = newBackoff()
	return &watcher{
		run: &run{
			Job:     Job{Command: memory.WatchCommand, Observer: job.Observer, Options: job.Options, Converges: true},
			tracker: tracker, keeper: &keeper{folder: folder, tracker: tracker, client: job.Observer.Etcd},
		},
		watch: job, folder: folder, landed: make(chan struct{}, 1), stirred: make(chan struct{}, 1),
	}
}

// begin fails for what would fail every turn.
func (w *watcher) begin(ctx context.Context) error {
	control, err := w.folder.LoadControl(w.Observer.Config.Cluster.Name)
	if err = errors.Join(err, w.reload()); err != nil {
		return err
	}
	w.followAnchor(control)
	w.sight.Role = report.RoleDryRun
	if !w.watch.DryRun {
		// The others are as the last watcher here saw them, until etcd can be asked.
		roll, _ := w.folder.LoadRoll()
		w.others, w.sight.Role = roll.Others, report.RoleStandby
		if err := w.occupy(ctx); err != nil {
			return err
		}
	}
	w.Observer.Connect(ctx, w.keeper.local)
	return nil
}

func (w *watcher) end(ctx context.Context) {
	w.listener.stop()
	// The leases must last for as long as a step does.
	for w.land(); len(w.flights) > 0; w.land() {
		w.beat()
		w.remind()
		select {
		case <-w.landed:
		case <-time.After(folderPoll):
		}
	}
	w.tracker.abandon("watch has ended")
	w.keeper.release(ctx)
	w.leave(ctx)
	w.giveBack()
}

// turn is one round. Nothing that goes wrong in it ends the watcher: it is reported, and tried again.
func (w *watcher) turn(ctx context.Context) {
	w.land()
	w.takeFiles()
	w.next = time.Now().Add(w.Observer.Config.Policy.Interval)
	w.sight.Observation, w.sight.Faults, w.awaitsFetch = nil, nil, false
	err := w.round(ctx)
	if ctx.Err() != nil {
		err = nil
	}
	changed := err != nil || w.failure != nil
	if w.failure = err; err != nil {
		w.listener.stop()
	}
	switch {
	case err != nil && w.sight.Observation == nil:
		w.standAside(ctx)
		w.publish()
	case changed && w.sight.Observation != nil:
		w.publish()
	}
	w.giveBack()
}

func (w *watcher) round(ctx context.Context) error {
	if err := w.prepare(ctx); err != nil {
		return err
	}
	looking, cancel := context.WithTimeout(ctx, observeBudget)
	defer cancel()
	obs, err := w.Observer.Observe(looking, w.keeper.local)
	if err = errors.Join(err, ctx.Err()); err != nil {
		return err
	}
	w.beat()
	if w.followAnchor(obs.Control); w.outdated() {
		w.wakeAt(time.Now())
		return nil
	}
	res, err := w.plan(obs)
	if err != nil {
		return err
	}
	w.sight.Observation, w.sight.Result = obs, res
	w.listener.stop()
	if err := w.cast(ctx, obs, res); err != nil {
		return err
	}
	w.publish()
	w.listen(ctx, obs, res)
	if w.sight.Role != report.RoleActive {
		return w.standBy(ctx, obs, res)
	}
	return w.work(ctx, obs, res)
}

// takeFiles puts the source's files in force.
func (w *watcher) takeFiles() {
	files, was := w.watch.Source.State(), w.sight.Files
	if w.sight.Files = files; files.Config == was.Config {
		return
	}
	w.listener.stop()
	w.Observer.Config, w.keeper.config, w.tracker.joinTimeout = files.Config, files.Config, files.Config.Policy.JoinTimeout
	w.keeper.filesKept, w.digest = false, memory.DigestOf(files.Config.Files)
	w.startAfresh()
}

// startAfresh forgets what has failed.
func (w *watcher) startAfresh() {
	w.tracker.failed, w.keeper.marked, w.keeper.warnings = nil, nil, nil
	w.tracker.backoff.reset()
	w.progressed, w.Options.Began = time.Now(), time.Now()
}

// outdated reports whether the files have changed since the turn began.
func (w *watcher) outdated() bool {
	is, was := w.watch.Source.State(), w.sight.Files
	return is.Behind != was.Behind || is.Config != was.Config || is.Doubtful != was.Doubtful
}

// prepare reads what may have changed on the management host.
func (w *watcher) prepare(ctx context.Context) error {
	w.control = w.folder.ControlStamp()
	// Certificates are replaced under a run this long, and half of a new pair is no reason to stop using the old one.
	if client, err := w.Observer.Etcd.Reload(w.Observer.Config.Client, w.Observer.StateDir); err != nil {
		w.fault(fmt.Errorf("the credentials that were read before stay in use: %w", err))
	} else {
		w.Observer.Etcd, w.keeper.client = client, client
	}
	lent := w.borrowed == nil
	if err := w.borrow(ctx); err != nil {
		return err
	}
	// A person's command may have been too brief to be seen at work.
	w.displaced = w.displaced || lent && w.folder.Stamp() != w.loaded
	return w.reload()
}

func (w *watcher) plan(obs *observe.Observation) (planner.Result, error) {
	w.keeper.follow(obs)
	w.tracker.review(&obs.Observed)
	w.tracker.failed = slices.DeleteFunc(w.tracker.failed, func(f planner.Failure) bool { return !f.Retry.After(obs.At) })
	// What the watcher itself has removed is not drift, and is not waited out.
	for _, node := range w.tracker.backoff.takeRemoved() {
		if w.concerns == nil {
			w.concerns = map[planner.Concern]time.Time{}
		}
		w.concerns[planner.Concern{Kind: planner.NodeBroken, Subject: node}] = time.Time{}
	}
	opts := w.Options
	opts.Failed, opts.Tries = w.tracker.failed, w.tracker.tries()
	opts.Unattended = &planner.Unattended{Since: w.concerns, Undone: w.tracker.backoff.undone(obs.At), Doubtful: w.sight.Files.Doubtful}
	res, err := planner.Converge(w.Observer.Config, &obs.Observed, opts)
	if err != nil {
		return res, err
	}
	// Until a cluster is remembered, the planner may find one whose keys were not read.
	res.Writable = res.Writable && obs.Mirror != nil && obs.Cluster == res.View.Cluster
	if !slices.ContainsFunc(res.Steps, func(s world.Step) bool { return s.Lane == world.LaneSubnets }) {
		w.tracker.subnets = wait{}
	}
	w.concerns, res.Concerns = res.Concerns, nil
	res.Warnings = append(res.Warnings, w.keeper.warnings...)
	w.wakeAt(res.Wake)
	w.tracker.reconcile(&obs.Observed, res)
	return res, nil
}

func faultOf(err error) world.Problem {
	return world.Problem{Code: world.WatchFailed, Message: err.Error(), Remedy: "Mend the cause. watch tries again at its next turn."}
}

// fault reports something that this turn goes on in spite of.
func (w *watcher) fault(err error) { w.sight.Faults = append(w.sight.Faults, faultOf(err)) }

func (w *watcher) publish() {
	sight := w.sight
	sight.Faults = slices.Clone(sight.Faults)
	sight.Busy = len(w.tracker.open)+len(w.flights) > 0 || w.person != nil || sight.Role == report.RoleActive && len(sight.Result.Steps) > 0 && w.failure == nil
	if w.failure != nil {
		sight.Faults = append(sight.Faults, faultOf(w.failure))
	}
	if err := w.keeper.mirrorFault; err != nil {
		sight.Faults = append(sight.Faults, faultOf(fmt.Errorf("the memory could not be copied to etcd, so the state folder has the only current copy: %w", err)))
	}
	w.watch.Publish(sight)
}

func (w *watcher) beat() {
	w.watch.Beat()
	until := time.Now().Add(StallAfter)
	w.lease.RenewUntil(until)
	w.keeper.lease.Load().RenewUntil(until)
}

// wakeAt brings the next turn forward to that time, unless it is zero.
func (w *watcher) wakeAt(at time.Time) {
	if !at.IsZero() && at.Before(w.next) {
		w.next = at
	}
}

func raise(signal chan<- struct{}) {
	select {
	case signal <- struct{}{}:
	default:
	}
}

// rest returns when the next turn is due, or something has happened.
func (w *watcher) rest(ctx context.Context) {
	poll := time.NewTicker(folderPoll)
	defer poll.Stop()
	for began := time.Now(); ; {
		w.beat()
		select {
		case <-ctx.Done():
			return
		case <-time.After(time.Until(w.next)):
			return
		case <-w.watch.Source.Changed():
			return
		case <-w.stirred:
			// So that nothing in etcd can make the loop spin.
			w.wakeAt(began.Add(minPause))
		case <-w.landed:
			if w.land() {
				return
			}
		case <-poll.C:
			w.remind()
			if w.folderChanged() || w.hasCaughtUp() {
				return
			}
		}
	}
}
