package reconciler

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/quorate/quorate/reconciler/internal/observe"
	"github.com/quorate/quorate/reconciler/internal/planner/cluster"
	"github.com/quorate/quorate/reconciler/internal/state/audit"
	"github.com/quorate/quorate/reconciler/internal/state/memory"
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
		p.Brief = fmt.Sprintf("the new files were refused; those loaded %s stay in force", loaded)
	case p.Code != world.CommitBehind:
		p.Brief = fmt.Sprintf("the newest files cannot be read; those loaded %s stay in force", loaded)
	default:
		return p
	}
	p.Message = p.Brief + ": " + p.Message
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
		return &report.Cause{Kind: kind, Node: p.Node, Summary: strings.TrimPrefix(p.Node+": "+cmp.Or(p.Brief, p.Message), ": ")}
	}
	// A member that Quorate is restarting is down by design.
	down := world.Filter(s.Members, func(m report.Member) bool {
		return !m.Serving && !m.Learner && !slices.ContainsFunc(running, func(e report.Event) bool {
			return e.Node == m.Node && slices.Contains([]world.Action{world.EtcdRestart, world.MemberDefrag, world.MemberPromote}, world.Action(e.Action))
		})
	})
	// A step on a member holds up the next steps until it is over, so only a step that has failed counts as a problem meanwhile.
	changing := world.Filter(running, isMemberStep)
	blocker := cmp.Or(among(world.IssuerUnusable), first(func(code world.Code) bool {
		return code == world.StepFailed || len(changing) == 0 && code != world.StepPending && !slices.Contains(sourceCodes, code)
	}))
	switch {
	case s.Health == report.Healthy || len(s.Problems) == 0:
		return nil
	case among(doubts...) != nil && (s.Health != report.Unavailable || among(world.ClusterMissing) != nil):
		return from(report.CauseProblem, among(doubts...))
	case among(doubts...) != nil:
		return from(report.CauseUnavailable, among(doubts...))
	case s.Health == report.Unavailable && among(world.QuorumLost) != nil:
		cause := from(report.CauseUnavailable, among(world.QuorumLost))
		for _, m := range s.Members {
			crashed := func(p report.Problem) bool {
				return p.Node == m.Node && (p.Code == string(world.CrashLoop) || p.Code == string(world.VolumeFull))
			}
			if slices.ContainsFunc(s.Problems, crashed) && !strings.Contains(cause.Summary, m.Detail) {
				cause.Summary += "; " + m.Node + " is " + m.Detail
			}
		}
		return cause
	case s.Health == report.Unavailable:
		// The Brief of a pending step is only a clause, so this headline uses the whole message.
		whole := *cmp.Or(among(world.BackupsExist), &s.Problems[0])
		whole.Brief = ""
		return from(report.CauseUnavailable, &whole)
	case among(world.Alarm) != nil:
		return from(report.CauseAlarm, among(world.Alarm))
	case len(down) > 0:
		states := convert(down, func(m report.Member) string { return m.Node + " is " + m.Detail })
		return &report.Cause{Kind: report.CauseMember, Node: down[0].Node, Summary: strings.Join(states, "; ")}
	case blocker != nil:
		return from(report.CauseProblem, blocker)
	case among(sourceCodes...) != nil:
		return from(report.CauseFiles, among(sourceCodes...))
	case len(running) > 0:
		step := slices.Concat(changing, running)[0]
		return &report.Cause{Kind: report.CauseChange, Summary: "a change is under way: " + strings.TrimSpace(step.Action+" "+step.Node)}
	}
	if i := slices.IndexFunc(s.Warnings, func(p report.Problem) bool { return p.Code == string(world.RollStopped) }); i >= 0 {
		return &report.Cause{Kind: report.CauseProblem, Node: s.Warnings[i].Node, Summary: s.Warnings[i].Node + rolledBack}
	}
	next := cmp.Or(s.Problems[0].Brief, "and "+s.Problems[0].Message)
	return &report.Cause{Kind: report.CauseChange, Summary: "the files ask for a change that is not done yet, " + next}
}

// rolledBack follows the node's name in the cause of a rollout that has failed.
const rolledBack = " failed with the configuration in the files, and was rolled back"

// whyRolledBack returns the failure that led to the node's rollback, with etcd's fatal line, or "" if the audit log here lacks that failure.
func (r *Reconciler) whyRolledBack(obs *observe.Observation, node string) string {
	// A rollback begins as soon as a step has failed, so an older failure is that of another try.
	const within, reach = 2 * time.Minute, 200
	cl := r.factsOf(obs)
	x := world.Find(cl.Members, func(x *cluster.Member) bool { return x.Node == node && cl.RollbackOf(x) != nil })
	if x == nil {
		return ""
	}
	history, _ := audit.Tail(r.stateDir, reach)
	for _, record := range slices.Backward(history) {
		if record.Node == node && record.Result == report.Failed && isMemberStep(record.Event) && cl.RollbackOf(x).At.Sub(record.Time).Abs() <= within {
			return record.Message
		}
	}
	return ""
}

