// Package pki reads certificates, and issues them with the authority that the files name.
package pki

import (
	"crypto"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"slices"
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
	// key is nil if the file of the key did not exist when the Issuer was loaded.
	key   crypto.Signer
	files schema.Issuer
	// pem is the authority's certificate, and any that its file has after it.
	pem []byte
}

// ErrNoIssuerKey is matched by the error of an Issuer that is to sign, and whose key does not exist.
var ErrNoIssuerKey = errors.New("the issuer's key is missing")

// LoadIssuer reads the authority. Its errors never quote the key. A key that does not exist is no error, since only signing needs it.
func LoadIssuer(files schema.Issuer) (*Issuer, error) {
	pair, err := LoadKeyPair(files.CertFile, files.KeyFile)
	if chain := parse(read(files.CertFile).PEM); errors.Is(err, fs.ErrNotExist) && len(chain) > 0 {
		pair, err = tls.Certificate{Leaf: chain[0]}, nil
		for _, link := range chain {
			pair.Certificate = append(pair.Certificate, link.Raw)
		}
	}
	if err != nil {
		remedy := "Name a CA's certificate and its unencrypted key, both in PEM"
		if errors.Is(err, fs.ErrNotExist) {
			remedy += ". If you have no authority yet, `quorate authority` creates one"
		}
		return nil, fmt.Errorf("cannot use etcd.tls.issuer (%s, %s): %w. %s", files.CertFile, files.KeyFile, err, remedy)
	}
	key, _ := pair.PrivateKey.(crypto.Signer)
	if !pair.Leaf.IsCA {
		return nil, fmt.Errorf("cannot use etcd.tls.issuer: %s is not a certificate authority's own certificate. Name the CA's certificate, and not a certificate that the CA issued", files.CertFile)
	}
	issuer := &Issuer{certificate: pair.Leaf, key: key, files: files}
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
	}, world.KeyType{}, nil)
}

// Issue makes a new key and certificate for the request, and returns the files to write. The certificate is the last file.
func (i *Issuer) Issue(request world.CertificateRequest, now time.Time) ([]world.File, error) {
	certificate, key, err := i.sign(request, now, i.files.ValidFor)
	if err != nil {
		return nil, err
	}
	var files []world.File
	if request.Trust && len(request.Authorities) > 0 {
		files = append(files, world.File{Path: request.Files.CAFile, Content: world.Bundle(request.Authorities)})
	} else if request.Trust {
		files = append(files, world.File{Path: request.Files.CAFile, Content: i.pem})
	}
	if request.Files.CertFile == request.Files.KeyFile {
		return append(files, world.File{Path: request.Files.KeyFile, Content: append(certificate, key...), Secret: true}), nil
	}
	// The certificate is written last. If a run is cut short before that, the old
	// certificate is still there, and the next run renews it again.
	return append(files,
		world.File{Path: request.Files.KeyFile, Content: key, Secret: true},
		world.File{Path: request.Files.CertFile, Content: certificate}), nil
}

// withKey looks for a missing key again, since a recovery may have put it back.
func (i *Issuer) withKey() (*Issuer, error) {
	if i.key != nil {
		return i, nil
	}
	if _, err := os.Stat(i.files.KeyFile); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrNoIssuerKey, err)
	}
	return LoadIssuer(i.files)
}

func (i *Issuer) sign(request world.CertificateRequest, now time.Time, validFor time.Duration) (certificate, key []byte, err error) {
	if i, err = i.withKey(); err != nil {
		return nil, nil, err
	}
	if end := i.certificate.NotAfter; now.After(end) {
		return nil, nil, fmt.Errorf("the certificate of etcd.tls.issuer, %s on the management host, expired on %s. To create a new authority, run `quorate authority .` in the configuration's folder. Then name the new authority in etcd.tls.issuer, and apply the files",
			i.files.CertFile, end.Format(time.DateOnly))
	}
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: request.Subject}, NotBefore: now.Add(-backdate), NotAfter: now.Add(validFor),
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}
	if request.Key.Algorithm == world.RSA {
		template.KeyUsage |= x509.KeyUsageKeyEncipherment
	}
	if template.NotAfter.After(i.certificate.NotAfter) {
		template.NotAfter = i.certificate.NotAfter
	}
	// A member also uses its certificates as a client: it dials its peers, and its own JSON gateway dials it.
	if len(request.Names) > 0 && !request.ClientOnly {
		template.ExtKeyUsage = append(template.ExtKeyUsage, x509.ExtKeyUsageServerAuth)
	}
	for _, name := range request.Names {
		if address, err := netip.ParseAddr(name); err == nil {
			template.IPAddresses = append(template.IPAddresses, address.AsSlice())
		} else {
			template.DNSNames = append(template.DNSNames, name)
		}
	}
	var former []*x509.Certificate
	if request.Renews {
		former = parse(request.Former)
	}
	if len(former) > 0 {
		inherit(template, former[0])
	}
	certificate, key, err = create(template, request.Key, i)
	return append(certificate, i.intermediates(former)...), key, err
}

// inherit copies what a client or a peer may check, apart from the names, from the former certificate to the template.
func inherit(template, former *x509.Certificate) {
	if name := template.Subject.CommonName; name == former.Subject.CommonName {
		template.RawSubject = former.RawSubject
	} else {
		template.Subject = former.Subject
		template.Subject.CommonName = name
	}
	template.URIs, template.EmailAddresses, template.Policies = former.URIs, former.EmailAddresses, former.Policies
	template.KeyUsage |= former.KeyUsage &^ (x509.KeyUsageCertSign | x509.KeyUsageCRLSign)
	// A certificate that lists no extended usage may be used for anything.
	if len(former.ExtKeyUsage)+len(former.UnknownExtKeyUsage) == 0 {
		template.ExtKeyUsage = nil
		return
	}
	template.ExtKeyUsage = append(template.ExtKeyUsage, former.ExtKeyUsage...)
	slices.Sort(template.ExtKeyUsage)
	template.ExtKeyUsage, template.UnknownExtKeyUsage = slices.Compact(template.ExtKeyUsage), former.UnknownExtKeyUsage
}

// intermediates returns the chain from the issuer up to its root, without the root, for clients that trust the root
// alone. The links come from the issuer's file or from the chain of the former certificate.
func (i *Issuer) intermediates(former []*x509.Certificate) (chain []byte) {
	unused := slices.Concat(parse(i.pem), former)
	for link := i.certificate; !signed(link, link); {
		chain = append(chain, encodeCertificate(link.Raw)...)
		unused = slices.DeleteFunc(unused, link.Equal)
		next := slices.IndexFunc(unused, func(c *x509.Certificate) bool { return signed(link, c) })
		if next < 0 {
			break
		}
		link = unused[next]
	}
	return chain
}

// create makes a key and its certificate, which signs itself if there is no issuer.
func create(template *x509.Certificate, keyType world.KeyType, issuer *Issuer) (certificate, key []byte, err error) {
	private, err := generate(keyType)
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
