package pki

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/quorate/quorate/reconciler/internal/world"
)

const (
	handshakeTimeout = 5 * time.Second
	// handshakeTries allows for a connection that fails for a reason other than the certificate.
	handshakeTries = 3
	handshakePause = 200 * time.Millisecond
)

// Route returns the name that the certificate at a URL must have, and the function that connects to that URL.
type Route func(rawURL string) (serverName string, dial func(context.Context) (net.Conn, error))

// Prove checks newly issued files by making each handshake that their request lists, on a new connection.
func (c *Client) Prove(ctx context.Context, route Route, request world.CertificateRequest, files []world.File) error {
	content := func(path string) []byte {
		return files[slices.IndexFunc(files, func(f world.File) bool { return f.Path == path })].Content
	}
	pair, err := tls.X509KeyPair(content(request.Files.CertFile), content(request.Files.KeyFile))
	if err != nil {
		return err
	}
	return shakeAll(ctx, request.Handshakes, func(h world.Handshake) error { return c.shakeHands(ctx, route, h, &pair) })
}

// ProveTrust checks, on new connections, that each of those ports presents a certificate that leads to one of the authorities.
func (c *Client) ProveTrust(ctx context.Context, route Route, handshakes []world.Handshake, authorities []world.Authority) error {
	return shakeAll(ctx, handshakes, func(h world.Handshake) error {
		config := c.ConfigFor(h.URL)
		name, dial := route(h.URL)
		// Only the authority is in question. A peer's certificate need not have the name that Quorate dials.
		config.ServerName, config.InsecureSkipVerify = name, true
		verified := false
		config.VerifyConnection = func(state tls.ConnectionState) error {
			err := verify(state.PeerCertificates, world.Bundle(authorities))
			verified = err == nil
			return err
		}
		if err := exchange(ctx, dial, config); !verified {
			return err
		}
		return nil
	})
}

// AskForAuthorities makes a handshake whose only purpose is that TakeAsked has an answer for a port whose certificate Quorate does not accept.
func (c *Client) AskForAuthorities(ctx context.Context, route Route, rawURL string) {
	config := c.ConfigFor(rawURL)
	name, dial := route(rawURL)
	config.ServerName, config.InsecureSkipVerify = name, true
	if conn, err := Connect(ctx, dial, config); err == nil {
		_ = conn.Close()
	}
}

func shakeAll(ctx context.Context, handshakes []world.Handshake, shake func(world.Handshake) error) error {
	failures := make([]error, len(handshakes))
	var shaking sync.WaitGroup
	for i, h := range handshakes {
		shaking.Go(func() {
			err := shake(h)
			for try := 1; try < handshakeTries && err != nil && !IsAlert(err) && ctx.Err() == nil; try++ {
				time.Sleep(handshakePause)
				err = shake(h)
			}
			if err != nil {
				failures[i] = fmt.Errorf("the handshake with %s at %s failed: %w", h.Node, h.URL, err)
			}
		})
	}
	shaking.Wait()
	return cmp.Or(failures...)
}

func (c *Client) shakeHands(ctx context.Context, route Route, h world.Handshake, pair *tls.Certificate) error {
	// A port without TLS cannot refuse a certificate.
	if !strings.HasPrefix(h.URL, "https:") {
		return nil
	}
	config := c.ConfigFor(h.URL)
	name, dial := route(h.URL)
	config.ServerName = name
	if h.Kind != world.ServesClients {
		// The test is whether that port accepts the new certificate. The port's own certificate is not checked, since it may have
		// expired, or be of an authority that only peers trust. Nothing but a request for the version is sent there.
		config.InsecureSkipVerify = true
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return pair, nil }
	}
	presented := false
	config.VerifyConnection = func(state tls.ConnectionState) error {
		if presented = slices.ContainsFunc(state.PeerCertificates, pair.Leaf.Equal); !presented && h.Kind != world.IsAccepted {
			return errors.New("etcd still presents another certificate there, so etcd does not see the new file; if etcd runs in a container, mount the folder and not the file")
		}
		return nil
	}
	err := exchange(ctx, dial, config)
	// A member never dials itself, so its own peer port need not accept its certificate.
	if h.Kind == world.ServesPeers && presented {
		return nil
	}
	return err
}

// exchange waits for the server's reaction to a request, since TLS 1.3 refuses a client's certificate only
// after the handshake. A connection that is closed without an alert counts as accepted: a peer
// port does that to a valid certificate that comes from an address other than the member's own.
func exchange(ctx context.Context, dial func(context.Context) (net.Conn, error), config *tls.Config) error {
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	conn, err := Connect(ctx, dial, config)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	if err := conn.SetDeadline(time.Now().Add(handshakeTimeout)); err != nil {
		return err
	}
	// If the server has hung up already, its alert is still there to be read.
	_, _ = io.WriteString(conn, "GET /version HTTP/1.0\r\n\r\n")
	if _, err := conn.Read(make([]byte, 1)); IsAlert(err) || errors.Is(err, os.ErrDeadlineExceeded) {
		return err
	}
	return nil
}

// Connect dials, and makes the TLS handshake.
func Connect(ctx context.Context, dial func(context.Context) (net.Conn, error), config *tls.Config) (*tls.Conn, error) {
	raw, err := dial(ctx)
	if err != nil {
		return nil, err
	}
	conn := tls.Client(raw, config)
	if err := conn.HandshakeContext(ctx); err != nil {
		_ = raw.Close()
		return nil, err
	}
	return conn, nil
}

// IsAlert reports whether the other side of a TLS connection has refused it.
func IsAlert(err error) bool {
	op, ok := errors.AsType[*net.OpError](err)
	return ok && op.Op == "remote error"
}

// Leaves returns the first certificate of each PEM text that has one, as one PEM text.
func Leaves(texts ...[]byte) []byte {
	var all []byte
	for _, text := range texts {
		if chain := parse(text); len(chain) > 0 {
			all = append(all, encodeCertificate(chain[0].Raw)...)
		}
	}
	return all
}
