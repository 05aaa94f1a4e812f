package simulation

import (
	"slices"
	"time"

	"github.com/quorate/quorate/reconciler/internal/world"
)

// networkFaults are the events that break links between members. The management host still reaches every port.
var networkFaults = []string{"cut link", "cut link", "close port"}

// cut is a broken link from the member at one address to the peer port at another. An empty from stands for every member.
type cut struct{ from, to string }

func (s *sim) breakLink(e event) {
	c := cut{to: peerURLs(max(e.to, 1))[0]}
	if e.verb == "cut link" {
		c.from = peerURLs(e.at + 1)[0]
	}
	s.cuts = append(slices.Clone(s.cuts), c)
	s.tally[linksBroken]++
	s.settle()
}

// dials reports whether the etcd on a can connect to the etcd on b. Both are awake, and members of c.
func (s *sim) dials(c *cluster, a, b *machine) bool {
	return slices.Equal(c.member(b.etcd.Member).PeerURLs, b.etcd.PeerURLs) && !s.isCut(a, b) && s.shakeHands(a, b)
}

func (s *sim) isCut(a, b *machine) bool {
	return slices.ContainsFunc(s.cuts, func(c cut) bool { return c.to == b.etcd.PeerURLs[0] && (c.from == "" || c.from == a.etcd.PeerURLs[0]) })
}

// linked is true if either side can dial, since raft's messages flow both ways over one member's connections.
func (s *sim) linked(c *cluster, a, b *machine) bool {
	return a == b || s.dials(c, a, b) || s.dials(c, b, a)
}

// awakeIn appends the machines on which a member of the cluster is awake.
func (s *sim) awakeIn(c *cluster, up []*machine) []*machine {
	for _, h := range s.machines {
		if h.awake() && h.etcd.Cluster == c.id && c.member(h.etcd.Member) != nil {
			up = append(up, h)
		}
	}
	return up
}

// leaderOf returns the machine of the voter that leads, or nil if none can. A leader stays for as long as no other voter is linked to more.
func (s *sim) leaderOf(c *cluster) (leader *machine) {
	var buffer [8]*machine
	voters := slices.DeleteFunc(s.awakeIn(c, buffer[:0]), func(h *machine) bool { return c.member(h.etcd.Member).Learner })
	most := c.voters() / 2
	for _, h := range voters {
		votes := 0
		for _, o := range voters {
			if s.linked(c, h, o) {
				votes++
			}
		}
		if votes > most || leader != nil && votes == most && h.etcd.Member == c.leader {
			leader, most = h, votes
		}
	}
	return leader
}

func (s *sim) quorate(c *cluster) bool { return s.leaderOf(c) != nil }

// follows reports whether the etcd on h hears from a leader.
func (s *sim) follows(c *cluster, h *machine) bool {
	leader := s.leaderOf(c)
	return leader != nil && h != nil && h.awake() && c.member(h.etcd.Member) != nil && s.linked(c, leader, h)
}

// linksOf is what the etcd on h says in its metrics. A frozen peer still counts as active.
func (s *sim) linksOf(c *cluster, h *machine) *world.Links {
	links := &world.Links{}
	for i := range c.members {
		id := c.members[i].ID
		if id != h.etcd.Member && (len(links.Unreached) < h.etcd.misreports || !slices.ContainsFunc(s.machines, func(o *machine) bool {
			return o.etcd != nil && o.etcd.Member == id && o.etcd.Cluster == c.id && s.dials(c, h, o)
		})) {
			links.Unreached = append(links.Unreached, id)
		}
	}
	return links
}

// The times of the simulation's pending configurations. Each look at the world takes two seconds.
const (
	minReady   = 11 * time.Second
	crashAfter = 7 * time.Second
)

// lateFailures are the events of settings that do their harm only after a member has started.
var lateFailures = []string{"mistune", "mistune", "mistune", "time passes", "crash loop"}

// crashDue ends each process whose time has come. If late is true, enough time has passed for the slower kind too.
func (s *sim) crashDue(late bool) {
	for _, h := range s.machines {
		if h.etcd == nil || !late && s.files.minReady == 0 {
			continue
		}
		config := &h.etcd.MemberConfig
		if late && tuned(config, crashesLate) || tuned(config, crashesSoon) && time.Duration(s.ticks-h.etcd.began)*tick >= crashAfter {
			s.tally[lateCrashes]++
			s.surprised, h.crashes = true, h.crashes+1
			if h.etcd.began = s.ticks; !s.files.supervised {
				h.etcd = nil
			}
		}
	}
}

func (s *sim) failLate(e event) {
	switch e.verb {
	case "mistune":
		s.files.tuning = crashesSoon + e.to%3
	case "time passes":
		s.ticks += 30
		s.crashDue(true)
		s.settle()
	case "crash loop":
		s.checkCrashLoopEnds()
	}
}

// takesWrites reports whether some member that answers Quorate would give it its lock.
func (s *sim) takesWrites(cluster world.ClusterID) bool {
	return slices.ContainsFunc(s.seen.Serving(cluster), func(a world.ClientAnswer) bool {
		h := s.runs(s.clusters[cluster], a.Member)
		return h == nil || !tuned(&h.etcd.MemberConfig, refusesWrites)
	})
}