// sameCause reports whether two causes are of one period. Each full member raises an alarm of its own, and those are one outage.
func sameCause(a, b report.Cause) bool {
	return a.Kind == b.Kind && (a.Node == b.Node || a.Kind == report.CauseAlarm)
}

func isMemberStep(e report.Event) bool {
	return world.Action(e.Action).Traits().Lane == world.LaneMembership
}

// attended returns the steps that explain what the round has observed: the watcher's steps in flight, those
// of a person's command, and those that have been done since the observation.
func (f *feed) attended(p *posting, running []report.Event) []report.Event {
	if p.seen == nil || p.status.Health == report.Healthy {
		return running
	}
	return slices.Concat(running, loggedSteps(f.first.stateDir, p.seen.At, time.Time{}))
}

// loggedSteps returns the steps on members that the audit log has as done after an observation, or as begun and not ended by a run that is alive.
// watchedUntil is zero if no watcher runs. Otherwise the watcher's trail already has the steps that were begun until that time.
func loggedSteps(stateDir string, observed, watchedUntil time.Time) (steps []report.Event) {
	person, atWork := memory.Folder(stateDir).Wanted()
	history, _ := audit.Tail(stateDir, recentRecords)
	ended := map[stepLabel]bool{}
	for _, r := range slices.Backward(history) {
		// An earlier command may have been killed in the middle of a step.
		alive := atWork && r.Time.After(person.Since)
		if r.Command == memory.WatchCommand {
			alive = !watchedUntil.IsZero() && r.Time.After(watchedUntil)
		}
		step := stepLabel{r.Action, r.Node}
		if isMemberStep(r.Event) && (r.Result == report.Done && r.Time.After(observed) || r.Result == report.Started && alive && !ended[step]) {
			steps = append(steps, r.Event)
		}
		ended[step] = true
	}
	return steps
}

// withheld are the problems that only a watcher knows of: why it does not take a step that a command's own plan has as due.
var withheld = []world.Code{world.RepairPending, world.RepairUndone, world.StepFailed}

// addWithheld puts what the watcher knows of a node in the place of the node's pending step.
func addWithheld(status *report.Status, t trail) {
	var told []report.Problem
	for _, p := range t.Withheld {
		i := slices.IndexFunc(status.Problems, func(own report.Problem) bool { return own.Code == string(world.StepPending) && own.Node == p.Node })
		if i >= 0 {
			status.Problems[i], told = p, append(told, p)
		} else if slices.ContainsFunc(told, func(other report.Problem) bool { return other.Node == p.Node }) {
			status.Problems = append(status.Problems, p)
		}
	}
}

// deferToRestarts keeps a status from advising on a restart that another run has half done. The status's own plan takes that for a restart that has failed.
func deferToRestarts(status *report.Status, running []report.Event) {
	const wait = "Wait for the restart to end, and look at the status again."
	restart := func(node string) *report.Event {
		if i := slices.IndexFunc(running, func(e report.Event) bool {
			return e.Action == string(world.EtcdRestart) && (node == "" || e.Node == node)
		}); i >= 0 {
			return &running[i]
		}
		return nil
	}
	if restart("") == nil {
		return
	}
	status.Warnings = slices.DeleteFunc(status.Warnings, func(p report.Problem) bool { return p.Code == string(world.RollStopped) && restart(p.Node) != nil })
	var problems []report.Problem
	for _, p := range status.Problems {
		switch e := restart(p.Node); {
		case p.Node != "" && e != nil:
			p = report.Problem{Code: string(world.StepPending), Node: p.Node, Message: strings.TrimSuffix("etcd.restart is under way: "+e.Message, ": "), Remedy: wait}
		case p.Code != string(world.StepPending):
			p.Remedy = wait + " If the problem remains, do this: " + p.Remedy
		}
		if !slices.Contains(problems, p) {
			problems = append(problems, p)
		}
	}
	status.Problems = problems
}

// addCause gives the status of a command what the watcher knows of its problems, and its cause,
// with the start that the watcher's trail or a person's stop has for it.
func (r *Reconciler) addCause(status *report.Status, obs *observe.Observation, t trail) {
	addWithheld(status, t)
	if status.Health == report.Healthy {
		return
	}
	running := slices.Concat(t.Running, loggedSteps(r.stateDir, obs.At, t.At))
	if status.Cause = causeOf(*status, running); status.Cause == nil {
		return
	}
	if status.Cause.Kind == report.CauseChange {
		deferToRestarts(status, running)
	}
	if node := status.Cause.Node; status.Cause.Summary == node+rolledBack {
		status.Cause.Summary = strings.TrimSuffix(status.Cause.Summary+"; "+r.whyRolledBack(obs, node), "; ")
	}
	if status.Cause.Since = t.since(*status.Cause); status.Health == report.Unavailable && obs.Control.Stop.On {
		status.Cause.Since = obs.Control.Stop.At
	}
}
