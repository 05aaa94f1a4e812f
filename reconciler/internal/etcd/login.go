package etcd

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/quorate/quorate/reconciler/internal/world"
)

const (
	voterPoll    = 20 * time.Millisecond
	loginTimeout = 5 * time.Second
	maxRenewals  = 3
)

// login shares one token among all connections. A token still works without a quorum and on a learner, where a login does not.
type login struct {
	client         *Client
	user, password string

	mu    sync.Mutex
	token string
	// voter is the client URL at which a login last worked.
	voter string
}

func (l *login) current() (token, voter string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.token, l.voter
}

func withToken(ctx context.Context, token string) context.Context {
	if token == "" {
		return ctx
	}
	return metadata.AppendToOutgoingContext(ctx, rpctypes.TokenFieldNameGRPC, token)
}

// wantsLogin reports whether etcd turned the request down for who sent it, and so did nothing.
func wantsLogin(err error) bool {
	if err == nil {
		return false
	}
	// Some versions pass these on as text, without their code.
	for _, text := range []string{"user name is empty", "invalid auth token", "permission denied", "revision of auth store is old", "revision in header is old", "user name not found"} {
		if strings.Contains(err.Error(), text) && !strings.Contains(err.Error(), "dial tcp") {
			return true
		}
	}
	return false
}

func (l *login) unary(clientURL string) grpc.UnaryClientInterceptor {
	return func(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
		token, _ := l.current()
		err := invoke(withToken(ctx, token), method, request, reply, conn, options...)
		// A member that has just joined lacks the tokens from before its snapshot, and the first renewal may be one of those.
		for tries := 0; wantsLogin(err) && (tries == 0 || tries < maxRenewals && strings.Contains(err.Error(), "invalid auth token")); tries++ {
			if token, err = l.renew(ctx, clientURL, token); err != nil {
				return err
			}
			err = invoke(withToken(ctx, token), method, request, reply, conn, options...)
		}
		return err
	}
}

func (l *login) stream(ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn, method string, open grpc.Streamer, options ...grpc.CallOption) (grpc.ClientStream, error) {
	token, _ := l.current()
	return open(withToken(ctx, token), desc, conn, method, options...)
}

// renew returns a token other than the stale one. A learner has to wait for a voter to give that.
func (l *login) renew(ctx context.Context, clientURL, stale string) (string, error) {
	if token, _ := l.current(); token != stale {
		return token, nil
	}
	token, err := l.authenticate(ctx, clientURL)
	for err != nil && strings.Contains(err.Error(), "not supported for learner") {
		fresh, voter := l.current()
		if fresh != stale {
			return fresh, nil
		}
		if voter != "" && voter != clientURL {
			return l.authenticate(ctx, voter)
		}
		select {
		case <-ctx.Done():
			return "", ErrNoLogin
		case <-time.After(voterPoll):
		}
	}
	return token, err
}

// ErrNoLogin means that a member answered, and wants a login that cannot be had now.
var ErrNoLogin = errors.New("it wants a login, which takes a quorum, and none answered")

func (l *login) authenticate(ctx context.Context, clientURL string) (string, error) {
	conn, err := l.client.dial(clientURL)
	if err != nil {
		return "", err
	}
	defer func() { _ = conn.Close() }()
	ctx, cancel := context.WithTimeout(ctx, loginTimeout)
	defer cancel()
	response, err := pb.NewAuthClient(conn).Authenticate(ctx, &pb.AuthenticateRequest{Name: l.user, Password: l.password})
	switch {
	case errors.Is(rpctypes.Error(err), rpctypes.ErrAuthNotEnabled):
		response = &pb.AuthenticateResponse{}
	case err != nil && strings.Contains(err.Error(), "not supported for learner"):
		return "", err
	case err != nil && Transient(err):
		return "", ErrNoLogin
	case err != nil:
		return "", refuse(world.LoginRefused, fmt.Sprintf("it refuses the login of user %s: %s", l.user, Explain(err)))
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.token, l.voter = response.GetToken(), clientURL
	return l.token, nil
}
