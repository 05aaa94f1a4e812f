package liveness

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net/url"
	"strconv"

	"github.com/quorate/quorate/reconciler/internal/etcd"
	"github.com/quorate/quorate/reconciler/internal/pki"
	"github.com/quorate/quorate/schema"
)

// Target is one listener of one member, with the certificates that it asks for.
type Target struct {
	// URL has a scheme, a host and a port, and nothing else.
	URL    string
	client *etcd.Client
}

// NewTarget checks the URL and reads the files, any of which may be left out.
func NewTarget(endpoint string, files schema.CertFiles) (Target, error) {
	// The errors leave the URL out, since it may hold a password.
	const example = "Give one client, peer or metrics URL of the member, such as http://127.0.0.1:2381"
	u, err := url.Parse(endpoint)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" {
		return Target{}, errors.New("--endpoint is not one http or https URL. " + example)
	}
	if port, err := strconv.ParseUint(u.Port(), 10, 16); err != nil || port == 0 {
		return Target{}, errors.New("--endpoint has no port from 1 to 65535. " + example)
	}
	if u.User != nil {
		return Target{}, errors.New("--endpoint has a user in it. Leave the user out, since a probe needs no login")
	}
	base := (&url.URL{Scheme: u.Scheme, Host: u.Host}).String()
	if u.Path != "" && u.Path != "/" || u.RawQuery != "" || u.Fragment != "" {
		return Target{}, fmt.Errorf("--endpoint goes on after the port, and the probe chooses what to ask. Give only %s", base)
	}
	config, err := loadTLS(files)
	return Target{URL: base, client: &etcd.Client{Certificates: &pki.Client{Config: config}}}, err
}

func loadTLS(files schema.CertFiles) (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if files.CAFile != "" {
		var err error
		if config.RootCAs, err = pki.LoadAuthorities(files.CAFile); err != nil {
			return nil, fmt.Errorf("cannot use the CA file %s: %w. Give the certificate of the member's authority as --cacert", files.CAFile, err)
		}
	}
	if (files.CertFile == "") != (files.KeyFile == "") {
		return nil, errors.New("a client certificate needs its key. Give both --cert and --key")
	}
	if files.CertFile != "" {
		pair, err := pki.LoadKeyPair(files.CertFile, files.KeyFile)
		if err != nil {
			return nil, fmt.Errorf("cannot use the client certificate %s with the key %s: %w. Give a certificate and its unencrypted key, both in PEM, as --cert and --key",
				files.CertFile, files.KeyFile, err)
		}
		// The certificate is sent even if the member names other authorities, so that the member says why it refuses it.
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &pair, nil }
	}
	return config, nil
}
