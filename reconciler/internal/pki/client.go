package pki

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"
	"time"

	"github.com/google/renameio/v2"

	"github.com/quorate/quorate/reconciler/internal/host/localfs"
	"github.com/quorate/quorate/reconciler/internal/host/tlsfile"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
	"github.com/quorate/quorate/schema/usertext"
)

// standInLife is how long a certificate that exists only in this process lasts.
const standInLife = 24 * time.Hour

// Client is Quorate's own certificate and the authorities that it trusts, as read from the management host.
type Client struct {
	Files world.CertFiles
	// Issuer is nil unless Quorate issues certificates.
	Issuer *Issuer
	// Config trusts the members' authorities, and presents Quorate's certificate.
	Config *tls.Config
	// Lacking is set if Quorate has no certificate, and no key to issue one with. The members then turn Quorate away, and all else can still be read.
	Lacking error
	// Fault is set only by ReadClient. It is why the files of the issuer or of etcd.tls.trust cannot be used, and Issuer is then nil.
	Fault error

	roots *x509.CertPool
	// hostnames has each member's list of the names that it accepts in a client's certificate.
	hostnames []string
	// trust has the authorities of etcd.tls.trust, and authoritiesFile is the path of world.AuthoritiesFile.
	trust           []world.Authority
	authoritiesFile string
	// learnt is nil if the files name no issuer.
	learnt *learnt
}

// LoadClient reads the files, and writes none. It returns nil if there is no TLS.
func LoadClient(settings schema.Client, stateDir string) (*Client, error) {
	if settings.TLS == nil {
		return nil, nil
	}
	c := &Client{Files: world.CertFiles(*settings.TLS), hostnames: strings.Fields(settings.AllowedHostnames)}
	var err error
	if settings.Issuer != nil {
		if c.Issuer, err = LoadIssuer(*settings.Issuer); err != nil {
			return nil, err
		}
		c.Files = issuedFiles(settings, stateDir)
	}
	if c.roots, err = LoadAuthorities(c.Files.CAFile); err != nil {
		return nil, fmt.Errorf("cannot use the CA file %s on the management host: %w. Set etcd.tls.client.caFile to the certificate of the members' authority", c.Files.CAFile, err)
	}
	if c.Issuer != nil {
		c.learnt, c.authoritiesFile = &learnt{asked: map[string][]string{}}, filepath.Join(stateDir, world.AuthoritiesFile)
		if err := c.loadTrust(settings.Trust); err != nil {
			return nil, err
		}
	}
	c.Config = &tls.Config{RootCAs: c.roots, MinVersion: tls.VersionTLS12}
	if c.Files.CertFile == "" {
		return c, nil
	}
	pair, err := c.keyPair(time.Now())
	if errors.Is(err, ErrNoIssuerKey) {
		c.Lacking = err
	} else if err != nil {
		return nil, err
	}
	// The certificate is sent even if the member names other authorities, so that the member says why it refuses it.
	c.Config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
		// A watcher's connections outlive the certificate that they were first made with.
		if now := time.Now(); pair.Leaf == nil || now.Add(time.Minute).After(pair.Leaf.NotAfter) {
			if renewed, err := c.keyPair(now); err == nil {
				return &renewed, nil
			}
		}
		return &pair, nil
	}
	return c, nil
}

// issuedFiles fills in the default paths of a client that has an issuer.
func issuedFiles(settings schema.Client, stateDir string) world.CertFiles {
	return world.CertFiles{
		CAFile:   cmp.Or(settings.TLS.CAFile, settings.Issuer.CertFile),
		CertFile: cmp.Or(settings.TLS.CertFile, filepath.Join(stateDir, "pki", "client.crt")),
		KeyFile:  cmp.Or(settings.TLS.KeyFile, filepath.Join(stateDir, "pki", "client.key")),
	}
}

// ReadClient is LoadClient for a command that changes no member, and so needs no issuer. If the issuer cannot be used, the Client has a Fault.
// It then presents the stored certificate, and trusts the authorities that can still be read here and on the members' hosts.
func ReadClient(settings schema.Client, stateDir string) (*Client, error) {
	c, err := LoadClient(settings, stateDir)
	if err == nil || settings.Issuer == nil {
		return c, err
	}
	c = &Client{Files: issuedFiles(settings, stateDir), Fault: err, roots: x509.NewCertPool(), learnt: &learnt{asked: map[string][]string{}}}
	stored := filepath.Join(stateDir, world.AuthoritiesFile)
	for _, path := range append([]string{c.Files.CAFile, stored}, settings.Trust...) {
		c.roots.AppendCertsFromPEM(read(path).PEM)
	}
	if len(parse(read(stored).PEM)) > 0 {
		c.Files.CAFile = stored
	}
	// Without a certificate the members turn Quorate away, and their hosts can still be read.
	pair, _ := LoadKeyPair(c.Files.CertFile, c.Files.KeyFile)
	c.Config = &tls.Config{RootCAs: c.roots, MinVersion: tls.VersionTLS12, GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
		return &pair, nil
	}}
	return c, nil
}

