package power

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"net/http"
	"slices"

	"github.com/quorate/quorate/schema"
	"github.com/quorate/quorate/schema/usertext"
)

// rsaSuites are the cipher suites with RSA key exchange, which Go offers only if they are named. Those with RC4 or 3DES stay out.
var rsaSuites = []uint16{
	tls.TLS_RSA_WITH_AES_128_GCM_SHA256, tls.TLS_RSA_WITH_AES_256_GCM_SHA384,
	tls.TLS_RSA_WITH_AES_128_CBC_SHA, tls.TLS_RSA_WITH_AES_256_CBC_SHA, tls.TLS_RSA_WITH_AES_128_CBC_SHA256,
}

func trustOf(bmc schema.BMC) (*tls.Config, error) {
	trust := &tls.Config{InsecureSkipVerify: bmc.Insecure}
	if bmc.RSAKeyExchange {
		// The usual suites are still offered, so that the BMC stays reachable after a firmware update.
		trust.CipherSuites = slices.Clone(rsaSuites)
		for _, suite := range tls.CipherSuites() {
			trust.CipherSuites = append(trust.CipherSuites, suite.ID)
		}
	}
	if bmc.CAFile == "" {
		return trust, nil
	}
	const remedy = "Name a PEM file with the BMC's certificate, or that of its authority."
	content, err := usertext.ReadFile(bmc.CAFile)
	if err != nil {
		return nil, &failure{cause: "cannot read the caFile", said: err.Error(), remedy: remedy}
	}
	trust.RootCAs = x509.NewCertPool()
	if !trust.RootCAs.AppendCertsFromPEM(content) {
		return nil, &failure{cause: bmc.CAFile + " holds no certificate", remedy: remedy}
	}
	return trust, nil
}

// diagnoseHandshake explains the error of a request whose TLS handshake failed.
func (s *session) diagnoseHandshake(ctx context.Context, err error) error {
	if untrusted, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return &failure{
			cause:  "the BMC's certificate is not trusted",
			said:   untrusted.Err.Error(),
			remedy: "Set caFile to the certificate's authority and use an address that the certificate names, or set insecure: true to skip the check.",
		}
	}
	switch {
	case errors.Is(err, http.ErrSchemeMismatch):
		return &failure{cause: "the BMC answers without TLS", remedy: "Use the BMC's HTTPS port, or write redfish+http:// to send the password unencrypted."}
	case s.trust.CipherSuites == nil && s.takesRSAKeyExchange(ctx):
		return &failure{
			cause:  "the BMC offers only RSA key exchange, which is off by default because it has no forward secrecy",
			remedy: "Set rsaKeyExchange: true in this node's bmc, or update the BMC's firmware.",
		}
	case ctx.Err() != nil:
		return err
	}
	return &failure{
		cause: "the TLS handshake failed", said: err.Error(),
		remedy: "Check that the BMC offers TLS 1.2 or later with AES. If not, update the BMC's firmware, or use an ipmi:// address.",
	}
}

// takesRSAKeyExchange tries a handshake that offers nothing else, and sends no request. The first failure cannot tell:
// a server that shares no cipher suite with its client may send one of several alerts, or only hang up.
func (s *session) takesRSAKeyExchange(ctx context.Context) bool {
	only := s.trust.Clone()
	only.CipherSuites, only.MaxVersion = rsaSuites, tls.VersionTLS12
	conn, err := (&tls.Dialer{Config: only}).DialContext(ctx, "tcp", net.JoinHostPort(s.address.Hostname(), cmp.Or(s.address.Port(), "443")))
	if err == nil {
		_ = conn.Close()
	}
	// A server sends its certificate only once it has chosen a cipher suite.
	return err == nil || errors.As(err, new(*tls.CertificateVerificationError))
}
