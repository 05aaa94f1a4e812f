package planner

import (
	"cmp"
	"fmt"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/quorate/quorate/reconciler/internal/world"
)

// issueCertificates needs no quorum, since an expired certificate may be why none is seen.
func (m *model) issueCertificates() {
	issuer := m.obs.Certificates.Issuer
	if issuer == nil || m.cfg.Client.Issuer == nil {
		return
	}
	for _, x := range m.members {
		if x.home == nil || !x.Started() {
			continue
		}
		for _, c := range []*world.Certificate{x.home.certificates.Server, x.home.certificates.Peer} {
			if c != nil && len(c.Trusts) > 0 && !issuer.Among(c.Trusts) {
				m.block(world.CertificateUntrusted, x.node,
					fmt.Sprintf("no certificate is issued, since %s lacks the authority of etcd.tls.issuer", x.home.site.Path(c.Files.CAFile)),
					"Set etcd.tls.issuer to the authority that the members trust.")
				return
			}
		}
	}
	m.issueOwn()
	for _, s := range m.wanted() {
		p := s.place
		vacant := s.member == nil && m.inTheWay(s) == nil && m.content(p) == Empty && !p.host.Process.Running
		if s.Site.TLS.Issued && m.obstacle(p) == nil && !p.supervisorChanged() && (vacant || s.member != nil && s.member.home == p && s.member.condition != lost) {
			m.issueFor(s)
		}
	}
}

// whyIssue is "" for a certificate that can stay.
func (m *model) whyIssue(u use) string {
	c, issuer := u.certificate, m.obs.Certificates.Issuer
	switch renewAt := c.NotAfter.Add(-min(warnBefore, m.cfg.Client.Issuer.ValidFor/3)); {
	case c.Unreadable:
		return ""
	case c.Fault != "":
		return c.Fault
	case !issuer.Among(c.Trusts) || c.TrustedBy(c.Trusts) == nil:
		return c.Files.CertFile + " is of another authority"
	case len(u.uncovered()) > 0:
		return fmt.Sprintf("%s does not cover %s", c.Files.CertFile, strings.Join(u.uncovered(), ", "))
	// No certificate outlasts its authority, so renewing one that ends with it would never end.
	case !c.NotAfter.Before(issuer.NotAfter):
	case renewAt.After(m.obs.At):
		m.wakeAt(renewAt)
	default:
		return fmt.Sprintf("%s is valid only until %s", c.Files.CertFile, c.NotAfter.Format(time.RFC3339))
	}
	return ""
}

func (m *model) issueOwn() {
	why := m.whyIssue(use{certificate: m.client})
	if why == "" || !m.obs.Certificates.Issuer.Among(m.client.Trusts) {
		return
	}
	order := world.Order{Files: m.client.Files, Subject: cmp.Or(m.client.Subject, world.ClientSubject)}
	if m.add(world.Step{Action: world.CertificateIssue, Lane: world.LaneCleanup, Reason: "Quorate's own: " + why, Orders: []world.Order{order}}) {
		m.client = m.issued(m.client, order)
	}
}

func (m *model) issueFor(s *seat) {
	var orders []world.Order
	var reasons []string
	for _, u := range s.uses() {
		why := m.whyIssue(u)
		c := u.certificate
		// One file can serve both ports, and must then have the names of both.
		shared := slices.IndexFunc(orders, func(o world.Order) bool { return o.Files.CertFile == c.Files.CertFile })
		if why == "" || shared >= 0 && m.obs.Certificates.Issuer.Among(c.Trusts) {
			continue
		}
		order := world.Order{Files: c.Files, Subject: s.Etcd.Name, Trust: !m.obs.Certificates.Issuer.Among(c.Trusts)}
		for _, other := range s.uses() {
			if other.certificate.Files.CertFile == c.Files.CertFile {
				order.Names = append(order.Names, s.namesFor(other)...)
			}
		}
		// Others may rely on a name or a subject that the files do not mention.
		if s.member != nil && s.member.Started() {
			order.Names, order.Subject = append(order.Names, c.Names...), cmp.Or(c.Subject, order.Subject)
		}
		slices.Sort(order.Names)
		order.Names = slices.Compact(order.Names)
		orders, reasons = append(orders, order), append(reasons, why)
	}
	if len(orders) == 0 || !m.add(world.Step{
		Action: world.CertificateIssue, Lane: world.LaneCleanup, Node: s.Node, Host: s.place.change(),
		Reason: strings.Join(slices.Compact(reasons), "; "), Orders: orders,
	}) {
		return
	}
	for _, order := range orders {
		for _, c := range []**world.Certificate{&s.place.certificates.Server, &s.place.certificates.Peer} {
			if *c != nil && (*c).Files.CertFile == order.Files.CertFile {
				*c = m.issued(*c, order)
			}
		}
	}
	if x := s.member; x != nil && x.refusal != nil && x.refusal.Code != world.LoginRefused && x.refusal.Code != world.TLSMismatch {
		x.refusal, x.serving = nil, m.quorum && !x.Learner
	}
}

// namesFor includes the addresses that the member dials from, since etcd holds a peer's certificate against those.
func (s *seat) namesFor(u use) []string {
	names, listen := slices.Concat(u.hosts, []string{s.Address}), s.Etcd.ListenPeerURLs
	if !u.peer {
		listen = s.Etcd.ListenClientURLs
	}
	for _, text := range listen {
		if parsed, err := url.Parse(text); err == nil {
			if address, err := netip.ParseAddr(parsed.Hostname()); err != nil || !address.IsUnspecified() {
				names = append(names, parsed.Hostname())
			}
		}
	}
	return append(names, "localhost", "127.0.0.1", "::1")
}

// issued predicts a certificate.
func (m *model) issued(old *world.Certificate, order world.Order) *world.Certificate {
	issuer := []world.Authority{*m.obs.Certificates.Issuer}
	c := &world.Certificate{
		Files: old.Files, NotAfter: m.obs.At.Add(m.cfg.Client.Issuer.ValidFor), Subject: order.Subject, Names: order.Names,
		ForServer: true, ForClient: true, SignedBy: issuer, Trusts: old.Trusts,
	}
	if order.Trust {
		c.Trusts = issuer
	}
	return c
}

// withdrawn predicts the certificates of a site that was cleared.
func (p *place) withdrawn(issued bool) world.SiteCertificates {
	gone := func(c *world.Certificate) *world.Certificate {
		if c == nil || !issued {
			return c
		}
		return &world.Certificate{Files: c.Files, Trusts: c.Trusts, Fault: c.Files.CertFile + " is set aside by the cleanup"}
	}
	return world.SiteCertificates{Server: gone(p.certificates.Server), Peer: gone(p.certificates.Peer)}
}
