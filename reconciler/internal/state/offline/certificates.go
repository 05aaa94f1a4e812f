package offline

import (
	"cmp"
	"maps"
	"path/filepath"
	"slices"

	"github.com/quorate/quorate/reconciler/internal/pki"
	"github.com/quorate/quorate/reconciler/internal/world"
)

func (f *fitter) fitCertificates() {
	all := &f.Observed.Certificates
	known := f.authorities()
	f.fitOwn(known)
	observed := all.Members
	all.Members = map[world.DataDirKey]world.MemberCertificates{}
	maps.Copy(all.Members, observed)
	for _, s := range f.memberSpecs {
		key := s.HostSpec.Key()
		host := f.Observed.Hosts[key]
		if !s.Wanted || host.Unreachable != "" {
			continue
		}
		// A member that has run must have certificates, whoever issued them.
		absent := s.HostSpec.TLS.Issued && (!f.unseen[key] || host.Disk.Member == 0)
		var assumed []string
		fit := func(c *world.Certificate, files world.CertFiles, urls []string) *world.Certificate {
			switch {
			case files == world.CertFiles{}:
				return nil
			case c != nil && c.Files == files:
				return c
			}
			if assumed = append(assumed, s.HostSpec.Path(files.CertFile)); absent {
				return missing(files, nil)
			}
			return f.valid(files, world.SecureHosts(urls), known)
		}
		all.Members[key] = world.MemberCertificates{
			Server: fit(observed[key].Server, s.HostSpec.TLS.Server, s.Etcd.ClientURLs),
			Peer:   fit(observed[key].Peer, s.HostSpec.TLS.Peer, s.Etcd.PeerURLs),
		}
		switch assumed = slices.Compact(assumed); {
		case len(assumed) == 0:
		case absent:
			f.assume(s.Node, "the member's certificates were not observed; they are assumed not to exist yet: %s", list(assumed))
		default:
			f.assume(s.Node, "the member's certificates were not observed; they are assumed to be there, valid for the member's URLs and trusted: %s", list(assumed))
		}
	}
}

// fitOwn fills in what was not observed of Quorate's own certificate and of the issuer.
func (f *fitter) fitOwn(known []world.Authority) {
	all, settings := &f.Observed.Certificates, f.Config.Client
	if settings.TLS == nil {
		all.Client, all.Issuer, all.Trust, all.Chain = nil, nil, nil, nil
		return
	}
	files := world.CertFiles(*settings.TLS)
	if issuer := settings.Issuer; issuer == nil {
		all.Issuer = nil
	} else {
		folder := filepath.Join(f.Observed.StateDir, "pki")
		files.CAFile = cmp.Or(files.CAFile, issuer.CertFile)
		files.CertFile = cmp.Or(files.CertFile, filepath.Join(folder, "client.crt"))
		files.KeyFile = cmp.Or(files.KeyFile, filepath.Join(folder, "client.key"))
		// The certificates of authorities are public, so a commit under review may have them.
		if found, err := pki.ReadAuthorities(issuer.CertFile); err == nil {
			all.Issuer, all.Chain = &found[0], found[1:]
		} else if all.Issuer == nil || f.scope.Issuer != issuer.CertFile {
			all.Issuer = &known[0]
			f.assume("", "the issuer %s was not observed; it is assumed to be an authority that every member trusts", issuer.CertFile)
		}
	}
	f.fitTrust()
	switch {
	case all.Client != nil && all.Issuer != nil && all.Client.Files.CertFile == files.CertFile:
		own := *all.Client
		own.Files, own.Trusts = files, world.WithAuthorities(own.Trusts, all.Named()...)
		all.Client = &own
	case all.Client != nil && all.Client.Files == files:
	case settings.Issuer != nil && (all.Client == nil || all.Client.Files.CertFile != files.CertFile):
		all.Client = missing(files, world.WithAuthorities(known, all.Named()...))
		f.assume("", "Quorate's own certificate %s was not observed; it is assumed not to exist yet", files.CertFile)
	default:
		all.Client = f.valid(files, nil, known)
		f.assume("", "Quorate's own certificate %s was not observed with %s; they are assumed to be valid and trusted", files.CertFile, files.CAFile)
	}
}

// fitTrust reads the authorities of etcd.tls.trust. If one cannot be read here, those that were observed stay.
func (f *fitter) fitTrust() {
	var trust []world.Authority
	for _, path := range f.Config.Client.Trust {
		found, err := pki.ReadAuthorities(path)
		if err != nil {
			f.assume("", "%s, which etcd.tls.trust names, cannot be read here; that list is assumed to have the authorities that were observed", path)
			return
		}
		trust = world.WithAuthorities(trust, found...)
	}
	f.Observed.Certificates.Trust = trust
}

// authorities lists every authority that any host trusts, the issuer first. If the cluster has no TLS yet, it makes one up.
func (f *fitter) authorities() []world.Authority {
	all := f.Observed.Certificates
	var known []world.Authority
	if all.Issuer != nil {
		known = append(known, *all.Issuer)
	}
	certificates := []*world.Certificate{all.Client}
	for _, key := range slices.Sorted(maps.Keys(all.Members)) {
		certificates = append(certificates, all.Members[key].Server, all.Members[key].Peer)
	}
	for _, c := range certificates {
		if c == nil {
			continue
		}
		for _, a := range c.Trusts {
			if !a.Among(known) {
				known = append(known, a)
			}
		}
	}
	if len(known) == 0 {
		return []world.Authority{{ID: "assumed", Subject: "an assumed authority", NotAfter: f.Observed.At.AddDate(100, 0, 0)}}
	}
	return known
}

func missing(files world.CertFiles, trusts []world.Authority) *world.Certificate {
	return &world.Certificate{Files: files, Fault: files.CertFile + " does not exist", Trusts: trusts}
}

func (f *fitter) valid(files world.CertFiles, names []string, known []world.Authority) *world.Certificate {
	return &world.Certificate{
		Files: files, NotAfter: f.Observed.At.AddDate(1, 0, 0), Names: names,
		ForServer: true, ForClient: true, SignedBy: known, Trusts: known,
	}
}
