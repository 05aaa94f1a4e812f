package explain

import (
	"fmt"
	"slices"
	"time"

	"github.com/quorate/quorate/reconciler/internal/planner/certs"
	"github.com/quorate/quorate/reconciler/internal/planner/cluster"
	"github.com/quorate/quorate/reconciler/internal/planner/draft"
	"github.com/quorate/quorate/reconciler/internal/planner/preflight"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// Certificates reports on the certificates of the members, and on Quorate's own.
func Certificates(plan *draft.Plan) {
	if problem := plan.IssuerKeyProblem(); problem != nil && !slices.Contains(plan.Blocked, *problem) {
		plan.Warnings = append(plan.Warnings, *problem)
	}
	if c := plan.OwnCertificate; c != nil {
		if expiry := preflight.WhyNotValid(plan.Cluster, c, c.Files.CertFile); expiry != "" {
			plan.Block(world.CertificateExpired, "", expiry+"; it is Quorate's own", preflight.RenewIt)
		}
		warnOfExpiry(plan, "", c, c.Files.CertFile, plan.Observed.Certificates.Issuer != nil)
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
			plan.Warnings = append(plan.Warnings, *problem)
		}
		for _, u := range preflight.CertificateUses(x.Spec) {
			warnOfExpiry(plan, x.Node, u.Certificate, x.Spec.HostSpec.Path(u.Certificate.Files.CertFile), x.Spec.HostSpec.TLS.Issued)
		}
	}
}

// warnOfExpiry warns of a certificate or authority that expires soon. A certificate that Quorate issues is left out, since its renewal is a
// step.
func warnOfExpiry(plan *draft.Plan, node string, c *world.Certificate, path string, issued bool) {
	warn := func(node, what string, end time.Time, remedy string) {
		problem := world.Problem{
			Code: world.CertificateExpiring, Node: node, Remedy: remedy,
			Message: fmt.Sprintf("%s expires at %s", what, end.Format(time.RFC3339)),
		}
		if left := end.Sub(plan.Observed.At); left > 0 && left < certs.WarnBefore && !slices.Contains(plan.Warnings, problem) {
			plan.Warnings = append(plan.Warnings, problem)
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
