package warn

import (
	"cmp"
	"maps"
	"slices"
	"strings"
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
	// withinSince is when the figure came back within its limit. It is zero while the figure is past the limit.
	withinSince time.Time
}

// steady are the warnings that rest on the files, or on a figure that does not come and go. Each clears as soon as its cause is known to be gone.
var steady = []world.Code{world.QuotaNear, world.QuotaGrowth, world.HistoryUncompacted, world.VersionBuggy, world.VersionsDiffer, world.ZoneMajority}

// lastMeasured begins the message of a warning whose figure cannot be had at present.
const lastMeasured = "as last measured at "

// worded never gives an old figure as the present one. found is false if the checkup had no finding for the warning.
func (s standing) worded(found bool) world.Problem {
	p := s.Problem
	switch {
	case !s.withinSince.IsZero() && found:
		p.Message = world.WithinLimit + cluster.Clock(s.withinSince) + ", but still near the limit: " + p.Message
	case !s.withinSince.IsZero():
		p.Message, p.Remedy = world.WithinLimit+cluster.Clock(s.withinSince)+"; the warning clears shortly if that lasts", "Nothing needs doing, unless the warning comes back."
	case !found && !strings.HasPrefix(p.Message, world.WithinLimit) && !strings.HasPrefix(p.Message, lastMeasured):
		p.Message = lastMeasured + cluster.Clock(s.lastSeen) + ", " + p.Message
	}
	return p
}

// measures reports whether the checkup has the figure of that warning, so that the lack of a finding means that the cause is gone.
func (c *checkup) measures(about topic) bool {
	lacks := func(f *Figures) bool {
		if about.node != "" && about.node != f.Node {
			return false
		}
		switch about.code {
		case world.ZoneMajority:
			return false
		case world.QuotaNear:
			return f.Limit == 0
		case world.QuotaGrowth:
			return f.Limit == 0 || c.watched < c.limits.Window
		case world.VersionBuggy, world.VersionsDiffer:
			return f.Answer == nil
		case world.HistoryUncompacted:
			_, known := flagsOf(f.Member)
			return !known || f.Last.Revision == 0
		case world.VolumeLowSpace, world.VolumeLowInodes:
			return len(f.Space()) == 0
		case world.SlowFsync, world.SlowCommit:
			return f.Fsync.Count() == 0
		case world.SlowLink:
			return len(f.RoundTrips) == 0
		case world.ClockSkew:
			return f.Last.Clock == nil
		default:
			return about.node != "" && f.Last.Started.IsZero()
		}
	}
	return len(c.Doubts) == 0 && !slices.ContainsFunc(c.figures, lacks)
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
	for len(m.times) > 2 && now.Sub(m.times[1]) >= max(longWindows*limits.Window, reportsSpan) {
		m.readings, m.times = m.readings[1:], m.times[1:]
	}
	m.elections = slices.DeleteFunc(m.elections, func(at time.Time) bool { return now.Sub(at) > longWindows*limits.Window })
	m.followCompaction(reading, now)

	c := &checkup{Cluster: cl, limits: limits, figures: measure(cl, m.readings), elections: int64(len(m.elections)), compaction: m.compaction, changing: busy || pending}
	c.watched = now.Sub(m.times[0])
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
	next, found := map[topic]standing{}, map[topic]bool{}
	for _, f := range c.run() {
		key := topic{f.Code, f.Node}
		s := m.standing[key]
		if s.Problem, s.lastSeen = f.Problem, now; !s.raised && !f.over {
			continue
		}
		if s.overSince, s.withinSince = cmp.Or(s.overSince, now), cmp.Or(s.withinSince, now); f.over {
			s.withinSince = time.Time{}
		}
		s.raised = s.raised || !f.wavers || now.Sub(s.overSince) >= hold
		next[key], found[key] = s, true
	}
	for key, s := range m.standing {
		gone := s.Node != "" && !slices.ContainsFunc(c.Members, func(x *cluster.Member) bool { return x.Node == s.Node })
		if found[key] || !s.raised || now.Sub(s.lastSeen) > hold || gone || c.ignores(s.Code) {
			continue
		}
		if c.measures(key) {
			if slices.Contains(steady, s.Code) {
				continue
			}
			s.withinSince = cmp.Or(s.withinSince, now)
		}
		next[key] = s
	}
	m.standing = next
	for _, key := range slices.SortedFunc(maps.Keys(next), func(a, b topic) int { return cmp.Or(cmp.Compare(a.node, b.node), cmp.Compare(a.code, b.code)) }) {
		if next[key].raised {
			warnings = append(warnings, next[key].worded(found[key]))
		}
	}
	return warnings
}
