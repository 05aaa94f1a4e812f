package explain

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/quorate/quorate/reconciler/internal/planner/cluster"
	"github.com/quorate/quorate/reconciler/internal/planner/draft"
	"github.com/quorate/quorate/reconciler/internal/planner/preflight"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// Certificates reports on the certificates of the members, and on Quorate's own.
func Certificates(plan *draft.Plan) {
	all := plan.Observed.Certificates
	switch problem := plan.IssuerProblem(); {
	case all.IssuerFault != "":
		plan.Check(problem)
	case problem != nil && !slices.Contains(plan.Blocked, *problem):
		plan.Warnings = append(plan.Warnings, *problem)
	}
	unfinishedTLS(plan)
	if c := plan.OwnCertificate; c != nil {
		plan.Check(preflight.ValidityProblem(plan.Cluster, "", c, cluster.OwnFile))
		warnOfExpiry(plan, "", c, cluster.OwnFile, all.Issuer != nil)
	}
	for _, authority := range all.Required() {
		warnOfAuthority(plan, authority, "")
	}
	for _, x := range plan.Members {
		if x.Fate != cluster.Kept || x.DataDir != x.Spec.DataDir || plan.Joining(x) {
			continue
		}
		switch problem := preflight.CertificateProblem(plan.Cluster, x.Spec); {
		case problem == nil || slices.Contains(plan.Blocked, *problem):
		case x.Refusal != nil && x.Refusal.Code == problem.Code:
		case problem.Code == world.CertificateExpired:
			plan.Report(*problem)
		default:
			plan.Warn(problem.Code, problem.Node, problem.Message, problem.Remedy)
		}
		for _, u := range preflight.CertificateUses(x.Spec) {
			warnOfExpiry(plan, x.Node, u.Certificate, x.Spec.HostSpec.Path, x.Spec.HostSpec.TLS.Issued)
		}
	}
}

// warnOfExpiry warns of a certificate or authority that expires soon. A certificate that Quorate issues is left out, since its renewal is a
// step, unless it waits for the replacement of its authority.
func warnOfExpiry(plan *draft.Plan, node string, c *world.Certificate, name func(string) string, issued bool) {
	if left := c.NotAfter.Sub(plan.Observed.At); left > 0 && left < cluster.WarnBefore && (!issued || plan.Observed.Certificates.OfAnotherIssuer(c)) {
		remedy := "Renew the certificate before it expires."
		if issued {
			remedy = "Before the certificate expires, fix the problems that hold up the replacement of the authority."
		}
		plan.Warn(world.CertificateExpiring, node, fmt.Sprintf("the certificate %s expires at %s", name(c.Files.CertFile), c.NotAfter.Format(time.RFC3339)), remedy)
	}
	if authority := c.TrustedBy(c.Trusts); authority != nil && c.Files.CAFile != "" && !authority.Among(plan.Observed.Certificates.Required()) {
		warnOfAuthority(plan, *authority, name(c.Files.CAFile))
	}
}

// authorityWarning is long, because every client may have to be given the next authority.
const authorityWarning = 180 * 24 * time.Hour

// warnOfAuthority warns once of each authority that expires soon. file is empty for an authority that etcd.tls.issuer or etcd.tls.trust names.
func warnOfAuthority(plan *draft.Plan, authority world.Authority, file string) {
	about := fmt.Sprintf("the authority %q, which expires at %s,", authority.Subject, authority.NotAfter.Format(time.RFC3339))
	if left := authority.NotAfter.Sub(plan.Observed.At); left <= 0 || left >= authorityWarning ||
		slices.ContainsFunc(plan.Warnings, func(p world.Problem) bool { return strings.HasPrefix(p.Message, about) }) {
		return
	}
	remedy := fmt.Sprintf("Before the authority expires, create a new authority with %s, name the new authority as etcd.tls.issuer, and run %s.", plan.AuthorityCommand(), plan.Command("apply"))
	switch issuer := plan.Observed.Certificates.Issuer; {
	case issuer == nil:
		remedy += " Or renew the authority with the same key, put the renewed certificate in every caFile, and restart the members one at a time."
	case authority.ID == issuer.ID:
		file = cluster.OwnFile(plan.Config.Client.Issuer.CertFile)
	default:
		file, remedy = cmp.Or(file, "etcd.tls.trust"), "Before the authority expires, give the clients that use it certificates from etcd.tls.issuer, and finish the replacement of the authority."
	}
	plan.Warn(world.CertificateExpiring, "", about+" is in "+file, remedy)
}
