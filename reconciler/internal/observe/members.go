package observe

import (
	"context"
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/quorate/quorate/reconciler/internal/etcd"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

const (
	// probeTimeout covers an election at etcd's default timing.
	probeTimeout = 2500 * time.Millisecond
	// rechecks is how often members that disagree are asked again. A change that lands between two answers looks like a split.
	rechecks = 2
)

// memberPoll asks every URL at which a member may listen, in parallel and once each. The members that an answer lists are asked too.
type memberPoll struct {
	client    *etcd.Client
	recentFor func(urls ...string) *Recent
	links     *SoundLinks
	// plain are the client URLs that may be used without TLS: those that the files have, or had before an edit that is still to be applied.
	plain []string
	// unasked are the URLs that are known to be silent.
	unasked []string
	// follows reports whether the members that this cluster lists should be asked too.
	follows func(world.ClusterID) bool

	asking  sync.WaitGroup
	mu      sync.Mutex
	clients map[string]world.ClientAnswer
	peers   map[string]world.PeerAnswer
	// spare are the http URLs that a member also has as https. They are asked only if https is refused, so that no login crosses the network in plain text.
	spare []string
}

func (o Observer) askMembers(ctx context.Context, local world.Memory) ([]world.ClientAnswer, []world.PeerAnswer) {
	cfg := o.Config
	c := &memberPoll{
		client: o.Etcd.Impatient(), recentFor: o.recentFor, links: o.Links,
		clients: map[string]world.ClientAnswer{}, peers: map[string]world.PeerAnswer{},
		follows: func(id world.ClusterID) bool { return local.Cluster == nil || local.Cluster.ID == id },
	}
	c.unasked = o.Away.silentURLs()
	for _, n := range cfg.Nodes {
		if n.Role == schema.RoleEtcd {
			c.plain = append(c.plain, n.Etcd.ClientURLs...)
		}
	}
	for _, record := range local.DataDirs {
		c.plain = append(c.plain, record.ClientURLs...)
	}
	for _, n := range cfg.Nodes {
		// A retired node's address may be someone else's by now. If it still has a member, that is asked through the remembered member list.
		if n.Role == schema.RoleEtcd && (n.State != schema.StateAbsent || local.Cluster == nil) {
			c.ask(ctx, world.Member{ClientURLs: n.Etcd.ClientURLs, PeerURLs: n.Etcd.PeerURLs})
		}
	}
	c.ask(ctx, local.Roster...)
	c.asking.Wait()

	c.askAgain(ctx, world.Filter(c.spare, func(url string) bool {
		_, asked := c.clients[url]
		secure := c.clients[secureTwin(url)]
		return !asked && (secure.Refusal != nil || secure.Silent == etcd.Closed)
	}), nil)
	for range rechecks {
		c.askAgain(ctx, c.disputed(), nil)
	}
	c.askAgain(ctx, nil, c.askedTooEarly())
	return byURL(c.clients), byURL(c.peers)
}

// endedMeanwhile reports whether a member has answered, and has then ended before its host was read.
// Such an observation would say that the member runs from another folder than its data dir.
func (o Observer) endedMeanwhile(ctx context.Context, obs *world.Observed) bool {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	for _, h := range obs.Hosts {
		at := slices.IndexFunc(obs.Clients, func(a world.ClientAnswer) bool { return a.Member == h.Disk.Member && a.Cluster == h.Disk.Cluster })
		if h.Disk.Member == 0 || at < 0 || h.Process.Running || h.Process.Unknown != "" {
			continue
		}
		if askClient(ctx, o.Etcd, obs.Clients[at].URL).Silent != "" && ctx.Err() == nil {
			return true
		}
	}
	return false
}

func (c *memberPoll) askAgain(ctx context.Context, clientURLs, peerURLs []string) {
	for _, url := range clientURLs {
		delete(c.clients, url)
	}
	for _, url := range peerURLs {
		delete(c.peers, url)
	}
	for _, url := range clientURLs {
		c.ask(ctx, world.Member{ClientURLs: []string{url}})
	}
	c.ask(ctx, world.Member{PeerURLs: peerURLs})
	c.asking.Wait()
}

func (c *memberPoll) ask(ctx context.Context, members ...world.Member) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, x := range members {
		clientURLs := world.Filter(x.ClientURLs, func(url string) bool {
			isSpare := c.client.Certificates != nil && world.IsPlain(url) && slices.Contains(x.ClientURLs, secureTwin(url))
			if isSpare {
				c.spare = append(c.spare, url)
			}
			return !isSpare
		})
		askNew(ctx, c, c.clients, clientURLs, func(url string) (world.ClientAnswer, world.ClusterID, []world.Member) {
			a := c.recentFor(url).askClient(ctx, url, func(ctx context.Context) world.ClientAnswer {
				ctx, cancel := context.WithTimeout(ctx, probeTimeout)
				defer cancel()
				if c.client.Certificates != nil && strings.HasPrefix(url, "http://") && !slices.Contains(c.plain, url) {
					return refusePlain(ctx, url)
				}
				a := askClient(ctx, c.client, url)
				if !a.Serving {
					return a
				}
				var version string
				var asking sync.WaitGroup
				if a.Leader == a.Member {
					asking.Go(func() { version = c.client.ClusterVersion(ctx, url) })
				}
				a.Links = c.links.ask(ctx, c.client, a)
				asking.Wait()
				a.ClusterVersion = version
				return a
			})
			return a, a.Cluster, a.Members
		})
		askNew(ctx, c, c.peers, x.PeerURLs, func(url string) (world.PeerAnswer, world.ClusterID, []world.Member) {
			a := c.recentFor(url).askPeer(ctx, url, func(ctx context.Context) world.PeerAnswer {
				ctx, cancel := context.WithTimeout(ctx, probeTimeout)
				defer cancel()
				return askPeer(ctx, c.client, url)
			})
			return a, a.Cluster, a.Members
		})
	}
}

