package power

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"github.com/quorate/quorate/schema"
)

const (
	serviceRoot   = "/redfish/v1/"
	tokenHeader   = "X-Auth-Token"
	maxBody       = 1 << 20
	maxRedirects  = 5
	logoutTimeout = 5 * time.Second
)

// session is a login to a Redfish service.
//
// It uses net/http and no Redfish library. Only five kinds of request are needed, and the hard parts lie below
// them: where credentials may be sent, how much is read, and logging out after the context ends.
type session struct {
	address *url.URL
	client  *http.Client
	trust   *tls.Config
	login   login
	// systems is the link to the collection of systems.
	systems string
	// At most one of basic and token is set. logout is the path that ends the token's session.
	basic         bool
	token, logout string
}

// link is Redfish's reference to a resource.
type link struct {
	ID string `json:"@odata.id"`
}

func openSession(ctx context.Context, bmc schema.BMC, login login) (*session, error) {
	address, err := url.Parse(bmc.URL)
	if err != nil {
		return nil, &failure{cause: "the address is not a URL"}
	}
	trust, err := trustOf(bmc)
	if err != nil {
		return nil, err
	}
	s := &session{address: address, trust: trust, login: login}
	s.client = &http.Client{
		// No proxy is used, because it could read the password. Connections are not kept alive, because BMCs are known to mishandle that.
		Transport:     &http.Transport{TLSClientConfig: trust, DisableKeepAlives: true, MaxResponseHeaderBytes: maxBody},
		CheckRedirect: s.checkRedirect,
	}
	if err := s.logIn(ctx); err != nil {
		s.close(ctx)
		return nil, err
	}
	return s, nil
}

// logIn opens a session. It falls back to HTTP Basic authentication where sessions are missing, broken or used up.
func (s *session) logIn(ctx context.Context) error {
	var root struct {
		Systems link
		Links   struct{ Sessions link }
	}
	answer, err := s.send(ctx, http.MethodGet, serviceRoot, nil)
	if err != nil {
		return err
	}
	_ = json.Unmarshal(answer.body, &root) // Some services show their root only after a login.
	s.systems = cmp.Or(root.Systems.ID, serviceRoot+"Systems")
	if sessions := root.Links.Sessions.ID; sessions != "" {
		answer, err = s.send(ctx, http.MethodPost, sessions, map[string]string{"UserName": s.login.user, "Password": s.login.password})
		if err != nil {
			return err
		}
		if answer.ok() {
			s.token = answer.header.Get(tokenHeader)
			var created link
			_ = json.Unmarshal(answer.body, &created) // The body is optional.
			// Behind NAT, a BMC names itself by an address that Quorate cannot reach, so only the path is used.
			if at, err := url.Parse(cmp.Or(answer.header.Get("Location"), created.ID)); err == nil {
				s.logout = at.EscapedPath()
			}
		}
	}
	s.basic = s.token == ""
	return nil
}

// close logs out even if ctx has ended, but then waits only briefly.
func (s *session) close(ctx context.Context) {
	// This also ends a handshake that a cancelled request left running.
	defer s.client.CloseIdleConnections()
	if s.logout == "" {
		return
	}
	lingering, cancel := context.WithTimeout(context.WithoutCancel(ctx), logoutTimeout)
	defer cancel()
	stop := context.AfterFunc(ctx, func() { time.AfterFunc(grace, cancel) })
	defer stop()
	_, _ = s.send(lingering, http.MethodDelete, s.logout, nil) // The BMC expires what cannot be deleted.
}

// get decodes a resource.
func (s *session) get(ctx context.Context, reference string, into any) error {
	answer, err := s.send(ctx, http.MethodGet, reference, nil)
	if err != nil {
		return err
	}
	if !answer.ok() {
		return answer.refusal()
	}
	if err := json.Unmarshal(answer.body, into); err != nil {
		return &failure{cause: "the answer is not Redfish", said: reference + ": " + err.Error(), remedy: "Check the address, and that Redfish is enabled."}
	}
	return nil
}

// send returns an answer of any status. A nil payload is no body.
func (s *session) send(ctx context.Context, method, reference string, payload map[string]string) (reply, error) {
	target, err := s.address.Parse(reference)
	if err != nil || !s.owns(target) {
		return reply{}, elsewhere(reference)
	}
	var body []byte
	if payload != nil {
		body, _ = json.Marshal(payload) // Strings always encode.
	}
	// The transport reports a handshake from a goroutine of its own.
	var handshakeFailed atomic.Bool
	trace := &httptrace.ClientTrace{TLSHandshakeDone: func(_ tls.ConnectionState, err error) { handshakeFailed.Store(err != nil) }}
	request, err := http.NewRequestWithContext(httptrace.WithClientTrace(ctx, trace), method, target.String(), bytes.NewReader(body))
	if err != nil {
		return reply{}, err
	}
	request.Header.Set("Accept", "application/json")
	request.Header.Set("OData-Version", "4.0")
	if payload != nil {
		request.Header.Set("Content-Type", "application/json")
	}
	if s.basic {
		request.SetBasicAuth(s.login.user, s.login.password)
	} else if s.token != "" {
		request.Header.Set(tokenHeader, s.token)
	}
	response, err := s.client.Do(request)
	if err != nil && handshakeFailed.Load() {
		err = s.diagnoseHandshake(ctx, err)
	}
	if err != nil {
		return reply{}, err
	}
	defer func() { _ = response.Body.Close() }()
	if body, err = io.ReadAll(io.LimitReader(response.Body, maxBody+1)); err != nil {
		return reply{}, err
	}
	if len(body) > maxBody {
		return reply{}, &failure{cause: "the answer is larger than 1 MiB", said: reference, remedy: "Check that the address is a BMC's."}
	}
	// The token is as good as the password, and errors quote the body. A successful answer is left alone, since a short token might match by chance.
	if s.token != "" && response.StatusCode >= http.StatusBadRequest {
		body = bytes.ReplaceAll(body, []byte(s.token), []byte(mask))
	}
	return reply{request: method + " " + target.Path, status: response.StatusCode, header: response.Header, body: body}, nil
}

// owns reports whether u may be sent the credentials: it has the scheme, host and port that the files name.
func (s *session) owns(u *url.URL) bool {
	usual := map[string]string{"http": "80", "https": "443"}[u.Scheme]
	return u.Scheme == s.address.Scheme && strings.EqualFold(u.Hostname(), s.address.Hostname()) &&
		cmp.Or(u.Port(), usual) == cmp.Or(s.address.Port(), usual)
}

func (s *session) checkRedirect(next *http.Request, via []*http.Request) error {
	switch {
	case !s.owns(next.URL):
		return elsewhere(next.URL.String())
	case next.Method != via[0].Method:
		// This redirect would turn the action into a GET, whose success would be mistaken for the action's.
		return http.ErrUseLastResponse
	case len(via) > maxRedirects:
		return http.ErrUseLastResponse
	}
	return nil
}

func elsewhere(reference string) *failure {
	return &failure{cause: "the BMC points to another address, which was not contacted", said: reference, remedy: "If that address is the BMC's, write it in the bmc's address field."}
}
