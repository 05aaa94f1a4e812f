package reconciler

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/quorate/quorate/reconciler/internal/engine"
	"github.com/quorate/quorate/reconciler/internal/observe"
	"github.com/quorate/quorate/reconciler/internal/planner/draft"
	"github.com/quorate/quorate/reconciler/internal/planner/explain"
	"github.com/quorate/quorate/reconciler/internal/source"
	"github.com/quorate/quorate/reconciler/internal/state/audit"
	"github.com/quorate/quorate/reconciler/internal/web"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/reconciler/report"
)

const (
	// An observation is stale after two intervals plus staleSlack, which allows for two observations that wait for silent members.
	staleSlack    = 10 * time.Second
	recentRecords = 30
)

// feed turns what a watcher sees into its status and its events. The status server reads it without waiting for the watcher's loop.
type feed struct {
	// first is the Reconciler of the files that the watcher began with.
	first   *Reconciler
	files   source.Source
	dryRun  bool
	journal *journal
	backups backupKeeper
	monitor *monitor
	// ready is closed once the watcher's first round has reported.
	ready chan struct{}

	posted atomic.Pointer[posting]
	beaten atomic.Pointer[time.Time]

	counting sync.Mutex
	totals   map[web.Total]uint64
	// causes are the commits that the open steps began under.
	causes map[stepLabel]*source.Commit
	// running has the last event of each open step, with the time of its start.
	running map[stepLabel]report.Event

	telling  sync.Mutex
	progress func(report.Event)
	news     news
}

// stepLabel identifies a step by what its events say.
type stepLabel struct{ action, node string }

// posting is what one round has published. If the round failed, the observation and all that was made from it are an earlier round's.
type posting struct {
	watcher engine.Status
	status  report.WatchStatus
	// seen was observed with the files of r.
	seen *observe.Observation
	r    *Reconciler
}

func newFeed(r *Reconciler, files source.Source, opts WatchOptions) *feed {
	f := &feed{
		first: r, files: files, dryRun: opts.DryRun, journal: r.journal("watch"), progress: opts.Progress,
		ready: make(chan struct{}), totals: map[web.Total]uint64{}, causes: map[stepLabel]*source.Commit{},
		running: map[stepLabel]report.Event{}, monitor: newMonitor(r),
	}
	watcher := engine.Status{Files: files.State(), Role: report.RoleStandby}
	if opts.DryRun {
		watcher.Role = report.RoleDryRun
	}
	f.posted.Store(&posting{watcher: watcher, r: r, status: report.WatchStatus{
		Status: r.statusOf(&observe.Observation{}, draft.Result{}, ""), Steps: []report.Step{},
	}})
	f.backups.feed = f
	f.beat()
	return f
}

func (f *feed) beat() { f.beaten.Store(new(time.Now())) }

func (f *feed) publish(watcher engine.Status) {
	p := *f.posted.Load()
	if p.watcher = watcher; watcher.Observation != nil {
		p.seen, p.r = watcher.Observation, new(*f.first)
		p.r.config = watcher.Files.Config
		p.status = p.r.watchStatusOf(watcher)
		if !f.dryRun {
			p.status.Warnings = append(p.status.Warnings, f.journal.warnings()...)
		}
	}
	f.posted.Store(&p)
	f.announce(&p)
	f.backups.follow(&p)
	if watcher.Observation != nil {
		f.followHealth(&p, f.judged(&p))
	}
	select {
	case <-f.ready:
	default:
		close(f.ready)
	}
}

func (r *Reconciler) watchStatusOf(watcher engine.Status) report.WatchStatus {
	obs, res := watcher.Observation, watcher.Result
	remedy := "Nothing needs doing, since the watcher is making this change."
	switch {
	case watcher.Files.Behind:
		remedy = leaveOutdated
	case obs.Control.Pause.On:
		remedy = pauseNotice(obs) + r.afterPause()
	case watcher.Role != report.RoleActive:
		remedy = fmt.Sprintf("This watcher's role is %s, so the watcher does not make this change. To make the change yourself, run %s.", watcher.Role, world.Command("apply", r.target))
	}
	status := report.WatchStatus{Status: r.statusOf(obs, res, remedy), Steps: convert(res.Steps, stepOf)}
	status.Watchers = convert(watcher.Watchers, watcherOf)
	if hold := obs.Control.Held(); hold != nil {
		status.Hold = &report.Hold{Command: hold.Command, Since: hold.At, By: hold.By, Reason: hold.Reason}
		status.Warnings = append(status.Warnings, problemOf(explain.HoldProblem(*hold, r.target)))
	}
	return status
}

func sourceOf(files source.State) report.Source {
	s := report.Source{Location: files.Location, Branch: files.Branch, Path: files.Path, LoadedAt: files.LoadedAt.UTC(), CheckedAt: files.CheckedAt.UTC()}
	if files.Commit != nil {
		s.Commit = new(report.Commit(*files.Commit))
	}
	if files.Problem != nil {
		s.Problem = new(problemOf(withFilesInForce(*files.Problem, files.LoadedAt)))
	}
	return s
}

