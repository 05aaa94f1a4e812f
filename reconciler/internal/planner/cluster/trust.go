package cluster

import (
	"slices"

	"github.com/quorate/quorate/reconciler/internal/world"
)

// Works reports whether the certificate is whole, valid now, and from a valid authority in its own CA file. Replacing it can then do harm.
func (cl *Cluster) Works(c *world.Certificate) bool {
	authority, now := c.TrustedBy(c.Trusts), cl.Observed.At
	return c.Fault == "" && authority != nil && !now.After(authority.NotAfter) && !now.After(c.NotAfter) && !now.Before(c.NotBefore)
}

// OwnsTrust reports whether the members are to trust no authority that the files do not name. That is so from the first time that the files
// have etcd.tls.trust, or name another issuer than the members have. Until then, such an authority may be one that clients have always used.
func (cl *Cluster) OwnsTrust() bool {
	all := cl.Observed.Certificates
	if all.Issuer == nil {
		return false
	}
	return cl.Observed.Memory.Clients.OwnsTrust || cl.Config.Client.HasTrust || slices.ContainsFunc(cl.Members, func(x *Member) bool {
		if x.DataDir == nil || !x.DataDir.HostSpec.TLS.Issued || !x.Started() {
			return false
		}
		observed := all.Members[x.DataDir.HostSpec.Key()]
		return slices.ContainsFunc([]*world.Certificate{observed.Server, observed.Peer}, func(c *world.Certificate) bool {
			return all.OfAnotherIssuer(c) && c.TrustedBy(c.Trusts) != nil
		})
	})
}

// CAFiles returns those of the host's certificates that go with a CA file.
func (p *DataDir) CAFiles() []*world.Certificate {
	return world.Filter(p.OwnCertificates(), func(c *world.Certificate) bool { return c.Files.CAFile != "" })
}

// MembersAuthorities returns the authorities that the files name, and those that any member's CA file has.
func (cl *Cluster) MembersAuthorities() []world.Authority {
	authorities := cl.Observed.Certificates.Named()
	for _, x := range cl.Members {
		if x.DataDir == nil || !x.Started() {
			continue
		}
		for _, c := range x.DataDir.CAFiles() {
			authorities = world.WithAuthorities(authorities, c.Trusts...)
		}
	}
	return authorities
}

// recordedAuthorities is the digest of the CA files with which Quorate has started the member, or "".
func (x *Member) recordedAuthorities() string {
	if !x.DataDir.ConfiguredFor(x) {
		return ""
	}
	return x.DataDir.Host.Config.Authorities
}

// AsksForOtherAuthorities reports whether a new handshake has shown that the member's etcd has not read its CA files as they are now.
func (x *Member) AsksForOtherAuthorities() bool {
	found := x.DataDir.Certificates
	return found.Server.RunsWithOtherAuthorities() || found.Peer.RunsWithOtherAuthorities()
}

// MayRunWithOldTrust reports whether the member's etcd runs, and is not known to have read its CA files as they are now.
func (x *Member) MayRunWithOldTrust() bool {
	p := x.DataDir
	switch files := p.CAFiles(); {
	case !p.Host.Process.Running || len(files) == 0:
		return false
	case x.AsksForOtherAuthorities():
		return true
	case x.recordedAuthorities() != "":
		return x.recordedAuthorities() != p.Certificates.Authorities()
	default:
		return !x.Foreseen && !slices.ContainsFunc(files, func(c *world.Certificate) bool { return c.Loaded != nil })
	}
}

// Doubters returns the members that might refuse a certificate of the issuer.
func (cl *Cluster) Doubters() []*Member {
	issuer := cl.Observed.Certificates.Issuer
	return world.Filter(cl.Members, func(x *Member) bool {
		if x.DataDir == nil || cl.Content(x.DataDir) == Unknown {
			return true
		}
		return x.MayRunWithOldTrust() || slices.ContainsFunc(x.DataDir.CAFiles(), func(c *world.Certificate) bool { return !issuer.Among(c.Trusts) })
	})
}

