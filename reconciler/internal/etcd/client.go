package etcd

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"math"
	"net"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	etcdcredentials "go.etcd.io/etcd/client/v3/credentials"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/quorate/quorate/reconciler/internal/pki"
	"github.com/quorate/quorate/reconciler/internal/timing"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
	"github.com/quorate/quorate/schema/usertext"
)

// Client holds the certificate and the login that a cluster's members ask for. The zero value has no TLS and no login.
type Client struct {
	// Certificates is nil without TLS.
	Certificates *pki.Client
	// Tunnel is nil if no member can be dialled from its own host.
	Tunnel Tunnel
	login  *login
	routes atomic.Pointer[routes]
	marked bool
	// dialTimeout is zero if only the request's own deadline ends a dial.
	dialTimeout time.Duration
}

func (c *Client) clone() *Client {
	twin := &Client{Certificates: c.Certificates, Tunnel: c.Tunnel, login: c.login, marked: c.marked, dialTimeout: c.dialTimeout}
	twin.routes.Store(c.routes.Load())
	return twin
}

// Impatient returns a client that gives a host timing.Accept to accept a connection.
func (c *Client) Impatient() *Client {
	impatient := c.clone()
	impatient.dialTimeout = timing.Accept
	return impatient
}

// NewClient reads the certificates and the password.
func NewClient(settings schema.Client, stateDir string) (*Client, error) {
	return newClient(pki.LoadClient, settings, stateDir)
}

// NewReader is NewClient for a command that changes no member. See pki.ReadClient.
func NewReader(settings schema.Client, stateDir string) (*Client, error) {
	return newClient(pki.ReadClient, settings, stateDir)
}

func newClient(load func(schema.Client, string) (*pki.Client, error), settings schema.Client, stateDir string) (*Client, error) {
	certificates, err := load(settings, stateDir)
	if err != nil {
		return nil, err
	}
	c := &Client{Certificates: certificates}
	if auth := settings.Auth; auth != nil {
		password, err := usertext.ReadFile(auth.PasswordFile)
		if err != nil {
			return nil, fmt.Errorf("cannot read the password of etcd user %s: %w. Correct etcd.auth.passwordFile, or its permissions", auth.User, err)
		}
		c.login = &login{user: auth.User, password: strings.TrimRight(string(password), "\r\n"), bundle: etcdcredentials.NewPerRPCCredentialBundle()}
	}
	return c, nil
}

// Reload reads the certificates and the password again, for a run that outlives them. If the
// login is unchanged it keeps the token, because etcd issues no new token without a quorum.
func (c *Client) Reload(settings schema.Client, stateDir string) (*Client, error) {
	fresh, err := NewClient(settings, stateDir)
	if err != nil {
		return nil, err
	}
	fresh.Tunnel = c.Tunnel
	fresh.Certificates.Inherit(c.Certificates)
	fresh.routes.Store(c.routes.Load())
	if c.login != nil && fresh.login != nil && c.login.user == fresh.login.user && c.login.password == fresh.login.password {
		fresh.login = c.login
	}
	return fresh, nil
}

// With calls use with a new connection, so that no answer rests on the state of an old one.
// The URL alone decides whether there is TLS: nothing falls back from one scheme to the other.
func (c *Client) With(clientURL string, use func(Endpoint) error) error {
	var options []grpc.DialOption
	if c.login != nil {
		options = append(options, grpc.WithUnaryInterceptor(c.unary(clientURL)), grpc.WithPerRPCCredentials(c.login.bundle.PerRPCCredentials()))
	}
	conn, err := c.dial(clientURL, options...)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	return use(Endpoint{
		asked: clientURL, routes: c.routes.Load(),
		KV: pb.NewKVClient(conn), Cluster: pb.NewClusterClient(conn), Auth: pb.NewAuthClient(conn),
		Maintenance: pb.NewMaintenanceClient(conn), Watch: pb.NewWatchClient(&singleStream{ClientConn: conn}),
		Lease: clientv3.NewLeaseFromLeaseClient(pb.NewLeaseClient(&singleStream{ClientConn: conn}), nil, 0),
	})
}

var errStreamEnded = errors.New("the member has ended the stream, or cannot be reached")

// singleStream refuses to open a second stream. etcd's client would otherwise reopen a broken watch or
// keep-alive for as long as the member is down, while the caller could have turned to another member.
type singleStream struct {
	*grpc.ClientConn
	used atomic.Bool
}

func (s *singleStream) NewStream(ctx context.Context, desc *grpc.StreamDesc, method string, options ...grpc.CallOption) (grpc.ClientStream, error) {
	if s.used.Swap(true) {
		return nil, errStreamEnded
	}
	return s.ClientConn.NewStream(ctx, desc, method, options...)
}

func (c *Client) dial(clientURL string, options ...grpc.DialOption) (*grpc.ClientConn, error) {
	address, config, err := c.target(clientURL)
	if err != nil {
		return nil, err
	}
	transport := insecure.NewCredentials()
	if config != nil {
		transport = credentials.NewTLS(config)
	}
	_, dial := c.Route(clientURL)
	return grpc.NewClient("passthrough:///"+address, append(options,
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return dial(ctx) }),
		grpc.WithTransportCredentials(transport), grpc.WithNoProxy(), grpc.WithDisableRetry(),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(math.MaxInt32)))...)
}

// target returns a URL's host and port, and its TLS configuration if it is https.
func (c *Client) target(rawURL string) (string, *tls.Config, error) {
	u, err := url.Parse(rawURL)
	switch {
	case err != nil:
		return "", nil, err
	case u.Scheme == "http":
		return u.Host, nil, nil
	case u.Scheme != "https":
		return "", nil, fmt.Errorf("a %s URL cannot be reached from here", u.Scheme)
	case c.Certificates == nil:
		return "", nil, refuse(world.TLSMismatch, "the URL is https, and the files have no etcd.tls.client")
	}
	config := c.Certificates.ConfigFor(rawURL)
	config.ServerName, _ = c.Route(rawURL)
	return u.Host, config, nil
}
