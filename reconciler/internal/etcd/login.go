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
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/credentials"
	"google.golang.org/grpc"

	"github.com/quorate/quorate/reconciler/internal/timing"
	"github.com/quorate/quorate/reconciler/internal/world"
)

const (
	voterPoll    = 20 * time.Millisecond
	loginTimeout = 5 * time.Second
	maxRenewals  = 3
	tokenLag     = 100 * time.Millisecond
	// suspectAfter is how long a request may go unanswered before its token is suspected.
	suspectAfter = time.Second
)

// login shares one token among all connections. A token keeps working without
// a quorum and on a learner, whereas logging in needs a voter that has a quorum.
type login struct {
	user, password string
	// bundle adds the token to each request.
	bundle credentials.PerRPCCredentialsBundle

	mu    sync.Mutex
	token string
	// voter is the client URL at which logging in last worked.
	voter string
	// refreshing has the client URLs at which a login runs in the background.
	refreshing sync.Map
}

func (l *login) current() (token, voter string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.token, l.voter
}

func (l *login) set(token, voter string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.token, l.voter = token, voter
	l.bundle.UpdateAuthToken(token)
}

// wantsLogin reports whether etcd has refused a request for its token or its user. Such a request has had no effect.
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

func isUnknownToken(err error) bool {
	return err != nil && strings.Contains(err.Error(), "invalid auth token")
}

// unary logs in only once a member has refused a request, and then sends the request again.
func (c *Client) unary(clientURL string) grpc.UnaryClientInterceptor {
	l := c.login
	return func(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
		token, _ := l.current()
		if token != "" {
			defer time.AfterFunc(suspectAfter, func() { c.refresh(context.WithoutCancel(ctx), clientURL) }).Stop()
		}
		err := invoke(ctx, method, request, reply, conn, options...)
		// A member that has just joined does not know the tokens that were issued before its snapshot. The
		// first renewal may return such a token, which another request has fetched, so there are several tries.
		for tries := 0; tries == 0 && wantsLogin(err) || tries < maxRenewals && isUnknownToken(err); tries++ {
			if token, err = c.renew(ctx, clientURL, token); err != nil {
				return err
			}
			// A member learns a token from the raft entry of its login, and etcd waits only for the entry before that one.
			// So a member that lags refuses every new token at first, and needs time rather than another login.
			if err = invoke(ctx, method, request, reply, conn, options...); isUnknownToken(err) && timing.Sleep(ctx, tokenLag) {
				err = invoke(ctx, method, request, reply, conn, options...)
			}
		}
		// The cluster has accepted the password, so this is no refusal of the login.
		if isUnknownToken(err) {
			return errTokenUnknown
		}
		return err
	}
}

// refresh logs in again while a request goes unanswered. A token names a raft entry, and etcd holds a request until it has applied that entry.
// A recovered cluster counts its entries anew, so it neither answers nor refuses a token of its predecessor.
// If the login fails, the token is kept, since it may be the only way to read a cluster that has no quorum.
func (c *Client) refresh(ctx context.Context, clientURL string) {
	if _, runs := c.login.refreshing.LoadOrStore(clientURL, true); !runs {
		defer c.login.refreshing.Delete(clientURL)
		_, _ = c.authenticate(ctx, clientURL)
	}
}

// renew returns a token other than the stale one. A learner issues no tokens, so a request
// to a learner logs in at the last voter that did, or waits for a request to a voter to log in.
func (c *Client) renew(ctx context.Context, clientURL, stale string) (string, error) {
	l := c.login
	if token, _ := l.current(); token != stale {
		return token, nil
	}
	token, err := c.authenticate(ctx, clientURL)
	for err != nil && strings.Contains(err.Error(), "not supported for learner") {
		fresh, voter := l.current()
		if fresh != stale {
			return fresh, nil
		}
		if voter != "" && voter != clientURL {
			return c.authenticate(ctx, voter)
		}
		if !timing.Sleep(ctx, voterPoll) {
			return "", errNoQuorumForLogin
		}
	}
	return token, err
}

// ErrNoLogin means that a member answered, and wants a login that cannot be had now. The password is not at fault.
var ErrNoLogin = errors.New("it wants a login")

var (
	errNoQuorumForLogin = fmt.Errorf("%w, which takes a quorum, and none answered", ErrNoLogin)
	errTokenUnknown     = fmt.Errorf("%w, and has refused a token that the cluster has just issued; the member lags, or has another auth-token setting", ErrNoLogin)
)

func (c *Client) authenticate(ctx context.Context, clientURL string) (string, error) {
	l := c.login
	conn, err := c.dial(clientURL)
	if err != nil {
		return "", err
	}
	defer func() { _ = conn.Close() }()
	ctx, cancel := context.WithTimeout(ctx, loginTimeout)
	defer cancel()
	response, err := clientv3.NewAuthFromAuthClient(pb.NewAuthClient(conn), nil).Authenticate(ctx, l.user, l.password)
	switch {
	case errors.Is(err, rpctypes.ErrAuthNotEnabled):
		response = &clientv3.AuthenticateResponse{}
	case err != nil && strings.Contains(err.Error(), "not supported for learner"):
		return "", err
	case err != nil && Transient(err):
		return "", errNoQuorumForLogin
	case err != nil:
		return "", refuse(world.LoginRefused, fmt.Sprintf("the member refuses the login of user %s: %s", l.user, Explain(err)))
	}
	l.set(response.Token, clientURL)
	return response.Token, nil
}

// LoginPasses returns what check says of the client's user and password, or false if the client has no login.
func (c *Client) LoginPasses(check func(user, password string) bool) bool {
	return c.login != nil && check(c.login.user, c.login.password)
}
