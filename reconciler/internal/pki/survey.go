package pki

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
	"encoding/pem"
	"maps"
	"slices"
	"strings"

	"github.com/quorate/quorate/reconciler/internal/world"
)

// Survey describes the certificates of the management host and of each site
// that was inspected. client is nil if Quorate has none of its own.
func Survey(client *Client, sites map[world.SiteKey]world.Site, hosts map[world.SiteKey]world.Host) world.Certificates {
	var s survey
	var out world.Certificates
	if client != nil {
		files := map[string]world.TLSFile{}
		for _, path := range []string{client.Files.CAFile, client.Files.CertFile, client.Files.KeyFile} {
			files[path] = read(path)
		}
		out.Client = s.describe(client.Files, files)
		if client.Issuer != nil {
			issuer := authorityOf(client.Issuer.certificate)
			out.Issuer, s.authorities = &issuer, append(s.authorities, client.Issuer.certificate)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(sites)) {
		tls, host := sites[key].TLS, hosts[key]
		if tls == (world.TLS{}) || host.Unreachable != "" {
			continue
		}
		if out.Sites == nil {
			out.Sites = map[world.SiteKey]world.SiteCertificates{}
		}
		out.Sites[key] = world.SiteCertificates{Server: s.describe(tls.Server, host.TLSFiles), Peer: s.describe(tls.Peer, host.TLSFiles)}
	}
	s.trace()
	return out
}

// survey collects every authority that anyone trusts, so that one host's certificate can be held against another's trust.
type survey struct {
	authorities []*x509.Certificate
	found       []found
}

type found struct {
	description *world.Certificate
	chain       []*x509.Certificate
}

func (s *survey) describe(paths world.CertFiles, files map[string]world.TLSFile) *world.Certificate {
	if paths == (world.CertFiles{}) {
		return nil
	}
	c := &world.Certificate{Files: paths}
	for _, path := range []string{paths.CertFile, paths.KeyFile, paths.CAFile} {
		switch file := files[path]; {
		case file.Unreadable != "":
			c.Fault, c.Unreadable = path+" cannot be read: "+file.Unreadable, true
		case file.Missing:
			c.Fault = cmp.Or(c.Fault, path+" does not exist")
		case path != paths.KeyFile && len(parse(file.PEM)) == 0:
			c.Fault = cmp.Or(c.Fault, path+" has no certificate in PEM")
		}
	}
	for _, authority := range parse(files[paths.CAFile].PEM) {
		c.Trusts, s.authorities = append(c.Trusts, authorityOf(authority)), append(s.authorities, authority)
	}
	chain := parse(files[paths.CertFile].PEM)
	if len(chain) == 0 {
		return c
	}
	leaf := chain[0]
	c.NotBefore, c.NotAfter, c.Subject = leaf.NotBefore, leaf.NotAfter, leaf.Subject.CommonName
	for _, name := range leaf.DNSNames {
		c.Names = append(c.Names, strings.ToLower(name))
	}
	for _, address := range leaf.IPAddresses {
		c.Names = append(c.Names, address.String())
	}
	allows := func(use x509.ExtKeyUsage) bool {
		return len(leaf.ExtKeyUsage) == 0 || slices.Contains(leaf.ExtKeyUsage, use) || slices.Contains(leaf.ExtKeyUsage, x509.ExtKeyUsageAny)
	}
	c.ForServer, c.ForClient = allows(x509.ExtKeyUsageServerAuth), allows(x509.ExtKeyUsageClientAuth)
	s.found = append(s.found, found{c, chain})
	return c
}

// trace follows signatures alone, so that an expired certificate is not also called untrusted.
func (s *survey) trace() {
	for _, f := range s.found {
		for i, link := range f.chain {
			if i > 0 && !signed(f.chain[i-1], link) {
				break
			}
			for _, candidate := range s.authorities {
				if a := authorityOf(candidate); !a.Among(f.description.SignedBy) && (link.Equal(candidate) || signed(link, candidate)) {
					f.description.SignedBy = append(f.description.SignedBy, a)
				}
			}
		}
	}
}

func signed(child, parent *x509.Certificate) bool {
	return bytes.Equal(child.RawIssuer, parent.RawSubject) && child.CheckSignatureFrom(parent) == nil
}

func authorityOf(c *x509.Certificate) world.Authority {
	sum := sha256.Sum256(slices.Concat(c.RawSubject, c.RawSubjectPublicKeyInfo))
	return world.Authority{ID: hex.EncodeToString(sum[:16]), Subject: c.Subject.String(), NotAfter: c.NotAfter}
}

func parse(content []byte) []*x509.Certificate {
	var certificates []*x509.Certificate
	for block, rest := pem.Decode(content); block != nil; block, rest = pem.Decode(rest) {
		if c, err := x509.ParseCertificate(block.Bytes); block.Type == "CERTIFICATE" && err == nil {
			certificates = append(certificates, c)
		}
	}
	return certificates
}
