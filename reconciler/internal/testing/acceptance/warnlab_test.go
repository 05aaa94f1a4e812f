package acceptance

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/quorate/quorate/reconciler/internal/etcd"
	"github.com/quorate/quorate/reconciler/internal/testing/etcdtest"
	"github.com/quorate/quorate/reconciler/internal/timing"
	"github.com/quorate/quorate/reconciler/report"
)

// machineBound are the warnings that a busy or a full machine can raise by itself. A lab ignores those that its test is not about.
var machineBound = []string{"slow-fsync", "slow-commit", "slow-link", "member-lagging", "elections-frequent", "quota-growth", "volume-low-space", "volume-low-inodes"}

func (l *lab) warningsField() string {
	if l.earlierFields {
		return ""
	}
	ignored, err := json.Marshal(slices.DeleteFunc(slices.Clone(machineBound), func(code string) bool { return slices.Contains(l.heeded, code) }))
	must(l, err)
	return fmt.Sprintf("warnings: {ignore: %s, %s}\n", ignored, l.limits)
}

// heed makes a watcher of the lab quick to warn, and has the lab give those warnings of machineBound.
func (l *lab) heed(limits string, codes ...string) {
	l.policy(often)
	l.limits, l.heeded = `window: *"3s" | string, `+limits, codes
}

func warns(s report.Status, code, node string) bool {
	return slices.ContainsFunc(s.Warnings, func(p report.Problem) bool { return p.Code == code && p.Node == node })
}

// awaitWarning also waits for health, which a warning must leave as it is.
func (w *watcher) awaitWarning(code, node string) report.Problem {
	w.l.Helper()
	status := w.until(label(code, node), func(s report.WatchStatus) bool { return warns(s.Status, code, node) && s.Health == report.Healthy })
	return w.l.problem(status.Warnings, code, node)
}

func (w *watcher) awaitCleared(code, node string) {
	w.l.Helper()
	w.until("no "+label(code, node), func(s report.WatchStatus) bool { return !warns(s.Status, code, node) && !s.Stale })
}

// statusUntil repeats the command, since on a busy machine one run may have no time left for its test requests.
func (l *lab) statusUntil(what string, wanted func(report.Status) bool, args ...string) (status report.Status) {
	l.Helper()
	reached := false
	defer func() {
		if !reached {
			l.Logf("the last status:\n%s", status)
		}
	}()
	etcdtest.Eventually(l, "status to show "+what, func() bool {
		out := l.finish(l.command("status", append(args, "-o", "json")...))
		status = decode[report.Status](l, out.stdout)
		return wanted(status) && (status.Health == report.Healthy) == (out.exit == 0)
	})
	reached = true
	return status
}

func (l *lab) warned(code, node string) report.Problem {
	l.Helper()
	return l.problem(l.statusUntil(label(code, node), func(s report.Status) bool { return warns(s, code, node) && s.Health == report.Healthy }).Warnings, code, node)
}

func (l *lab) notWarned(code, node string) {
	l.Helper()
	l.statusUntil("no "+label(code, node), func(s report.Status) bool { return !warns(s, code, node) && s.Health == report.Healthy })
}

// keepPutting writes values of that size through one member, with a pause between them, until the returned function is called.
func (l *lab) keepPutting(name string, size int, pause time.Duration) (end func()) {
	ctx, stop := context.WithCancel(l.Context())
	clientURL := l.nodes[name].clientURL()
	var writer sync.WaitGroup
	writer.Go(func() {
		_ = l.client.With(clientURL, func(e etcd.Endpoint) error {
			for timing.Sleep(ctx, pause) {
				_, _ = e.KV.Put(ctx, &pb.PutRequest{Key: []byte("/load/key"), Value: make([]byte, size)})
			}
			return nil
		})
	})
	end = func() { stop(); writer.Wait() }
	l.Cleanup(end)
	return end
}

// slowDisk has strace add 400 ms to each sync of a member's etcd, until the returned function is called.
func (l *lab) slowDisk(name string) (mend func()) {
	l.Helper()
	cmd := l.process(etcdtest.Program(l, "strace"), "-f", "-qq", "-o", "/dev/null", "-p", strconv.Itoa(l.pid(name)),
		"-e", "trace=fsync,fdatasync", "-e", "inject=fsync,fdatasync:delay_enter=400000")
	must(l, cmd.Start())
	mend = sync.OnceFunc(func() { _, _ = cmd.Process.Signal(syscall.SIGTERM), cmd.Wait() })
	l.Cleanup(mend)
	return mend
}

// peerProxy stands before a member's peer port. A test cannot set the clock of one process, so the proxy changes the time that the member tells.
type peerProxy struct {
	// delay is added to all that the member sends back, and skew to its time. Both are in nanoseconds.
	delay, skew atomic.Int64
	// snapshotDelay is added to each piece of a snapshot that the member receives.
	snapshotDelay atomic.Int64
}

type delayed struct {
	io.ReadCloser
	delay *atomic.Int64
}

func (d delayed) Read(p []byte) (int, error) {
	n, err := d.ReadCloser.Read(p)
	if n > 0 {
		time.Sleep(time.Duration(d.delay.Load()))
	}
	return n, err
}

func (l *lab) proxyPeerPort(name string) *peerProxy {
	l.Helper()
	n, p := l.nodes[name], &peerProxy{}
	behind := n.url(l.port())
	n.etcd = fmt.Sprintf("listenPeerURLs: [%q]", behind)
	target, err := url.Parse(behind)
	must(l, err)
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.FlushInterval, proxy.ErrorLog, proxy.Transport = -1, log.New(io.Discard, "", 0), &http.Transport{DisableKeepAlives: true}
	proxy.ErrorHandler = func(http.ResponseWriter, *http.Request, error) { panic(http.ErrAbortHandler) }
	proxy.ModifyResponse = func(r *http.Response) error {
		if r.Request.URL.Path == "/raft/probing" {
			_ = r.Body.Close()
			body := fmt.Appendf(nil, `{"OK":true,"Now":%q}`, time.Now().Add(time.Duration(p.skew.Load())).Format(time.RFC3339Nano))
			r.Body, r.ContentLength = io.NopCloser(bytes.NewReader(body)), -1
			r.Header.Del("Content-Length")
		}
		r.Body = delayed{r.Body, &p.delay}
		return nil
	}
	server := &http.Server{ErrorLog: proxy.ErrorLog, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/raft/snapshot" {
			r.Body = delayed{r.Body, &p.snapshotDelay}
		}
		proxy.ServeHTTP(w, r)
	})}
	// The port must be free when apply checks it, so the proxy listens only once the member does.
	go func() {
		for timing.Sleep(l.Context(), 20*time.Millisecond) {
			conn, err := net.Dial("tcp", target.Host)
			if err != nil {
				continue
			}
			_ = conn.Close()
			if listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", n.peer)); err == nil {
				_ = server.Serve(listener)
				return
			}
		}
	}()
	l.Cleanup(func() { _ = server.Close() })
	return p
}
