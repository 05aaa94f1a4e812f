package certs

import (
	"net/netip"
	"net/url"
	"slices"

	"github.com/quorate/quorate/reconciler/internal/planner/cluster"
	"github.com/quorate/quorate/reconciler/internal/planner/preflight"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// requestFor describes a certificate that is acceptable wherever the former one was, and under every flag in force. A member
// without a former certificate gets the key type of the other members, and the names that they all have.
func requestFor(cl *cluster.Cluster, s *cluster.Spec, c *world.Certificate) world.CertificateRequest {
	request := world.CertificateRequest{Files: c.Files, Trust: c.Files.CAFile != "" && !cl.Observed.Certificates.Issuer.Among(c.Trusts)}
	if request.Trust {
		request.Authorities = cl.MembersAuthorities()
	}
	peer := servesPeers(s, c)
	// One file can serve both ports, and must then suit both.
	for _, u := range preflight.CertificateUses(s) {
		if u.Certificate.Files.CertFile == c.Files.CertFile {
			request.Names = append(request.Names, namesFor(s, u)...)
		}
	}
	rules := preflight.RulesFor(cl, s, peer)
	// A certificate that a cleanup has set aside counts too, if the same member returns, as it does in a recovery.
	known := c.Key != world.KeyType{} || !c.NotAfter.IsZero()
	if request.Renews = known && (s.Member != nil && s.Member.Started() || c.Subject == s.Etcd.Name && c.NotAfter.IsZero()); request.Renews {
		request.Subject, request.Key, request.Names = rules.Subject(c.Subject, s.Etcd.Name), rules.Key(c.Key), append(request.Names, c.Names...)
	} else {
		key, shared := commonTo(cl, s, peer)
		request.Subject, request.Key, request.Names = rules.Subject(s.Etcd.Name), rules.Key(key), append(request.Names, shared...)
		if !cl.Observed.Certificates.Issuer.Constrained {
			request.Names = append(request.Names, "localhost", "127.0.0.1", "::1")
		}
		// etcd's JSON gateway connects to its own member with the server certificate, so that certificate must pass as a client's too.
		if !peer {
			rules.Hostnames = preflight.AppendSet(nil, s.Etcd.Settings["client-cert-allowed-hostname"])
		}
	}
	request.Names = append(request.Names, (&world.Certificate{Names: request.Names}).Lacking(rules.Hostnames)...)
	slices.Sort(request.Names)
	request.Names = slices.Compact(request.Names)
	return request
}

func servesPeers(s *cluster.Spec, c *world.Certificate) bool {
	return s.HostSpec.TLS.Peer.CertFile == c.Files.CertFile
}

// commonTo returns the key type of the other members' certificates, and the names that all of them have, such as a load balancer's.
func commonTo(cl *cluster.Cluster, s *cluster.Spec, peer bool) (key world.KeyType, names []string) {
	others := 0
	for _, x := range cl.Members {
		if x.DataDir == nil || x.DataDir == s.DataDir {
			continue
		}
		c := x.DataDir.Certificates.Server
		if peer {
			c = x.DataDir.Certificates.Peer
		}
		if c == nil || c.NotAfter.IsZero() {
			continue
		}
		if others++; others == 1 {
			key, names = c.Key, c.Names
		}
		names = world.Filter(names, func(name string) bool { return slices.Contains(c.Names, name) })
	}
	// The names of a single member may be its own.
	if others < 2 {
		return key, nil
	}
	return key, names
}

// namesFor includes the addresses that the member dials from, since etcd holds a peer's certificate against those.
func namesFor(s *cluster.Spec, u preflight.CertificateUse) []string {
	names, listen := slices.Concat(u.Hosts, []string{s.Address}), s.Final().Etcd.ListenPeerURLs
	if !u.Peer {
		listen = s.Final().Etcd.ListenClientURLs
	}
	for _, text := range listen {
		if parsed, err := url.Parse(text); err == nil {
			if address, err := netip.ParseAddr(parsed.Hostname()); err != nil || !address.IsUnspecified() {
				names = append(names, parsed.Hostname())
			}
		}
	}
	return names
}

// ownRequest keeps the subject of Quorate's certificate, since that may name its etcd user.
func ownRequest(cl *cluster.Cluster) world.CertificateRequest {
	c := cl.OwnCertificate
	request := world.CertificateRequest{
		Files: c.Files, Subject: world.ClientSubject, ClientOnly: true, Key: c.Key,
		Names: slices.Concat(c.Names, c.Lacking(preflight.ClientHostnames(cl))), Renews: !c.NotAfter.IsZero(), Authorities: cl.MembersAuthorities(),
	}
	if request.Renews {
		request.Subject = c.Subject
	}
	if isValid(cl, c) {
		request.Handshakes = cl.AcceptedByEveryMember()
	}
	return request
}

// handshakesFor lists the ports that can prove a member's new certificate: those that have just answered Quorate.
func handshakesFor(cl *cluster.Cluster, x *cluster.Member, files world.CertFiles) (all []world.Handshake) {
	tls := runningTLS(cl, x)
	if url := cl.SecureURL(x); tls.Server.CertFile == files.CertFile && url != "" {
		all = append(all, world.Handshake{Kind: world.ServesClients, Node: x.Node, URL: url})
	}
	if tls.Peer.CertFile != files.CertFile {
		return all
	}
	for _, other := range cl.Members {
		kind := world.IsAccepted
		if other == x {
			kind = world.ServesPeers
		}
		for _, url := range other.PeerURLs {
			if cl.PeerAnswers([]string{url}) {
				all = append(all, world.Handshake{Kind: kind, Node: other.Node, URL: url})
			}
		}
	}
	return all
}

// runningTLS returns the files that the member's etcd reads. They are the declared ones unless more is known.
func runningTLS(cl *cluster.Cluster, x *cluster.Member) world.TLS {
	if config, known := cl.Current(x); known {
		return config.TLS
	}
	return x.DataDir.HostSpec.TLS
}
