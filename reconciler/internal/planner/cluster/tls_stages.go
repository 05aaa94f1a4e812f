package cluster

import (
	"maps"
	"net/url"
	"slices"

	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
	"github.com/quorate/quorate/schema/etcdurl"
)

// A running cluster cannot go from http to https in one restart of each member. A member without a peer certificate cannot dial an https
// peer, and clients need time to follow. So a member's spec is replaced by the stage that the member can have now, and the ordinary rollout
// does the rest:
//
//  1. The member gets its certificates, and serves clients both http and https. Its peer URL stays http.
//  2. Once every other member has a peer certificate, its peer URL becomes https.
//  3. Once EndPlain is called, it serves clients https alone.
//
// The stage follows from what was observed, so nothing has to be remembered, and a revert goes back the same way.

// Final returns the spec as the files have it, also while the member is at an earlier stage of a change of TLS.
func (s *Spec) Final() world.MemberSpec {
	if s.final != nil {
		return *s.final
	}
	return s.MemberSpec
}

// IsInterim reports whether the spec is an earlier stage than the files ask for.
func (s *Spec) IsInterim() bool { return s.final != nil }

// AwaitsPeers reports whether the spec has other peer URLs than the files, for the sake of other members.
func (s *Spec) AwaitsPeers() bool {
	return s.final != nil && !slices.Equal(s.Etcd.PeerURLs, s.final.Etcd.PeerURLs)
}

// EndPlain lets the members give up their plain client listeners. waiting is what their restarts must still wait for, or "".
func (cl *Cluster) EndPlain(waiting string) {
	cl.plainEnds, cl.PlainWait = true, waiting
	cl.stageTLS()
}

// stageTLS must run again whenever a member has changed.
func (cl *Cluster) stageTLS() {
	for _, s := range cl.Specs {
		if s.final != nil {
			s.MemberSpec, s.final, s.digest = *s.final, nil, ""
			cl.ForgetDrift()
		}
	}
	// A founding and a recovery start their members as the files say.
	if cl.Identity == nil || cl.Options.Recovering || !cl.Quorum && cl.Operation.Is(world.Bootstrapping) {
		return
	}
	for _, s := range cl.Specs {
		if !s.Wanted || s.HostSpec.Runner == schema.RunnerExternal || s.Member == nil && s.JoinsExternally() {
			continue
		}
		cl.stagePeers(s)
		if !cl.plainEnds {
			cl.stageClients(s)
		}
	}
}

// interim returns the spec's own copy of its etcd, to be changed.
func (s *Spec) interim() *schema.Etcd {
	if s.final == nil {
		s.final, s.Etcd, s.digest = new(s.MemberSpec), new(*s.Etcd), ""
	}
	return s.Etcd
}

func (cl *Cluster) stagePeers(s *Spec) {
	x := s.Member
	if !slices.ContainsFunc(s.Etcd.PeerURLs, world.IsSecure) {
		cl.keepPeerCertificate(s)
		return
	}
	if x != nil && slices.ContainsFunc(x.PeerURLs, world.IsSecure) {
		return
	}
	ready := !slices.ContainsFunc(cl.Members, func(o *Member) bool { return o != x && !o.DialsSecurely() })
	switch {
	// A member that does not serve first comes back at the URL by which the others know it.
	case ready && (x == nil || x.Serving):
	case x == nil:
		e := s.interim()
		e.PeerURLs, e.ListenPeerURLs = world.AsPlain(e.PeerURLs), world.AsPlain(e.ListenPeerURLs)
	default:
		e := s.interim()
		e.PeerURLs, e.ListenPeerURLs = x.PeerURLs, world.AsPlain(e.ListenPeerURLs)
		if current, known := cl.ranWith(x); known {
			e.ListenPeerURLs = current.ListenPeerURLs
		}
	}
}

// keepPeerCertificate is for files that take peer TLS away. The member needs its certificate for as long as it has an https peer to dial.
func (cl *Cluster) keepPeerCertificate(s *Spec) {
	x := s.Member
	if x == nil || !slices.ContainsFunc(cl.Members, func(o *Member) bool { return o != x && slices.ContainsFunc(o.PeerURLs, world.IsSecure) }) ||
		s.HostSpec.TLS.Peer.CertFile != "" || schema.MakesPeerCertificate(s.Etcd.Settings) {
		return
	}
	switch current, _ := cl.ranWith(x); {
	case current.TLS.Peer.CertFile != "":
		s.interim()
		s.HostSpec.TLS.Peer = current.TLS.Peer
	case schema.MakesPeerCertificate(current.Settings):
		e, settings := s.interim(), map[string]string{}
		maps.Copy(settings, e.Settings)
		e.Settings, settings["peer-auto-tls"] = settings, "true"
	}
}

