// Package certs decides which certificates are issued, renewed or put back.
package certs

import (
	"fmt"
	"slices"
	"strings"

	"github.com/quorate/quorate/reconciler/internal/planner/budget"
	"github.com/quorate/quorate/reconciler/internal/planner/clients"
	"github.com/quorate/quorate/reconciler/internal/planner/cluster"
	"github.com/quorate/quorate/reconciler/internal/planner/draft"
	"github.com/quorate/quorate/reconciler/internal/planner/guard"
	"github.com/quorate/quorate/reconciler/internal/planner/preflight"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// Issue plans one round's work on certificates. A certificate that no running member depends on is written at once and without a quorum, since
// an expired certificate may be why no quorum is seen. The other certificates are replaced on one member in each round.
func Issue(plan *draft.Plan) {
	open := restoreCertificates(plan)
	if plan.Observed.Certificates.Issuer == nil || plan.Config.Client.Issuer == nil {
		return
	}
	st := stageOf(plan)
	updateTrust(plan, st)
	IssueOwn(plan)
	// A certificate that was refused on one member will probably be refused on the next.
	refused := slices.ContainsFunc(plan.Options.Failed, func(f cluster.Failure) bool {
		return f.Step.Action == world.CertificateIssue && f.Step.Host() != nil && strings.Contains(f.Cause, world.FormerCertificateKept)
	})
	revives := false
	for _, s := range plan.Specs {
		if !mayIssueFor(plan.Cluster, s) {
			continue
		}
		broken := s.DataDir.Host.Process.Running && slices.ContainsFunc(s.DataDir.OwnCertificates(), func(c *world.Certificate) bool { return !isValid(plan.Cluster, c) })
		// A retired member gets a certificate only while it runs without a valid certificate, since the quorum for its removal may need the member.
		if (s.Wanted || broken) && IssueFor(plan, s) {
			revives = revives || broken
			continue
		}
		if !s.Wanted || guard.Forbids("one certificate is on trial at a time", open) {
			continue
		}
		if !guard.Forbids("a refused certificate reaches no second member", refused) {
			open = replaceFor(plan, s, st)
		} else if f := plan.Failure(func(f world.Step) bool { return f.Action == world.CertificateIssue && f.Node == s.Node }); f != nil {
			plan.Report(plan.FailureProblem(f))
		}
	}
	// Members that could not be reached may serve again in a moment, so the rest of the plan waits for the next observation.
	plan.Predicted = plan.Predicted || revives
}

// mayIssueFor reports whether Quorate writes the node's certificates, and its host has the node's member or is ready for it.
func mayIssueFor(cl *cluster.Cluster, s *cluster.Spec) bool {
	p := s.DataDir
	if p == nil || !s.HostSpec.TLS.Issued || cl.Obstacle(p) != nil || p.SupervisorChanged() {
		return false
	}
	if x := s.Member; x != nil {
		return x.DataDir == p && x.Condition != cluster.Lost
	}
	return s.Wanted && cl.InTheWay(s) == nil && cl.Content(p) == cluster.Empty && !p.Host.Process.Running
}

// restoreCertificates takes back each replacement that was cut short, and reports whether there is any. The new certificate cannot be proved
// any more, since its key was known only to the run that made it.
func restoreCertificates(plan *draft.Plan) (open bool) {
	for _, p := range plan.DataDirs {
		var requests []world.CertificateRequest
		for _, c := range p.OwnCertificates() {
			if guard.Forbids("an unproven certificate is taken back", c.Unproven) {
				requests = append(requests, world.CertificateRequest{Files: c.Files})
			}
		}
		if len(requests) == 0 || plan.Resident(p) == nil || plan.Obstacle(p) != nil {
			continue
		}
		open = true
		if plan.Add(world.Step{
			Action: world.CertificateRestore, Node: p.Node, Payload: &world.CertificateChange{Host: p.Change(), Requests: requests},
			Reason: "a replacement of the certificate was interrupted before the new certificate was proved",
		}) {
			plan.PredictRestored(p, requests)
		}
	}
	return open
}

// isValid reports whether the certificate is whole and valid now, so that something would be lost with it.
func isValid(cl *cluster.Cluster, c *world.Certificate) bool {
	return c.Fault == "" && preflight.ValidityProblem(cl, "", c, cluster.OwnFile) == nil
}

// whyUnsuited says which name or setting the certificate does not suit although a new certificate would, or is "".
func whyUnsuited(cl *cluster.Cluster, s *cluster.Spec, u preflight.CertificateUse) string {
	c, rules := u.Certificate, preflight.RulesFor(cl, s, servesPeers(s, u.Certificate))
	switch uncovered := slices.Concat(u.Uncovered(), c.Lacking(rules.Hostnames)); {
	case c.Fault != "":
	case len(uncovered) > 0:
		return fmt.Sprintf("%s does not cover %s", c.Files.CertFile, strings.Join(uncovered, ", "))
	case c.Key == world.KeyType{}:
	case rules.Subject(c.Subject) != c.Subject:
		return fmt.Sprintf("%s has the common name %q, which peer-cert-allowed-cn does not list", c.Files.CertFile, c.Subject)
	case rules.Key(c.Key) != c.Key:
		return fmt.Sprintf("%s has an %s key, which the cipher-suites cannot use", c.Files.CertFile, c.Key.Algorithm)
	}
	return ""
}

// IssueOwn renews Quorate's own certificate if that is due.
func IssueOwn(plan *draft.Plan) {
	c := plan.OwnCertificate
	why := plan.WhyRenew(c)
	if lacking := c.Lacking(preflight.ClientHostnames(plan.Cluster)); why == "" && len(lacking) > 0 {
		why = fmt.Sprintf("%s does not cover %s, which client-cert-allowed-hostname asks for", c.Files.CertFile, strings.Join(lacking, ", "))
	}
	if why == "" || c.Unreadable || !plan.Observed.Certificates.Issuer.Among(c.Trusts) {
		return
	}
	request := ownRequest(plan.Cluster)
	step := world.Step{Action: world.CertificateIssue, Reason: "Quorate's own: " + why, Payload: &world.CertificateChange{Requests: []world.CertificateRequest{request}}}
	// A certificate that the members accept is Quorate's only way to them until they all trust the issuer.
	if plan.Observed.Certificates.OfAnotherIssuer(c) && plan.Works(c) && isAcceptedByMembers(plan.Cluster, c) {
		if !plan.Quorum || len(plan.Doubters()) > 0 {
			return
		}
		step = waitFor(plan.Cluster, step, unprovenRestart(plan))
	}
	if plan.Add(step) {
		plan.PredictOwnIssued(request)
	}
}

// isAcceptedByMembers reports whether there are members, and no member's CA file is known to lack the certificate's authority.
func isAcceptedByMembers(cl *cluster.Cluster, c *world.Certificate) bool {
	return len(cl.Members) > 0 && !slices.ContainsFunc(cl.Members, func(x *cluster.Member) bool {
		if x.DataDir == nil || !x.Started() {
			return false
		}
		server := x.DataDir.Certificates.Server
		return server != nil && len(server.Trusts) > 0 && c.TrustedBy(server.Trusts) == nil
	})
}

// dependsOn reports whether the node's member runs with that certificate, and the certificate works.
func dependsOn(cl *cluster.Cluster, s *cluster.Spec, c *world.Certificate) bool {
	if s.Member == nil || !s.DataDir.Host.Process.Running || !isValid(cl, c) {
		return false
	}
	tls := runningTLS(cl, s.Member)
	return tls.Server.CertFile == c.Files.CertFile || tls.Peer.CertFile == c.Files.CertFile
}

// issueStep returns the step for those of the node's certificates that are due, and that its member does or does not depend on.
func issueStep(cl *cluster.Cluster, s *cluster.Spec, inUse bool, st stage) (step world.Step, due bool) {
	change := &world.CertificateChange{}
	step = world.Step{Action: world.CertificateIssue, Node: s.Node, Payload: change}
	var reasons []string
	for _, u := range preflight.CertificateUses(s) {
		c := u.Certificate
		trusts := cl.Observed.Certificates.Issuer.Among(c.Trusts)
		ordered := slices.ContainsFunc(step.Requests(), func(o world.CertificateRequest) bool { return o.Files.CertFile == c.Files.CertFile })
		if c.Unreadable || c.Unproven || ordered && trusts || (trusts && dependsOn(cl, s, c)) != inUse ||
			guard.Forbids("a working certificate waits until its peers trust the issuer", st.holdsBack(cl, s, c)) {
			continue
		}
		// The renewal for a member that does not serve could not be proved, so the member comes back with the certificate that is known to work.
		// A founder that has a log may have served since the memory was written.
		absent := s.Member != nil && (s.Member.Started() || cl.Holds(s.DataDir, s.Member)) && !s.Member.Serving && isValid(cl, c) && c.TrustedBy(c.Trusts) != nil && !expiring(cl, c)
		why := whyUnsuited(cl, s, u)
		if why == "" && !guard.Forbids("a renewal waits until it can be proved", absent) {
			why = cl.WhyRenew(c)
		}
		if why == "" {
			continue
		}
		if !u.Peer && changesAuthority(cl, s, c) {
			why, step = why+clients.CutoffNote(cl, s.Member, world.OldAuthority), waitFor(cl, step, st.waiting)
		}
		request := requestFor(cl, s, c)
		if request.InUse = inUse; guard.Forbids("a new certificate is proved by handshakes", inUse) {
			request.Handshakes = handshakesFor(cl, s.Member, c.Files)
		}
		change.Requests, reasons = append(change.Requests, request), append(reasons, why)
	}
	if len(reasons) == 0 {
		return step, false
	}
	change.Host, step.Reason = s.DataDir.Change(), strings.Join(slices.Compact(reasons), "; ")
	return step, true
}

// IssueFor writes the certificates that no running member depends on, and reports whether it adds a step.
func IssueFor(plan *draft.Plan, s *cluster.Spec) bool {
	step, due := issueStep(plan.Cluster, s, false, stage{})
	return due && addIssue(plan, s, step)
}

// replaceFor replaces the certificates that the node's member depends on, and reports whether it adds a step.
func replaceFor(plan *draft.Plan, s *cluster.Spec, st stage) bool {
	step, due := issueStep(plan.Cluster, s, true, st)
	if x := s.Member; due && guard.Forbids("a serving member's certificate passes the gate", x.Serving) && plan.Withheld(step.Action, s.Node) == nil {
		d := draft.Disruption(budget.Retrust, x)
		d.Expiring = slices.ContainsFunc(s.DataDir.OwnCertificates(), func(c *world.Certificate) bool { return expiring(plan.Cluster, c) })
		c, allowed := plan.ClearFor(d)
		if !allowed {
			return false
		}
		step.Member, step.Proof = x.ID, plan.Proof(nil, 1)
		step = draft.Cleared(plan.Cluster, step, c)
	}
	return due && addIssue(plan, s, step)
}

// expiring is true for a working certificate with less than a third of the margin for its renewal left. The renewal then waits for nothing.
func expiring(cl *cluster.Cluster, c *world.Certificate) bool {
	from := c.NotAfter.Add(-cl.RenewalMargin() / 3)
	if from.After(cl.Observed.At) {
		cl.WakeAt(from)
		return false
	}
	return isValid(cl, c)
}

func addIssue(plan *draft.Plan, s *cluster.Spec, step world.Step) bool {
	if !plan.Add(step) {
		return false
	}
	plan.PredictIssued(s, step.Requests())
	s.DataDir.BusyRound = plan.Round
	return true
}