// keyPair returns Quorate's client certificate. If apply has yet to issue or renew that, keyPair signs a
// stand-in that exists only in memory, so that plan and status need write nothing.
func (c *Client) keyPair(now time.Time) (tls.Certificate, error) {
	pair, err := LoadKeyPair(c.Files.CertFile, c.Files.KeyFile)
	if c.Issuer == nil {
		if err != nil {
			err = fmt.Errorf("cannot use the client certificate on the management host: %w. Set etcd.tls.client to a certificate and its unencrypted key, both in PEM", err)
		}
		return pair, err
	}
	if err == nil && len((&world.Certificate{Names: namesOf(pair.Leaf)}).Lacking(c.hostnames)) == 0 && pair.Leaf.NotAfter.After(now.Add(standInLife)) && c.ofKnownAuthority(pair.Leaf) {
		return pair, nil
	}
	standIn, unsigned := c.standIn(now)
	if err == nil && errors.Is(unsigned, ErrNoIssuerKey) {
		return pair, nil
	}
	return standIn, unsigned
}

// standIn has the stored certificate's subject even if the key is lost, since that names the etcd user.
func (c *Client) standIn(now time.Time) (tls.Certificate, error) {
	request := world.CertificateRequest{Subject: world.ClientSubject, ClientOnly: true, Renews: true, Former: c.Stored()}
	if stored := parse(request.Former); len(stored) > 0 {
		request.Subject, request.Names = stored[0].Subject.CommonName, namesOf(stored[0])
	}
	request.Names = append(request.Names, (&world.Certificate{Names: request.Names}).Lacking(c.hostnames)...)
	certificate, key, err := c.Issuer.sign(request, now, standInLife)
	if err != nil {
		return tls.Certificate{}, err
	}
	return tls.X509KeyPair(certificate, key)
}

func (c *Client) ofKnownAuthority(leaf *x509.Certificate) bool {
	_, err := leaf.Verify(x509.VerifyOptions{Roots: c.roots, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageAny}})
	return err == nil || signed(leaf, c.Issuer.certificate)
}

// Stored returns the content of the file of Quorate's own certificate, or nil.
func (c *Client) Stored() []byte { return read(c.Files.CertFile).PEM }

// LoadAuthorities reads a file of the certificates to trust.
func LoadAuthorities(caFile string) (*x509.CertPool, error) {
	pool := x509.NewCertPool()
	trusted, err := usertext.ReadFile(caFile)
	if err == nil && !pool.AppendCertsFromPEM(trusted) {
		err = errors.New("it has no certificate in PEM")
	}
	return pool, err
}

// LoadKeyPair is tls.LoadX509KeyPair for files that may begin with a byte order mark.
func LoadKeyPair(certFile, keyFile string) (tls.Certificate, error) {
	certificate, err := usertext.ReadFile(certFile)
	if err != nil {
		return tls.Certificate{}, err
	}
	key, err := usertext.ReadFile(keyFile)
	if err != nil {
		return tls.Certificate{}, err
	}
	pair, err := tls.X509KeyPair(certificate, key)
	switch {
	case err == nil:
	case len(parse(certificate)) == 0 && len(parse(key)) > 0:
		err = fmt.Errorf("%s has no certificate in PEM, and %s has one; the two files may have been switched", certFile, keyFile)
	case len(parse(certificate)) == 0:
		err = fmt.Errorf("%s has no certificate in PEM", certFile)
	case tlsfile.PublicKeyIn(key) == nil:
		err = fmt.Errorf("%s has no unencrypted private key in PEM", keyFile)
	default:
		err = fmt.Errorf("%s is not the key of that certificate: %w", keyFile, err)
	}
	return pair, err
}

// Store puts Quorate's new certificate in its place, after the authorities that a person's etcdctl needs with it.
func (c *Client) Store(files []world.File, authorities []world.Authority) error {
	return Write(append([]world.File{{Path: c.authoritiesFile, Content: world.Bundle(authorities)}}, files...))
}

// read describes a local file in the same form as a file on a member's host.
func read(path string) world.TLSFile {
	content, err := usertext.ReadFile(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return world.TLSFile{Missing: true}
	case err != nil:
		return world.TLSFile{Unreadable: err.Error()}
	}
	public := tlsfile.PublicKeyIn(content)
	return world.TLSFile{PEM: content, PublicKey: public, NoKey: public == nil}
}

// Write puts issued files on the management host.
func Write(files []world.File) error {
	for _, f := range files {
		mode := fs.FileMode(0o644)
		if f.Secret {
			mode = 0o600
		}
		dir := filepath.Dir(f.Path)
		err := localfs.MakeDir(dir)
		if err == nil {
			err = renameio.WriteFile(f.Path, f.Content, mode, renameio.WithTempDir(dir), renameio.IgnoreUmask())
		}
		if err != nil {
			return fmt.Errorf("cannot write %s: %w", f.Path, err)
		}
	}
	return nil
}
