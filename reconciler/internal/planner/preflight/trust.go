package preflight

import (
	"fmt"

	"github.com/quorate/quorate/reconciler/internal/planner/cluster"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// party is one side of a TLS connection: a certificate, with the CA file that goes with it.
type party struct {
	*world.Certificate
	// node is empty for Quorate. name names a file on that party's host.
	node string
	name func(path string) string
}

func (p party) accepts(other party) bool {
	return p.Files.CAFile == "" || other.TrustedBy(p.Trusts) != nil
}

func partyAt(p *cluster.DataDir, c *world.Certificate) party {
	return party{c, p.Node, p.HostSpec.Path}
}

// parties returns that port of each member, or of each founder, whose files are whole.
func parties(cl *cluster.Cluster, peer bool) (all []party) {
	for _, p := range cl.DataDirs {
		c := p.Certificates.Server
		if peer {
			c = p.Certificates.Peer
		}
		if c != nil && c.Fault == "" && (cl.Resident(p) != nil || cl.Identity == nil && p.Wanted != nil) {
			all = append(all, partyAt(p, c))
		}
	}
	return all
}

func most(parties []party, is func(party) bool) bool {
	return 2*len(world.Filter(parties, is)) > len(parties)
}

// distrust reports that the judge does not accept the holder's certificate. One of two files is wrong, and the caller says which.
func distrust(holder, judge party, caFileIsWrong bool) *world.Problem {
	if caFileIsWrong {
		return world.NewProblem(world.CertificateUntrusted, judge.node, fmt.Sprintf("the CA file %s lacks the authority %q, which the cluster uses", judge.name(judge.Files.CAFile), holder.IssuedBy),
			fmt.Sprintf("Add that authority's certificate to %s. A member reads its CA file only when it starts.", judge.name(judge.Files.CAFile)))
	}
	return world.NewProblem(world.CertificateUntrusted, holder.node, fmt.Sprintf("the certificate %s is from the authority %q, which the members do not trust", holder.name(holder.Files.CertFile), holder.IssuedBy),
		"Replace that certificate with a certificate from the cluster's own authority. etcd needs no restart for that.")
}

// trustProblem returns who would not accept the certificate, or whom the node would not accept. The majority decides which file is the wrong one.
func trustProblem(cl *cluster.Cluster, s *cluster.Spec, u CertificateUse) *world.Problem {
	self := party{u.Certificate, s.Node, s.HostSpec.Path}
	if !self.ForServer || u.Peer && !self.ForClient {
		return world.NewProblem(world.CertificateUntrusted, s.Node,
			fmt.Sprintf("the certificate %s lacks an extended key usage: a server certificate needs serverAuth, and a peer certificate needs both serverAuth and clientAuth", self.name(self.Files.CertFile)),
			"Replace that certificate with a certificate that has those extended key usages.")
	}
	if !u.Peer {
		return ownProblem(cl, s, self)
	}
	// A member that joins has a certificate of the issuer, which a member with an older certificate may not know yet.
	if all := cl.Observed.Certificates; s.Member == nil && all.Issuer != nil && !all.OfAnotherIssuer(self.Certificate) {
		for _, x := range cl.Doubters() {
			if p := x.DataDir; p != nil && all.OfAnotherIssuer(p.Certificates.Peer) {
				return world.NewProblem(world.TLSUnfinished, s.Node,
					fmt.Sprintf("this node cannot join until %s has been restarted with the new authority in %s", x.Node, p.HostSpec.Path(p.Certificates.Peer.Files.CAFile)),
					fmt.Sprintf("Fix the problems that are reported for %s. If you are retiring %s, keep the node present until the authority has been replaced.", x.Node, x.Node))
			}
		}
	}
	peers := parties(cl, true)
	usual := func(holder party) bool { return most(peers, func(p party) bool { return p.accepts(holder) }) }
	for _, other := range peers {
		switch {
		case other.Certificate == self.Certificate:
		case !other.accepts(self):
			return distrust(self, other, usual(self))
		case !self.accepts(other) && other.TrustedBy(other.Trusts) != nil:
			return distrust(other, self, usual(other))
		}
	}
	return nil
}

// ownProblem returns why Quorate and the member's client port would not accept each other, or nil.
func ownProblem(cl *cluster.Cluster, s *cluster.Spec, server party) *world.Problem {
	if cl.OwnCertificate == nil {
		return nil
	}
	own := party{cl.OwnCertificate, "", cluster.OwnFile}
	switch allowed := AppendSet(nil, s.Etcd.Settings["client-cert-allowed-hostname"]); {
	case own.Key != world.KeyType{} && len(own.Lacking(allowed)) > 0:
		return world.NewProblem(world.CertificateUntrusted, s.Node, fmt.Sprintf("Quorate's own certificate, %s, does not cover client-cert-allowed-hostname %q", own.name(own.Files.CertFile), allowed[0]),
			"Replace Quorate's certificate with a certificate that covers that name, or correct client-cert-allowed-hostname in etcd.settings.")
	case server.TrustedBy(own.Trusts) == nil:
		return distrust(server, own, server.accepts(server) && most(parties(cl, false), func(p party) bool { return p.TrustedBy(own.Trusts) == nil }))
	case own.Fault == "" && !server.accepts(own):
		return distrust(own, server, most(parties(cl, false), func(p party) bool { return p.accepts(own) }))
	}
	return nil
}
