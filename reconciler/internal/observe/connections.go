package observe

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/url"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/quorate/quorate/reconciler/internal/host"
	"github.com/quorate/quorate/reconciler/internal/timing"
	"github.com/quorate/quorate/reconciler/internal/world"
)

const (
	// lastsFor is how long a connection must stay open to count. A health probe or a single request ends sooner.
	lastsFor = 500 * time.Millisecond
	// connectionsLast is how long a reading is used while the voters and the declared clients stay as they are. An apply observes ten times a second.
	connectionsLast = 5 * time.Second
	// idleConnectionsLast is the same for a watcher whose files drop no endpoint. It reads the connections only for plans that others make from its observation.
	idleConnectionsLast = time.Minute
	kubeletFolder       = "/etc/kubernetes/manifests"
)

// clientReads is what the observations of one run share about clients.
type clientReads struct {
	folders *slowCalls[world.ClientFolder]
	idle    cachedAnswer[bool, *world.Connections]
	// last was read at the time readAt, while the cluster was as situation describes it.
	last      *world.Connections
	readAt    time.Time
	situation string
}

// connectionSearch has all that a reading needs, so that it can outlast its observation.
type connectionSearch struct {
	queries []host.SocketQuery
	// etcds are the members that run on each query's host, by process ID.
	etcds  map[world.SSH]map[int]world.MemberID
	unread map[world.MemberID]string
	// nodes names the hosts.
	nodes    map[world.SSH]string
	watchers int
	// podsAt is the member that is asked for the kube-apiservers' pods. skipped are the nodes whose pods are left out, because they are absent or their hosts are read.
	podsAt  string
	skipped []string
}

// readConnections finds out who uses the members. That costs a script on each host, so most observations go without it.
func (o Observer) readConnections(ctx context.Context, obs *Observation) *world.Connections {
	serving, reads := obs.Serving(obs.Cluster), &o.Background.clients
	if len(serving) == 0 || obs.Mirror == nil {
		return nil
	}
	memberSpecs := world.MemberSpecs(o.Config, obs.Memory, o.StateDir)
	needed := o.AllConnections || world.DropsEndpoint(memberSpecs, serving[0].Members) ||
		world.MayCutClientsOff(memberSpecs, serving[0].Members, obs.Certificates, obs.Memory.Clients.OwnsTrust || o.Config.Client.HasTrust)
	if !needed && o.Recent == nil {
		return nil
	}
	search := o.searchFor(obs, memberSpecs)
	if !needed {
		return reads.idle.get(ctx, o.Background.life, nil, idleConnectionsLast, func(ctx context.Context) *world.Connections { return o.findClients(ctx, search) })
	}
	situation := fmt.Sprint(search.etcds, search.unread)
	for _, key := range slices.Sorted(maps.Keys(obs.ClientFolders)) {
		situation += fmt.Sprint(obs.ClientFolders[key].Digest, obs.ClientFolders[key].ReloadOwed)
	}
	if reads.situation != situation || time.Since(reads.readAt) > connectionsLast {
		reads.last, reads.readAt, reads.situation = o.findClients(ctx, search), time.Now(), situation
	}
	return reads.last
}

