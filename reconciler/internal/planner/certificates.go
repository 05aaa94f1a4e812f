package planner

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/quorate/quorate/reconciler/internal/world"
)

// warnBefore is how long before its end a certificate is warned of, and at most renewed.
const warnBefore = 30 * 24 * time.Hour

// use is one of a member's certificates, and the hosts that it must cover.
type use struct {
	certificate *world.Certificate
	peer        bool
	hosts       []string
}

func (s *seat) uses() []use {
	var all []use
	if c := s.place.certificates.Server; c != nil {
		all = append(all, use{c, false, world.SecureHosts(s.Etcd.ClientURLs)})
	}
	if c := s.place.certificates.Peer; c != nil {
		all = append(all, use{c, true, world.SecureHosts(s.Etcd.PeerURLs)})
	}
	return all
}

func (u use) uncovered() []string {
	return filter(u.hosts, func(host string) bool { return !u.certificate.Covers(host) })
}

// certificatesFit reports whether the seat's member could be reached, and reach the others, at its declared URLs.
func (m *model) certificatesFit(s *seat) bool {
	problem := m.certificateProblem(s)
	if problem != nil {
		m.report(*problem)
	}
	return problem == nil
}

func (m *model) certificateProblem(s *seat) *world.Problem {
	for _, u := range s.uses() {
		c, path := u.certificate, s.Site.Path(u.certificate.Files.CertFile)
		problem := &world.Problem{Node: s.Node}
		switch distrust := m.distrust(s, u); {
		case c.Fault != "":
			problem.Code, problem.Message, problem.Remedy = world.CertificateMissing, s.Site.Path(c.Fault), "Put the file there, or correct etcd.tls."
		case m.expiry(c, path) != "":
			problem.Code, problem.Message, problem.Remedy = world.CertificateExpired, m.expiry(c, path), renewIt
		case len(u.uncovered()) > 0:
			problem.Code = world.CertificateName
			problem.Message = fmt.Sprintf("the certificate %s does not cover %s, only: %s", path, strings.Join(u.uncovered(), ", "), strings.Join(c.Names, ", "))
			problem.Remedy = "Replace it with one that also has that name; etcd needs no restart for that."
		case distrust != "":
			problem.Code, problem.Message = world.CertificateUntrusted, fmt.Sprintf("the certificate %s %s", path, distrust)
			problem.Remedy = "Replace it with one from the cluster's own authority, for both servers and clients, or correct the caFile."
		default:
			continue
		}
		return problem
	}
	return nil
}

const renewIt = "Renew it; etcd needs a restart only for a new CA file. If its dates are right, correct the clock."

// expiry says why the certificate is not valid now, or is "".
func (m *model) expiry(c *world.Certificate, path string) string {
	switch authority := c.TrustedBy(c.Trusts); {
	case c.NotAfter.IsZero():
	case m.obs.At.After(c.NotAfter):
		return fmt.Sprintf("the certificate %s expired at %s", path, c.NotAfter.Format(time.RFC3339))
	case m.obs.At.Before(c.NotBefore):
		return fmt.Sprintf("the certificate %s is not valid before %s", path, c.NotBefore.Format(time.RFC3339))
	case authority != nil && m.obs.At.After(authority.NotAfter):
		return fmt.Sprintf("the authority %s of the certificate %s expired at %s", authority.Subject, path, authority.NotAfter.Format(time.RFC3339))
	}
	return ""
}

// distrust says who would not accept the certificate, or be accepted beside it. It is "" if all would.
func (m *model) distrust(s *seat, u use) string {
	c := u.certificate
	if !c.ForServer || u.peer && !c.ForClient {
		return "may not be used as it must be: a server's needs serverAuth, and a peer's clientAuth too"
	}
	if !u.peer {
		switch {
		case m.client == nil:
		case c.TrustedBy(m.client.Trusts) == nil:
			return "is not from an authority in " + m.client.Files.CAFile
		case m.client.Fault == "" && m.client.TrustedBy(c.Trusts) == nil:
			return fmt.Sprintf("goes with the CA file %s, which lacks the authority of Quorate's own certificate", c.Files.CAFile)
		}
		return ""
	}
	for _, p := range m.places {
		other := p.certificates.Peer
		if peers := m.resident(p) != nil || m.identity == nil && p.seat != nil; !peers || p == s.place || other == nil || other.Fault != "" {
			continue
		}
		if c.TrustedBy(other.Trusts) == nil {
			return fmt.Sprintf("is not from an authority that %s trusts", p.node)
		}
		if other.TrustedBy(c.Trusts) == nil && other.TrustedBy(other.Trusts) != nil {
			return fmt.Sprintf("goes with the CA file %s, which lacks the authority of %s", c.Files.CAFile, p.node)
		}
	}
	return ""
}

