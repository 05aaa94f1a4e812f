package etcd

import (
	"crypto/tls"
	"fmt"
	"math"
	"net/url"
	"os"
	"strings"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/quorate/quorate/reconciler/internal/pki"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

// Client has what it takes to be let in by a cluster's members. The zero value has no TLS and no login.
type Client struct {
	// Certificates is nil without TLS.
	Certificates *pki.Client
	login        *login
}

// NewClient reads the certificates and the password.
func NewClient(settings schema.Client, stateDir string) (*Client, error) {
	certificates, err := pki.LoadClient(settings, stateDir)
	if err != nil {
		return nil, err
	}
	c := &Client{Certificates: certificates}
	if auth := settings.Auth; auth != nil {
		password, err := os.ReadFile(auth.PasswordFile)
		if err != nil {
			return nil, fmt.Errorf("cannot read the password of etcd user %s: %w. Correct etcd.auth.passwordFile, or its permissions", auth.User, err)
		}
		c.login = &login{client: c, user: auth.User, password: strings.TrimRight(strings.TrimPrefix(string(password), "\ufeff"), "\r\n")}
	}
	return c, nil
}

// Reload is NewClient for a run that outlives its certificates. It keeps the login's token, which cannot be had again without a quorum.
func (c *Client) Reload(settings schema.Client, stateDir string) (*Client, error) {
	fresh, err := NewClient(settings, stateDir)
	if err == nil && c.login != nil && fresh.login != nil && c.login.user == fresh.login.user && c.login.password == fresh.login.password {
		fresh.login.token, fresh.login.voter = c.login.current()
	}
	return fresh, err
}

// With calls use with a new connection, so that no answer rests on the state of an old one.
// The URL alone decides whether there is TLS: nothing falls back from one scheme to the other.
func (c *Client) With(clientURL string, use func(Endpoint) error) error {
	var options []grpc.DialOption
	if c.login != nil {
		options = append(options, grpc.WithUnaryInterceptor(c.login.unary(clientURL)), grpc.WithStreamInterceptor(c.login.stream))
	}
	conn, err := c.dial(clientURL, options...)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	return use(Endpoint{
		KV: pb.NewKVClient(conn), Cluster: pb.NewClusterClient(conn),
		Lease: pb.NewLeaseClient(conn), Watch: pb.NewWatchClient(conn), Maintenance: pb.NewMaintenanceClient(conn),
	})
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
	return grpc.NewClient("passthrough:///"+address, append(options,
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
		return "", nil, refuse(world.TLSMismatch, "it is https, and the files have no etcd.tls.client")
	}
	config := c.Certificates.Config.Clone()
	config.ServerName = u.Hostname()
	return u.Host, config, nil
}
