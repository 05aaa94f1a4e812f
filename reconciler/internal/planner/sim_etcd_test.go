package planner_test

import (
	"cmp"
	"maps"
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
	return h.etcd != nil && !h.etcd.frozen && !tuned(h.etcd.MemberConfig, hangs)
}

func (s *sim) machine(dir string) *machine {
	if s.machines[dir] == nil {
		s.machines[dir] = newMachine(dir)
	}
	return s.machines[dir]
}

func (s *sim) allMachines() []*machine {
	return slices.SortedFunc(maps.Values(s.machines), func(a, b *machine) int { return cmp.Compare(a.dir, b.dir) })
}

func (c *cluster) member(id world.MemberID) *world.Member {
	if i := slices.IndexFunc(c.members, func(x world.Member) bool { return x.ID == id }); i >= 0 {
		return &c.members[i]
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
		var followers []*machine
		for _, h := range s.allMachines() {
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
	if s.surprised = s.surprised || tuned(config, exits) || tuned(config, hangs); tuned(config, exits) {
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
		c.logged[x.ID] = 2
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
