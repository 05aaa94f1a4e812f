package reconciler

import (
	"fmt"
	"regexp"
	"slices"
	"time"

	"github.com/quorate/quorate/reconciler/internal/loop"
	"github.com/quorate/quorate/reconciler/internal/source"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/reconciler/report"
	"github.com/quorate/quorate/schema"
)

// passingFor is how long a problem that turns up amid steps may be their passing effect, and is not told.
const passingFor = 2 * time.Second

// news is what a watcher has told already, so that its output has each change once.
type news struct {
	config *schema.Config
	source world.Code
	// held is part of the source's news, since a second rewrite has the code of the first.
	held     string
	role     report.Role
	health   string
	problems map[topic]firstSeen
	steps    map[report.Step]bool
}

// topic is a problem without its times and counts.
type topic struct {
	code       world.Code
	node, gist string
}

var digits = regexp.MustCompile(`[0-9]+`)

func topicOf(p world.Problem) topic {
	return topic{p.Code, p.Node, digits.ReplaceAllString(p.Message, "")}
}

type firstSeen struct {
	at   time.Time
	told bool
}

// announce tells what has changed since the last turn. None of it is a step, so none of it is ever "done".
func (f *feed) announce(p *posting) {
	f.announceFiles(p.sight.Files)
	f.announceRole(p.sight)
	if p.sight.Observation != nil {
		health := fmt.Sprintf("%s, with %d serving and %d declared", p.judged().Health, p.status.Serving, p.status.Declared)
		if health != f.news.health {
			f.news.health = health
			f.tell(report.Event{Action: "cluster.health", Result: report.Waiting, Message: health})
		}
	}
	f.announceProblems(p.sight)
	if f.dryRun {
		f.announceSteps(p.status.Steps)
	}
}

// chronicle tells of something that the audit log has too.
func (f *feed) chronicle(event report.Event) {
	f.record(report.Record{Event: event}, f.posted.Load().sight.Files.Commit)
	f.tell(event)
}

func (f *feed) announceFiles(files source.State) {
	if files.Config != f.news.config {
		f.news.config = files.Config
		message := fmt.Sprintf("the files in %s are in force", files.Location)
		if c := files.Commit; c != nil {
			message = fmt.Sprintf("commit %.12s is in force: %s", c.ID, c.Subject)
		}
		f.chronicle(report.Event{Action: "source.load", Result: report.Started, Message: message})
		f.news.source = ""
	}
	switch problem := files.Problem; {
	case problem == nil && f.news.source != "":
		f.news.source = ""
		f.tell(report.Event{Action: "source.load", Result: report.Waiting, Message: "the newest files are in force again"})
	case problem != nil && (problem.Code != f.news.source || files.Held != f.news.held):
		f.news.source, f.news.held = problem.Code, files.Held
		f.chronicle(blockedEvent("source.load", *problem))
	}
}

func (f *feed) announceRole(sight loop.Sight) {
	if sight.Role == f.news.role {
		return
	}
	f.news.role = sight.Role
	event := report.Event{Action: "watch." + string(sight.Role), Result: report.Waiting, Message: sight.Why}
	if sight.Role == report.RoleActive {
		event.Result, event.Message = report.Started, "this watcher acts, with the state folder "+f.first.stateDir
		f.chronicle(event)
		return
	}
	f.tell(event)
}

func blockedEvent(action string, p world.Problem) report.Event {
	return report.Event{Action: action, Node: p.Node, Result: report.Failed, Message: p.Message, Code: string(p.Code), Remedy: p.Remedy}
}

func (f *feed) announceProblems(sight loop.Sight) {
	current := map[topic]firstSeen{}
	for _, p := range slices.Concat(sight.Faults, sight.Result.Blocked) {
		about := topicOf(p)
		if _, twice := current[about]; twice {
			continue
		}
		seen, known := f.news.problems[about]
		if !known {
			seen.at = time.Now()
		}
		// A person's command reports for itself.
		attended := sight.Role == report.RoleYielding || p.Code == world.RecoveryUnfinished && sight.Busy
		if !seen.told && !attended && (!sight.Busy || time.Since(seen.at) >= passingFor) {
			seen.told = true
			f.tell(blockedEvent("watch.blocked", p))
		}
		current[about] = seen
	}
	f.news.problems = current
}

func (f *feed) announceSteps(steps []report.Step) {
	current := make(map[report.Step]bool, len(steps))
	for _, s := range steps {
		if current[s] = true; !f.news.steps[s] {
			f.tell(report.Event{Action: s.Action, Node: s.Node, Result: report.Waiting, Message: "not done in a dry run: " + s.Reason})
		}
	}
	f.news.steps = current
}
