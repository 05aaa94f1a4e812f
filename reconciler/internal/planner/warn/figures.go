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
	"github.com/quorate/quorate/schema"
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
	// Fsync and Commit are those of the last FsyncSpan and CommitSpan.
	Fsync, Commit         world.Histogram
	FsyncSpan, CommitSpan time.Duration
	// RoundTrips has 0 for a link that was slower a moment ago, and whose present time is not known yet.
	RoundTrips map[world.MemberID]time.Duration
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
			f.measureLatency(series, cl.Config.Limits)
			// Under that alarm, no time is left.
			if !cl.Alarmed(cluster.AlarmNoSpace) {
				f.measureGrowth(series, longWindows*cl.Config.Limits.Window)
			}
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

func (f *Figures) measureLatency(series []world.Vitals, limits schema.Limits) {
	// A reading without metrics, as when they did not come in time, must not pass for a restart.
	if series = world.Filter(series, func(v world.Vitals) bool { return len(v.Fsync.Buckets) > 0 }); len(series) == 0 {
		return
	}
	f.Fsync, f.FsyncSpan = diskTimes(series, limits.Window, limits.Fsync, func(v world.Vitals) world.Histogram { return v.Fsync })
	f.Commit, f.CommitSpan = diskTimes(series, limits.Window, limits.Commit, func(v world.Vitals) world.Histogram { return v.Commit })
	for peer := range series[len(series)-1].RoundTrips {
		if trip, known := roundTrip(series, peer); known {
			f.RoundTrips[peer] = trip
		}
	}
}

// diskTimes returns the operations of the window. If the disk is slow on average right now, it returns only the latest operations,
// since a slow disk does few, and the many fast ones of a burst before would hide them.
func diskTimes(series []world.Vitals, window, limit time.Duration, of func(world.Vitals) world.Histogram) (world.Histogram, time.Duration) {
	const latestShare = 15
	last, first := series[len(series)-1], oldestWithin(series, window/latestShare, world.Vitals.Continues)
	if latest := of(last).Since(of(first)); latest.Above(limit) < fewestSlow || latest.Mean() <= limit {
		first = oldestWithin(series, window, world.Vitals.Continues)
	}
	return of(last).Since(of(first)), last.At.Sub(first.At)
}

// etcd probes each peer every 4 s, and keeps a moving average of the round trips. Every reportEvery, it adds that average to its histogram,
// once for each of two probers. By then, the average of the report before has lost over half of its weight.
const (
	reportEvery = 30 * time.Second
	// reportsSpan is how far back the readings must go for roundTrip.
	reportsSpan = 4 * reportEvery
)

// roundTrip works out what the link to a peer takes now, from etcd's newest report and from the round of reports before that.
// One stalled probe keeps the average high for minutes, so the share of the earlier reports is taken out, and both rounds must be high.
func roundTrip(series []world.Vitals, peer world.MemberID) (trip time.Duration, known bool) {
	var newest time.Duration
	var newestAt, earlierAt time.Time
	for i := len(series) - 1; i > 0 && series[i].Continues(series[i-1]); i-- {
		at, reports := series[i].At, series[i].RoundTrips[peer].Since(series[i-1].RoundTrips[peer])
		switch {
		case known && earlierAt.Sub(at) >= reportEvery*2/3:
			return trip, true
		case reports.Count() == 0:
		case newestAt.IsZero():
			newest, newestAt, trip = reports.Mean(), at, reports.Mean()
		case newestAt.Sub(at) >= reportEvery*2/3:
			trip, known, earlierAt = max(min(trip, reports.Mean(), 2*newest-reports.Mean()), 0), true, cmp.Or(earlierAt, at)
		}
	}
	return trip, known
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
