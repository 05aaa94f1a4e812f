package etcd

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strings"
	"time"

	"github.com/quorate/quorate/reconciler/internal/world"
)

const (
	// alertTimeout is how long a member is given to object to our certificate, which TLS 1.3 does only after the handshake.
	alertTimeout = 500 * time.Millisecond
	// refusalTimeout is for a frozen member, whose kernel accepts the connection that it never answers.
	refusalTimeout = 2 * time.Second
)

type refusalError struct {
	refusal world.Refusal
}

func (e *refusalError) Error() string { return e.refusal.Detail }

func refuse(code world.Code, detail string) error {
	return &refusalError{world.Refusal{Code: code, Detail: detail}}
}

// Refusal returns the matter of trust that made a request to that URL fail, or nil if there is none.
// gRPC keeps only the text of a failed handshake, and often not even that, so it shakes hands once more.
func (c *Client) Refusal(ctx context.Context, rawURL string, err error) *world.Refusal {
	ctx, cancel := context.WithTimeout(ctx, refusalTimeout)
	defer cancel()
	if refused, ok := errors.AsType[*refusalError](err); ok {
		// A URL that could not even be tried is no sign of life.
		if refused.refusal.Code == world.TLSMismatch && !listens(ctx, rawURL) {
			return nil
		}
		return &refused.refusal
	}
	if wantsLogin(err) {
		who := "a request without a login"
		if c.login != nil {
			who = "user " + c.login.user
		}
		return &world.Refusal{Code: world.LoginRefused, Detail: fmt.Sprintf("it has authentication on, and refuses %s: %s", who, Explain(err))}
	}
	address, config, targetErr := c.target(rawURL)
	if targetErr != nil || dialFailure.MatchString(err.Error()) {
		return nil
	}
	if config != nil {
		return judgeHandshake(shakeHands(ctx, address, config))
	}
	// With no authority trusted, a port that speaks TLS fails in one of these ways, and nothing is sent to it.
	err = shakeHands(ctx, address, &tls.Config{RootCAs: x509.NewCertPool(), ServerName: "quorate.invalid", MinVersion: tls.VersionTLS12})
	if _, unverified := errors.AsType[*tls.CertificateVerificationError](err); unverified || isAlert(err) {
		return &world.Refusal{Code: world.TLSMismatch, Detail: "it speaks TLS, and the URL says http"}
	}
	return nil
}

func listens(ctx context.Context, rawURL string) bool {
	u, err := url.Parse(rawURL)
	if err != nil {
		return false
	}
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", u.Host)
	return err == nil && conn.Close() == nil
}

func shakeHands(ctx context.Context, address string, config *tls.Config) error {
	config.NextProtos = []string{"h2", "http/1.1"}
	conn, err := (&tls.Dialer{Config: config}).DialContext(ctx, "tcp", address)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	if err := conn.SetReadDeadline(time.Now().Add(alertTimeout)); err != nil {
		return err
	}
	if _, err := conn.Read(make([]byte, 1)); isAlert(err) {
		return err
	}
	return nil
}

func isAlert(err error) bool {
	op, ok := errors.AsType[*net.OpError](err)
	return ok && op.Op == "remote error"
}

func judgeHandshake(err error) *world.Refusal {
	refusal := func(code world.Code, detail string) *world.Refusal { return &world.Refusal{Code: code, Detail: detail} }
	if invalid, ok := errors.AsType[x509.CertificateInvalidError](err); ok && invalid.Reason == x509.Expired {
		return refusal(world.CertificateExpired, fmt.Sprintf("its certificate %q is valid from %s to %s, and not now",
			invalid.Cert.Subject.CommonName, invalid.Cert.NotBefore.Format(time.RFC3339), invalid.Cert.NotAfter.Format(time.RFC3339)))
	}
	if wrong, ok := errors.AsType[x509.HostnameError](err); ok {
		return refusal(world.CertificateName, "its certificate has the wrong name: "+strings.TrimPrefix(wrong.Error(), "x509: "))
	}
	if unverified, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return refusal(world.CertificateUntrusted, "its certificate is not trusted: "+strings.TrimPrefix(unverified.Err.Error(), "x509: "))
	}
	if _, plain := errors.AsType[tls.RecordHeaderError](err); plain {
		return refusal(world.TLSMismatch, "it does not speak TLS, and the URL says https")
	}
	switch {
	case !isAlert(err):
		return nil
	case strings.Contains(err.Error(), "certificate"):
		return refusal(world.CertificateRefused, "it refuses Quorate's client certificate: "+strings.TrimPrefix(err.Error(), "remote error: tls: "))
	}
	return refusal(world.TLSMismatch, "it ends the TLS handshake: "+strings.TrimPrefix(err.Error(), "remote error: tls: "))
}
