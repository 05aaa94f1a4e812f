// Package liveness finds out whether one etcd member is alive, by questions that no other member has a part in.
package liveness

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"regexp"
	"strings"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/status"

	"github.com/quorate/quorate/reconciler/internal/etcd"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// Verdict is what a probe found. Without a Fault, the member is alive.
type Verdict struct {
	// Asked is the last question: a path, or "Status" over gRPC.
	Asked string
	// Reads is true if the member read from its own store. Otherwise only its process is known to answer.
	Reads bool
	Fault *Fault
}

// questions begin with the request that proves the most. Each listener of each etcd version answers at least
// one of them. Many programs answer on such paths, so an answer counts only if it has etcd's own words.
var questions = []struct {
	path  string
	proof *regexp.Regexp
	reads bool
}{
	{"/livez?verbose", regexp.MustCompile(`(?m)^\[\+\]serializable_read ok$`), true},
	{"/version", regexp.MustCompile(`^\{"etcdserver":"\d[^"]*","etcdcluster":`), false},
	{"/metrics", regexp.MustCompile(`(?m)^etcd_server_version\{server_version="`), false},
}

var failedRead = regexp.MustCompile(`(?m)^\[-\]serializable_read failed: (.{0,200})`)

// probe is the state of one call of Probe.
type probe struct {
	Target
	timeout   time.Duration
	connected atomic.Bool
}

// Probe asks the target, and no other address, within the timeout.
func Probe(ctx context.Context, target Target, timeout time.Duration) Verdict {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	p := &probe{Target: target, timeout: timeout}
	var answers []string
	for _, q := range questions {
		asked, _, _ := strings.Cut(q.path, "?")
		code, body, err := p.get(ctx, q.path)
		if err != nil {
			return p.unanswered(ctx, asked, err)
		}
		if code == http.StatusOK && q.proof.Match(body) {
			return Verdict{Asked: asked, Reads: q.reads}
		}
		// A member that cannot issue tokens refuses its own read, although its store may be sound.
		if cause := failedRead.FindSubmatch(body); cause != nil && !strings.HasPrefix(string(cause[1]), "auth: ") {
			return Verdict{Asked: asked, Fault: unreadableStore(string(cause[1]))}
		}
		answers = append(answers, fmt.Sprintf("%s with status %d", asked, code))
	}
	return p.unanswered(ctx, "/metrics", fmt.Errorf("it answers %s", strings.Join(answers, ", ")))
}

// get also notes whether a connection was made, which tells a silent member from one that cannot be reached.
func (p *probe) get(ctx context.Context, path string) (code int, body []byte, err error) {
	p.connected.Store(false)
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{ConnectDone: func(_, _ string, err error) {
		if err == nil {
			p.connected.Store(true)
		}
	}})
	err = p.client.Get(ctx, p.URL, path, func(response *http.Response, content io.Reader) (err error) {
		code = response.StatusCode
		body, err = io.ReadAll(content)
		return err
	})
	return code, body, err
}

// unanswered finds out why HTTP gave no proof.
func (p *probe) unanswered(ctx context.Context, asked string, err error) Verdict {
	switch {
	case !p.connected.Load():
		return Verdict{Asked: asked, Fault: p.unconnected(ctx, err)}
	case ctx.Err() != nil:
		return Verdict{Asked: asked, Fault: p.silent()}
	}
	if answersGRPC(ctx, p.client, p.URL) {
		return Verdict{Asked: "Status"}
	}
	if refusal := p.client.Refusal(ctx, p.URL, err); refusal != nil {
		return Verdict{Asked: asked, Fault: refused(*refusal)}
	}
	// A client port without TLS closes the connection on a handshake and gives no reason, so try it without TLS.
	if address, secure := strings.CutPrefix(p.URL, "https://"); secure && answersGRPC(ctx, p.client, "http://"+address) {
		return Verdict{Asked: asked, Fault: refused(world.Refusal{Code: world.TLSMismatch, Detail: "the member does not speak TLS, and the URL says https"})}
	}
	return Verdict{Asked: asked, Fault: p.stranger(err)}
}

// answersGRPC reports whether etcd answers there over gRPC. With --listen-client-http-urls, a client URL speaks nothing else.
func answersGRPC(ctx context.Context, client *etcd.Client, url string) bool {
	if deadline, ok := ctx.Deadline(); ok {
		// Half of the time is kept for the caller, to find out why the port did not answer.
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, time.Until(deadline)/2)
		defer cancel()
	}
	err := client.With(url, func(e etcd.Endpoint) error {
		_, err := e.Status(ctx)
		return err
	})
	// With authentication on, etcd refuses the request. Only a live etcd does so in these words.
	return err == nil || strings.HasSuffix(status.Convert(err).Message(), ": user name is empty")
}
