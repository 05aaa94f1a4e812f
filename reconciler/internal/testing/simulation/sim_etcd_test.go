package simulation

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
	comeback
	keys   keyring
	caFile authoritySet
	chore  chore
	// crashes counts the ends of its etcd that a setting has caused.
	crashes int
	// servedAs is the version that last followed the cluster with the data here. A rollback to an older
	// minor version does not count, since the newer one has shown that it can open that data.
	servedAs string
	// failedUnelected is the member whose last start here failed, if its cluster had never had a leader by then.
	failedUnelected world.MemberID
}

type process struct {
	world.MemberConfig
	frozen bool
	// loaded is what its CA file had at its start.
	loaded authoritySet
	// deleted are the files that only this process still has.
	deleted *world.OpenFiles
	// began is the tick of its start.
	began int64
	// misreports is how many of its peers it reports as unreached, whether or not it reaches them.
	misreports int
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
		caFile:  1,
		disk:    world.Disk{State: world.DiskEmpty, Mount: volume},
		covered: world.Disk{State: world.DiskEmpty, Mount: "/"},
	}
}

func (h *machine) erase() { h.disk = world.Disk{State: world.DiskEmpty, Mount: h.disk.Mount} }

func (h *machine) write(c world.ClusterID, x world.MemberID, index uint64) {
	h.servedAs = ""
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

// settle lets every cluster that has a quorum commit an entry, which its running members follow.
func (s *sim) settle() {
	s.crashDue(false)
	for _, c := range s.clusters {
		leader := s.leaderOf(c)
		if leader == nil {
			continue
		}
		c.index, c.leader = c.index+1, leader.etcd.Member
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
			if s.linked(c, leader, h) {
				x.Name, x.ClientURLs = h.etcd.Name, h.etcd.ClientURLs
				followers = append(followers, h)
			}
		}
		members := slices.Clone(c.members)
		for _, h := range followers {
			h.etcd.ready, h.etcd.members, h.etcd.applied = true, members, c.index
			if c.logged[h.etcd.Member] = c.index; world.Minor(h.etcd.Binary) >= world.Minor(h.servedAs) {
				h.servedAs = h.etcd.Binary
			}
			if h.disk.Member == h.etcd.Member {
				h.disk.LastIndex = c.index
			}
		}
	}
}

// launch starts etcd, which may exit at once.
func (s *sim) launch(h *machine, launch *world.Launch) {
	config := launch.Config.StartedAt(s.now())
	h.config, h.lastWords, h.failedUnelected = &config, "", 0
	if c := s.clusters[config.Cluster]; c != nil && c.leader == 0 {
		h.failedUnelected = config.Member
	}
	if s.surprised = s.surprised || tuned(&config, exits) || tuned(&config, hangs) || harmful(&config) || len(s.cuts) > 0 || !s.works(h.keys.current) || s.distrusted(); tuned(&config, exits) {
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
		// etcd's list of members has no versions.
		for i := range founders {
			founders[i].Version = ""
		}
		c = &cluster{id: config.Cluster, members: founders, index: uint64(len(founders)), logged: map[world.MemberID]uint64{}}
		s.clusters[c.id] = c
	}
	switch x := c.member(config.Member); {
	case h.disk.State == world.DiskIntact && h.disk.LastIndex < c.logged[config.Member] && s.quorate(c):
		h.lastWords, s.surprised = "tocommit(38) is out of range [lastIndex(1)]", true
		return
	case h.disk.State == world.DiskIntact && h.servedAs == versions[oldPatch] && world.Minor(config.Binary) > world.Minor(h.servedAs):
		h.lastWords = "too many learner members in cluster"
		return
	case h.disk.State == world.DiskIntact:
	case x == nil || launch.Token == "" && len(launch.Peers) != len(c.members):
		h.lastWords = "error validating peerURLs"
		return
	default:
		h.write(c.id, x.ID, 2)
		c.logged[x.ID], s.forgotten[x.ID] = 2, s.memory.Cluster == nil
	}
	h.failedUnelected = 0
	h.etcd = &process{MemberConfig: config, began: s.ticks, loaded: h.caFile, members: slices.Clone(c.members)}
	if len(s.misreports) > 0 {
		h.etcd.misreports, s.misreports = s.misreports[0], s.misreports[1:]
	}
}

// reconfigure makes a membership change, or returns etcd's refusal.
func (s *sim) reconfigure(step world.Step) (refusal string) {
	c := s.clusters[step.Cluster]
	if c == nil || !s.quorate(c) {
		return "no leader"
	}
	x := c.member(step.Member)
	switch {
	case movesLeader(step):
		return s.moveLeader(c, step)
	case slices.ContainsFunc(c.members, func(o world.Member) bool { return o.ID != step.Member && world.Overlap(o.PeerURLs, step.PeerURLs()) }):
		return "Peer URLs already exists"
	case step.Action == world.MemberAdd && c.voters() < len(c.members):
		return "too many learner members in cluster"
	case step.Action == world.MemberAdd && c.voters() > 1 && len(s.seen.Serving(c.id)) < (c.voters()+1)/2+1:
		return "unhealthy cluster"
	case step.Action == world.MemberAdd:
		s.serial++
		c.members = append(c.members, world.Member{ID: world.MemberID(s.serial), PeerURLs: step.PeerURLs(), Learner: true})
	case x == nil:
		return "member not found"
	case step.Action == world.MemberPromote:
		// A learner does not say which peers it reaches.
		x.Learner, s.surprised = false, s.surprised || len(s.cuts) > 0
	case step.Action == world.MemberUpdate:
		// No peer has dialled the new URL yet, so none has been able to report that it is cut off.
		x.PeerURLs = step.PeerURLs()
		s.surprised = s.surprised || slices.ContainsFunc(s.cuts, func(broken cut) bool { return broken.to == x.PeerURLs[0] })
	default:
		c.members = slices.DeleteFunc(c.members, func(o world.Member) bool { return o.ID == step.Member })
	}
	return ""
}
