// Package pki reads certificates, and issues them with the authority that the files name.
package pki

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net/netip"
	"time"

	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

const (
	// backdate lets a host whose clock is behind accept a new certificate.
	backdate      = time.Hour
	authorityLife = 10 * 365 * 24 * time.Hour
)

// Issuer is a certificate authority with its key.
type Issuer struct {
	certificate *x509.Certificate
	key         crypto.Signer
	// pem is the authority's certificate, and any that its file has after it.
	pem      []byte
	validFor time.Duration
}

// LoadIssuer reads the authority. No error has anything of the key's content.
func LoadIssuer(files schema.Issuer) (*Issuer, error) {
	pair, err := loadKeyPair(files.CertFile, files.KeyFile)
	if err != nil {
		return nil, fmt.Errorf("cannot use etcd.tls.issuer (%s, %s): %w. Name a CA's certificate and its unencrypted key, both in PEM", files.CertFile, files.KeyFile, err)
	}
	key, signs := pair.PrivateKey.(crypto.Signer)
	if !signs || !pair.Leaf.IsCA {
		return nil, fmt.Errorf("cannot use etcd.tls.issuer: %s is not a certificate authority's. Name the CA's certificate, not one that it issued", files.CertFile)
	}
	issuer := &Issuer{certificate: pair.Leaf, key: key, validFor: files.ValidFor}
	for _, der := range pair.Certificate {
		issuer.pem = append(issuer.pem, encodeCertificate(der)...)
	}
	return issuer, nil
}

// NewAuthority returns the certificate and the key of a new authority, in PEM.
func NewAuthority(name string, now time.Time) (certificate, key []byte, err error) {
	return create(&x509.Certificate{
		Subject: pkix.Name{CommonName: name}, NotBefore: now.Add(-backdate), NotAfter: now.Add(authorityLife),
		IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true, KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
	}, nil)
}

// Issue returns the files that fill an order, with a new key.
func (i *Issuer) Issue(order world.Order, now time.Time) ([]world.File, error) {
	certificate, key, err := i.sign(order, now, i.validFor)
	if err != nil {
		return nil, err
	}
	var files []world.File
	if order.Trust {
		files = append(files, world.File{Path: order.Files.CAFile, Content: i.pem})
	}
	if order.Files.CertFile == order.Files.KeyFile {
		return append(files, world.File{Path: order.Files.KeyFile, Content: append(certificate, key...), Secret: true}), nil
	}
	// The certificate goes last. Until it is there, the old one still asks to be replaced.
	return append(files,
		world.File{Path: order.Files.KeyFile, Content: key, Secret: true},
		world.File{Path: order.Files.CertFile, Content: certificate}), nil
}

func (i *Issuer) sign(order world.Order, now time.Time, validFor time.Duration) (certificate, key []byte, err error) {
	if end := i.certificate.NotAfter; now.After(end) {
		return nil, nil, fmt.Errorf("the certificate of etcd.tls.issuer expired on %s. Renew it, with the same key", end.Format(time.DateOnly))
	}
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: order.Subject}, NotBefore: now.Add(-backdate), NotAfter: now.Add(validFor),
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}
	if template.NotAfter.After(i.certificate.NotAfter) {
		template.NotAfter = i.certificate.NotAfter
	}
	// A member's certificates are a client's too: it dials its peers, and its own JSON gateway dials it.
	if len(order.Names) > 0 {
		template.ExtKeyUsage = append(template.ExtKeyUsage, x509.ExtKeyUsageServerAuth)
	}
	for _, name := range order.Names {
		if address, err := netip.ParseAddr(name); err == nil {
			template.IPAddresses = append(template.IPAddresses, address.AsSlice())
		} else {
			template.DNSNames = append(template.DNSNames, name)
		}
	}
	return create(template, i)
}

// create makes a key and its certificate, which signs itself if there is no issuer.
func create(template *x509.Certificate, issuer *Issuer) (certificate, key []byte, err error) {
	private, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, nil, err
	}
	if issuer == nil {
		issuer = &Issuer{certificate: template, key: private}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, issuer.certificate, private.Public(), issuer.key)
	if err != nil {
		return nil, nil, fmt.Errorf("cannot issue a certificate for %s: %w", template.Subject.CommonName, err)
	}
	keyDER, err := x509.MarshalPKCS8PrivateKey(private)
	if err != nil {
		return nil, nil, err
	}
	return encodeCertificate(der), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}), nil
}

func encodeCertificate(der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
}
