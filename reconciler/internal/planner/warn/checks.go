package warn

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/quorate/quorate/reconciler/internal/planner/cluster"
	"github.com/quorate/quorate/reconciler/internal/planner/rollout"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

// finding is a warning whose figure is past its limit, or near it. A figure that is only near its limit raises
// no warning, and keeps one standing. So a figure that wavers around the limit does not make its warning flap.
type finding struct {
	world.Problem
	over bool
	// wavers is true for a figure that must stay past its limit for a while before a watcher warns.
	wavers bool
}

// checkup holds the figures of one moment against the limits.
type checkup struct {
	*cluster.Cluster
	limits  schema.Limits
	figures []*Figures
	// brief is true if the figures are those of a few seconds, and not of a watcher's window.
	brief bool
	// elections is how many there were in the last longWindows.
	elections int64
	// compaction is what a watcher has seen of the compacted revision.
	compaction compaction
	// changing is true while members are being changed, so that their versions may differ for a good reason.
	changing bool
	// watched is how long a watcher has been reading the members.
	watched time.Duration
	found   []finding
}

// note records a finding if the figure is past near, which is a share of the limit.
func (c *checkup) note(f finding, figure, limit, near float64) {
	if f.over = figure >= limit; figure >= near*limit && !c.ignores(f.Code) {
		c.found = append(c.found, f)
	}
}

// state records a finding that has no figure to waver.
func (c *checkup) state(p world.Problem) { c.note(finding{Problem: p}, 1, 1, 1) }

func (c *checkup) ignores(code world.Code) bool {
	return slices.Contains(c.limits.Ignore, string(code))
}

func about(f *Figures, code world.Code, message, remedy string) finding {
	return finding{Problem: world.Problem{Code: code, Node: f.Node, Message: message, Remedy: remedy}}
}

func (c *checkup) run() []finding {
	if len(c.Doubts) > 0 {
		return nil
	}
	for _, f := range c.figures {
		c.quota(f)
		c.volumes(f)
		c.disk(f, world.SlowFsync, "fsync", "syncs of the member's log", f.Fsync, f.FsyncSpan, c.limits.Fsync)
		c.disk(f, world.SlowCommit, "commit", "commits of the member's database", f.Commit, f.CommitSpan, c.limits.Commit)
		c.links(f)
		c.lag(f)
		c.clock(f)
		c.restarts(f)
	}
	c.history()
	c.frequentElections()
	c.versions()
	c.zones()
	return c.found
}

// slowShare is the share of a disk's operations that may be slow, since the limits are those of the 99th percentile.
// fewestSlow keeps a single stall of an idle cluster from counting as a large share.
const (
	slowShare  = 0.01
	fewestSlow = 5
)

func (c *checkup) disk(f *Figures, code world.Code, field, operations string, h world.Histogram, span, limit time.Duration) {
	slow := float64(h.Above(limit))
	// A few seconds have too few operations for a percentile. There, the disk is slow only if it is so on average.
	if slow == 0 || c.brief && (slow < 2 || h.Mean() <= limit) {
		return
	}
	folder := "its data dir"
	if f.DataDir != nil {
		if folder = f.DataDir.HostSpec.DataDir; code == world.SlowFsync && f.DataDir.HostSpec.WALDir != "" {
			folder = f.DataDir.HostSpec.WALDir
		}
	}
	message := fmt.Sprintf("the %s take %s on average and about %s at the 99th percentile, over the last %s; the limit is %s (warnings.%s)",
		operations, world.Rounded(h.Mean()), world.Rounded(h.P99()), world.Rounded(span), limit, field)
	remedy := fmt.Sprintf("On the host of %s, find what else uses the disk of %s with `iostat -x 1`, and stop that program, or give etcd a fast disk of its own.", f.Node, folder)
	if c.Leads(f.Member) && len(c.Voters()) > 1 {
		remedy += " This member leads, so every write waits for its disk."
		if heir := rollout.Heir(c.Cluster, f.Member); heir != nil && f.Answer != nil {
			remedy += fmt.Sprintf(" Until the disk is fixed, pass the leadership to %s with %s.", heir.Node, c.Etcdctl().At(f.Answer.URL).Command("move-leader", heir.ID.String()))
		}
	}
	found := about(f, code, message, remedy)
	if found.wavers = true; c.brief {
		c.state(found.Problem)
		return
	}
	c.note(found, slow, max(slowShare*float64(h.Count()), fewestSlow), 0.2)
}