// explainCertificates reports on those of the members that exist, and on Quorate's own.
func (m *model) explainCertificates() {
	if c := m.client; c != nil {
		if expiry := m.expiry(c, c.Files.CertFile); expiry != "" {
			m.block(world.CertificateExpired, "", expiry+"; it is Quorate's own", renewIt)
		}
		m.warnOfExpiry("", c, c.Files.CertFile, m.obs.Certificates.Issuer != nil)
	}
	for _, x := range m.members {
		if x.fate != kept || x.home != x.seat.place || m.joining(x) {
			continue
		}
		switch problem := m.certificateProblem(x.seat); {
		case problem == nil || slices.Contains(m.blocked, *problem):
		case x.refusal != nil && x.refusal.Code == problem.Code:
		case problem.Code == world.CertificateExpired:
			m.report(*problem)
		default:
			m.warnings = append(m.warnings, *problem)
		}
		for _, u := range x.seat.uses() {
			m.warnOfExpiry(x.node, u.certificate, x.seat.Site.Path(u.certificate.Files.CertFile), x.seat.Site.TLS.Issued)
		}
	}
}

// warnOfExpiry leaves an issued certificate out, since its renewal is a step.
func (m *model) warnOfExpiry(node string, c *world.Certificate, path string, issued bool) {
	warn := func(node, what string, end time.Time, remedy string) {
		problem := world.Problem{
			Code: world.CertificateExpiring, Node: node, Remedy: remedy,
			Message: fmt.Sprintf("%s expires at %s", what, end.Format(time.RFC3339)),
		}
		if left := end.Sub(m.obs.At); left > 0 && left < warnBefore && !slices.Contains(m.warnings, problem) {
			m.warnings = append(m.warnings, problem)
		}
	}
	if !issued {
		warn(node, "the certificate "+path, c.NotAfter, "Renew it before then.")
	}
	if authority := c.TrustedBy(c.Trusts); authority != nil {
		warn("", "the authority "+authority.Subject, authority.NotAfter,
			"Renew it with the same key, and put it in every caFile, here and on the hosts. etcd reads that file only when it starts: apply restarts the members that Quorate started, and the others are yours to restart, one at a time.")
	}
}

// refusalProblem reports a member that will not talk to Quorate as just that.
func (m *model) refusalProblem(node, url string, refusal world.Refusal, p *place) world.Problem {
	file := "its certificate"
	if p != nil && p.site.TLS.Server.CertFile != "" {
		file = p.site.Path(p.site.TLS.Server.CertFile)
	}
	remedies := map[world.Code]string{
		world.CertificateExpired:   fmt.Sprintf("Renew %s; etcd needs no restart for that. If its dates are right, correct the clock.", file),
		world.CertificateName:      fmt.Sprintf("Replace %s with one that has that name, or declare a client URL that it covers.", file),
		world.CertificateUntrusted: fmt.Sprintf("Set etcd.tls.client.caFile to the authority that issued %s, or replace that.", file),
		world.CertificateRefused:   "Set etcd.tls.client to a valid certificate for clients, from an authority that the member trusts.",
		world.TLSMismatch:          "Make the scheme of its client URL what the member speaks, and for https, set etcd.tls.",
		world.LoginRefused:         "Set etcd.auth to a user with the role root, and to a file with that user's password.",
	}
	return world.Problem{Code: refusal.Code, Node: node, Message: fmt.Sprintf("etcd answers at %s, but %s", url, refusal.Detail), Remedy: remedies[refusal.Code]}
}
