package planner_test

import (
	"cmp"
	"slices"

	"github.com/quorate/quorate/reconciler/internal/world"
)

// cluster is what raft has agreed on.
type cluster struct {
	id      world.ClusterID
	members []world.Member
	leader  world.MemberID
	index   uint64
	mirror  *world.Memory
	// logged is the most log that each member has ever had.
	logged map[world.MemberID]uint64
	// rewound is how many revisions were lost to restores that kept the cluster's ID.
	rewound uint64
	store
}

// machine is one data dir, with what is kept beside it and the etcd that uses it.
type machine struct {
	dir string
	// disk is what the path leads to. covered is the volume while that is unmounted, and else what lies below it.
	disk, covered world.Disk
	away          bool
	marker        *world.HostMarker
	config        *world.MemberConfig
	etcd          *process
	lastWords     string
	quarantined   []string
}

type process struct {
	world.MemberConfig
	frozen bool
	// ready is true once it has found a quorum. Until then its client port answers nothing.
	ready bool
	// members and applied are as far as it has followed the cluster.
	members []world.Member
	applied uint64
}

const volume = "/data"

func newMachine(dir string) *machine {
	return &machine{
		dir:     dir,
		disk:    world.Disk{State: world.DiskEmpty, Mount: volume},
		covered: world.Disk{State: world.DiskEmpty, Mount: "/"},
	}
}

func (h *machine) erase() { h.disk = world.Disk{State: world.DiskEmpty, Mount: h.disk.Mount} }

func (h *machine) write(c world.ClusterID, x world.MemberID, index uint64) {
	h.disk = world.Disk{State: world.DiskIntact, Cluster: c, Member: x, LastIndex: index, Mount: h.disk.Mount}
}

func (h *machine) awake() bool {
	return h.etcd != nil && !h.etcd.frozen && !tuned(&h.etcd.MemberConfig, hangs)
}

func (s *sim) machine(dir string) *machine {
	i, found := slices.BinarySearchFunc(s.machines, dir, func(h *machine, dir string) int { return cmp.Compare(h.dir, dir) })
	if !found {
		s.machines = slices.Insert(s.machines, i, newMachine(dir))
	}
	return s.machines[i]
}

// runs returns the machine on which the member is awake, or nil.
func (s *sim) runs(c *cluster, id world.MemberID) *machine {
	for _, h := range s.machines {
		if h.awake() && h.etcd.Cluster == c.id && h.etcd.Member == id {
			return h
		}
	}
	return nil
}

// keeps returns the machine that has the member's whole log, if only on a volume that is not mounted, or nil.
func (s *sim) keeps(c *cluster, id world.MemberID) *machine {
	for _, h := range s.machines {
		if c.whole(&h.disk, id) || h.covered.Mount == volume && c.whole(&h.covered, id) {
			return h
		}
	}
	return nil
}

func (c *cluster) whole(disk *world.Disk, id world.MemberID) bool {
	return disk.State == world.DiskIntact && disk.Cluster == c.id && disk.Member == id && disk.LastIndex >= c.logged[id]
}

func (c *cluster) revision() int64 { return int64(c.index - c.rewound) }

func (c *cluster) member(id world.MemberID) *world.Member {
	for i := range c.members {
		if c.members[i].ID == id {
			return &c.members[i]
		}
	}
	return nil
}

func (c *cluster) voters() int {
	n := 0
	for _, x := range c.members {
		if !x.Learner {
			n++
		}
	}
	return n
}

// quorate counts a voter that listens at other URLs than its peers know, as it still dials one that does not.
func (s *sim) quorate(c *cluster) bool {
	up, reachable := 0, c.voters() == 1
	for _, h := range s.machines {
		if !h.awake() || h.etcd.Cluster != c.id {
			continue
		}
		if x := c.member(h.etcd.Member); x != nil && !x.Learner {
			up++
			reachable = reachable || slices.Equal(x.PeerURLs, h.etcd.PeerURLs)
		}
	}
	return reachable && up > c.voters()/2
}

