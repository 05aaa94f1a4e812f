package clients

import (
	"fmt"
	"slices"
	"strings"

	"github.com/quorate/quorate/reconciler/internal/planner/cluster"
	"github.com/quorate/quorate/reconciler/internal/planner/preflight"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// keysProblem returns why the client's certificate files cannot be kept, or nil.
func keysProblem(c *cluster.Client) *world.Problem {
	switch keys := c.Folder.Keys; {
	case keys.Foreign != "":
		return world.NewProblem(world.ClientFileRefused, c.Name, c.Place.Named(keys.Foreign)+" is left alone, since Quorate did not write it",
			fmt.Sprintf("Move %s away, or give client %s another dir.", c.Place.Named(keys.Foreign), c.Name))
	case keys.NoOwner:
		return world.NewProblem(world.ClientFileRefused, c.Name, fmt.Sprintf("%s is not written, since the client's host has no user or group for the owner %q", c.Place.Named(world.ClientKeyFile), c.Place.Owner),
			fmt.Sprintf("Create that user or group on the client's host, or correct certificate.owner of client %s.", c.Name))
	}
	return nil
}

// credentialsFor returns the certificate files that the client needs now, with the reason. It returns nil if the client has them, or wants none.
func credentialsFor(cl *cluster.Cluster, c *cluster.Client) (credentials *world.ClientCredentials, reason string) {
	if c.Certificate == nil || cl.Observed.Certificates.Issuer == nil {
		return nil, ""
	}
	had := c.Folder.Keys.Certificate
	if had == nil {
		had = &world.Certificate{Files: c.Place.CertFiles(), Fault: c.Place.CertFiles().CertFile + " does not exist, or has no certificate in PEM"}
	}
	credentials = &world.ClientCredentials{Authorities: authoritiesFor(cl, had)}
	sameAuthorities := len(had.Trusts) == len(credentials.Authorities) && !slices.ContainsFunc(credentials.Authorities, func(a world.Authority) bool { return !a.CoveredBy(had.Trusts) })
	// The certificate is judged as if its CA file were written already.
	judged := *had
	judged.Trusts = credentials.Authorities
	// A client whose files work keeps them until every member accepts the new authority, and is then reloaded once.
	if keys := c.Folder.Keys; cl.Observed.Certificates.OfAnotherIssuer(had) && keys.Intact && cl.Works(had) && len(cl.Doubters()) > 0 {
		return nil, ""
	}
	if reason = whyIssue(cl, c, &judged); reason != "" {
		credentials.Request = &world.CertificateRequest{
			Files: c.Place.CertFiles(), Subject: c.Certificate.CommonName, ClientOnly: true, Key: had.Key,
			Names: new(world.Certificate).Lacking(preflight.ClientHostnames(cl)), Handshakes: cl.AcceptedByEveryMember(),
		}
		return credentials, fmt.Sprintf("the client gets a new certificate for the common name %q, since %s", c.Certificate.CommonName, reason)
	}
	if sameAuthorities {
		return nil, ""
	}
	return credentials, fmt.Sprintf("%s has the authority %s", c.Place.Named(world.ClientCAFile), world.Subjects(credentials.Authorities))
}

func whyIssue(cl *cluster.Cluster, c *cluster.Client, had *world.Certificate) string {
	why, lacking := cl.WhyRenew(had), had.Lacking(preflight.ClientHostnames(cl))
	switch {
	case why != "":
		return world.HostPrefix(c.Place.SSH) + why
	case !c.Folder.Keys.Intact:
		return c.Place.Named(world.ClientKeyFile) + " and its certificate are not the pair that Quorate wrote"
	case !c.Folder.Keys.Private:
		return c.Place.Named(world.ClientKeyFile) + " has another owner or mode, so others may have read it"
	case had.Subject != c.Certificate.CommonName:
		return fmt.Sprintf("%s has the common name %q", c.Place.Named(world.ClientCertFile), had.Subject)
	case len(lacking) > 0:
		return fmt.Sprintf("%s does not cover %s, which client-cert-allowed-hostname asks for", c.Place.Named(world.ClientCertFile), strings.Join(lacking, ", "))
	}
	return ""
}

// authoritiesFor returns what a client's CA file should have: the authorities that the files name, and those behind the members' server
// certificates. An old authority stays for as long as any member trusts it, so that a revert needs no reload first.
func authoritiesFor(cl *cluster.Cluster, had *world.Certificate) []world.Authority {
	want := cl.Observed.Certificates.Named()
	for _, x := range cl.Members {
		switch {
		case x.DataDir == nil || cl.Content(x.DataDir) == cluster.Unknown:
			// The member may still present a certificate of any of them.
			want = world.WithAuthorities(want, had.Trusts...)
		case x.DataDir.Certificates.Server != nil:
			server := x.DataDir.Certificates.Server
			if authority := server.TrustedBy(server.Trusts); authority != nil {
				want = world.WithAuthorities(want, *authority)
			}
			if server.Files.CAFile != "" {
				want = world.WithAuthorities(want, world.Filter(had.Trusts, func(a world.Authority) bool { return a.Among(server.Trusts) })...)
			}
		}
	}
	return want
}
