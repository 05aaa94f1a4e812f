package schema

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/quorate/quorate/schema/etcdurl"
)

const (
	maxPort      = 65535
	loopbackHost = "127.0.0.1"
)

// urlSet is a member's URLs.
type urlSet struct {
	peer, client, listenPeer, listenClient, metrics []placed[endpoint]
}

// listeners is what an `etcd` struct says of URLs and ports.
type listeners struct {
	// written has nil for each list that the files leave out.
	written                           urlSet
	clientPort, peerPort, metricsPort field
	// noMetrics is true if the files ask for no listener for metrics.
	noMetrics bool
}

// metricsFields say the same thing in three ways.
var metricsFields = []string{"metricsPort", "metricsURL", "metricsURLs"}

func (d *decoder) listeners(block field) listeners {
	// A node's own port or URL overrides a top-level field that says the same in another way.
	get := func(name string, alternatives ...string) field {
		if block.at.Field(name) == nil && slices.ContainsFunc(alternatives, func(other string) bool { return block.at.Field(other) != nil }) {
			return field{}
		}
		return block.get(name)
	}
	l := listeners{
		written: urlSet{
			peer: parseEach(d, get("peerURLs", "peerPort"), parseURL), listenPeer: parseEach(d, get("listenPeerURLs", "peerPort"), parseURL),
			client: parseEach(d, get("clientURLs", "clientPort"), parseClientURL), listenClient: parseEach(d, get("listenClientURLs", "clientPort"), parseClientURL),
			metrics: parseEach(d, get("metricsURLs", metricsFields...), parseURL),
		},
		clientPort: block.get("clientPort"), peerPort: block.get("peerPort"), metricsPort: block.get("metricsPort"),
	}
	single := get("metricsURL", metricsFields...)
	if url, _ := parse(d, single, parseMetricsURL); url != (endpoint{}) {
		l.written.metrics = []placed[endpoint]{{url, single.at}}
	} else {
		l.noMetrics = single.set()
	}
	return l
}

// parseMetricsURL returns the zero endpoint for "", which asks for no listener.
func parseMetricsURL(text string) (endpoint, *flaw) {
	if text == "" {
		return endpoint{}, nil
	}
	return parseURL(text)
}

// urlsOf returns a node's URLs, with defaults for those that the files leave out.
func (p *profile) urlsOf(n *node) urlSet {
	l, u := p.listeners, p.listeners.written
	for _, list := range []*[]placed[endpoint]{&u.peer, &u.client, &u.listenPeer, &u.listenClient, &u.metrics} {
		*list = slices.Clone(*list)
		for i := range *list {
			if url := &(*list)[i].value; url.host == ownAddress {
				url.host = n.Address
			}
		}
	}
	custom := l.clientPort.set() || l.peerPort.set() || len(u.peer)+len(u.client)+len(u.listenPeer)+len(u.listenClient) > 0
	on := func(host string, port field, secure bool) []placed[endpoint] {
		return []placed[endpoint]{{endpoint{host: host, port: port.integer(), secure: secure}, cmp.Or(port.at, n.at.Field("address"), n.at)}}
	}
	secure, inPod := p.etcd.TLS != nil, p.etcd.Runner == RunnerStaticPod
	if u.peer == nil {
		u.peer = on(n.Address, l.peerPort, secure)
	}
	if u.client == nil {
		u.client = on(n.Address, l.clientPort, secure)
	}
	if u.listenPeer == nil {
		u.listenPeer = u.peer
	}
	if u.listenClient == nil {
		u.listenClient = u.client
		if inPod {
			// The API server on the same host looks for etcd on the loopback address.
			local := on(loopbackHost, l.clientPort, u.client[0].value.secure)
			if !l.clientPort.set() {
				local[0].value.port = u.client[0].value.port
			}
			if !slices.ContainsFunc(u.client, func(url placed[endpoint]) bool { return url.value.socket() == local[0].value.socket() }) {
				u.listenClient = slices.Concat(u.client, local)
			}
		}
	}
	if p.block.get("tls").get("alsoPlain").boolean() {
		u.client, u.listenClient = withPlain(u.client), withPlain(u.listenClient)
	}
	switch {
	case l.noMetrics || u.metrics != nil:
	case inPod || !etcdurl.IsLoopback(n.Address):
		u.metrics = on(loopbackHost, l.metricsPort, false)
	case l.metricsPort.set() || !custom:
		// Members that share a loopback address would all want the one default port, so they get none.
		u.metrics = on(n.Address, l.metricsPort, false)
	}
	return u
}

