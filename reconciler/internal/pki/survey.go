package pki

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
	"encoding/pem"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/quorate/quorate/reconciler/internal/world"
)

// Survey describes the certificates of the management host and of each data dir
// that was inspected. client is nil if Quorate has none of its own.
func Survey(client *Client, hostSpecs map[world.DataDirKey]world.HostSpec, hosts map[world.DataDirKey]world.Host) world.Certificates {
	var s survey
	var out world.Certificates
	if client != nil {
		files := map[string]world.TLSFile{}
		for _, path := range []string{client.Files.CAFile, client.Files.CertFile, client.Files.KeyFile} {
			files[path] = read(path)
		}
		out.Client = s.describe(client.Files, world.Host{TLSFiles: files})
		if client.Issuer != nil {
			_, err := client.Issuer.withKey()
			out.IssuerKeyMissing = errors.Is(err, ErrNoIssuerKey)
			issuer := authorityOf(client.Issuer.certificate)
			out.Issuer, out.Trust, out.Chain = &issuer, client.trust, authoritiesOf(parse(client.Issuer.pem)[1:])
			s.authorities = append(s.authorities, parse(world.Bundle(out.Named()))...)
			out.Client.Trusts = world.WithAuthorities(out.Client.Trusts, out.Named()...)
		}
		if client.Fault != nil {
			out.IssuerFault = client.Fault.Error()
		}
		if client.learnt != nil {
			// Quorate trusts what it has learnt from the members.
			for _, content := range CAFiles(hostSpecs, hosts) {
				out.Client.Trusts = world.WithAuthorities(out.Client.Trusts, authoritiesOf(parse(content))...)
			}
		}
	}
	for _, key := range slices.Sorted(maps.Keys(hostSpecs)) {
		tls, host := hostSpecs[key].TLS, hosts[key]
		if tls == (world.TLS{}) || host.Unreachable != "" {
			continue
		}
		if out.Members == nil {
			out.Members = map[world.DataDirKey]world.MemberCertificates{}
		}
		found := world.MemberCertificates{Server: s.describe(tls.Server, host), Peer: s.describe(tls.Peer, host)}
		for _, c := range []*world.Certificate{found.Server, found.Peer} {
			// A port without a CA file trusts nobody, so its certificate is held against what Quorate trusts.
			if c != nil && c.Files.CAFile == "" && out.Client != nil {
				c.Trusts = out.Client.Trusts
			}
		}
		out.Members[key] = found
	}
	s.trace()
	return out
}

// CAFiles returns the content of the CA files on the hosts that have a member's data, each content once.
func CAFiles(hostSpecs map[world.DataDirKey]world.HostSpec, hosts map[world.DataDirKey]world.Host) (contents [][]byte) {
	for _, key := range slices.Sorted(maps.Keys(hostSpecs)) {
		tls, host := hostSpecs[key].TLS, hosts[key]
		content := host.TLSFiles[cmp.Or(tls.Server.CAFile, tls.Peer.CAFile)].PEM
		if host.Disk.Member != 0 && len(content) > 0 && !slices.ContainsFunc(contents, func(known []byte) bool { return bytes.Equal(known, content) }) {
			contents = append(contents, content)
		}
	}
	return contents
}

// SurveyClient describes the certificate in a declared client's folder. known are the authorities that it may lead to.
func SurveyClient(dir world.ClientDir, keys world.ClientKeys, known []world.Authority) *world.Certificate {
	s, files := survey{authorities: parse(world.Bundle(known))}, dir.CertFiles()
	c := s.describe(files, world.Host{TLSFiles: map[string]world.TLSFile{files.CertFile: {PEM: keys.PEM}}})
	// A CA file that is missing is no fault of the certificate, and is written again alone.
	if c.Trusts = authoritiesOf(parse(keys.CA)); len(keys.PEM) > 0 && !c.NotAfter.IsZero() {
		c.Fault = ""
	}
	if len(keys.PEM) == 0 {
		c.Fault = files.CertFile + " does not exist, or has no certificate in PEM"
	}
	s.trace()
	return c
}

// survey collects every authority that any host trusts, so that one host's certificate can be checked against what another host trusts.
type survey struct {
	authorities []*x509.Certificate
	found       []found
}

