package reconciler

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/quorate/quorate/reconciler/internal/backup/snapshot"
	"github.com/quorate/quorate/reconciler/internal/observe"
	"github.com/quorate/quorate/reconciler/internal/planner/upkeep"
	"github.com/quorate/quorate/reconciler/internal/planner/warn"
	"github.com/quorate/quorate/reconciler/internal/timing"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/reconciler/report"
	"github.com/quorate/quorate/schema"
)

// retryWindows is how many of warnings.window pass before a comparison that has found something is repeated.
const retryWindows = 12

// monitor measures the members beside a watcher's loop, so that no repair waits for a measurement. It writes nothing to etcd.
type monitor struct {
	// posted is raised after each round.
	posted timing.Signal

	mu    sync.Mutex
	trail trail
	// unsaved is true if the trail has a change that status should see at once.
	unsaved bool
	// busy is true if members were being changed in any round since the last reading.
	busy bool

	// saving keeps the saves in order without mu, since the status server must not wait for the disk.
	saving  sync.Mutex
	savedAt time.Time
	// newer is set if a later Quorate has written the trail, which is then left as it is.
	newer error

	// The rest belongs to the goroutine of measure.
	judge         warn.Monitor
	began, readAt time.Time
	// circumstances are those of the last reading. A change in them calls for the next reading at once.
	circumstances circumstances
}

// circumstances are what the words of a warning rest on, apart from its figure.
type circumstances struct {
	config *schema.Config
	health report.Health
	leader string
}

func circumstancesOf(p *posting) circumstances {
	c := circumstances{config: p.r.config, health: p.status.Health}
	if i := slices.IndexFunc(p.status.Members, func(m report.Member) bool { return m.Leader }); i >= 0 {
		c.leader = p.status.Members[i].ID
	}
	return c
}

func newMonitor(r *Reconciler) *monitor {
	m := &monitor{posted: timing.NewSignal(), began: time.Now()}
	m.trail, m.newer = loadTrail(r.stateDir)
	if !m.trail.isCurrent(r.config, m.began) {
		// Nobody has watched since the trail was saved, so nothing in it is known to have lasted.
		m.trail.follow("", nil, m.trail.At)
		m.trail.Warnings, m.trail.Vitals = nil, nil
	}
	m.trail.Withheld, m.trail.Running = nil, nil
	m.judge.Resume(convert(m.trail.Warnings, func(p report.Problem) world.Problem {
		return world.Problem{Code: world.Code(p.Code), Node: p.Node, Message: p.Message, Remedy: p.Remedy}
	}), m.began)
	return m
}

func (m *monitor) current() trail {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.trail
}

func (m *monitor) edit(change func(*trail)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	change(&m.trail)
}

// complete adds what has been measured to a watcher's status.
func (m *monitor) complete(status *report.WatchStatus) {
	t := m.current()
	status.Members, status.Trends, status.Timeline = withVitals(status.Members, t.Vitals), append([]report.Trend{}, t.Trends...), append([]report.Period{}, t.Timeline...)
	status.ComparedAt = t.Compared.At
	addWarnings(&status.Status, slices.Concat(t.Warnings, t.Compared.standing(status.Members)))
	if m.newer != nil {
		addWarnings(&status.Status, []report.Problem{{
			Code: string(world.WatchFailed), Message: "the timeline and the plots are not saved: " + m.newer.Error(), Remedy: "Use the newer Quorate, or delete the file and restart the watcher.",
		}})
	}
	if status.Cause != nil {
		status.Cause.Since = t.since(*status.Cause)
	}
}

// followHealth adds the round's cause to the timeline, and writes the start and the end of an outage to the audit log.
func (f *feed) followHealth(p *posting, status report.WatchStatus) {
	var ended, begun *report.Period
	m := f.monitor
	running := world.Filter(f.attended(p, status.Running), isMemberStep)
	held := world.Filter(status.Problems, func(p report.Problem) bool { return slices.Contains(withheld, world.Code(p.Code)) })
	sameStep := func(a, b report.Event) bool { return a.Action == b.Action && a.Node == b.Node }
	m.edit(func(t *trail) {
		ended, begun = t.follow(status.Health, status.Cause, p.seen.At)
		m.unsaved = m.unsaved || ended != nil || begun != nil || !slices.Equal(t.Withheld, held) || !slices.EqualFunc(t.Running, running, sameStep)
		t.Withheld, t.Running = held, running
		t.nameSteps()
		// A standby sees the active watcher's change only as steps that are pending.
		byOthers := p.watcher.Role == report.RoleYielding || p.watcher.Led && changesMembers(p.watcher.Result) && status.Cause != nil && status.Cause.Kind == report.CauseChange
		// The start of a member that has crashed is a repair. The elections of that crash are not Quorate's doing.
		m.busy = m.busy || byOthers || slices.ContainsFunc(running, func(e report.Event) bool { return e.Action != string(world.EtcdStart) })
	})
	if ended != nil && ended.Kind.IsOutage() {
		f.record(report.Record{Event: report.Event{
			Action: "cluster.health", Result: report.Done, Seconds: ended.Until.Sub(ended.Since).Round(time.Millisecond).Seconds(), Message: "this has ended: " + ended.Summary,
		}}, p.watcher.Files.Commit)
	}
	if begun != nil && begun.Kind.IsOutage() {
		f.record(report.Record{Event: report.Event{Action: "cluster.health", Result: report.Failed, Message: fmt.Sprintf("%s: %s", begun.Health, begun.Summary)}}, p.watcher.Files.Commit)
	}
	m.posted.Raise()
}