// withPlain adds the http twin of each https URL. etcd tells the two kinds of connection apart on one port.
func withPlain(urls []placed[endpoint]) []placed[endpoint] {
	all := slices.Clone(urls)
	for _, url := range urls {
		if url.value.secure && url.value.unix == "" {
			url.value.secure = false
			all = append(all, url)
		}
	}
	return all
}

func (u urlSet) fill(etcd *Etcd, address string) {
	etcd.PeerURLs, etcd.ListenPeerURLs = canonical(u.peer), canonical(u.listenPeer)
	etcd.ClientURLs, etcd.ListenClientURLs = canonical(u.client), canonical(u.listenClient)
	if home := etcd.Home(address); slices.ContainsFunc(etcd.ClientURLs, func(url string) bool { return etcdurl.IsLocal(url, home) }) {
		etcd.ClientURLs, etcd.AdvertisedClientURLs = etcdurl.Reachable(etcd.ClientURLs, home), etcd.ClientURLs
	}
	etcd.MetricsURL = strings.Join(canonical(u.metrics), " ")
}

// Home returns the address at which Quorate finds the member's host. That is the node's address, except in
// a lab: a member on the management host whose peers are there too is on loopback, whatever address its node has.
func (e *Etcd) Home(address string) string {
	inLab := (e.SSH == nil || etcdurl.IsLoopback(e.SSH.Host)) && !slices.ContainsFunc(e.PeerURLs, func(url string) bool { return !etcdurl.IsLoopback(etcdurl.Host(url)) })
	if inLab && !etcdurl.IsLoopback(address) {
		return loopbackHost
	}
	return address
}

// checkAdvertised checks that Quorate can reach the member, and that its peers can.
func (d *decoder) checkAdvertised(n *node, members int) {
	if len(n.Etcd.ClientURLs) == 0 {
		d.fail(n.placeOf("clientURLs"), "invalid-value", "has only unix sockets, at which Quorate cannot reach the member", "Add an http or https URL.")
	}
	if members > 1 && !slices.ContainsFunc(n.Etcd.PeerURLs, func(url string) bool { return !etcdurl.IsLocal(url, n.Etcd.Home(n.Address)) }) {
		d.fail(n.member.urls.peer[0].at, "invalid-value", fmt.Sprintf("%s leads to %s only from its own host, so the other members could not reach this member", n.Etcd.PeerURLs[0], n.Name),
			"Give peerURLs and listenPeerURLs the node's address, or leave both fields out. Quorate then moves the member to that address before another member joins.")
	}
	d.warnOfClosedPorts(n.member.urls.client, n.member.urls.listenClient)
	d.warnOfClosedPorts(n.member.urls.peer, n.member.urls.listenPeer)
}

// warnOfClosedPorts catches a listener that is meant for other machines, but is on no advertised port. That is
// only a warning, because a proxy or a NAT may lead from the advertised port to the listener.
func (d *decoder) warnOfClosedPorts(advertised, listening []placed[endpoint]) {
	isSecure := func(url placed[endpoint]) bool { return url.value.secure }
	if len(listening) > 0 && slices.ContainsFunc(advertised, isSecure) && !slices.ContainsFunc(listening, isSecure) {
		d.warn(listening[0].at, "port-not-listened", "an https URL is advertised, but etcd would listen for plain http alone",
			"Write https in the listen URLs too, unless a proxy in front of the member speaks TLS.")
	}
	for _, url := range advertised {
		isOutward := func(l placed[endpoint]) bool { return l.value.unix == "" && !etcdurl.IsLoopback(l.value.host) }
		outward := slices.IndexFunc(listening, isOutward)
		if isOutward(url) && outward >= 0 && !slices.ContainsFunc(listening, func(l placed[endpoint]) bool { return isOutward(l) && l.value.port == url.value.port }) {
			d.warn(listening[outward].at, "port-not-listened", fmt.Sprintf("port %d is advertised, but etcd would listen for other machines on port %d", url.value.port, listening[outward].value.port),
				"Listen on the advertised port, unless a proxy or a NAT forwards that port.")
		}
	}
}

func canonical(urls []placed[endpoint]) []string {
	texts := make([]string, len(urls))
	for i, url := range urls {
		texts[i] = url.value.String()
	}
	slices.Sort(texts)
	return slices.Compact(texts)
}
