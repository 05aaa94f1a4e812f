package explain

import (
	"fmt"
	"slices"

	"github.com/quorate/quorate/reconciler/internal/planner/cluster"
	"github.com/quorate/quorate/reconciler/internal/planner/draft"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// unfinishedTLS reports a change of TLS that the forecast leaves in one of its stages. A hold for clients has been reported already.
func unfinishedTLS(plan *draft.Plan) {
	if !plan.Quorum || slices.ContainsFunc(plan.Blocked, func(p world.Problem) bool { return p.Code == world.LastEndpoint && p.Node == "" }) {
		return
	}
	report := func(message string, awaited []*cluster.Member, lack string) {
		remedy := "Fix the other problems that are reported for the members and for the declared clients."
		if len(awaited) > 0 {
			message += fmt.Sprintf("; the change waits for %s to run with %s", cluster.Nodes(awaited), lack)
			remedy = fmt.Sprintf("Fix the problems that are reported for %s. Quorate restarts only the members that stay and that it runs, so keep a node that you want to retire present until the change has finished, and restart a member with an external runner yourself.", cluster.Nodes(awaited))
		}
		plan.Block(world.TLSUnfinished, "", message, remedy)
	}
	switch kept := world.Filter(plan.Members, func(x *cluster.Member) bool { return x.Fate == cluster.Kept && x.DataDir != nil }); {
	case slices.ContainsFunc(plan.Specs, (*cluster.Spec).AwaitsPeers):
		report("not every peer URL is https yet", world.Filter(plan.Members, func(x *cluster.Member) bool { return !x.DialsSecurely() }), "a peer certificate")
	case slices.ContainsFunc(plan.Specs, (*cluster.Spec).IsInterim):
		report("the members are part of the way through a change between http and https, and do not match etcd.tls yet", nil, "")
	case plan.Observed.Certificates.Issuer != nil:
		for _, x := range kept {
			if left := leftOfOldAuthority(plan, x); left != "" {
				report("the authority is not replaced yet: "+left, plan.Doubters(), "a CA file that has etcd.tls.issuer")
				return
			}
		}
	}
}

// leftOfOldAuthority names a file of the member that the replacement of an authority has yet to reach, or is "".
// It warns of an authority that the files do not name, and that stays.
func leftOfOldAuthority(plan *draft.Plan, x *cluster.Member) string {
	all, at := plan.Observed.Certificates, x.DataDir.HostSpec
	if !at.TLS.Issued {
		return ""
	}
	for _, c := range x.DataDir.OwnCertificates() {
		switch unnamed := all.Unnamed(c); {
		case all.OfAnotherIssuer(c):
			return fmt.Sprintf("%s is from the authority %q", at.Path(c.Files.CertFile), c.IssuedBy)
		case len(unnamed) == 0:
		case plan.OwnsTrust():
			return fmt.Sprintf("%s still has the authority %s", at.Path(c.Files.CAFile), world.Subjects(unnamed))
		default:
			plan.Warn(world.AuthorityUndeclared, x.Node, fmt.Sprintf("%s has the authority %s, which the files do not name; that authority stays until etcd.tls.issuer or etcd.tls.trust changes", at.Path(c.Files.CAFile), world.Subjects(unnamed)),
				"To keep the authority, add its certificate to etcd.tls.trust. To drop the authority, set etcd.tls.trust to a list without it, such as `trust: []`.")
		}
	}
	return ""
}
