package pki

import (
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema/usertext"
)

// learnt is what a Client knows from the members, and not from the management host's files. While an authority is being replaced, the
// files name only the new one, and the members still have the old one.
type learnt struct {
	mu sync.Mutex
	// caFiles has the content of the members' CA files, and digest covers those and Quorate's stored certificate.
	caFiles [][]byte
	digest  [sha256.Size]byte
	// roots and pair are nil if those of the Client's Config will do.
	roots *x509.CertPool
	pair  *tls.Certificate
	// asked has the subjects of the authorities that each URL has named in its last handshake.
	asked map[string][]string
}

// ReadAuthorities describes the certificates in a file on the management host.
func ReadAuthorities(path string) ([]world.Authority, error) {
	content, err := usertext.ReadFile(path)
	if err != nil {
		return nil, err
	}
	authorities := authoritiesOf(parse(content))
	if len(authorities) == 0 {
		return nil, errors.New("it has no certificate in PEM")
	}
	return authorities, nil
}

// loadTrust adds the issuer and the files of etcd.tls.trust to what Quorate trusts.
func (c *Client) loadTrust(paths []string) error {
	c.roots.AppendCertsFromPEM(c.Issuer.pem)
	for _, path := range paths {
		authorities, err := ReadAuthorities(path)
		if err != nil {
			return fmt.Errorf("cannot use %s on the management host, which etcd.tls.trust names: %w. Put the authority's certificate there, or take the path out of that list", path, err)
		}
		c.trust = world.WithAuthorities(c.trust, authorities...)
		c.roots.AppendCertsFromPEM(world.Bundle(authorities))
	}
	return nil
}

// Learn takes the content of the members' CA files, as read from their hosts. With an issuer, Quorate then trusts what the members trust, and
// shows them a certificate that all of them accept. Learn reports whether a member that has turned Quorate away is worth asking again.
func (c *Client) Learn(caFiles [][]byte) (again bool) {
	if c == nil || c.learnt == nil || len(caFiles) == 0 {
		return false
	}
	l, now := c.learnt, time.Now()
	l.mu.Lock()
	defer l.mu.Unlock()
	digest := sha256.Sum256(slices.Concat(slices.Concat(caFiles...), c.Stored()))
	if digest == l.digest && (l.pair == nil || now.Add(time.Minute).Before(l.pair.Leaf.NotAfter)) {
		return false
	}
	l.caFiles, l.digest, l.roots = caFiles, digest, c.roots.Clone()
	for _, content := range caFiles {
		l.roots.AppendCertsFromPEM(content)
	}
	stored, err := LoadKeyPair(c.Files.CertFile, c.Files.KeyFile)
	ofAnother := err == nil && c.Issuer != nil && !signed(stored.Leaf, c.Issuer.certificate)
	var pair tls.Certificate
	switch {
	case !ofAnother:
		pair, err = c.keyPair(now)
	case now.Before(stored.Leaf.NotAfter) && !slices.ContainsFunc(caFiles, func(content []byte) bool { return !leadsTo(stored, content) }):
		pair = stored
	default:
		pair, err = c.standIn(now)
	}
	if l.pair = nil; err == nil {
		l.pair = &pair
	}
	return ofAnother || !l.roots.Equal(c.roots)
}

// Inherit gives a Client that was loaded again what the former Client has learnt. Either may be nil.
func (c *Client) Inherit(former *Client) {
	if c == nil || former == nil || former.learnt == nil {
		return
	}
	former.learnt.mu.Lock()
	caFiles := former.learnt.caFiles
	former.learnt.mu.Unlock()
	c.Learn(caFiles)
}

// leadsTo reports whether a port with that CA file would accept the certificate now.
func leadsTo(pair tls.Certificate, caFile []byte) bool {
	var chain []*x509.Certificate
	for _, der := range pair.Certificate {
		chain = append(chain, parse(encodeCertificate(der))...)
	}
	return verify(chain, caFile) == nil
}

func verify(chain []*x509.Certificate, caFile []byte) error {
	if len(chain) == 0 {
		return errors.New("there is no certificate")
	}
	options := x509.VerifyOptions{Roots: x509.NewCertPool(), Intermediates: x509.NewCertPool(), KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageAny}}
	options.Roots.AppendCertsFromPEM(caFile)
	for _, link := range chain[1:] {
		options.Intermediates.AddCert(link)
	}
	_, err := chain[0].Verify(options)
	return err
}

// ConfigFor returns the configuration for one connection to that URL.
func (c *Client) ConfigFor(rawURL string) *tls.Config {
	config, l := c.Config.Clone(), c.learnt
	if l == nil {
		return config
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.roots != nil {
		config.RootCAs = l.roots
	}
	if own, pair := config.GetClientCertificate, l.pair; own != nil {
		config.GetClientCertificate = func(request *tls.CertificateRequestInfo) (*tls.Certificate, error) {
			if l.note(rawURL, request); pair != nil && time.Now().Before(pair.Leaf.NotAfter) {
				return pair, nil
			}
			return own(request)
		}
	}
	return config
}

func (l *learnt) note(rawURL string, request *tls.CertificateRequestInfo) {
	var subjects []string
	for _, der := range request.AcceptableCAs {
		var sequence pkix.RDNSequence
		if _, err := asn1.Unmarshal(der, &sequence); err != nil {
			return
		}
		var name pkix.Name
		name.FillFromRDNSequence(&sequence)
		subjects = append(subjects, name.String())
	}
	slices.Sort(subjects)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.asked[rawURL] = subjects
}

// TakeAsked returns the sorted subjects of the authorities that the URL has named in a handshake since the last call, or nil. Those are the
// authorities that its etcd read when it started.
func (c *Client) TakeAsked(rawURL string) []string {
	c.learnt.mu.Lock()
	defer c.learnt.mu.Unlock()
	defer delete(c.learnt.asked, rawURL)
	return c.learnt.asked[rawURL]
}
