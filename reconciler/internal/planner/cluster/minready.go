package cluster

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/quorate/quorate/reconciler/internal/planner/guard"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// holdFor is how long the member must keep serving before its configuration counts as proved.
func (cl *Cluster) holdFor(x *Member, mark *world.PendingRecord) time.Duration {
	var hold time.Duration
	switch {
	case x.Learner:
		if cl.silentToManagementHost(x) {
			hold = DialTime(x)
		}
		if cl.triesNewConfig(x) {
			hold = max(hold, cl.Config.Policy.MinReady)
		}
	case mark.Began.IsZero():
	case x.DataDir.ConfiguredFor(x) && cl.isProvedElsewhere(x):
		hold = min(cl.Config.Policy.MinReady, DialTime(x))
	default:
		hold = cl.Config.Policy.MinReady
	}
	return hold
}

// DialTime is how long peers may take to notice that they cannot dial a member that has dialled them: etcd's dial timeout, and a second.
func DialTime(x *Member) time.Duration {
	election, _ := strconv.Atoi(cmp.Or(x.Spec.Etcd.Settings["election-timeout"], "1000"))
	return 2*time.Second + time.Duration(election)*time.Millisecond
}

// isProvedElsewhere reports whether another member has lately proved the change that this member is trying.
func (cl *Cluster) isProvedElsewhere(x *Member) bool {
	config := x.DataDir.Host.Config
	return slices.ContainsFunc(cl.ServingVoters(), func(o *Member) bool {
		if o == x || o.DataDir == nil || !o.DataDir.ConfiguredFor(o) {
			return false
		}
		theirs := o.DataDir.Host.Config
		return theirs.Pending != nil && o.Proven.Equal(theirs.Pending.Began) && cl.Observed.At.Sub(o.Proven) < recentChange &&
			runsAlike(*theirs, *config) && changedFields(*theirs) == changedFields(*config)
	})
}

// changedFields says which of the values that differ from member to member a pending configuration changes.
func changedFields(c world.MemberConfig) [6]bool {
	was := c.Pending.Former
	return [...]bool{
		c.Name != was.Name, c.MetricsURL != was.MetricsURL, c.TLS != was.TLS, c.Authorities != was.Authorities,
		!slices.Equal(c.PeerURLs, was.PeerURLs) || !slices.Equal(c.ListenPeerURLs, was.ListenPeerURLs),
		!slices.Equal(c.Advertised(), was.Advertised()) || !slices.Equal(c.ListenClientURLs, was.ListenClientURLs),
	}
}

// triesNewConfig reports whether a learner, which has no former configuration, is the first to run with its own.
func (cl *Cluster) triesNewConfig(x *Member) bool {
	return guard.Forbids("a learner tries a new configuration before it votes", !x.DataDir.ConfiguredFor(x) || cl.isFirstToRun(*x.DataDir.Host.Config))
}

// isFirstToRun reports whether every serving voter is known to run another program, or with other settings.
func (cl *Cluster) isFirstToRun(config world.MemberConfig) bool {
	return !slices.ContainsFunc(cl.ServingVoters(), func(o *Member) bool {
		switch p := o.DataDir; {
		case p != nil && p.ConfiguredFor(o):
			return runsAlike(*p.Host.Config, config)
		case world.Minor(config.Version) != 0 && o.Version != config.Version:
			return false
		case p != nil && p.Host.Setup != nil:
			return !slices.ContainsFunc(slices.Collect(maps.Keys(config.Settings)), func(name string) bool { return !world.SameValue(name, p.Host.Setup.Flags[name], config.Settings[name]) })
		}
		return true
	})
}

func runsAlike(a, b world.MemberConfig) bool {
	return a.Binary == b.Binary && a.Image == b.Image && a.Version == b.Version && maps.Equal(a.Settings, b.Settings)
}
