package warn

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/quorate/quorate/reconciler/internal/planner/cluster"
	"github.com/quorate/quorate/reconciler/internal/world"
)

const (
	// ReadingsPerWindow is how often in warnings.window a watcher reads the metrics.
	ReadingsPerWindow = 30
	// A warning is raised, and is cleared, only when its cause has been there, or gone, for warnings.window divided by holdsPerWindow.
	holdsPerWindow = 5
)

// Monitor is what a watcher keeps from one reading to the next. The zero value has seen nothing.
type Monitor struct {
	readings []world.Reading
	times    []time.Time
	// elections has the time of each election that no change of Quorate's explains.
	elections  []time.Time
	wasBusy    bool
	compaction compaction
	standing   map[topic]standing
}

type topic struct {
	code world.Code
	node string
}

// standing is a warning that is raised, or is waiting to be.
type standing struct {
	world.Problem
	raised bool
	// overSince is when the figure passed its limit, and lastSeen when it was last past the limit or near it.
	overSince, lastSeen time.Time
}

// Resume takes over the warnings of a watcher that has just ended, so that a restart does not clear them and raise them again.
func (m *Monitor) Resume(warnings []world.Problem, now time.Time) {
	m.standing = map[topic]standing{}
	for _, p := range warnings {
		m.standing[topic{p.Code, p.Node}] = standing{Problem: p, raised: true, lastSeen: now}
	}
}

// Add takes a reading that was made just after the cluster was observed. busy is true while Quorate or a person's command changes members,
// and pending while the plan has such a change.
func (m *Monitor) Add(cl *cluster.Cluster, reading world.Reading, busy, pending bool) Verdict {
	now, limits := cl.Observed.At, cl.Config.Limits
	m.countElections(reading, now, busy)
	m.readings, m.times = append(m.readings, reading), append(m.times, now)
	// The oldest reading is the last one from before the longest window. No window is shorter than etcd needs for its round trips.
	for len(m.times) > 2 && now.Sub(m.times[1]) >= max(longWindows*limits.Window, time.Minute) {
		m.readings, m.times = m.readings[1:], m.times[1:]
	}
	m.elections = slices.DeleteFunc(m.elections, func(at time.Time) bool { return now.Sub(at) > longWindows*limits.Window })
	m.followCompaction(reading, now)

	c := &checkup{Cluster: cl, limits: limits, figures: measure(cl, m.readings), elections: int64(len(m.elections)), compaction: m.compaction, changing: busy || pending}
	return Verdict{Figures: c.figures, Warnings: m.settle(c, now, limits.Window/holdsPerWindow)}
}

func (m *Monitor) countElections(reading world.Reading, now time.Time, busy bool) {
	var most int64
	for id, v := range reading {
		if len(m.readings) == 0 {
			break
		}
		if earlier := m.readings[len(m.readings)-1][id]; earlier.Leaders > 0 && v.Continues(earlier) {
			most = max(most, v.Leaders-earlier.Leaders)
		}
	}
	// A rolling change passes the leadership on by design. Of more than a thousand elections, the number no longer matters.
	if !busy && !m.wasBusy {
		m.elections = append(m.elections, slices.Repeat([]time.Time{now}, int(min(most, 1000)))...)
	}
	m.wasBusy = busy
}

func (m *Monitor) followCompaction(reading world.Reading, now time.Time) {
	revision, known := int64(0), false
	for _, v := range reading {
		revision, known = max(revision, v.Compacted), known || v.Revision > 0
	}
	if first := m.compaction.since.IsZero(); known && (first || revision != m.compaction.revision) {
		m.compaction = compaction{revision: revision, since: now, seen: !first}
	}
}

// settle returns the warnings that stand after this checkup.
func (m *Monitor) settle(c *checkup, now time.Time, hold time.Duration) (warnings []world.Problem) {
	next := map[topic]standing{}
	for key, s := range m.standing {
		gone := s.Node != "" && !slices.ContainsFunc(c.Members, func(x *cluster.Member) bool { return x.Node == s.Node })
		if s.raised && now.Sub(s.lastSeen) <= hold && !gone && !c.ignores(s.Code) {
			next[key] = s
		}
	}
	for _, f := range c.run() {
		key := topic{f.Code, f.Node}
		s := m.standing[key]
		if s.Problem, s.lastSeen = f.Problem, now; !s.raised && !f.over {
			continue
		}
		if s.overSince.IsZero() {
			s.overSince = now
		}
		s.raised = s.raised || !f.wavers || now.Sub(s.overSince) >= hold
		next[key] = s
	}
	m.standing = next
	for _, key := range slices.SortedFunc(maps.Keys(next), func(a, b topic) int { return cmp.Or(cmp.Compare(a.node, b.node), cmp.Compare(a.code, b.code)) }) {
		if next[key].raised {
			warnings = append(warnings, next[key].Problem)
		}
	}
	return warnings
}