type found struct {
	description *world.Certificate
	chain       []*x509.Certificate
}

func (s *survey) describe(paths world.CertFiles, host world.Host) *world.Certificate {
	if paths == (world.CertFiles{}) {
		return nil
	}
	c, files := &world.Certificate{Files: paths}, host.TLSFiles
	for _, path := range []string{paths.CertFile, paths.KeyFile, paths.CAFile} {
		switch file := files[path]; {
		case path == "":
		case file.Unreadable != "":
			c.Fault, c.Unreadable = path+" cannot be read: "+file.Unreadable, true
		case file.Missing:
			c.Fault = cmp.Or(c.Fault, path+" does not exist")
		case path == paths.KeyFile && file.NoKey:
			c.Fault = cmp.Or(c.Fault, path+" has no whole, unencrypted private key in PEM")
		case path != paths.KeyFile && len(parse(file.PEM)) == 0:
			c.Fault = cmp.Or(c.Fault, path+" has no certificate in PEM")
		}
	}
	trusted := parse(files[paths.CAFile].PEM)
	c.Trusts, s.authorities = authoritiesOf(trusted), append(s.authorities, trusted...)
	chain := parse(files[paths.CertFile].PEM)
	if len(chain) == 0 {
		if retired := parse(files[paths.CertFile].Retired); len(retired) > 0 {
			c.Subject, c.Names, c.Key = retired[0].Subject.CommonName, namesOf(retired[0]), keyTypeOf(retired[0])
		}
		return c
	}
	// The record lists pairs: a former certificate, and then its replacement. If the
	// present certificate is neither, the record is out of date.
	pairs := parse(host.Unproven)
	if i := slices.IndexFunc(pairs, chain[0].Equal); i >= 0 {
		c.Unproven, chain[0] = true, pairs[i-i%2]
	}
	leaf := chain[0]
	c.NotBefore, c.NotAfter, c.Subject = leaf.NotBefore, leaf.NotAfter, leaf.Subject.CommonName
	c.Names, c.Key, c.IssuedBy = namesOf(leaf), keyTypeOf(leaf), leaf.Issuer.String()
	if !c.Unproven && mismatched(leaf, files[paths.KeyFile].PublicKey) {
		c.Fault = cmp.Or(c.Fault, paths.KeyFile+" is not the key of the certificate "+paths.CertFile)
	}
	allows := func(use x509.ExtKeyUsage) bool {
		return len(leaf.ExtKeyUsage) == 0 || slices.Contains(leaf.ExtKeyUsage, use) || slices.Contains(leaf.ExtKeyUsage, x509.ExtKeyUsageAny)
	}
	c.ForServer, c.ForClient = allows(x509.ExtKeyUsageServerAuth), allows(x509.ExtKeyUsageClientAuth)
	s.found = append(s.found, found{c, chain})
	return c
}

func namesOf(c *x509.Certificate) (names []string) {
	for _, name := range c.DNSNames {
		names = append(names, strings.ToLower(name))
	}
	for _, address := range c.IPAddresses {
		names = append(names, address.String())
	}
	return names
}

// trace finds the authorities behind each certificate. It checks only signatures, so
// that an expired certificate is not also called untrusted.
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

// authoritiesOf lists a certificate that is there twice only once, as etcd does.
func authoritiesOf(certificates []*x509.Certificate) (authorities []world.Authority) {
	for i, c := range certificates {
		if !slices.ContainsFunc(certificates[:i], c.Equal) {
			authorities = append(authorities, authorityOf(c))
		}
	}
	return authorities
}

func authorityOf(c *x509.Certificate) world.Authority {
	sum := sha256.Sum256(slices.Concat(c.RawSubject, c.RawSubjectPublicKeyInfo))
	constraints := len(c.PermittedDNSDomains) + len(c.ExcludedDNSDomains) + len(c.PermittedIPRanges) + len(c.ExcludedIPRanges)
	return world.Authority{ID: hex.EncodeToString(sum[:16]), Subject: c.Subject.String(), NotAfter: c.NotAfter, Constrained: constraints > 0, PEM: string(encodeCertificate(c.Raw))}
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
