package reconciler

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/quorate/quorate/reconciler/internal/observe"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/reconciler/report"
)

// doubts are the problems under which Quorate changes nothing. Each explains any member that is down, too.
var doubts = []world.Code{
	world.ClusterChanged, world.ClusterSplit, world.RevisionRegressed, world.ClusterAmbiguous, world.ClusterUnclaimed,
	world.ClusterRenamed, world.DestroyUnfinished, world.RecoveryUnfinished, world.ClusterMissing,
}

var (
	// refusals are the problems of files that were read and not taken.
	refusals = []world.Code{world.SourceInvalid, world.CommitUnsigned, world.HistoryRewritten}
	// sourceCodes are all the problems that keep a watcher's newest files out of force.
	sourceCodes = slices.Concat(refusals, []world.Code{world.SourceBusy, world.SourceMissing, world.SourceUnreachable, world.SourceDamaged, world.CommitBehind})
)

// withFilesInForce begins a source's problem with what that means: which files the watcher goes on with.
func withFilesInForce(p world.Problem, loadedAt time.Time) world.Problem {
	loaded := "before"
	if !loadedAt.IsZero() {
		loaded = "at " + loadedAt.UTC().Format(time.RFC3339)
	}
	switch {
	case slices.Contains(refusals, p.Code):
		p.Message = fmt.Sprintf("the new files were refused; those loaded %s stay in force: %s", loaded, p.Message)
	case p.Code != world.CommitBehind:
		p.Message = fmt.Sprintf("the newest files cannot be read; those loaded %s stay in force: %s", loaded, p.Message)
	}
	return p
}

// causeOf picks the gravest reason why the cluster is not healthy, or returns nil. running are the steps that are known to be in flight.
func causeOf(s report.Status, running []report.Event) *report.Cause {
	first := func(is func(world.Code) bool) *report.Problem {
		if i := slices.IndexFunc(s.Problems, func(p report.Problem) bool { return is(world.Code(p.Code)) }); i >= 0 {
			return &s.Problems[i]
		}
		return nil
	}
	among := func(codes ...world.Code) *report.Problem {
		return first(func(code world.Code) bool { return slices.Contains(codes, code) })
	}
	from := func(kind report.CauseKind, p *report.Problem) *report.Cause {
		return &report.Cause{Kind: kind, Node: p.Node, Summary: strings.TrimPrefix(p.Node+": "+p.Message, ": ")}
	}
	// A member that Quorate is restarting or removing is down by design.
	down := world.Filter(s.Members, func(m report.Member) bool {
		return !m.Serving && !m.Learner && (s.Health == report.Unavailable || !slices.ContainsFunc(running, func(e report.Event) bool {
			return e.Node == m.Node && (e.Action == string(world.EtcdRestart) || e.Action == string(world.MemberDefrag))
		}))
	})
	blocker := first(func(code world.Code) bool { return code != world.StepPending && !slices.Contains(sourceCodes, code) })
	switch {
	case s.Health == report.Healthy || len(s.Problems) == 0:
		return nil
	case among(doubts...) != nil && (s.Health != report.Unavailable || among(world.ClusterMissing) != nil):
		return from(report.CauseProblem, among(doubts...))
	case among(doubts...) != nil:
		return from(report.CauseUnavailable, among(doubts...))
	case s.Health == report.Unavailable && among(world.QuorumLost) != nil:
		return from(report.CauseUnavailable, among(world.QuorumLost))
	case s.Health == report.Unavailable:
		return from(report.CauseUnavailable, &s.Problems[0])
	case among(world.Alarm) != nil:
		alarm := among(world.Alarm)
		// Each full member raises an alarm of its own, and those are one outage.
		summary, _, _ := strings.Cut(from(report.CauseAlarm, alarm).Summary, "; a restart")
		return &report.Cause{Kind: report.CauseAlarm, Summary: summary}
	case len(down) > 0:
		states := convert(down, func(m report.Member) string { return m.Node + " is " + m.Detail })
		return &report.Cause{Kind: report.CauseMember, Node: down[0].Node, Summary: strings.Join(states, "; ")}
	case blocker != nil:
		return from(report.CauseProblem, blocker)
	case among(sourceCodes...) != nil:
		p := among(sourceCodes...)
		if before, _, found := strings.Cut(p.Message, " stay in force: "); found {
			return &report.Cause{Kind: report.CauseFiles, Summary: before + " stay in force"}
		}
		return from(report.CauseFiles, p)
	case len(running) > 0:
		step := strings.TrimSpace(running[0].Action + " " + running[0].Node)
		return &report.Cause{Kind: report.CauseChange, Summary: "a change is under way: " + step}
	}
	return &report.Cause{Kind: report.CauseChange, Summary: "the files ask for a change that is not done yet: " + from("", &s.Problems[0]).Summary}
}

// sameCause reports whether two causes are of one period.
func sameCause(a, b report.Cause) bool { return a.Kind == b.Kind && a.Node == b.Node }

// addCause gives the status of a command its cause, with the start that the watcher's trail or a person's stop has for it.
func addCause(status *report.Status, obs *observe.Observation, t trail) {
	if status.Cause = causeOf(*status, nil); status.Cause == nil {
		return
	}
	if status.Cause.Since = t.since(*status.Cause); status.Health == report.Unavailable && obs.Control.Stop.On {
		status.Cause.Since = obs.Control.Stop.At
	}
}
