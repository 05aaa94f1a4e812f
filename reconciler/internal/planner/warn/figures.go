// Package warn finds what will cause an outage if nobody acts, from an observation and the members' own metrics.
// No goal calls it, so no warning can add a step or hold one back.
package warn

import (
	"cmp"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/quorate/quorate/reconciler/internal/planner/cluster"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// longWindows is how many of warnings.window growth and elections are measured over.
const longWindows = 3

// Figures are the measurements of one member. Those that are not known are zero.
type Figures struct {
	*cluster.Member
	Size, InUse, Limit int64
	// Growth is in bytes a second, over the last LongSpan.
	Growth   float64
	LongSpan time.Duration
	// Fsync and Commit are those of the last Span.
	Fsync, Commit world.Histogram
	Span          time.Duration
	RoundTrips    map[world.MemberID]time.Duration
	// Lag is how many entries the member has yet to apply of those that the cluster has committed.
	Lag int64
	// Skew is how far the member's clock is at least ahead of that of the node SkewFrom.
	Skew     time.Duration
	SkewFrom string
	// Last is the newest reading.
	Last world.Vitals
}

// Space returns the member's volumes.
func (f *Figures) Space() []world.Space {
	if f.DataDir == nil {
		return nil
	}
	return f.DataDir.Host.Space
}

// FullIn is when the database reaches its quota at the present growth. It is 0 if the database does not grow, or if that takes over a year.
func (f *Figures) FullIn() time.Duration {
	const year = 365 * 24 * time.Hour
	left := float64(f.Limit-f.Size) / f.Growth
	if f.Growth <= 0 || f.Limit <= f.Size || left > year.Seconds() {
		return 0
	}
	return time.Duration(left * float64(time.Second))
}

// measure works out each member's figures from the readings, of which the last is the newest.
func measure(cl *cluster.Cluster, readings []world.Reading) []*Figures {
	all := make([]*Figures, len(cl.Members))
	for i, x := range cl.Members {
		f := &Figures{Member: x, RoundTrips: map[world.MemberID]time.Duration{}}
		if all[i] = f; x.Answer == nil {
			continue
		}
		var series []world.Vitals
		for _, reading := range readings {
			if v, read := reading[x.ID]; read {
				series = append(series, v)
			}
		}
		if len(series) > 0 {
			f.Last = series[len(series)-1]
			f.measureGrowth(series, longWindows*cl.Config.Limits.Window)
			f.measureLatency(series, cl.Config.Limits.Window)
		}
		f.Size, f.InUse = x.Answer.DBSize, x.Answer.DBInUse
		if quota := cmp.Or(x.Answer.Quota, f.Last.Quota, x.Quota()); quota > 0 && quota < math.MaxInt64 {
			f.Limit = quota
		}
		f.Lag = lagOf(x, readings)
	}
	measureSkew(all)
	return all
}

// oldestWithin returns the reading that a window begins with. It goes back no further than the readings follow from each other.
func oldestWithin(series []world.Vitals, window time.Duration, follows func(later, earlier world.Vitals) bool) world.Vitals {
	i := len(series) - 1
	for last := series[i]; i > 0 && last.At.Sub(series[i].At) < window && follows(series[i], series[i-1]); {
		i--
	}
	return series[i]
}

func (f *Figures) measureGrowth(series []world.Vitals, window time.Duration) {
	// Only a defragmentation makes the file smaller, and the growth before that says nothing of the time left after it.
	first := oldestWithin(series, window, func(later, earlier world.Vitals) bool { return earlier.DBSize > 0 && later.DBSize >= earlier.DBSize })
	// Over less time than this, a single write looks like a flood.
	const shortest = 2 * time.Second
	if f.LongSpan = f.Last.At.Sub(first.At); f.LongSpan >= shortest {
		f.Growth = float64(f.Last.DBSize-first.DBSize) / f.LongSpan.Seconds()
	}
}

func (f *Figures) measureLatency(series []world.Vitals, window time.Duration) {
	// A reading without metrics, as when they did not come in time, must not pass for a restart.
	if series = world.Filter(series, func(v world.Vitals) bool { return len(v.Fsync.Buckets) > 0 }); len(series) == 0 {
		return
	}
	last, first := series[len(series)-1], oldestWithin(series, window, world.Vitals.Continues)
	f.Span, f.Fsync, f.Commit = last.At.Sub(first.At), last.Fsync.Since(first.Fsync), last.Commit.Since(first.Commit)
	// etcd adds to its histogram of round trips only every 30 seconds.
	first = oldestWithin(series, max(window, 35*time.Second), world.Vitals.Continues)
	for peer, trips := range last.RoundTrips {
		if recent := trips.Since(first.RoundTrips[peer]); recent.Count() > 0 {
			f.RoundTrips[peer] = recent.Mean()
		}
	}
}

// lagOf is the smaller lag of the last two readings, since the members are not read at the same instant.
func lagOf(x *cluster.Member, readings []world.Reading) int64 {
	if x.Learner || len(readings) < 2 {
		return 0
	}
	least := int64(math.MaxInt64)
	for _, reading := range readings[len(readings)-2:] {
		applied, committed := reading[x.ID].Applied, int64(0)
		for _, v := range reading {
			committed = max(committed, v.Committed)
		}
		if least = min(least, max(committed-applied, 0)); applied == 0 {
			return 0
		}
	}
	return least
}

// measureSkew compares each clock with the middle one, so that one wrong clock is blamed and not the others.
func measureSkew(all []*Figures) {
	timed := world.Filter(all, func(f *Figures) bool { return f.Last.Clock != nil })
	if len(timed) < 2 {
		return
	}
	slices.SortStableFunc(timed, func(a, b *Figures) int { return cmp.Compare(a.Last.Clock.Middle(), b.Last.Clock.Middle()) })
	// Of two middle clocks, the one that is nearer to this machine's is believed.
	middle := timed[len(timed)/2]
	if other := timed[(len(timed)-1)/2]; other.Last.Clock.Middle().Abs() < middle.Last.Clock.Middle().Abs() {
		middle = other
	}
	for _, f := range timed {
		own, base := f.Last.Clock, middle.Last.Clock
		f.Skew, f.SkewFrom = max(own.Least-base.Most, 0)+min(own.Most-base.Least, 0), middle.Node
	}
}

// flagsOf returns the flags that the member runs with. known is false if its host does not tell.
func flagsOf(x *cluster.Member) (flags map[string]string, known bool) {
	switch p := x.DataDir; {
	case p == nil:
	case p.Host.Setup != nil:
		return p.Host.Setup.Flags, true
	case p.ConfiguredFor(x):
		return p.Host.Config.Settings, true
	}
	return nil, false
}

func electionTimeout(x *cluster.Member) time.Duration {
	flags, known := flagsOf(x)
	if !known && x.Spec != nil {
		flags = x.Spec.Etcd.Settings
	}
	milliseconds, _ := strconv.Atoi(flags["election-timeout"])
	return time.Duration(cmp.Or(max(milliseconds, 0), 1000)) * time.Millisecond
}