func secureTwin(url string) string { return strings.Replace(url, "http:", "https:", 1) }

type answer interface {
	world.ClientAnswer | world.PeerAnswer
}

// askNew asks the URLs that were not asked yet. The caller holds c.mu.
func askNew[A answer](ctx context.Context, c *memberPoll, answers map[string]A, urls []string,
	ask func(url string) (A, world.ClusterID, []world.Member),
) {
	for _, url := range urls {
		if _, asked := answers[url]; asked || slices.Contains(c.unasked, url) {
			continue
		}
		var pending A
		answers[url] = pending
		c.asking.Go(func() {
			a, cluster, members := ask(url)
			c.mu.Lock()
			answers[url] = a
			c.mu.Unlock()
			if c.follows(cluster) {
				c.ask(ctx, members...)
			}
		})
	}
}

// disputed returns the URLs of the serving members that disagree with another member of their cluster, even if only about a name.
// One of the two may simply have answered before a change.
func (c *memberPoll) disputed() []string {
	var urls []string
	for url, a := range c.clients {
		for _, b := range c.clients {
			if a.Serving && b.Serving && a.Cluster == b.Cluster && (!a.Agrees(b) || !reflect.DeepEqual(a.Members, b.Members)) {
				urls = append(urls, url)
				break
			}
		}
	}
	return urls
}

// askedTooEarly returns the peer URLs that were closed although their member answered a client: it may have started in between.
func (c *memberPoll) askedTooEarly() []string {
	var urls []string
	for _, a := range c.clients {
		for _, x := range a.Members {
			if x.ID == a.Member {
				urls = append(urls, slices.DeleteFunc(slices.Clone(x.PeerURLs), func(url string) bool { return c.peers[url].Silent != etcd.Closed })...)
			}
		}
	}
	return urls
}

func byURL[A answer](answers map[string]A) []A {
	list := make([]A, 0, len(answers))
	for _, url := range slices.Sorted(maps.Keys(answers)) {
		list = append(list, answers[url])
	}
	return list
}
