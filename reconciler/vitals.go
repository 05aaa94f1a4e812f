package reconciler

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/quorate/quorate/reconciler/internal/observe"
	"github.com/quorate/quorate/reconciler/internal/planner/cluster"
	"github.com/quorate/quorate/reconciler/internal/planner/draft"
	"github.com/quorate/quorate/reconciler/internal/planner/warn"
	"github.com/quorate/quorate/reconciler/internal/state/audit"
	"github.com/quorate/quorate/reconciler/internal/state/memory"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/reconciler/report"
)

const (
	// A status that suspects a slow disk or link tests that with a few requests, for at most confirmFor.
	confirmFor       = 2 * time.Second
	confirmProposals = 4
)

// timed are the warnings that a running watcher judges better than one command can, because it has measured for longer.
var timed = []world.Code{world.SlowFsync, world.SlowCommit, world.SlowLink, world.MemberLagging, world.ElectionsFrequent}

// ofQuota are the warnings that a watcher words better, because it knows how fast the database grows.
var ofQuota = []world.Code{world.QuotaNear, world.QuotaGrowth}

// ofFiles are the warnings that a command judges by its own files, which may not be the watcher's.
var ofFiles = []world.Code{world.ZoneMajority, world.VersionsDiffer}

// changesMembers reports whether the plan has steps that restart, add or remove members.
func changesMembers(res draft.Result) bool {
	return slices.ContainsFunc(res.Steps, func(s world.Step) bool { return s.Lane() == world.LaneMembership })
}

// handovers returns the times of the latest steps in the audit log that pass the leadership on if their member has it.
func (r *Reconciler) handovers() (times []time.Time) {
	const records = 200
	history, _ := audit.Tail(r.stateDir, records)
	for _, record := range history {
		passes := slices.Contains([]world.Action{world.EtcdRestart, world.MemberRemove, world.MemberDefrag, world.LeaderMove}, world.Action(record.Action))
		if passes && record.Result == report.Done {
			times = append(times, record.Time)
		}
	}
	return times
}

// sample makes test requests to the members that serve, and then reads their vitals again.
func sample(ctx context.Context, observer observe.Observer, obs *observe.Observation, g *warn.Glance, length time.Duration, proposals int) {
	// A marked connection is not taken for a client's by a Quorate that is about to remove a member.
	client, members := observer.Etcd.Marked(), obs.Answered(obs.Cluster)
	g.Timings = observe.TimeRequests(ctx, client, world.Filter(members, func(a world.ClientAnswer) bool { return a.Serving }), length, proposals)
	g.Readings = append(g.Readings, observe.ReadVitals(ctx, client, members))
}

// watchersTrail returns the trail of the watcher on this state folder. It is empty unless that watcher runs, and has saved it lately.
func (r *Reconciler) watchersTrail() (t trail, current bool) {
	if t, _ = loadTrail(r.stateDir); !t.isCurrent(r.config, time.Now()) || !memory.Folder(r.stateDir).Watched() {
		// A difference between the members' data does not end with the watcher that found it.
		t.Compared.Findings = world.Filter(t.Compared.Findings, func(p report.Problem) bool { return p.Code == string(world.DataDiverged) })
		return trail{Compared: t.Compared}, false
	}
	return t, true
}