// settle lets every cluster that has a quorum commit an entry, which its running members follow.
func (s *sim) settle() {
	for _, c := range s.clusters {
		if !s.quorate(c) {
			continue
		}
		c.index++
		followers := make([]*machine, 0, 8)
		for _, h := range s.machines {
			if !h.awake() || h.etcd.Cluster != c.id {
				continue
			}
			x := c.member(h.etcd.Member)
			if x == nil {
				h.etcd, h.lastWords = nil, "the member has been permanently removed from the cluster"
				continue
			}
			x.Name, x.ClientURLs = h.etcd.Name, h.etcd.ClientURLs
			followers = append(followers, h)
		}
		votes := func(h *machine) bool { return !c.member(h.etcd.Member).Learner }
		if !slices.ContainsFunc(followers, func(h *machine) bool { return h.etcd.Member == c.leader }) {
			c.leader = followers[slices.IndexFunc(followers, votes)].etcd.Member
		}
		members := slices.Clone(c.members)
		for _, h := range followers {
			h.etcd.ready, h.etcd.members, h.etcd.applied = true, members, c.index
			c.logged[h.etcd.Member] = c.index
			if h.disk.Member == h.etcd.Member {
				h.disk.LastIndex = c.index
			}
		}
	}
}

// launch starts etcd, which may exit at once.
func (s *sim) launch(h *machine, launch *world.Launch) {
	config := launch.Config.StartedAt(s.now())
	h.config, h.lastWords = &config, ""
	if s.surprised = s.surprised || tuned(&config, exits) || tuned(&config, hangs); tuned(&config, exits) {
		h.lastWords = "it cannot run so"
		return
	}
	for _, other := range s.machines {
		if other.etcd != nil && world.Overlap(other.etcd.PeerURLs, config.PeerURLs) {
			h.lastWords = "address already in use"
			// An etcd that no observation showed cannot be planned around.
			if seen, ok := s.seen.Hosts[siteAt(other.dir).Key()]; !ok || seen.Unreachable != "" {
				s.surprised = true
			}
			return
		}
	}
	c := s.clusters[config.Cluster]
	if c == nil {
		founders := slices.Clone(s.memory.Operation.Founders)
		c = &cluster{id: config.Cluster, members: founders, index: uint64(len(founders)), logged: map[world.MemberID]uint64{}}
		s.clusters[c.id] = c
	}
	switch x := c.member(config.Member); {
	case h.disk.State == world.DiskIntact && h.disk.LastIndex < c.logged[config.Member] && s.quorate(c):
		h.lastWords, s.surprised = "tocommit(38) is out of range [lastIndex(1)]", true
		return
	case h.disk.State == world.DiskIntact:
	case x == nil || launch.Token == "" && len(launch.Peers) != len(c.members):
		h.lastWords = "error validating peerURLs"
		return
	default:
		h.write(c.id, x.ID, 2)
		c.logged[x.ID], s.forgotten[x.ID] = 2, s.memory.Cluster == nil
	}
	h.etcd = &process{MemberConfig: config, members: slices.Clone(c.members)}
}

// reconfigure makes a membership change, or returns etcd's refusal.
func (s *sim) reconfigure(step world.Step) (refusal string) {
	c := s.clusters[step.Cluster]
	if c == nil || !s.quorate(c) {
		return "no leader"
	}
	x := c.member(step.Member)
	switch {
	case slices.ContainsFunc(c.members, func(o world.Member) bool { return o.ID != step.Member && world.Overlap(o.PeerURLs, step.PeerURLs) }):
		return "Peer URLs already exists"
	case step.Action == world.MemberAdd && c.voters() < len(c.members):
		return "too many learner members in cluster"
	case step.Action == world.MemberAdd && c.voters() > 1 && len(s.seen.Serving(c.id)) < (c.voters()+1)/2+1:
		return "unhealthy cluster"
	case step.Action == world.MemberAdd:
		s.serial++
		c.members = append(c.members, world.Member{ID: world.MemberID(s.serial), PeerURLs: step.PeerURLs, Learner: true})
	case x == nil:
		return "member not found"
	case step.Action == world.MemberPromote:
		x.Learner = false
	case step.Action == world.MemberUpdate:
		x.PeerURLs = step.PeerURLs
	default:
		c.members = slices.DeleteFunc(c.members, func(o world.Member) bool { return o.ID == step.Member })
	}
	return ""
}
