package schema

import (
	"cmp"
	"slices"

	"github.com/quorate/quorate/schema/internal/eval"
)

const (
	defaultClientPort  = 2379
	defaultPeerPort    = 2380
	defaultMetricsPort = 2381
	maxPort            = 65535
	loopbackHost       = "127.0.0.1"
)

// urlSet is a member's URLs. As written, a list that the files leave out is nil.
type urlSet struct {
	peer, client, listenPeer, listenClient []placed[endpoint]
	// metrics has at most one.
	metrics []placed[endpoint]
}

// portBlock is what the default URLs are made from, as it was written.
type portBlock struct {
	client, peer, metrics placed[int]
	// metricsURL is zero for "", which asks for no listener.
	metricsURL placed[endpoint]
}

func (d *decoder) ports(etcd *eval.Value) portBlock {
	block := portBlock{
		client:     d.number(etcd.Field("clientPort"), maxPort),
		peer:       d.number(etcd.Field("peerPort"), maxPort),
		metrics:    d.number(etcd.Field("metricsPort"), maxPort),
		metricsURL: read(d, etcd.Field("metricsURL"), parseMetricsURL),
	}
	if block.metrics.at != nil && block.metricsURL.at != nil {
		d.fail(block.metricsURL.at, "invalid-value", "cannot be set beside metricsPort", "Keep one of the two.")
	}
	return block
}

func (b portBlock) over(shared portBlock) portBlock {
	b.client, b.peer = b.client.or(shared.client), b.peer.or(shared.peer)
	// These two say the same thing, so either overrides both.
	if b.metrics.at == nil && b.metricsURL.at == nil {
		b.metrics, b.metricsURL = shared.metrics, shared.metricsURL
	}
	return b
}

func parseMetricsURL(text string) (endpoint, *flaw) {
	if text == "" {
		return endpoint{}, nil
	}
	return parseListenURL(text)
}

func (d *decoder) urls(etcd *eval.Value) urlSet {
	list := func(name string, parser func(string) (endpoint, *flaw)) []placed[endpoint] {
		v := etcd.Field(name)
		if v != nil && v.Kind == eval.List && len(v.Children) == 0 {
			d.fail(v, "invalid-value", "must hold at least one URL", "Add one, or leave the field out for the default.")
		}
		return readList(d, v, parser)
	}
	return urlSet{
		peer: list("peerURLs", parseAdvertisedURL), client: list("clientURLs", parseAdvertisedURL),
		listenPeer: list("listenPeerURLs", parseListenURL), listenClient: list("listenClientURLs", parseListenURL),
	}
}

// withDefaults fills in the URLs that a node leaves out.
func (u urlSet) withDefaults(n *node, p *profile) urlSet {
	address, ports := cmp.Or(n.at.Field("address"), n.at), p.ports
	custom := ports.client.at != nil || ports.peer.at != nil || len(u.peer)+len(u.client)+len(u.listenPeer)+len(u.listenClient) > 0
	on := func(host string, port placed[int], fallback int, secure bool) []placed[endpoint] {
		port = port.or(placed[int]{fallback, address})
		return []placed[endpoint]{{endpoint{host, port.value, secure}, port.at}}
	}
	secure, inPod := p.etcd.TLS != nil, p.etcd.Runner == RunnerStaticPod
	if u.peer == nil {
		u.peer = on(n.Address, ports.peer, defaultPeerPort, secure)
	}
	if u.client == nil {
		u.client = on(n.Address, ports.client, defaultClientPort, secure)
	}
	if u.listenPeer == nil {
		u.listenPeer = u.peer
	}
	if u.listenClient == nil {
		u.listenClient = u.client
		if inPod {
			// The API server on the same host looks for etcd here.
			first := u.client[0].value
			local := on(loopbackHost, ports.client, first.port, first.secure)
			if !slices.ContainsFunc(u.client, func(url placed[endpoint]) bool { return url.value.socket() == local[0].value.socket() }) {
				u.listenClient = slices.Concat(u.client, local)
			}
		}
	}
	switch {
	case ports.metricsURL.at != nil:
		if ports.metricsURL.value != (endpoint{}) {
			u.metrics = []placed[endpoint]{ports.metricsURL}
		}
	case inPod || !isLoopback(n.Address):
		u.metrics = on(loopbackHost, ports.metrics, defaultMetricsPort, false)
	case ports.metrics.at != nil || !custom:
		// Members that share a loopback address would all want the one default port, so they get none.
		u.metrics = on(n.Address, ports.metrics, defaultMetricsPort, false)
	}
	return u
}

func (u urlSet) fill(etcd *Etcd) {
	etcd.PeerURLs, etcd.ListenPeerURLs = canonical(u.peer), canonical(u.listenPeer)
	etcd.ClientURLs, etcd.ListenClientURLs = canonical(u.client), canonical(u.listenClient)
	for _, url := range u.metrics {
		etcd.MetricsURL = url.value.String()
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
