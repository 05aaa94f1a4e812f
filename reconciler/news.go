package reconciler

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/quorate/quorate/reconciler/internal/engine"
	"github.com/quorate/quorate/reconciler/internal/source"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/reconciler/report"
	"github.com/quorate/quorate/schema"
)

// passingFor is how long a problem that appears while steps are running goes unreported, because the steps may be its cause.
const passingFor = 2 * time.Second

// news is what a watcher has reported already, so that its output has each change once.
type news struct {
	config *schema.Config
	// source is why the newest files are not in force. It is zero if they are.
	source topic
	// held is the commit that waits to be accepted. A second rewrite of the history has the same code as the first, and differs only in this.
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

// announce reports what has changed since the last round. These events are not steps, so none has the result "done".
func (f *feed) announce(p *posting) {
	f.announceFiles(p.watcher.Files)
	f.announceRole(p.watcher)
	if p.watcher.Observation != nil {
		status := f.judged(p)
		health := fmt.Sprintf("%s, with %d serving and %d declared", status.Health, status.Serving, status.Declared)
		if health != f.news.health {
			if f.news.health = health; status.Cause != nil {
				health += ": " + status.Cause.Summary
			}
			f.tell(report.Event{Action: "cluster.health", Result: report.Waiting, Message: health})
		}
	}
	f.announceProblems(p.watcher)
	if f.dryRun {
		f.announceSteps(p.status.Steps)
	}
}

// chronicle reports an event, and writes it to the audit log too.
func (f *feed) chronicle(event report.Event) {
	f.record(report.Record{Event: event}, f.posted.Load().watcher.Files.Commit)
	f.tell(event)
}

func (f *feed) announceFiles(files source.State) {
	if files.Config != f.news.config {
		f.news.config = files.Config
		message := fmt.Sprintf("the files in %s are in force", files.Location)
		if c := files.Commit; c != nil {
			message = fmt.Sprintf("commit %.12s is in force: %s", c.ID, c.Subject)
		}
		if p := files.Problem; p != nil && slices.Contains(refusals, p.Code) && files.Commit == nil {
			message = fmt.Sprintf("the last good files from %s, loaded at %s, are in force", files.Location, files.LoadedAt.UTC().Format(time.RFC3339))
		}
		f.chronicle(report.Event{Action: "source.load", Result: report.Started, Message: message})
		f.news.source = topic{}
	}
	switch problem := files.Problem; {
	case problem == nil && f.news.source != (topic{}):
		f.news.source = topic{}
		f.chronicle(report.Event{Action: "source.load", Result: report.Waiting, Message: "the newest files are in force again"})
	case problem != nil && (sourceTopic(*problem) != f.news.source || files.Held != f.news.held):
		f.news.source, f.news.held = sourceTopic(*problem), files.Held
		f.chronicle(blockedEvent("source.load", withFilesInForce(*problem, files.LoadedAt)))
	}
}

// sourceTopic keeps the digits of a refusal, since two mistakes may differ in nothing but a line number or a value.
func sourceTopic(p world.Problem) topic {
	if !slices.Contains(refusals, p.Code) {
		return topicOf(p)
	}
	refusal, outage, _ := strings.Cut(p.Message, "; also, ")
	return topic{p.Code, p.Node, refusal + digits.ReplaceAllString(outage, "")}
}

func (f *feed) announceRole(watcher engine.Status) {
	if watcher.Role == f.news.role {
		return
	}
	f.news.role = watcher.Role
	event := report.Event{Action: "watch." + string(watcher.Role), Result: report.Waiting, Message: watcher.Why}
	if watcher.Role == report.RoleActive {
		event.Result, event.Message = report.Started, "this watcher is now active, and uses the state folder "+f.first.stateDir
		f.chronicle(event)
		return
	}
	f.tell(event)
}

func blockedEvent(action string, p world.Problem) report.Event {
	return report.Event{Action: action, Node: p.Node, Result: report.Failed, Message: p.Message, Code: string(p.Code), Remedy: p.Remedy}
}

func (f *feed) announceProblems(watcher engine.Status) {
	current := map[topic]firstSeen{}
	for _, p := range slices.Concat(watcher.Faults, watcher.Result.Blocked) {
		about := topicOf(p)
		if _, twice := current[about]; twice {
			continue
		}
		seen, known := f.news.problems[about]
		if !known {
			seen.at = time.Now()
		}
		// While a person's command is at work, that command reports the problems.
		attended := watcher.Role == report.RoleYielding || p.Code == world.RecoveryUnfinished && watcher.Busy
		if !seen.told && !attended && (!watcher.Busy || time.Since(seen.at) >= passingFor) {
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