// judged adds what is wrong with the source, and with the watcher itself, to the status of the cluster.
func (f *feed) judged(p *posting) report.WatchStatus {
	status := p.status
	status.Running, status.Target = f.inFlight(), p.r.target
	status.Role, status.Source = p.watcher.Role, sourceOf(p.watcher.Files)
	status.Problems = append(convert(p.watcher.Faults, problemOf), status.Problems...)
	if problem := status.Source.Problem; problem != nil {
		status.Problems = append(status.Problems, *problem)
	}
	if status.Health == report.Healthy && len(status.Problems) > 0 {
		status.Health = report.Degraded
	}
	status.Cause = causeOf(status.Status, f.attended(p, status.Running))
	return status
}

// inFlight returns the open steps, the oldest first.
func (f *feed) inFlight() []report.Event {
	f.counting.Lock()
	defer f.counting.Unlock()
	events := slices.AppendSeq([]report.Event{}, maps.Values(f.running))
	slices.SortFunc(events, func(a, b report.Event) int { return cmp.Or(a.Time.Compare(b.Time), cmp.Compare(a.Node, b.Node)) })
	return events
}

// followStep keeps the open steps up to date. A wait that belongs to no step, such as that for a lock, is left out.
func (f *feed) followStep(event report.Event) {
	f.counting.Lock()
	defer f.counting.Unlock()
	step := stepLabel{event.Action, event.Node}
	switch open, isOpen := f.running[step]; {
	case event.Result == report.Started:
		f.running[step] = event
	case event.Result == report.Waiting && isOpen:
		event.Time = open.Time
		f.running[step] = event
	default:
		delete(f.running, step)
	}
}

// Status implements web.Feed.
func (f *feed) Status() report.WatchStatus {
	p := f.posted.Load()
	status := f.judged(p)
	f.backups.addTo(&status.Status, p)
	f.monitor.complete(&status)
	status.Source.CheckedAt = f.files.State().CheckedAt.UTC()
	limit := 2*p.r.config.Policy.Interval + staleSlack
	status.StaleAfterSeconds = limit.Seconds()
	if p.seen != nil {
		status.AgeSeconds = time.Since(p.seen.At).Seconds()
	}
	// A negative age means that the clock was set back, so the real age is unknown.
	if status.Stale = p.seen == nil || status.AgeSeconds > limit.Seconds() || status.AgeSeconds < -1 || f.Stalled() != nil; status.Stale {
		status.Health = report.Stale
	}
	// The audit log has the records of people's commands too. An error is ignored here, and `quorate history` reports it.
	status.History, _ = audit.Tail(f.first.stateDir, recentRecords)
	return status
}

// Observed implements web.Feed.
func (f *feed) Observed() (json.RawMessage, error) {
	p := f.posted.Load()
	if p.seen == nil {
		return nil, errors.New("nothing has been observed yet")
	}
	return p.r.observedDocument(&p.seen.Observed)
}

// Stalled implements web.Feed.
func (f *feed) Stalled() error {
	if silent := time.Since(*f.beaten.Load()); silent > engine.StallAfter {
		return fmt.Errorf("the watcher has been stuck for %s. Check that the watcher's output is being read and that the state folder's disk responds, or restart the watcher", silent.Round(time.Second))
	}
	return nil
}

// Trouble implements web.Feed.
func (f *feed) Trouble() web.Trouble {
	switch watcher := f.posted.Load().watcher; {
	case watcher.Failure != nil:
		return web.Trouble{Message: watcher.Failure.Error(), Failing: true}
	case watcher.Unwritable != nil:
		return web.Trouble{Message: watcher.Unwritable.Message}
	}
	return web.Trouble{}
}

// Totals implements web.Feed.
func (f *feed) Totals() []web.Total {
	f.counting.Lock()
	defer f.counting.Unlock()
	totals := slices.Collect(maps.Keys(f.totals))
	for i := range totals {
		totals[i].Count = f.totals[totals[i]]
	}
	return totals
}

// step reports on a step.
func (f *feed) step(record report.Record) {
	if f.followStep(record.Event); record.Result != report.Waiting {
		f.record(record, f.count(record))
	}
	f.tell(record.Event)
}

// count adds the event to the totals, and returns the commit that was in force when its step began.
func (f *feed) count(record report.Record) *source.Commit {
	f.counting.Lock()
	defer f.counting.Unlock()
	f.totals[web.Total{Action: record.Action, Result: record.Result}]++
	step := stepLabel{record.Action, record.Node}
	commit, open := f.causes[step]
	if delete(f.causes, step); !open || record.Result == report.Started {
		commit = f.posted.Load().watcher.Files.Commit
	}
	if record.Result == report.Started {
		f.causes[step] = commit
	}
	return commit
}

func (f *feed) record(record report.Record, commit *source.Commit) {
	if !f.dryRun {
		f.journal.add(record, commit)
	}
}

func (f *feed) tell(event report.Event) {
	if event.FormatVersion = report.FormatVersion; event.Time.IsZero() {
		event.Time = time.Now().UTC()
	}
	f.telling.Lock()
	defer f.telling.Unlock()
	if f.progress != nil {
		f.progress(event)
	}
}