// searchFor lists the hosts to read: those of the voters, and the other hosts that Quorate reaches, where a client's process can be named.
func (o Observer) searchFor(obs *Observation, memberSpecs []world.MemberSpec) connectionSearch {
	s := connectionSearch{
		etcds: map[world.SSH]map[int]world.MemberID{}, unread: map[world.MemberID]string{}, nodes: map[world.SSH]string{{}: "the management host"},
		watchers: len(obs.Mirror.Watchers), podsAt: obs.Endpoints()[0],
	}
	var urls []string
	podFolders := []string{kubeletFolder}
	hostSpecs := world.HostSpecs(memberSpecs, &obs.Observed)
	for _, m := range world.Filter(obs.Serving(obs.Cluster)[0].Members, func(m world.Member) bool { return !m.Learner }) {
		urls = append(urls, m.ClientURLs...)
		s.unread[m.ID] = "Quorate cannot see the member's etcd process"
		for key, at := range hostSpecs {
			found := obs.Hosts[key]
			if found.Disk.Member != m.ID || found.Disk.Cluster != obs.Cluster || found.Process.PID == 0 {
				continue
			}
			delete(s.unread, m.ID)
			if s.etcds[at.SSH] == nil {
				s.etcds[at.SSH] = map[int]world.MemberID{}
			}
			s.etcds[at.SSH][found.Process.PID], s.skipped = m.ID, append(s.skipped, m.Name)
			s.nodes[at.SSH] = cmp.Or(s.nodes[at.SSH], at.SSH.Host)
			urls = append(urls, found.ListenClientURLs()...)
			if at.Manifest != "" && !slices.Contains(podFolders, path.Dir(at.Manifest)) {
				podFolders = append(podFolders, path.Dir(at.Manifest))
			}
		}
	}
	for _, spec := range memberSpecs {
		if at := spec.HostSpec.SSH; at.Host != "" && s.nodes[at] == at.Host {
			s.nodes[at] = spec.Node
		}
	}
	for _, c := range o.Config.Clients {
		if dir := world.ClientDirOf(c); obs.ClientFolders[dir.Key()].Unreadable == "" {
			s.nodes[dir.SSH] = cmp.Or(s.nodes[dir.SSH], c.Node)
		}
	}
	s.skipped = slices.Concat(s.skipped, slices.Collect(maps.Values(s.nodes)), absentNodes(o.Config))
	for ssh := range s.nodes {
		s.queries = append(s.queries, host.SocketQuery{SSH: ssh, Ports: portsOf(urls), Etcds: slices.Sorted(maps.Keys(s.etcds[ssh])), PodFolders: podFolders})
	}
	slices.SortFunc(s.queries, func(a, b host.SocketQuery) int { return strings.Compare(fmt.Sprint(a.SSH), fmt.Sprint(b.SSH)) })
	return s
}

func portsOf(urls []string) (ports []uint16) {
	for _, text := range urls {
		if u, err := url.Parse(text); err == nil {
			if port, err := strconv.ParseUint(u.Port(), 10, 16); err == nil && !slices.Contains(ports, uint16(port)) {
				ports = append(ports, uint16(port))
			}
		}
	}
	return ports
}

// findClients looks twice, and keeps the connections that were open both times.
func (o Observer) findClients(ctx context.Context, search connectionSearch) *world.Connections {
	ctx, cancel := context.WithTimeout(ctx, hostTimeout)
	defer cancel()
	look := o.lookAtSockets(ctx, search)
	links := look.links()
	if len(links) > 0 {
		timing.Sleep(ctx, lastsFor)
		first := map[socketEnds]bool{}
		for _, l := range links {
			first[l.ends] = true
		}
		look = o.lookAtSockets(ctx, search)
		links = slices.DeleteFunc(look.links(), func(l link) bool { return !first[l.ends] })
	}
	return &world.Connections{Clients: append(look.clients(links), o.apiServerPods(ctx, search)...), Unread: look.unread}
}

func (o Observer) lookAtSockets(ctx context.Context, search connectionSearch) socketLook {
	look := socketLook{unread: maps.Clone(search.unread), watchers: search.watchers, hosts: make([]hostSockets, len(search.queries))}
	failures := make([]error, len(search.queries))
	var reading sync.WaitGroup
	for i, query := range search.queries {
		look.hosts[i] = hostSockets{node: search.nodes[query.SSH], local: query.SSH == world.SSH{}, etcds: search.etcds[query.SSH], ports: query.Ports}
		reading.Go(func() { look.hosts[i].SocketTable, failures[i] = o.Hosts.Sockets(ctx, query) })
	}
	reading.Wait()
	for i, h := range look.hosts {
		for pid, id := range h.etcds {
			if failures[i] != nil {
				look.unread[id] = failures[i].Error()
			} else if slices.Contains(h.Hidden, pid) {
				look.unread[id] = "Quorate's user may not list the sockets of the member's etcd"
			}
		}
	}
	return look
}

// YoungestEndpoint is the first of Endpoints whose member is as young as any. A watcher keeps its lasting connection there.
// Only the removal of an older member waits for clients, so a watcher holds up no removal even if NAT hides whose that connection is.
func (o *Observation) YoungestEndpoint() string {
	cohortAt := func(url string) int {
		a := o.Clients[slices.IndexFunc(o.Clients, func(a world.ClientAnswer) bool { return a.URL == url })]
		if i := slices.IndexFunc(a.Members, func(m world.Member) bool { return m.ID == a.Member }); i >= 0 {
			return world.CohortOf(o.Memory.Clients.Cohorts, a.Members[i])
		}
		return 0
	}
	return slices.MaxFunc(o.Endpoints(), func(a, b string) int { return cmp.Compare(cohortAt(a), cohortAt(b)) })
}
