package web

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/reconciler/report"
)

// This file has what the page says of time: the cause and its start, the steps in flight, the timeline and the history.

const (
	maxPeriods = 10
	maxCause   = 200
)

// CauseText is the cause as a sentence. It is short enough to leave room for the first problem on a phone.
func (v view) CauseText() claim { return v.Was(clip(v.Cause.Summary, maxCause)) }

// ShownProblems leaves out the steps that are being seen to, and puts the problems of the cause first.
func (v view) ShownProblems() excerpt[report.Problem] {
	progress := v.Progress().Items
	problems := world.Filter(v.Problems, func(p report.Problem) bool {
		inHand := v.Role == report.RoleActive || slices.ContainsFunc(progress, func(e report.Event) bool { return e.Node == p.Node })
		// A roll that has stopped for the member's own restart goes on when that step ends.
		restarting := slices.ContainsFunc(progress, func(e report.Event) bool { return e.Node == p.Node && e.Action == string(world.EtcdRestart) })
		return (p.Code != string(world.StepPending) || !inHand) && (p.Code != string(world.RollStopped) || !restarting)
	})
	rank := func(p report.Problem) int {
		switch c := v.Cause; {
		case c == nil:
		case c.Kind == report.CauseAlarm && p.Code == string(world.Alarm), c.Kind == report.CauseUnavailable && p.Code == string(world.QuorumLost),
			c.Node != "" && c.Node == p.Node, c.Kind == report.CauseFiles && v.Source.Problem != nil && p == *v.Source.Problem:
			return 0
		}
		return 1
	}
	slices.SortStableFunc(problems, func(a, b report.Problem) int { return rank(a) - rank(b) })
	return first(problems, maxProblems)
}

// Progress has the steps in flight. Those of a person's command are known only from the audit log.
func (v view) Progress() excerpt[report.Event] {
	events := slices.Clone(v.Running)
	if v.Role == report.RoleYielding {
		// Only the last run's records count, since an earlier command may have been killed in the middle of a step.
		for _, r := range v.mergedHistory() {
			if r.Command == "watch" && isStep(r) {
				break
			}
			if r.Result == report.Started && isStep(r) && !slices.ContainsFunc(events, func(e report.Event) bool { return e.Action == r.Action && e.Node == r.Node }) {
				events = append(events, r.Event)
			}
		}
	}
	return first(events, maxSteps)
}

func isStep(r report.Record) bool {
	subject, _, _ := strings.Cut(r.Action, ".")
	return subject != "watch" && subject != "source" && r.Action != "cluster.health"
}

// mergedHistory has one record for each step, newest first. The record of a step's end replaces that of its start.
func (v view) mergedHistory() []report.Record {
	var merged []report.Record
	for _, r := range v.History {
		if isStep(r) && r.Result != report.Started {
			for i, open := range slices.Backward(merged) {
				if open.Result == report.Started && open.Action == r.Action && open.Node == r.Node {
					merged = slices.Delete(merged, i, i+1)
					break
				}
			}
		}
		merged = append(merged, r)
	}
	slices.Reverse(merged)
	return merged
}

func (v view) ShownHistory() excerpt[report.Record] { return first(v.mergedHistory(), maxHistory) }

// Outcome words a record's result. The watcher's own news uses the results of steps, which would mislead in a table.
func (v view) Outcome(r report.Record) claim {
	text := string(r.Result)
	switch {
	case r.Action == "source.load" && r.Result == report.Failed:
		text = "not taken"
	case r.Action == "source.load":
		text = "in force"
	case r.Action == "watch.warning" && r.Result == report.Started:
		return claim{Tone: warn, Text: "raised"}
	case r.Action == "watch.warning":
		text = "cleared"
	case r.Action == "cluster.health" && r.Result == report.Failed:
		text = "outage"
	case r.Action == "cluster.health":
		text = "over after " + span(r.Seconds)
	case isStep(r) && r.Result != report.Started && r.Seconds >= 1:
		text += " after " + span(r.Seconds)
	}
	if r.Result == report.Failed {
		return claim{Tone: bad, Text: text}
	}
	return claim{Text: text}
}

// period is one row of the timeline.
type period struct {
	report.Period
	Tone   tone
	Length string
}

func toneOf(p report.Period) tone {
	if p.Kind == report.CauseUnavailable || p.Kind == report.CauseAlarm {
		return bad
	}
	if p.Kind == report.CauseChange {
		return change
	}
	return warn
}

// ShownPeriods are the newest first. If there are too many, the older changes make way for outages.
func (v view) ShownPeriods() excerpt[period] {
	var periods []period
	for _, p := range slices.Backward(v.Timeline) {
		periods = append(periods, period{p, toneOf(p), span(p.Until.Sub(p.Since).Seconds())})
	}
	const alwaysShown = 3
	for i := len(periods) - 1; i >= alwaysShown && len(periods) > maxPeriods; i-- {
		if !periods[i].Kind.IsOutage() {
			periods = slices.Delete(periods, i, i+1)
		}
	}
	shown := first(periods, maxPeriods)
	shown.More = len(v.Timeline) - len(shown.Items)
	return shown
}

