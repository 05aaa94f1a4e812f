package preflight

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/quorate/quorate/reconciler/internal/planner/cluster"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// CertificateUse is one of a member's certificates, and the hosts that it must cover.
type CertificateUse struct {
	Certificate *world.Certificate
	Peer        bool
	Hosts       []string
}

// CertificateUses returns the node's server and peer certificates.
func CertificateUses(s *cluster.Spec) []CertificateUse {
	var all []CertificateUse
	if c := s.DataDir.Certificates.Server; c != nil {
		all = append(all, CertificateUse{c, false, world.SecureHosts(s.Final().DialledURLs())})
	}
	if c := s.DataDir.Certificates.Peer; c != nil {
		all = append(all, CertificateUse{c, true, world.SecureHosts(s.Final().Etcd.PeerURLs)})
	}
	return all
}

// Uncovered returns the hosts that the certificate must cover and does not.
func (u CertificateUse) Uncovered() []string {
	return world.Filter(u.Hosts, func(host string) bool { return !u.Certificate.Covers(host) })
}

// CertificateProblem returns why the node's member could not be reached, or could not reach the others, with its certificates. Otherwise it
// returns nil.
func CertificateProblem(cl *cluster.Cluster, s *cluster.Spec) *world.Problem {
	for _, u := range CertificateUses(s) {
		c, path := u.Certificate, s.HostSpec.Path(u.Certificate.Files.CertFile)
		problem := &world.Problem{Node: s.Node}
		switch invalid, distrust := ValidityProblem(cl, s.Node, c, s.HostSpec.Path), trustProblem(cl, s, u); {
		// Quorate issues those files itself, so the fault is that of the issuer.
		case c.Fault != "" && s.HostSpec.TLS.Issued && cl.IssuerProblem() != nil:
			problem = cl.IssuerProblem()
		case c.Fault != "":
			problem.Code, problem.Message, problem.Remedy = world.CertificateMissing, s.HostSpec.Path(c.Fault), "Put the right file at that path, or correct etcd.tls."
		case invalid != nil:
			problem = invalid
		case len(u.Uncovered()) > 0:
			problem.Code = world.CertificateName
			problem.Message = fmt.Sprintf("the certificate %s does not cover %s; it covers only: %s", path, strings.Join(u.Uncovered(), ", "), strings.Join(c.Names, ", "))
			problem.Remedy = fmt.Sprintf("Replace %s with a certificate that also covers the missing name. etcd needs no restart for that.", path)
		case distrust != nil:
			problem = distrust
		case RulesFor(cl, s, u.Peer).breach(c) != "":
			problem.Code, problem.Message = world.CertificateUntrusted, fmt.Sprintf("the certificate %s %s", path, RulesFor(cl, s, u.Peer).breach(c))
			problem.Remedy = fmt.Sprintf("Correct that setting, or replace the certificate. To change the setting from one value to another, first set it to a list with both values, and run %s.", cl.Command("apply"))
		default:
			continue
		}
		return problem
	}
	return nil
}

// ValidityProblem returns why the certificate is not valid now, or nil. name names a file on the certificate's host.
func ValidityProblem(cl *cluster.Cluster, node string, c *world.Certificate, name func(string) string) *world.Problem {
	expired := func(format string, at time.Time) *world.Problem {
		return world.NewProblem(world.CertificateExpired, node, fmt.Sprintf(format, name(c.Files.CertFile), at.Format(time.RFC3339)),
			"Renew the certificate; etcd needs no restart for that. If the certificate's dates are right, correct the clock.")
	}
	switch authority := c.TrustedBy(c.Trusts); {
	case c.NotAfter.IsZero():
	// No new certificate would help, so the authority comes first.
	case authority != nil && cl.Observed.At.After(authority.NotAfter):
		return world.NewProblem(world.CertificateExpired, node,
			fmt.Sprintf("the authority %q in %s expired at %s", authority.Subject, name(cmp.Or(c.Files.CAFile, c.Files.CertFile)), authority.NotAfter.Format(time.RFC3339)),
			fmt.Sprintf("Create a new authority with %s, name it as etcd.tls.issuer, and run %s. If the old authority's dates are right, correct the clock.", cl.AuthorityCommand(), cl.Command("apply")))
	case cl.Observed.At.After(c.NotAfter):
		return expired("the certificate %s expired at %s", c.NotAfter)
	case cl.Observed.At.Before(c.NotBefore):
		return expired("the certificate %s is not valid before %s", c.NotBefore)
	}
	return nil
}
