package certs

import (
	"fmt"
	"slices"
	"strings"

	"github.com/quorate/quorate/reconciler/internal/planner/clients"
	"github.com/quorate/quorate/reconciler/internal/planner/cluster"
	"github.com/quorate/quorate/reconciler/internal/planner/draft"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

// An authority is replaced in stages, each of which follows from what was observed:
//
//  1. Every CA file gains the issuer, and the rollout restarts the members for that.
//  2. Quorate, the declared clients and the peer ports get certificates of the issuer.
//  3. Unless a client could depend on the old authority, the client ports get them too.
//  4. Every CA file loses the authorities that the files do not name, and the members are restarted again.
//
// No stage needs the old authority's key. A revert is the same change in the other direction.

// stage says how far the replacement of an authority may go in one round.
type stage struct {
	// peers and servers are true if a working certificate of that port may be replaced by one of another authority.
	peers, servers bool
	// drops is true if the CA files may lose an authority.
	drops bool
	// waiting is what the steps that could cut a client off must wait for, or "".
	waiting string
}

// stageOf must be asked before the round has added a step, since the steps of one round run side by side.
func stageOf(plan *draft.Plan) (st stage) {
	all := plan.Observed.Certificates
	if !slices.ContainsFunc(plan.DataDirs, func(p *cluster.DataDir) bool {
		return slices.ContainsFunc(p.OwnCertificates(), func(c *world.Certificate) bool { return all.OfAnotherIssuer(c) || len(all.Unnamed(c)) > 0 })
	}) {
		return st
	}
	if plan.Identity == nil {
		return stage{drops: plan.OwnsTrust()}
	}
	if !plan.Quorum || !clients.AreCurrent(plan.Cluster) {
		return st
	}
	named := all.Named()
	needsAnother := func(c *world.Certificate) bool { return c.Unproven || c.TrustedBy(named) == nil }
	unneeded := plan.OwnsTrust() && !needsAnother(plan.OwnCertificate) && !slices.ContainsFunc(plan.Members, func(x *cluster.Member) bool {
		if !x.Serving || x.DataDir == nil || plan.Content(x.DataDir) == cluster.Unknown {
			return true
		}
		// A rollout of another change goes first, since a rollback could not bring the authority back.
		return slices.ContainsFunc(x.DataDir.OwnCertificates(), needsAnother) || len(plan.Retuning(x)) > 0 && !x.MayRunWithOldTrust()
	})
	if st.peers = len(plan.Doubters()) == 0; st.peers || unneeded {
		waiting, allowed := clients.CheckCutoff(plan, world.OldAuthority)
		st.servers, st.drops, st.waiting = st.peers && allowed, unneeded && allowed, waiting
	}
	return st
}

// holdsBack reports whether the certificate must stay for now, because it works and a new one would be of an authority that not everybody knows.
func (st stage) holdsBack(cl *cluster.Cluster, s *cluster.Spec, c *world.Certificate) bool {
	if !changesAuthority(cl, s, c) {
		return false
	}
	return !st.peers || !st.servers && s.HostSpec.TLS.Server.CertFile == c.Files.CertFile
}

func changesAuthority(cl *cluster.Cluster, s *cluster.Spec, c *world.Certificate) bool {
	return cl.Observed.Certificates.OfAnotherIssuer(c) && cl.Works(c) && isInService(cl, s, c)
}

// isInService reports whether the node's member runs, or last ran, with that certificate.
func isInService(cl *cluster.Cluster, s *cluster.Spec, c *world.Certificate) bool {
	x := s.Member
	if x == nil || !x.Started() && !cl.Holds(s.DataDir, x) {
		return false
	}
	tls := runningTLS(cl, x)
	return tls.Server.CertFile == c.Files.CertFile || tls.Peer.CertFile == c.Files.CertFile
}

// updateTrust writes the CA files that lack an authority, or that may lose one.
func updateTrust(plan *draft.Plan, st stage) {
	for _, s := range plan.Specs {
		if !s.Wanted || !mayIssueFor(plan.Cluster, s) {
			continue
		}
		change := &world.TrustChange{}
		var reasons []string
		dropping := false
		for _, c := range s.DataDir.CAFiles() {
			want := authoritiesFor(plan.Cluster, s, c, st.drops)
			gained := world.Filter(want, func(a world.Authority) bool { return !a.CoveredBy(c.Trusts) })
			lost := world.Filter(c.Trusts, func(a world.Authority) bool { return !a.Among(want) })
			if len(gained)+len(lost) == 0 || slices.ContainsFunc(change.Files, func(f world.TrustFile) bool { return f.Path == c.Files.CAFile }) ||
				!plan.Check(namedFileProblem(plan.Cluster, s, c.Files.CAFile)) {
				continue
			}
			change.Files = append(change.Files, world.TrustFile{Path: c.Files.CAFile, Authorities: want})
			reasons, dropping = append(reasons, describeTrust(s.HostSpec.Path(c.Files.CAFile), gained, lost)), dropping || len(lost) > 0
		}
		if len(change.Files) == 0 {
			continue
		}
		change.Host = s.DataDir.Change()
		step := world.Step{Action: world.TrustUpdate, Node: s.Node, Reason: strings.Join(reasons, "; "), Payload: change}
		if dropping {
			change.Handshakes = everyPort(plan.Cluster)
			step.Reason += clients.CutoffNote(plan.Cluster, s.Member, world.OldAuthority)
			step = waitFor(plan.Cluster, step, st.waiting)
		}
		if !plan.Add(step) {
			continue
		}
		s.DataDir.BusyRound = plan.Round
		for _, f := range change.Files {
			// The other member's restart must not overtake this step.
			if plan.PredictTrusted(s.DataDir, f) {
				plan.Predicted = true
			}
		}
	}
}

// authoritiesFor returns what the certificate's CA file should have now.
func authoritiesFor(cl *cluster.Cluster, s *cluster.Spec, c *world.Certificate, drops bool) []world.Authority {
	all, want := cl.Observed.Certificates, c.Trusts
	lacks := func(a world.Authority) bool { return !a.CoveredBy(c.Trusts) }
	switch inService := isInService(cl, s, c); {
	// Such a file is written anew together with the certificate.
	case len(c.Trusts) == 0 || !inService && !all.Issuer.Among(c.Trusts):
		return want
	case slices.ContainsFunc(all.Required(), lacks):
		want = world.WithAuthorities(want, all.Named()...)
	}
	// A member that is new, or was away, must accept the certificates that its peers have now.
	for _, x := range cl.Members {
		if p := x.DataDir; p != nil && x.Started() && p.Certificates.Peer != nil && c.Files.CAFile == s.HostSpec.TLS.Peer.CAFile {
			if theirs := p.Certificates.Peer; cl.Works(theirs) && theirs.TrustedBy(want) == nil && (cl.OwnsTrust() || !isInService(cl, s, c)) {
				want = world.WithAuthorities(want, *theirs.TrustedBy(theirs.Trusts))
			}
		}
	}
	if drops {
		return world.Filter(want, func(a world.Authority) bool { return a.Among(all.Named()) })
	}
	return want
}

// namedFileProblem keeps a local member's CA file from being written if the files name it as an authority too.
func namedFileProblem(cl *cluster.Cluster, s *cluster.Spec, path string) *world.Problem {
	if client := cl.Config.Client; s.HostSpec.Access != schema.AccessLocal || path != client.Issuer.CertFile && !slices.Contains(client.Trust, path) {
		return nil
	}
	return world.NewProblem(world.CertificateUntrusted, s.Node, fmt.Sprintf("the member's CA file, %s, needs other authorities, but Quorate may not change the file, because etcd.tls also names it as the issuer or in the trust list", cluster.OwnFile(path)),
		fmt.Sprintf("Copy %s, and name the copy as the caFile of tls.server and tls.peer.", path))
}

func describeTrust(file string, gained, lost []world.Authority) string {
	var changes []string
	if len(gained) > 0 {
		changes = append(changes, "gains the authority "+world.Subjects(gained))
	}
	if len(lost) > 0 {
		changes = append(changes, fmt.Sprintf("loses the authority %s, which neither etcd.tls.issuer nor etcd.tls.trust names", world.Subjects(lost)))
	}
	return file + " " + strings.Join(changes, ", and ")
}

// everyPort lists the members' ports that have a certificate and have just answered Quorate.
func everyPort(cl *cluster.Cluster) (all []world.Handshake) {
	for _, x := range cl.Members {
		if url := cl.SecureURL(x); url != "" {
			all = append(all, world.Handshake{Kind: world.ServesClients, Node: x.Node, URL: url})
		}
		for _, url := range x.PeerURLs {
			if world.IsSecure(url) && x.DataDir.Certificates.Peer != nil && cl.PeerAnswers([]string{url}) {
				all = append(all, world.Handshake{Kind: world.ServesPeers, Node: x.Node, URL: url})
			}
		}
	}
	return all
}

// waitFor makes the step wait for something that ends by itself, unless that is "" or the step waits already.
func waitFor(cl *cluster.Cluster, step world.Step, waiting string) world.Step {
	if waiting != "" && step.Waiting == "" {
		step.Waiting, step.Progress = waiting, uint64(cl.Observed.At.UnixNano()) //nolint:gosec // The time is after 1970.
	}
	return step
}

// unprovenRestart says which member has yet to prove its new configuration, or is "". The forecast takes it that the proof takes one round.
func unprovenRestart(plan *draft.Plan) string {
	if x := world.Find(plan.Voters(), func(x *cluster.Member) bool { return x.Pending.State == cluster.PendingUnproven }); x != nil && plan.Round == 1 {
		return x.Pending.Detail
	}
	return ""
}