func (cl *Cluster) ranWith(x *Member) (config world.MemberConfig, known bool) {
	if x == nil || x.DataDir == nil || x.Spec == nil || !x.Started() && !x.DataDir.ConfiguredFor(x) {
		return config, false
	}
	return cl.Current(x)
}

// DialsSecurely reports whether the member's etcd has what it takes to connect to an https peer.
func (x *Member) DialsSecurely() bool {
	switch p := x.DataDir; {
	case p != nil && p.ConfiguredFor(x):
		return p.Host.Config.TLS.Peer.CertFile != "" || schema.MakesPeerCertificate(p.Host.Config.Settings)
	case slices.ContainsFunc(x.PeerURLs, world.IsSecure):
		return true
	case p != nil && p.Host.Setup != nil:
		return p.Host.Setup.Flags["peer-cert-file"] != "" || schema.MakesPeerCertificate(p.Host.Setup.Flags)
	}
	return false
}

// ServesAt returns the client URLs that the member has been started with. The member list follows only a moment later.
func (x *Member) ServesAt() []string {
	if p := x.DataDir; p != nil && p.ConfiguredFor(x) {
		return p.Host.Config.ClientURLs
	}
	return x.ClientURLs
}

// GivesUpPlain reports whether the member serves clients plain http, and Quorate is to make it serve https alone.
func (x *Member) GivesUpPlain() bool {
	return x.Fate == Kept && x.Spec.HostSpec.Runner != schema.RunnerExternal && x.Spec.Final().GivesUpPlain(x.ServesAt())
}

func (cl *Cluster) stageClients(s *Spec) {
	if !slices.ContainsFunc(s.Etcd.ClientURLs, world.IsSecure) {
		return
	}
	final, x := world.MemberConfig{ClientURLs: s.Etcd.ClientURLs, AdvertisedClientURLs: s.Etcd.AdvertisedClientURLs}, s.Member
	var advertised, listening []string
	switch isNew := x == nil || len(x.ServesAt()) == 0; {
	case isNew && slices.ContainsFunc(cl.Members, (*Member).GivesUpPlain):
		// The member may take the place of another, whose clients have not moved yet.
		advertised, listening = world.AsPlain(final.Advertised()), world.AsPlain(s.Etcd.ListenClientURLs)
	case isNew || !x.GivesUpPlain():
		return
	default:
		advertised, listening = x.ClientURLs, x.ClientURLs
		if current, known := cl.ranWith(x); known {
			advertised, listening = current.Advertised(), current.ListenClientURLs
		}
	}
	e := s.interim()
	both := etcdurl.Canonical(slices.Concat(final.Advertised(), world.Filter(advertised, world.IsPlain)))
	if e.ClientURLs, e.AdvertisedClientURLs = etcdurl.Reachable(both, e.Home(s.Address)), both; slices.Equal(e.ClientURLs, both) {
		e.AdvertisedClientURLs = nil
	}
	e.ListenClientURLs = sharedListeners(e.ListenClientURLs, world.Filter(listening, world.IsPlain), final.ClientURLs)
}

// sharedListeners joins the listeners. etcd serves http and https on one socket if both URLs spell its address alike, and otherwise fails
// to bind the second. No plain listener is widened for that.
func sharedListeners(final, plain, advertised []string) []string {
	all := slices.Clone(plain)
	for _, text := range final {
		u, err := url.Parse(text)
		if err != nil || !world.IsSecure(text) {
			all = append(all, text)
			continue
		}
		var hosts []string
		for _, other := range plain {
			if o, err := url.Parse(other); err == nil && o.Port() == u.Port() && collide(u.Hostname(), o.Hostname()) {
				hosts = append(hosts, o.Hostname())
			}
		}
		switch {
		case len(hosts) == 0:
			hosts = []string{u.Hostname()}
		case etcdurl.IsWildcard(u.Hostname()) && !slices.ContainsFunc(hosts, etcdurl.IsWildcard):
			hosts = append(hosts, world.SecureHosts(advertised)...)
		}
		for _, host := range hosts {
			all = append(all, etcdurl.AtHost(u, host))
		}
	}
	return etcdurl.Canonical(all)
}

func collide(a, b string) bool {
	isLocalhost := func(host string) bool { return host == "localhost" || host == "127.0.0.1" }
	return a == b || etcdurl.IsWildcard(a) || etcdurl.IsWildcard(b) || isLocalhost(a) && isLocalhost(b)
}
