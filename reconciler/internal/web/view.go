package web

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/reconciler/report"
)

// The page is fetched every few seconds, so long lists are cut. /status has them whole.
const (
	maxProblems = 50
	maxSteps    = 30
	maxHistory  = 20
)

// view is a status as page.html words it.
type view struct {
	report.WatchStatus
	Stalled error
	Now     time.Time
}

func newView(status report.WatchStatus, stalled error, now time.Time) view {
	status.Stale = isStale(status)
	return view{status, stalled, now}
}

// tone is a class in page.css. Each has a sign as well as a colour.
type tone string

const (
	plain   tone = ""
	good    tone = "good"
	warn    tone = "warn"
	bad     tone = "bad"
	unknown tone = "unknown"
	change  tone = "change"
)

// claim is a statement about the present, which only a fresh observation supports.
// It carries the words that page.js puts in its place once the observation is stale.
type claim struct {
	Tone           tone
	Text, Fallback string
}

func (v view) claim(t tone, text, fallback string) claim {
	if v.Stale {
		return claim{unknown, fallback, fallback}
	}
	return claim{t, text, fallback}
}

// Claim is for the statements that the template words itself.
func (v view) Claim(text, fallback string) claim { return v.claim(plain, text, fallback) }

// Was is a claim that falls back to what was last seen, since in an outage that may be all that is known.
func (v view) Was(text string) claim { return v.claim(plain, text, "was: "+text) }

// Command is a command for this cluster, which can be pasted on the watcher's host.
func (v view) Command(verb string) string { return strings.Trim(world.Command(verb, v.Target), "`") }

func (v view) Title() claim {
	name := " · " + cmp.Or(v.Cluster, "Quorate")
	return v.claim(plain, string(v.Health)+name, string(report.Stale)+name)
}

func (v view) Verdict() claim {
	t := bad
	switch v.Health {
	case report.Healthy:
		t = good
	case report.Degraded:
		if t = warn; v.RefusesWrites {
			t = bad
		}
	default:
	}
	return v.claim(t, string(v.Health), string(report.Stale))
}

// WarningCount stands beside the health, which warnings leave as it is.
func (v view) WarningCount() claim {
	text := world.Count(len(v.Warnings), "warning")
	return v.claim(warn, text, "was: "+text)
}

func (v view) Tolerance() claim {
	t, text := good, "tolerates "+world.Count(v.FaultTolerance, "more failure")
	switch {
	case v.Serving == 0:
		t, text = bad, "no quorum is confirmed"
	case v.RefusesWrites:
		t, text = bad, "etcd refuses every write"
	case v.FaultTolerance < 1:
		t = warn
	}
	return v.claim(t, text, "unknown")
}

func (v view) Quorum() claim {
	return v.Was(fmt.Sprintf("%d of %d serving, %d declared", v.Serving, v.Voters, v.Declared))
}

func (v view) MemberState(m report.Member) claim {
	switch {
	case m.Serving:
		return v.claim(good, "serving", "unknown")
	case m.Alive:
		return v.claim(warn, "alive, not serving", "unknown")
	}
	return v.claim(bad, "not answering", "unknown")
}

func (v view) MemberRole(m report.Member) claim {
	switch {
	case m.Leader:
		return v.Was("leader")
	case m.Learner:
		return v.Was("learner")
	}
	return v.Was("voter")
}

func (v view) SubnetsPresent() claim {
	n, t := v.Subnets, good
	if n.Present < n.Wanted {
		t = warn
	}
	return v.claim(t, fmt.Sprintf("%d of %s have their subnets", n.Present, world.Count(n.Wanted, "node")), "unknown")
}

func (v view) SubnetsUsed() claim {
	n := v.Subnets
	text := fmt.Sprintf("%d of %d in use", n.Used, n.Capacity)
	c := v.Was(text)
	if !v.Stale && float64(n.Used) >= 0.9*float64(n.Capacity) {
		c.Tone = warn
	}
	return c
}

func (v view) MachineHealth() claim {
	m, t := v.Machines, good
	if m.Unhealthy+m.Unknown > 0 {
		t = warn
	}
	return v.claim(t, fmt.Sprintf("%d healthy, %d unhealthy, %d unknown", m.Healthy, m.Unhealthy, m.Unknown), "unknown")
}

func (v view) SnapshotState() claim {
	text := world.Count(v.Backup.Count, "snapshot")
	switch {
	case overdue(v.Backup):
		return v.claim(warn, text+", overdue", "unknown")
	case v.Backup.OverdueSeconds == 0:
		return v.Was(text + ", none scheduled")
	}
	return v.claim(good, text+", on schedule", "unknown")
}

var roleMeanings = map[report.Role]string{
	report.RoleActive:   "it makes the changes",
	report.RoleStandby:  "another watcher acts, these files are older than those last applied, or a problem below keeps it from acting",
	report.RolePaused:   "it changes nothing while the hold lasts",
	report.RoleYielding: "a person's command is at work",
	report.RoleDryRun:   "it only reports",
}

func (v view) OwnRole() claim {
	role := cmp.Or(string(v.Role), "starting")
	text := role
	if meaning, ok := roleMeanings[v.Role]; ok {
		text += ": " + meaning
	}
	return v.claim(plain, text, "was: "+role)
}

// age is how long ago something happened, by the server's clock. page.js adds the time since the page was loaded.
type age struct {
	Seconds     float64
	Text, Stamp string
}

func (v view) Age(t time.Time) age {
	seconds := max(v.Now.Sub(t).Seconds(), 0)
	return age{seconds, span(seconds), stamp(t)}
}

// ObservedAge is the age of the observation by the watcher's monotonic clock, so setting the wall clock does not change it.
func (v view) ObservedAge() age { return age{v.AgeSeconds, span(v.AgeSeconds), stamp(v.ObservedAt)} }

// ReloadSeconds is when a browser without scripts loads the page again: as the data expires, or sooner.
func (v view) ReloadSeconds() int {
	const longest = 10
	if v.Stale {
		return longest
	}
	return int(min(max(v.StaleAfterSeconds-v.AgeSeconds, 1), longest))
}

// excerpt is the start of a list, and how many were left out.
type excerpt[T any] struct {
	Items []T
	More  int
}

func first[T any](items []T, n int) excerpt[T] {
	n = min(n, len(items))
	return excerpt[T]{items[:n], len(items) - n}
}

func (v view) ShownWarnings() excerpt[report.Problem] { return first(v.Warnings, maxProblems) }
func (v view) ShownSteps() excerpt[report.Step]       { return first(v.Steps, maxSteps) }
