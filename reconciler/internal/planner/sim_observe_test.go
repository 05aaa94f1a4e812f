package planner_test

import (
	"cmp"
	"slices"
	"time"

	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

const stateDir = "/state"

// now passes a little at each look, and by more than a join may take.
func (s *sim) now() time.Time {
	s.ticks++
	return time.Unix(2*s.ticks, 0).UTC()
}

// observe sees what the real observer would: only the URLs and sites that the files, the memory or an answer lead to.
func (s *sim) observe(cfg *schema.Config) *world.Observed {
	obs := &world.Observed{
		At: s.now(), StateDir: stateDir, Memory: s.memory,
		Hosts: map[world.SiteKey]world.Host{}, Binaries: map[world.SiteKey]world.Binary{},
	}
	s.takeCensus(cfg, obs)
	for _, a := range obs.Clients {
		if a.Serving && obs.Memory.Cluster == nil && s.clusters[a.Cluster].mirror != nil {
			obs.Memory = *s.clusters[a.Cluster].mirror
			obs.Memory.Marks = s.memory.Marks
		}
	}
	s.readStore(cfg, obs)
	seats := world.Seats(cfg, obs.Memory, stateDir)
	s.seats = seats
	for key, site := range world.Sites(seats, obs) {
		obs.Hosts[key] = s.machine(site.DataDir).inspect()
	}
	for _, seat := range seats {
		if seat.Wanted {
			obs.Binaries[seat.Site.Key()] = world.Binary{Version: seat.Etcd.Binary, Flags: "heartbeat-interval max-wals"}
		}
	}
	return obs
}

func (h *machine) inspect() world.Host {
	if h.away {
		return world.Host{Unreachable: "timed out"}
	}
	host := world.Host{Marker: h.marker, Disk: h.disk, Config: h.config, Quarantined: h.quarantined}
	if host.Process.LastWords = h.lastWords; h.etcd != nil {
		host.Process = world.Process{Running: true, Managed: true, PID: 7, Frozen: h.etcd.frozen}
	}
	return host
}

func (s *sim) takeCensus(cfg *schema.Config, obs *world.Observed) {
	queue := make([]world.Member, 0, 16)
	obs.Clients, obs.Peers = make([]world.ClientAnswer, 0, len(s.files.nodes)), make([]world.PeerAnswer, 0, len(s.files.nodes))
	for _, n := range cfg.Nodes {
		if n.Role == schema.RoleEtcd && (n.State != schema.StateAbsent || s.memory.Cluster == nil) {
			queue = append(queue, world.Member{ClientURLs: n.Etcd.ClientURLs, PeerURLs: n.Etcd.PeerURLs})
		}
	}
	queue = append(queue, s.memory.Roster...)
	var followed *world.Member
	follow := func(id world.ClusterID, members []world.Member) {
		// Members that have followed their cluster equally far share one list.
		if len(members) > 0 && &members[0] != followed && (s.memory.Cluster == nil || s.memory.Cluster.ID == id) {
			queue, followed = append(queue, members...), &members[0]
		}
	}
	asked := make([]string, 0, 16)
	for ; len(queue) > 0; queue = queue[1:] {
		for _, url := range queue[0].ClientURLs {
			if !slices.Contains(asked, url) {
				a := s.askClient(url)
				asked, obs.Clients = append(asked, url), append(obs.Clients, a)
				follow(a.Cluster, a.Members)
			}
		}
		for _, url := range queue[0].PeerURLs {
			if !slices.Contains(asked, url) {
				a := world.PeerAnswer{URL: url, Silent: "no answer"}
				if p := s.listener(url); p != nil {
					a = world.PeerAnswer{URL: url, Cluster: p.Cluster, Members: p.members}
				}
				asked, obs.Peers = append(asked, url), append(obs.Peers, a)
				follow(a.Cluster, a.Members)
			}
		}
	}
	slices.SortFunc(obs.Clients, func(a, b world.ClientAnswer) int { return cmp.Compare(a.URL, b.URL) })
	slices.SortFunc(obs.Peers, func(a, b world.PeerAnswer) int { return cmp.Compare(a.URL, b.URL) })
}

func (s *sim) listener(url string) *process {
	for _, h := range s.machines {
		if h.awake() && (slices.Contains(h.etcd.PeerURLs, url) || slices.Contains(h.etcd.ClientURLs, url)) {
			return h.etcd
		}
	}
	return nil
}

func (s *sim) askClient(url string) world.ClientAnswer {
	p := s.listener(url)
	if p == nil || !p.ready {
		return world.ClientAnswer{URL: url, Silent: "no answer"}
	}
	c := s.clusters[p.Cluster]
	a := world.ClientAnswer{URL: url, Member: p.Member, Cluster: p.Cluster, Version: p.Binary, Applied: p.applied, Leader: c.leader}
	switch {
	case slices.ContainsFunc(p.members, func(x world.Member) bool { return x.ID == p.Member && x.Learner }):
		a.NotServing = "it is a learner"
	case !s.quorate(c):
		a.Members, a.NotServing = p.members, "it has no leader"
	default:
		a.Members, a.Serving, a.Revision = p.members, true, c.revision()
		if c.mirror != nil {
			a.Marker = c.mirror.Cluster
		}
	}
	return a
}