func (c *checkup) roundTripLimit(x *cluster.Member) time.Duration {
	return electionTimeout(x) * time.Duration(c.limits.RoundTripPercent) / 100
}

const nearLimit = 0.8

func (c *checkup) links(f *Figures) {
	var slow []string
	var worst time.Duration
	limit := c.roundTripLimit(f.Member)
	for _, peer := range c.Members {
		// etcd goes on reporting the last round trip of a peer that is down.
		if trip := f.RoundTrips[peer.ID]; peer.Alive && trip.Seconds() >= nearLimit*limit.Seconds() {
			slow, worst = append(slow, fmt.Sprintf("to %s takes %s", peer.Node, world.Rounded(trip))), max(worst, trip)
		}
	}
	found := about(f, world.SlowLink,
		fmt.Sprintf("the member's round trip %s; the limit is %s, which is %d%% of its election timeout of %s (warnings.roundTripPercent)",
			strings.Join(slow, ", and "), limit, c.limits.RoundTripPercent, electionTimeout(f.Member)),
		fmt.Sprintf("Look for loss or congestion between those hosts, and for a host that is short of CPU. If the hosts are meant to be this far apart, "+
			"set election-timeout in etcd.settings to at least %d, and heartbeat-interval to a tenth of that.", min((worst.Milliseconds()*100/int64(c.limits.RoundTripPercent)/1000+1)*1000, 50000)))
	found.wavers = true
	c.note(found, worst.Seconds(), limit.Seconds(), nearLimit)
}

func (c *checkup) lag(f *Figures) {
	found := about(f, world.MemberLagging,
		fmt.Sprintf("the member has yet to apply %d entries that the cluster has committed; the limit is %d (warnings.lagEntries)", f.Lag, c.limits.LagEntries),
		fmt.Sprintf("Run %s, which says whether the disk or the link of %s is slow. Also look for large reads, and for a lack of CPU or memory on its host.", c.Command("status", "--deep"), f.Node))
	found.wavers = true
	c.note(found, float64(f.Lag), float64(c.limits.LagEntries), 0.5)
}

func (c *checkup) clock(f *Figures) {
	direction := "ahead of"
	if f.Skew < 0 {
		direction = "behind"
	}
	c.note(about(f, world.ClockSkew,
		fmt.Sprintf("the member's clock is at least %s %s the clock of %s; the limit is %s (warnings.clockSkew)", world.Rounded(f.Skew.Abs()), direction, f.SkewFrom, c.limits.ClockSkew),
		fmt.Sprintf("Run `timedatectl` on the hosts of %s and %s, and have both follow the same time servers.", f.Node, f.SkewFrom),
	), f.Skew.Abs().Seconds(), c.limits.ClockSkew.Seconds(), 0.5)
}

func (c *checkup) frequentElections() {
	leader := "no member leads now"
	if x := world.Find(c.Members, c.Leads); x != nil {
		leader = x.Node + " leads now"
	}
	c.note(finding{Problem: world.Problem{
		Code: world.ElectionsFrequent,
		Message: fmt.Sprintf("the cluster has had %s in the last %s, and %s; the limit is %d (warnings.elections)",
			world.Count(int(c.elections), "election"), world.Rounded(longWindows*c.limits.Window), leader, c.limits.Elections),
		Remedy: fmt.Sprintf("Writes stall during each election. Run %s, which names a slow disk or link. Also look for a member that restarts, or is short of CPU.", c.Command("status", "--deep")),
	}}, float64(c.elections), float64(c.limits.Elections), 0.5)
}
