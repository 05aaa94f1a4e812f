package etcd

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/url"
	"slices"
	"syscall"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
	"github.com/quorate/quorate/schema/etcdurl"
)

// A member may advertise URLs that make sense only on its own host, such as http://localhost:2379. This file is the one place that deals
// with such a URL. Everywhere else, the member is known by the address of its host, and Quorate never dials its own loopback by mistake.

// Tunnel connects to an address as a host sees it. The zero host is this machine.
type Tunnel func(ctx context.Context, host world.SSH, address string) (net.Conn, error)

// routes is what the files and the memory say of where the members are. A nil routes knows nothing.
type routes struct {
	nodes []schema.Node
	// inside has the URLs that are dialled from the member's own host.
	inside map[string]insideURL
}

type insideURL struct {
	host world.SSH
	url  string
	// ifRefused is true if the URL itself is tried first.
	ifRefused bool
}

// Locate tells the client where the members are. roster is the remembered member list.
func (c *Client) Locate(nodes []schema.Node, roster []world.Member) {
	r := &routes{inside: map[string]insideURL{}}
	for _, n := range nodes {
		if n.Role != schema.RoleEtcd {
			continue
		}
		r.nodes = append(r.nodes, n)
		home := n.Etcd.Home(n.Address)
		var host world.SSH
		if n.Etcd.SSH != nil {
			host = world.SSH(*n.Etcd.SSH)
		}
		// If the files have just been given other URLs, the member may still listen only where it did before.
		for _, x := range roster {
			for _, text := range x.ClientURLs {
				if x.AdvertisesLocally && etcdurl.Host(text) == home {
					r.inside[text] = insideURL{host, onLoopback(text), true}
				}
			}
			for _, text := range x.PeerURLs {
				if len(roster) == 1 && x.Name == n.Etcd.Name && etcdurl.IsLocal(text, home) {
					r.inside[text] = insideURL{host: host, url: text}
				}
			}
		}
		for _, text := range n.Etcd.ClientURLs {
			if loopback := world.LoopbackURL(n.Etcd, text); loopback != "" {
				r.inside[text] = insideURL{host: host, url: loopback}
			}
		}
		for _, text := range n.Etcd.PeerURLs {
			if n.State != schema.StateAbsent && etcdurl.IsLocal(text, home) {
				r.inside[text] = insideURL{host: host, url: text}
			}
		}
	}
	c.routes.Store(r)
}

// DialInside makes the client dial that URL's port on the loopback of the URL's host. It is for a caller that has no files to Locate by.
func (c *Client) DialInside(rawURL string, ssh world.SSH) {
	ssh.Host = etcdurl.Host(rawURL)
	c.routes.Store(&routes{inside: map[string]insideURL{rawURL: {host: ssh, url: onLoopback(rawURL)}}})
}

func onLoopback(rawURL string) string {
	u, err := url.Parse(rawURL)
	if err != nil {
		return ""
	}
	return u.Scheme + "://127.0.0.1:" + u.Port()
}

// Route implements pki.Route.
func (c *Client) Route(rawURL string) (serverName string, dial func(context.Context) (net.Conn, error)) {
	direct := func(ctx context.Context) (net.Conn, error) {
		dialer := net.Dialer{Timeout: c.dialTimeout}
		if c.marked {
			return dialMarked(ctx, dialer, hostPort(rawURL))
		}
		return dialer.DialContext(ctx, "tcp", hostPort(rawURL))
	}
	var inside insideURL
	if r := c.routes.Load(); r != nil && c.Tunnel != nil {
		inside = r.inside[rawURL]
	}
	tunnelled := func(ctx context.Context) (net.Conn, error) { return c.Tunnel(ctx, inside.host, hostPort(inside.url)) }
	switch {
	case inside.url == "":
		return etcdurl.Host(rawURL), direct
	case !inside.ifRefused:
		return etcdurl.Host(inside.url), tunnelled
	}
	return etcdurl.Host(rawURL), func(ctx context.Context) (net.Conn, error) {
		conn, err := direct(ctx)
		if errors.Is(err, syscall.ECONNREFUSED) {
			if conn, err := tunnelled(ctx); err == nil {
				return conn, nil
			}
		}
		return conn, err
	}
}

func hostPort(rawURL string) string {
	u, err := url.Parse(rawURL)
	if err != nil {
		return ""
	}
	return u.Host
}

// members converts the member list that the given URL has answered with.
func (r *routes) members(entries []*pb.Member, asked string) (members []world.Member) {
	for _, entry := range entries {
		x := world.Member{
			ID: world.MemberID(entry.GetID()), Name: entry.GetName(), Learner: entry.GetIsLearner(),
			PeerURLs: etcdurl.Canonical(entry.GetPeerURLs()), ClientURLs: etcdurl.Canonical(entry.GetClientURLs()),
		}
		if reachable := etcdurl.Reachable(x.ClientURLs, r.homeOf(x, asked)); len(reachable) > 0 {
			x.ClientURLs, x.AdvertisesLocally = reachable, !world.Overlap(reachable, x.ClientURLs)
		}
		members = append(members, x)
	}
	return members
}

// homeOf returns the address of the member's host.
func (r *routes) homeOf(x world.Member, asked string) string {
	if r != nil {
		if i := slices.IndexFunc(r.nodes, func(n schema.Node) bool { return world.Overlap(n.Etcd.PeerURLs, x.PeerURLs) }); i >= 0 {
			return r.nodes[i].Etcd.Home(r.nodes[i].Address)
		}
	}
	// A member whose peer URLs are local too has no peer on another host, so it is on the host that has answered.
	if i := slices.IndexFunc(x.PeerURLs, func(url string) bool { return !etcdurl.IsLocal(url, "") }); i >= 0 {
		return etcdurl.Host(x.PeerURLs[i])
	}
	return cmp.Or(etcdurl.Host(asked), "localhost")
}