// IsLockedOut reports whether the member has only certificates of an issuer that its own running etcd does not know. That is how a member is left
// by the expiry of its authority. No new connection to it or from it can work until it is restarted.
func (cl *Cluster) IsLockedOut(x *Member) bool {
	all := cl.Observed.Certificates
	turnedAway := slices.ContainsFunc(cl.Observed.Clients, func(a world.ClientAnswer) bool {
		return a.Refusal != nil && slices.Contains(x.ClientURLs, a.URL) && a.Refusal.Code != world.LoginRefused && a.Refusal.Code != world.TLSMismatch
	})
	if all.Issuer == nil || !turnedAway || slices.ContainsFunc(x.DataDir.OwnCertificates(), func(c *world.Certificate) bool { return all.OfAnotherIssuer(c) || !cl.Works(c) }) {
		return false
	}
	return slices.ContainsFunc(x.DataDir.CAFiles(), func(c *world.Certificate) bool {
		// An authority that was renewed is in the file twice, under one subject.
		namesakes := world.Filter(c.Trusts, func(a world.Authority) bool { return a.Subject == all.Issuer.Subject })
		valid := world.Filter(namesakes, func(a world.Authority) bool { return a.ID == all.Issuer.ID && a.NotAfter.After(cl.Observed.At) })
		loaded := world.Filter(c.Loaded, func(subject string) bool { return subject == all.Issuer.Subject })
		return c.Loaded != nil && len(loaded) <= len(namesakes)-len(valid)
	})
}

// PredictTrusted gives the CA file those authorities. It reports whether another member on that machine has the same file.
func (cl *Cluster) PredictTrusted(at *DataDir, file world.TrustFile) (shared bool) {
	for _, p := range cl.DataDirs {
		if p.HostSpec.SSH != at.HostSpec.SSH {
			continue
		}
		x := cl.Resident(p)
		for _, c := range []**world.Certificate{&p.Certificates.Server, &p.Certificates.Peer} {
			if *c == nil || (*c).Files.CAFile != file.Path {
				continue
			}
			next := **c
			if next.Loaded == nil && x != nil && p.Host.Process.Running && x.recordedAuthorities() == "" {
				next.Loaded = world.SortedSubjects(next.Trusts)
			}
			next.Trusts = file.Authorities
			*c, shared = &next, shared || p != at
		}
	}
	return shared
}

// predictLoaded has a new etcd read its CA files.
func (p *DataDir) predictLoaded() {
	for _, c := range []**world.Certificate{&p.Certificates.Server, &p.Certificates.Peer} {
		if *c != nil && (*c).Loaded != nil {
			next := **c
			next.Loaded, *c = nil, &next
		}
	}
}

// CertificateView is one certificate in use.
type CertificateView struct {
	// Holder is a node, a declared client, or empty for Quorate. Use is "server", "peer" or "client".
	Holder, Use string
	// File has the host's name before the path, unless that is the management host.
	File string
	*world.Certificate
}

// CertificateViews lists the certificates of Quorate, the members and the declared clients.
func (cl *Cluster) CertificateViews() (views []CertificateView) {
	add := func(holder, use string, c *world.Certificate, name func(string) string) {
		if c != nil && !c.NotAfter.IsZero() {
			views = append(views, CertificateView{holder, use, name(c.Files.CertFile), c})
		}
	}
	add("", "client", cl.OwnCertificate, world.HostSpec{}.Path)
	for _, x := range cl.Members {
		if p := x.DataDir; p != nil {
			add(x.Node, "server", p.Certificates.Server, p.HostSpec.Path)
			add(x.Node, "peer", p.Certificates.Peer, p.HostSpec.Path)
		}
	}
	for _, c := range cl.Clients {
		add(c.Name, "client", c.Folder.Keys.Certificate, func(string) string { return c.Place.Named(world.ClientCertFile) })
	}
	return views
}

// PredictCertified gives the client its certificate files.
func (cl *Cluster) PredictCertified(c *Client, credentials *world.ClientCredentials) {
	next := world.Certificate{Files: c.Place.CertFiles()}
	if had := c.Folder.Keys.Certificate; had != nil {
		next = *had
	}
	if credentials.Request != nil {
		next = *cl.issued(&next, *credentials.Request)
	}
	next.Trusts = credentials.Authorities
	c.Folder.Keys = world.ClientKeys{Intact: true, Private: true, Certificate: &next}
}
