package warn

import (
	"fmt"
	"slices"
	"time"

	"github.com/quorate/quorate/reconciler/internal/planner/cluster"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// Verdict is the members' figures, and the warnings that stand.
type Verdict struct {
	Figures  []*Figures
	Warnings []world.Problem
}

// Glance is what a single command knows: the readings of a few seconds, and the members' totals since they started.
type Glance struct {
	Cluster  *cluster.Cluster
	Readings []world.Reading
	// Timings is nil unless test requests were made between the first and the last reading.
	Timings map[world.MemberID]world.Timing
	// Changing is true while members are being changed.
	Changing bool
	// Handovers has the time of each step by which Quorate may have passed the leadership on.
	Handovers []time.Time
}

// Suspects reports whether a disk or a link has been slow, lately or since its member started.
// A total cannot say whether that is over, so only test requests can turn the suspicion into a warning.
func (g Glance) Suspects() bool {
	c := g.checkup()
	often := func(code world.Code, limit time.Duration, total, recent world.Histogram) bool {
		return !c.ignores(code) && (recent.Above(limit) > 0 || float64(total.Above(limit)) > slowShare*float64(total.Count()))
	}
	return slices.ContainsFunc(c.figures, func(f *Figures) bool {
		for _, trips := range f.Last.RoundTrips {
			if often(world.SlowLink, c.roundTripLimit(f.Member)/2, trips, world.Histogram{}) {
				return true
			}
		}
		return often(world.SlowFsync, c.limits.Fsync, f.Last.Fsync, f.Fsync) || often(world.SlowCommit, c.limits.Commit, f.Last.Commit, f.Commit)
	})
}

func (g Glance) checkup() *checkup {
	cl := g.Cluster
	c := &checkup{Cluster: cl, limits: cl.Config.Limits, figures: measure(cl, g.Readings), brief: true, changing: g.Changing}
	for _, f := range c.figures {
		// Of a process that is older than the window, only the average rate of elections is known.
		if uptime := uptimeOf(f.Last); !f.Last.Started.IsZero() {
			share := min(1, (longWindows*c.limits.Window).Seconds()/max(uptime.Seconds(), 1))
			own := world.Filter(g.Handovers, func(at time.Time) bool { return f.Last.At.Sub(at) <= uptime })
			c.elections = max(c.elections, int64(float64(f.Last.Leaders-1-int64(len(own)))*share))
		}
	}
	g.timeLinks(c)
	return c
}

// timeLinks works out each follower's round trip to the leader. A follower's linearizable read takes that much longer than the leader's.
func (g Glance) timeLinks(c *checkup) {
	leader := world.Find(c.figures, func(f *Figures) bool { return c.Leads(f.Member) })
	sound := func(f *Figures) bool { return f != nil && g.Timings[f.ID].ReadsTimed }
	for _, f := range c.figures {
		if clear(f.RoundTrips); f == leader || !sound(f) || !sound(leader) {
			continue
		}
		// A member that waits for its disk also answers its peers late, and its link is then not to blame.
		if trip := g.Timings[f.ID].Quorum - g.Timings[leader.ID].Quorum; trip > 4*(f.Fsync.Mean()+leader.Fsync.Mean()) || trip < c.roundTripLimit(f.Member)/2 {
			f.RoundTrips[leader.ID] = max(trip, 0)
		}
	}
}

// Judge returns the warnings whose figures are past their limits.
func (g Glance) Judge() Verdict {
	c := g.checkup()
	verdict := Verdict{Figures: c.figures}
	for _, f := range c.run() {
		if f.over {
			verdict.Warnings = append(verdict.Warnings, f.Problem)
		}
	}
	for _, f := range c.figures {
		if g.Timings == nil {
			f.Fsync, f.Commit = f.Last.Fsync, f.Last.Commit
		}
	}
	return verdict
}

// WhySlow says in sentences which disk or link delays the writes. It also names those whose warnings the files ignore.
func (g Glance) WhySlow() (sentences []string) {
	c := g.checkup()
	c.limits.Ignore = nil
	for _, found := range c.run() {
		f := world.Find(c.figures, func(f *Figures) bool { return f.Node == found.Node })
		if !found.over || f == nil {
			continue
		}
		effect := fmt.Sprintf("The clients of %s wait for each sync, and so does every write while the quorum needs this member.", f.Node)
		if c.Leads(f.Member) {
			effect = f.Node + " leads, so every write waits for each sync."
		}
		switch found.Code {
		case world.SlowFsync:
			sentences = append(sentences, fmt.Sprintf("The disk of %s is slow: a sync of its log takes %s. %s", f.Node, world.Rounded(f.Fsync.Mean()), effect))
		case world.SlowCommit:
			sentences = append(sentences, fmt.Sprintf("The disk of %s is slow: a commit of its database takes %s, and it applies no write meanwhile.", f.Node, world.Rounded(f.Commit.Mean())))
		case world.SlowLink:
			for peer, trip := range f.RoundTrips {
				sentences = append(sentences, fmt.Sprintf("The link between %s and the leader %s is slow: a round trip takes %s.", f.Node, c.MemberByID(peer).Node, world.Rounded(trip)))
			}
		case world.MemberLagging:
			sentences = append(sentences, fmt.Sprintf("%s is %d entries behind, and its own clients wait until it has applied them.", f.Node, f.Lag))
		default:
		}
	}
	return sentences
}
