package pki

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/google/renameio/v2"

	"github.com/quorate/quorate/reconciler/internal/host"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

// standInLife is how long a certificate that exists only in this process lasts.
const standInLife = 24 * time.Hour

// Client is the certificates on the management host.
type Client struct {
	Files world.CertFiles
	// Issuer is nil unless Quorate issues certificates.
	Issuer *Issuer
	// Config trusts the members' authorities, and presents Quorate's certificate.
	Config *tls.Config
}

// LoadClient reads the files, and writes none. It returns nil if there is no TLS.
func LoadClient(settings schema.Client, stateDir string) (*Client, error) {
	if settings.TLS == nil {
		return nil, nil
	}
	c := &Client{Files: world.CertFiles(*settings.TLS)}
	if settings.Issuer != nil {
		var err error
		if c.Issuer, err = LoadIssuer(*settings.Issuer); err != nil {
			return nil, err
		}
		c.Files = world.CertFiles{
			CAFile:   cmp.Or(c.Files.CAFile, settings.Issuer.CertFile),
			CertFile: cmp.Or(c.Files.CertFile, filepath.Join(stateDir, "pki", "client.crt")),
			KeyFile:  cmp.Or(c.Files.KeyFile, filepath.Join(stateDir, "pki", "client.key")),
		}
	}
	trusted, err := readPEM(c.Files.CAFile)
	roots := x509.NewCertPool()
	if err == nil && !roots.AppendCertsFromPEM(trusted) {
		err = errors.New("it has no certificate in PEM")
	}
	if err != nil {
		return nil, fmt.Errorf("cannot use the CA file %s: %w. Set etcd.tls.client.caFile to the certificate of the members' authority", c.Files.CAFile, err)
	}
	pair, err := c.keyPair(time.Now())
	if err != nil {
		return nil, err
	}
	c.Config = &tls.Config{
		RootCAs: roots, MinVersion: tls.VersionTLS12,
		// Presented even if the member names other authorities, so that it says what is wrong with it.
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			// A watcher's connections outlive the certificate that they were first made with.
			if now := time.Now(); now.Add(time.Minute).After(pair.Leaf.NotAfter) {
				if renewed, err := c.keyPair(now); err == nil {
					return &renewed, nil
				}
			}
			return &pair, nil
		},
	}
	return c, nil
}

// keyPair stands in for a certificate that apply has yet to issue or renew, so that plan and status need write nothing.
func (c *Client) keyPair(now time.Time) (tls.Certificate, error) {
	pair, err := loadKeyPair(c.Files.CertFile, c.Files.KeyFile)
	if c.Issuer == nil {
		if err != nil {
			err = fmt.Errorf("cannot use the client certificate %s with the key %s: %w. Set etcd.tls.client to a certificate and its unencrypted key, both in PEM", c.Files.CertFile, c.Files.KeyFile, err)
		}
		return pair, err
	}
	subject := world.ClientSubject
	if err == nil {
		if pair.Leaf.NotAfter.After(now.Add(standInLife)) && pair.Leaf.CheckSignatureFrom(c.Issuer.certificate) == nil {
			return pair, nil
		}
		subject = pair.Leaf.Subject.CommonName
	}
	certificate, key, err := c.Issuer.sign(world.Order{Subject: subject}, now, standInLife)
	if err != nil {
		return tls.Certificate{}, err
	}
	return tls.X509KeyPair(certificate, key)
}

// readPEM drops the byte order mark with which some editors begin a file, since that hides its first block.
func readPEM(path string) ([]byte, error) {
	content, err := os.ReadFile(path)
	return bytes.TrimPrefix(content, []byte("\ufeff")), err
}

func loadKeyPair(certFile, keyFile string) (tls.Certificate, error) {
	certificate, err := readPEM(certFile)
	if err != nil {
		return tls.Certificate{}, err
	}
	key, err := readPEM(keyFile)
	if err != nil {
		return tls.Certificate{}, err
	}
	return tls.X509KeyPair(certificate, key)
}

// read gives a local file the form in which a host's are reported.
func read(path string) world.TLSFile {
	content, err := readPEM(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return world.TLSFile{Missing: true}
	case err != nil:
		return world.TLSFile{Unreadable: err.Error()}
	}
	return world.TLSFile{PEM: content}
}

// Write puts issued files on the management host.
func Write(files []world.File) error {
	for _, f := range files {
		mode := fs.FileMode(0o644)
		if f.Secret {
			mode = 0o600
		}
		dir := filepath.Dir(f.Path)
		err := host.MakeDir(dir)
		if err == nil {
			err = renameio.WriteFile(f.Path, f.Content, mode, renameio.WithTempDir(dir), renameio.IgnoreUmask())
		}
		if err != nil {
			return fmt.Errorf("cannot write %s: %w", f.Path, err)
		}
	}
	return nil
}