// addVitals adds the figures and the early warnings of a command's own look to a status, and those of the watcher's trail.
func (r *Reconciler) addVitals(status *report.Status, own warn.Verdict, t trail, trustsWatcher bool) {
	vitals := vitalsOf(own.Figures)
	for id, v := range t.Vitals {
		if mine, known := vitals[id]; known && trustsWatcher {
			v.DBSize, v.DBInUse, v.Quota, v.Volumes = mine.DBSize, mine.DBInUse, mine.Quota, mine.Volumes
			vitals[id] = v
		}
	}
	status.Members = withVitals(status.Members, vitals)
	watchers := world.Filter(t.Warnings, func(p report.Problem) bool {
		outdated := slices.Contains(ofQuota, world.Code(p.Code)) && slices.ContainsFunc(status.Members, func(m report.Member) bool {
			then, now := t.Vitals[m.ID], m.Vitals
			return m.Node == p.Node && now.DBSize > 0 && (status.RefusesWrites || now.DBSize < then.DBSize || now.Quota != then.Quota)
		})
		return !outdated && !slices.Contains(ofFiles, world.Code(p.Code)) && !slices.Contains(r.config.Limits.Ignore, p.Code)
	})
	// Of two warnings with one code and node, the first counts. The command's own figures are the newer ones, and are those of its tables.
	addWarnings(status, world.Filter(watchers, func(p report.Problem) bool { return trustsWatcher && slices.Contains(ofQuota, world.Code(p.Code)) }))
	addWarnings(status, convert(world.Filter(own.Warnings, func(p world.Problem) bool { return !trustsWatcher || !slices.Contains(timed, p.Code) }), problemOf))
	addWarnings(status, convert(watchers, func(p report.Problem) report.Problem {
		if !trustsWatcher && slices.Contains(timed, world.Code(p.Code)) && !strings.HasPrefix(p.Message, world.WithinLimit) {
			p.Message = "the test requests did not show this, but the watcher has measured for longer: " + p.Message
		}
		return p
	}))
	addWarnings(status, t.Compared.standing(status.Members))
}

// addWarnings adds each warning whose code the status does not have for that node yet. It leaves the status's old list as it is.
func addWarnings(status *report.Status, warnings []report.Problem) {
	status.Warnings = slices.Clip(status.Warnings)
	for _, w := range warnings {
		same := func(p report.Problem) bool { return p.Code == w.Code && p.Node == w.Node }
		if !slices.ContainsFunc(status.Warnings, same) && !slices.ContainsFunc(status.Problems, same) {
			status.Warnings = append(status.Warnings, w)
		}
	}
}

// standing returns the findings that are about the members as they are now.
func (c comparison) standing(members []report.Member) []report.Problem {
	return world.Filter(c.Findings, func(p report.Problem) bool {
		stays := func(m report.Member) bool {
			return slices.Contains(c.Members, m.ID) && (p.Node == "" || p.Node == m.Node)
		}
		if p.Node == "" {
			return len(world.Filter(members, stays)) == len(c.Members)
		}
		return slices.ContainsFunc(members, stays)
	})
}

func withVitals(members []report.Member, vitals map[string]report.Vitals) []report.Member {
	return convert(members, func(m report.Member) report.Member {
		m.Vitals = vitals[m.ID]
		return m
	})
}

// vitalsOf returns the vitals by member ID.
func vitalsOf(figures []*warn.Figures) map[string]report.Vitals {
	all := make(map[string]report.Vitals, len(figures))
	for _, f := range figures {
		v := report.Vitals{
			DBSize: f.Size, DBInUse: f.InUse, Quota: f.Limit, FullInSeconds: f.FullIn().Round(time.Second).Seconds(),
			FsyncSeconds: f.Fsync.P99().Seconds(), CommitSeconds: f.Commit.P99().Seconds(), LagEntries: f.Lag, ClockSkewSeconds: f.Skew.Seconds(),
		}
		for _, trip := range f.RoundTrips {
			v.RoundTripSeconds = max(v.RoundTripSeconds, trip.Seconds())
		}
		for _, space := range f.Space() {
			v.Volumes = append(v.Volumes, report.Volume(space))
		}
		all[f.ID.String()] = v
	}
	return all
}

func (r *Reconciler) factsOf(obs *observe.Observation) *cluster.Cluster {
	return cluster.New(r.config, &obs.Observed, cluster.Options{Target: r.target})
}

// addCrashes puts each crash loop and full volume first among the problems, and gives a member that has ended in a fault its last words.
func (r *Reconciler) addCrashes(status *report.Status, obs *observe.Observation) {
	if !slices.ContainsFunc(status.Members, func(m report.Member) bool { return !m.Serving }) {
		return
	}
	cl := r.factsOf(obs)
	if len(cl.Doubts) > 0 {
		return
	}
	status.Problems = append(convert(warn.Crashes(cl), problemOf), status.Problems...)
	for i, m := range status.Members {
		x := world.Find(cl.Members, func(x *cluster.Member) bool { return x.ID.String() == m.ID })
		if x == nil || x.Condition != cluster.Stopped || m.Alive {
			continue
		}
		if words := x.DataDir.Host.Process.LastWords; !strings.Contains(m.Detail, words) {
			status.Members[i].Detail += ": " + words
		}
	}
}
