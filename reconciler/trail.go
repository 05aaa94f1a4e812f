package reconciler

import (
	"errors"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/quorate/quorate/reconciler/internal/state/versioned"
	"github.com/quorate/quorate/reconciler/report"
	"github.com/quorate/quorate/schema"
)

const (
	trailVersion = 1
	// pointEvery is the time between two points of a trend. The trail is saved at least that often.
	pointEvery = 30 * time.Second
	trendSpan  = time.Hour
	maxPeriods = 100
	// A change that follows another within changeGap is part of it, and so is a problem that comes and goes within hitchFor during a change.
	changeGap = 30 * time.Second
	hitchFor  = 5 * time.Second
	// changeSummary begins the summary of a change, once one of its steps has been seen in flight.
	changeSummary = "a change with the steps "
)

// trail is what a watcher has measured and seen over time. It is kept in the state folder, for the next watcher
// and for status. No step rests on it, so a trail that is lost or damaged is simply begun again.
// Its lists are replaced and never changed, so that a copy can be read while the watcher goes on.
type trail struct {
	versioned.Header
	// At is when the cluster was last observed.
	At       time.Time        `json:"at"`
	Warnings []report.Problem `json:"warnings,omitempty"`
	// Withheld says why the watcher does not take steps that are due, and Running has the steps on members that are in flight.
	Withheld []report.Problem         `json:"withheld,omitempty"`
	Running  []report.Event           `json:"running,omitempty"`
	Vitals   map[string]report.Vitals `json:"vitals,omitempty"`
	Trends   []report.Trend           `json:"trends,omitempty"`
	Timeline []report.Period          `json:"timeline,omitempty"`
	Compared comparison               `json:"compared,omitzero"`
}

// comparison is the outcome of a watcher's last comparison of the members' data.
type comparison struct {
	At time.Time `json:"at"`
	// Members are the IDs of those that there were, and Findings are the warnings.
	Members  []string         `json:"members,omitempty"`
	Findings []report.Problem `json:"findings,omitempty"`
}

func trailPath(stateDir string) string { return filepath.Join(stateDir, "trail.json") }

// loadTrail returns an empty trail if there is none that can be read. newer is the error if a later Quorate wrote it.
func loadTrail(stateDir string) (t trail, newer error) {
	t, err := versioned.ReadFile[trail](trailPath(stateDir), trailVersion)
	if errors.Is(err, versioned.ErrNewer) {
		return t, err
	}
	return t, nil
}

func (t trail) save(stateDir string) error {
	t.Header = versioned.Version(trailVersion)
	return versioned.WriteFile(trailPath(stateDir), t)
}

// isCurrent reports whether a running watcher could have saved the trail last.
func (t trail) isCurrent(config *schema.Config, now time.Time) bool {
	return now.Sub(t.At).Abs() <= 2*(pointEvery+config.Policy.Interval)+staleSlack
}

// open returns the period that still lasts, or nil.
func (t trail) open() *report.Period {
	if n := len(t.Timeline); n > 0 && t.Timeline[n-1].Until.IsZero() {
		return &t.Timeline[n-1]
	}
	return nil
}

// since returns when the cause began, or the zero time if that was not seen.
func (t trail) since(cause report.Cause) time.Time {
	if open := t.open(); open != nil && sameCause(open.Cause, cause) {
		return open.Since
	}
	return time.Time{}
}

// follow notes the cause that stands at that time, or nil for none. It returns the periods that have ended and begun with that, or nil.
func (t *trail) follow(health report.Health, cause *report.Cause, at time.Time) (ended, begun *report.Period) {
	t.At = at
	open := t.open()
	if open == nil && cause == nil || open != nil && cause != nil && sameCause(open.Cause, *cause) {
		return nil, nil
	}
	t.Timeline = slices.Clone(t.Timeline[max(0, len(t.Timeline)-maxPeriods+1):])
	if open != nil {
		t.open().Until = at
		ended = new(t.Timeline[len(t.Timeline)-1])
	}
	if cause == nil || cause.Kind == report.CauseChange {
		t.absorbHitches()
	}
	if n := len(t.Timeline); cause != nil && cause.Kind == report.CauseChange && n > 0 && t.Timeline[n-1].Kind == cause.Kind && at.Sub(t.Timeline[n-1].Until) <= changeGap {
		t.Timeline[n-1].Until = time.Time{}
	} else if cause != nil {
		begun = &report.Period{Cause: *cause, Health: health}
		begun.Since = at
		t.Timeline = append(t.Timeline, *begun)
	}
	return ended, begun
}

// absorbHitches makes the brief problems at the end of the timeline a part of the change before them. It never drops an outage.
func (t *trail) absorbHitches() {
	last := len(t.Timeline) - 1
	for i := last; i >= 0; i-- {
		switch p := t.Timeline[i]; {
		case p.Kind == report.CauseChange:
			t.Timeline[i].Until = t.Timeline[last].Until
			t.Timeline = t.Timeline[:i+1]
			return
		case p.Kind != report.CauseProblem || t.Timeline[last].Until.Sub(p.Since) > hitchFor || i > 0 && p.Since.Sub(t.Timeline[i-1].Until) > hitchFor:
			return
		}
	}
}

// nameSteps adds the steps in flight to the summary of the change that is under way, so that its row says afterwards what was done.
func (t *trail) nameSteps() {
	const longest = 200
	open := t.open()
	if open == nil || open.Kind != report.CauseChange {
		return
	}
	var steps []string
	if named, has := strings.CutPrefix(open.Summary, changeSummary); has {
		steps = strings.Split(named, ", ")
	}
	for _, e := range t.Running {
		if step := strings.TrimSpace(e.Action + " " + e.Node); !slices.Contains(steps, step) && !slices.Contains(steps, "and more") {
			if len(strings.Join(steps, ", ")) > longest {
				step = "and more"
			}
			steps, t.Timeline = append(steps, step), slices.Clone(t.Timeline)
			t.open().Summary = changeSummary + strings.Join(steps, ", ")
		}
	}
}

// plot adds the present vitals to the trends, unless it is too soon for another point.
func (t *trail) plot(at time.Time, every time.Duration) {
	var trends []report.Trend
	for id, v := range t.Vitals {
		var points []report.Point
		if i := slices.IndexFunc(t.Trends, func(trend report.Trend) bool { return trend.ID == id }); i >= 0 {
			points = t.Trends[i].Points
		}
		if n := len(points); n > 0 && at.Sub(points[n-1].Time).Abs() < every {
			return
		}
		const most = int(trendSpan/pointEvery) + 1
		points = slices.DeleteFunc(slices.Clone(points[max(0, len(points)-most+1):]), func(p report.Point) bool { return at.Sub(p.Time) > trendSpan || p.Time.After(at) })
		trends = append(trends, report.Trend{ID: id, Points: append(points, report.Point{Time: at, DBSize: v.DBSize, FsyncSeconds: v.FsyncSeconds})})
	}
	slices.SortFunc(trends, func(a, b report.Trend) int { return strings.Compare(a.ID, b.ID) })
	t.Trends = trends
}
