package etcd

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/quorate/quorate/reconciler/internal/pki"
	"github.com/quorate/quorate/reconciler/internal/world"
)

const (
	// alertTimeout is how long a member is given to object to our certificate, which TLS 1.3 does only after the handshake.
	alertTimeout = 500 * time.Millisecond
	// refusalTimeout ends the wait for a frozen member, whose kernel accepts a connection that etcd never answers.
	refusalTimeout = 2 * time.Second
)

type refusalError struct {
	refusal world.Refusal
}

func (e *refusalError) Error() string { return e.refusal.Detail }

func refuse(code world.Code, detail string) error {
	return &refusalError{world.Refusal{Code: code, Detail: detail}}
}

// Refusal returns the certificate, TLS setting or login that made a request to that URL fail, or nil for any other cause.
// gRPC keeps at most the text of a failed TLS handshake, so Refusal makes a handshake of its own to get the error.
func (c *Client) Refusal(ctx context.Context, rawURL string, err error) *world.Refusal {
	ctx, cancel := context.WithTimeout(ctx, refusalTimeout)
	defer cancel()
	if refused, ok := errors.AsType[*refusalError](err); ok {
		// Callers take a refusal as proof that the member runs. No request was sent here, so check that its port is open.
		if refused.refusal.Code == world.TLSMismatch && !c.listens(ctx, rawURL) {
			return nil
		}
		return &refused.refusal
	}
	if wantsLogin(err) {
		who := "a request without a login"
		if c.login != nil {
			who = "user " + c.login.user
		}
		return &world.Refusal{Code: world.LoginRefused, Detail: fmt.Sprintf("the member has authentication on, and refuses %s: %s", who, Explain(err))}
	}
	_, config, targetErr := c.target(rawURL)
	if targetErr != nil || dialFailure.MatchString(err.Error()) {
		return nil
	}
	if config != nil {
		return judgeHandshake(c.shakeHands(ctx, rawURL, config))
	}
	// Find out whether the port speaks TLS although the URL says http. No authority is trusted, so
	// the handshake with such a port fails in one of these two ways, before anything is sent.
	err = c.shakeHands(ctx, rawURL, &tls.Config{RootCAs: x509.NewCertPool(), ServerName: "quorate.invalid", MinVersion: tls.VersionTLS12})
	if _, unverified := errors.AsType[*tls.CertificateVerificationError](err); (unverified || pki.IsAlert(err)) && !c.speaksPlain(ctx, rawURL) {
		return &world.Refusal{Code: world.TLSMismatch, Detail: "the member speaks TLS, and the URL says http", WrongScheme: true}
	}
	return nil
}

// speaksPlain tells a port that speaks both http and https, and has failed a request for another reason, from a port that speaks only TLS.
func (c *Client) speaksPlain(ctx context.Context, rawURL string) (plain bool) {
	_ = c.Get(ctx, rawURL, "/version", func(response *http.Response, _ io.Reader) error {
		plain = response.StatusCode == http.StatusOK
		return nil
	})
	// A port that speaks only TLS hangs up at once.
	return plain || ctx.Err() != nil
}

func (c *Client) listens(ctx context.Context, rawURL string) bool {
	_, dial := c.Route(rawURL)
	conn, err := dial(ctx)
	return err == nil && conn.Close() == nil
}

func (c *Client) shakeHands(ctx context.Context, rawURL string, config *tls.Config) error {
	config.NextProtos = []string{"h2", "http/1.1"}
	_, dial := c.Route(rawURL)
	conn, err := pki.Connect(ctx, dial, config)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	if err := conn.SetReadDeadline(time.Now().Add(alertTimeout)); err != nil {
		return err
	}
	if _, err := conn.Read(make([]byte, 1)); pki.IsAlert(err) {
		return err
	}
	return nil
}

func judgeHandshake(err error) *world.Refusal {
	refusal := func(code world.Code, detail string) *world.Refusal { return &world.Refusal{Code: code, Detail: detail} }
	if invalid, ok := errors.AsType[x509.CertificateInvalidError](err); ok && invalid.Reason == x509.Expired {
		return refusal(world.CertificateExpired, fmt.Sprintf("the member's certificate %q is valid from %s to %s, and so is not valid now",
			invalid.Cert.Subject.CommonName, invalid.Cert.NotBefore.Format(time.RFC3339), invalid.Cert.NotAfter.Format(time.RFC3339)))
	}
	if wrong, ok := errors.AsType[x509.HostnameError](err); ok {
		return refusal(world.CertificateName, "the member's certificate has the wrong name: "+strings.TrimPrefix(wrong.Error(), "x509: "))
	}
	if unverified, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return refusal(world.CertificateUntrusted, "the member's certificate is not trusted: "+strings.TrimPrefix(unverified.Err.Error(), "x509: "))
	}
	if _, plain := errors.AsType[tls.RecordHeaderError](err); plain {
		return &world.Refusal{Code: world.TLSMismatch, Detail: "the member does not speak TLS, and the URL says https", WrongScheme: true}
	}
	switch {
	case !pki.IsAlert(err):
		return nil
	// etcd reads its certificate and key for each handshake, and sends this alert if that fails.
	case strings.HasSuffix(err.Error(), "internal error"):
		return refusal(world.CertificateMissing, "the member ends the TLS handshake with an internal error, as etcd does when it cannot load its certificate or key")
	case strings.Contains(err.Error(), "certificate"):
		return refusal(world.CertificateRefused, "the member refuses Quorate's client certificate: "+strings.TrimPrefix(err.Error(), "remote error: tls: "))
	}
	return refusal(world.TLSMismatch, "the member ends the TLS handshake: "+strings.TrimPrefix(err.Error(), "remote error: tls: "))
}