// The timeline's strip and the plots show the last hour, in drawings of these sizes.
const (
	shownSpan             = time.Hour
	stripWidth            = 720.0
	plotWidth, plotHeight = 120.0, 24.0
)

func (v view) position(t time.Time, length time.Duration, width float64) float64 {
	return width * min(max(1-float64(v.Now.Sub(t))/float64(length), 0), 1)
}

// plotSpan is shorter than shownSpan while the watcher has measured for only a few minutes, so that its plots are more than a dot.
func (v view) plotSpan() time.Duration {
	for _, length := range []time.Duration{5 * time.Minute, 15 * time.Minute} {
		if !slices.ContainsFunc(v.Trends, func(t report.Trend) bool { return len(t.Points) > 0 && v.Now.Sub(t.Points[0].Time) > length }) {
			return length
		}
	}
	return shownSpan
}

// PlotLength is plotSpan in words.
func (v view) PlotLength() string {
	if length := v.plotSpan(); length < shownSpan {
		return world.Count(int(length.Minutes()), "minute")
	}
	return "hour"
}

// band is one period, or one step, in the timeline's strip.
type band struct {
	X, Width float64
	Tone     tone
	Title    string
}

// Bands has the periods of the last hour, and then its steps. Each is wide enough to be seen.
func (v view) Bands() (bands []band) {
	const thinnest = 3
	add := func(from, to time.Time, t tone, title string) {
		if v.Now.Sub(to) < shownSpan {
			x := min(v.position(from, shownSpan, stripWidth), stripWidth-thinnest)
			bands = append(bands, band{x, max(v.position(to, shownSpan, stripWidth)-x, thinnest), t, stamp(from) + ": " + title})
		}
	}
	for _, r := range v.mergedHistory() {
		if isStep(r) {
			add(r.Time.Add(-time.Duration(r.Seconds*float64(time.Second))), r.Time, change, r.Action+" "+r.Node)
		}
	}
	for _, p := range v.Timeline {
		add(p.Since, cmp.Or(p.Until, v.Now), toneOf(p), clip(p.Summary, maxCause))
	}
	return bands
}

// plot is a small line chart from zero to its highest point.
type plot struct{ Path, Title string }

func (v view) plotOf(m report.Member, what string, value func(report.Point) float64, words func(float64) string) plot {
	i := slices.IndexFunc(v.Trends, func(t report.Trend) bool { return t.ID == m.ID })
	if i < 0 {
		return plot{}
	}
	points := world.Filter(v.Trends[i].Points, func(p report.Point) bool { return value(p) > 0 && v.Now.Sub(p.Time) <= shownSpan })
	var highest float64
	for _, p := range points {
		highest = max(highest, value(p))
	}
	var path strings.Builder
	for i, p := range points {
		x, y := v.position(p.Time, v.plotSpan(), plotWidth), plotHeight-2-(plotHeight-4)*value(p)/highest
		// The line is broken where nothing was measured. A point that stands alone is drawn as a dot.
		if i == 0 || p.Time.Sub(points[i-1].Time) > 3*time.Minute {
			fmt.Fprintf(&path, "M%.1f %.1f", x, y)
		}
		fmt.Fprintf(&path, "L%.1f %.1f", x, y)
	}
	return plot{path.String(), fmt.Sprintf("%s in the last %s: at most %s", what, v.PlotLength(), words(highest))}
}

func (v view) SizePlot(m report.Member) plot {
	return v.plotOf(m, "The database's size", func(p report.Point) float64 { return float64(p.DBSize) }, func(n float64) string { return world.Bytes(int64(n)) })
}

func (v view) FsyncPlot(m report.Member) plot {
	return v.plotOf(m, "The fsync time", func(p report.Point) float64 { return p.FsyncSeconds }, milliseconds)
}

func milliseconds(seconds float64) string {
	if seconds < 0.01 {
		return fmt.Sprintf("%.1f ms", 1000*seconds)
	}
	return fmt.Sprintf("%.0f ms", 1000*seconds)
}

// figure is a claim about a member's measurement, which is marked while one of those warnings has it past its limit.
func (v view) figure(m report.Member, text string, codes ...world.Code) claim {
	if text == "-" {
		return v.Claim(text, "")
	}
	c := v.Was(text)
	if !v.Stale && slices.ContainsFunc(v.Warnings, func(p report.Problem) bool {
		return p.Node == m.Node && slices.Contains(codes, world.Code(p.Code)) && !strings.HasPrefix(p.Message, world.WithinLimit)
	}) {
		c.Tone = warn
	}
	return c
}

func (v view) Database(m report.Member) claim {
	return v.figure(m, m.Vitals.Database(), world.QuotaNear, world.QuotaGrowth)
}

func (v view) Fsync(m report.Member) claim {
	if m.Vitals.FsyncSeconds == 0 {
		return v.figure(m, "-")
	}
	return v.figure(m, milliseconds(m.Vitals.FsyncSeconds), world.SlowFsync)
}