// measure reads the members' vitals after each round that is due for that, until ctx ends.
func (f *feed) measure(ctx context.Context) {
	m := f.monitor
	var comparing sync.WaitGroup
	defer func() {
		// A watcher that never had a round may have been turned away by another, whose trail this is.
		if !m.readAt.IsZero() {
			f.saveTrail(true)
		}
	}()
	defer comparing.Wait()
	free := make(chan struct{}, 1)
	for {
		select {
		case <-ctx.Done():
			return
		case <-m.posted:
		}
		f.saveTrail(false)
		p := f.posted.Load()
		// A round comes a little sooner or later than its interval says.
		due := time.Since(m.readAt) >= p.r.config.Limits.Window/warn.ReadingsPerWindow*9/10
		if due || circumstancesOf(p) != m.circumstances {
			f.readVitals(ctx, p)
		}
		if m.comparisonIsDue(p) {
			select {
			case free <- struct{}{}:
				comparing.Go(func() {
					f.compare(ctx, p)
					<-free
				})
			default:
			}
		}
	}
}

func (f *feed) readVitals(ctx context.Context, p *posting) {
	m := f.monitor
	// A person's command may have come and gone between two rounds.
	handedOver := slices.ContainsFunc(p.r.handovers(), m.readAt.Before)
	m.readAt, m.circumstances = time.Now(), circumstancesOf(p)
	reading := observe.ReadVitals(ctx, p.watcher.Etcd, p.seen.Answered(p.watcher.Result.View.Cluster))
	if ctx.Err() != nil {
		return
	}
	var busy bool
	m.edit(func(*trail) { busy, m.busy = m.busy || handedOver, false })
	verdict := m.judge.Add(p.r.factsOf(p.seen), reading, busy, changesMembers(p.watcher.Result))
	warnings := convert(verdict.Warnings, problemOf)
	var before []report.Problem
	m.edit(func(t *trail) {
		before, t.Warnings, t.Vitals = t.Warnings, warnings, vitalsOf(verdict.Figures)
		if p.r.config.Limits.CompareEvery == 0 {
			// No later comparison would clear those.
			t.Compared.Findings = nil
		}
		t.plot(p.seen.At, min(pointEvery, p.r.config.Limits.Window/10))
	})
	f.announceWarnings(before, warnings)
}

// announceWarnings reports the warnings that have been raised or cleared, and saves the trail if any has new words, since status quotes them.
func (f *feed) announceWarnings(before, after []report.Problem) {
	missingFrom := func(list []report.Problem) func(report.Problem) bool {
		return func(w report.Problem) bool {
			return !slices.ContainsFunc(list, func(p report.Problem) bool { return p.Code == w.Code && p.Node == w.Node })
		}
	}
	raised, cleared := world.Filter(after, missingFrom(before)), world.Filter(before, missingFrom(after))
	f.saveTrail(!slices.Equal(before, after))
	for _, w := range raised {
		f.chronicle(report.Event{Action: "watch.warning", Node: w.Node, Result: report.Started, Message: w.Message, Code: w.Code, Remedy: w.Remedy})
	}
	for _, w := range cleared {
		f.chronicle(report.Event{Action: "watch.warning", Node: w.Node, Result: report.Waiting, Message: "the warning " + w.Code + " has cleared"})
	}
}

// saveTrail ignores a failure, since the watcher reports a state folder that cannot be written by itself.
func (f *feed) saveTrail(now bool) {
	m := f.monitor
	m.saving.Lock()
	defer m.saving.Unlock()
	var t trail
	m.edit(func(current *trail) { t, now, m.unsaved = *current, now || m.unsaved, false })
	if !f.dryRun && m.newer == nil && !t.At.IsZero() && (now || time.Since(m.savedAt) >= pointEvery) {
		m.savedAt = time.Now()
		_ = t.save(f.first.stateDir)
	}
}

// comparisonIsDue is true only for the active watcher of a cluster at rest, since a member applies no write while it hashes its data.
func (m *monitor) comparisonIsDue(p *posting) bool {
	limits, last, view := p.r.config.Limits, m.current().Compared, p.watcher.Result.View
	every := limits.CompareEvery
	if every == 0 || p.watcher.Role != report.RoleActive || p.watcher.Busy || view.Voters < 2 || view.Serving != view.Voters || p.watcher.Result.InDoubt {
		return false
	}
	if len(last.Findings) > 0 {
		every = min(every, retryWindows*limits.Window)
	}
	// A watcher that is restarted again and again must not have the members hash their data each time.
	return time.Since(m.began) >= limits.Window && time.Since(last.At).Abs() >= every
}

func (f *feed) compare(ctx context.Context, p *posting) {
	view := p.watcher.Result.View
	hashes := snapshot.Hashes(ctx, p.watcher.Etcd.Marked(), p.seen.Serving(view.Cluster))
	if ctx.Err() != nil {
		return
	}
	next := comparison{At: time.Now().UTC(), Members: convert(p.status.Members, func(m report.Member) string { return m.ID })}
	next.Findings = convert(upkeep.Compare(view, hashes, p.r.target).Problems, problemOf)
	var before []report.Problem
	f.monitor.edit(func(t *trail) {
		before = t.Compared.Findings
		// A member that gave no hash this time is not thereby cleared.
		for _, old := range t.Compared.standing(p.status.Members) {
			if old.Code == string(world.DataDiverged) && slices.ContainsFunc(next.Findings, func(p report.Problem) bool { return p.Code == string(world.DataNotCompared) }) &&
				!slices.ContainsFunc(next.Findings, func(p report.Problem) bool { return p.Code == old.Code && p.Node == old.Node }) {
				next.Findings = append(next.Findings, old)
			}
		}
		t.Compared, f.monitor.unsaved = next, true
	})
	f.announceWarnings(before, next.Findings)
}
