package web

import (
	"encoding/json"
	"errors"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/quorate/quorate/reconciler/report"
)

var paths = []string{"/", "/status", "/observed", "/healthz", "/metrics"}

func TestOnlyAnExplicitHostLeavesLoopback(t *testing.T) {
	t.Parallel()
	for address, want := range map[string]string{
		"9379": "tcp4 127.0.0.1:9379", ":9379": "tcp4 127.0.0.1:9379", "[]:9379": "tcp4 127.0.0.1:9379",
		"0.0.0.0:9379": "tcp4 0.0.0.0:9379", "[::]:9379": "tcp [::]:9379", "localhost:0": "tcp localhost:0",
	} {
		if network, target, err := parseAddress(address); err != nil || network+" "+target != want {
			t.Errorf("%q is %s %s (%v), want %s", address, network, target, err, want)
		}
	}
}

func TestListenSaysCauseAndRemedy(t *testing.T) {
	t.Parallel()
	taken := strings.TrimPrefix(serve(t, newFeed()), "http://127.0.0.1")
	const malformed = "not PORT or HOST:PORT"
	for address, want := range map[string]string{
		taken: "has that port", "": malformed, ":": malformed, "localhost": malformed, "65536": malformed,
		"-1": malformed, "::1:9379": malformed, "http://localhost:9379": malformed,
	} {
		if _, err := Listen(address); err == nil {
			t.Errorf("listened on %q", address)
		} else {
			has(t, err.Error(), want, "--listen")
		}
	}
}

func TestStatusAndHealthzDoNotFailWithTheCluster(t *testing.T) {
	t.Parallel()
	for _, state := range []func(*facts){healthy, troubled, stale, unobserved} {
		feed := newFeed(state)
		url := serve(t, feed)
		r := get(t, url+"/status")
		var got report.WatchStatus
		must(t, json.Unmarshal([]byte(r.body), &got))
		if diff := cmp.Diff(feed.Status(), got); diff != "" || r.code != http.StatusOK {
			t.Errorf("HTTP %d: %s", r.code, diff)
		}
		if r := get(t, url+"/healthz"); r.code != http.StatusOK {
			t.Errorf("healthz: %+v", r)
		}
	}
}

func TestAStallShowsEverywhere(t *testing.T) {
	t.Parallel()
	url := serve(t, newFeed(func(f *facts) { f.stalled = errors.New("no turn for 31s") }))
	r := get(t, url+"/healthz")
	if r.code != http.StatusServiceUnavailable {
		t.Errorf("healthz: %+v", r)
	}
	has(t, r.body, "no turn for 31s")
	has(t, get(t, url).body, "no turn for 31s")
	has(t, get(t, url+"/metrics").body, `quorate_watch_stalled{etcd_cluster="prod"} 1`)
}

func TestHealthzSaysWhetherATroubledWatcherStillHeals(t *testing.T) {
	t.Parallel()
	for failing, want := range map[bool]int{false: http.StatusOK, true: http.StatusServiceUnavailable} {
		r := get(t, serve(t, newFeed(func(f *facts) { f.trouble = Trouble{Message: "the disk is full", Failing: failing} }))+"/healthz")
		if has(t, r.body, "the disk is full"); r.code != want {
			t.Errorf("with Failing %v: %+v", failing, r)
		}
	}
}

func TestObservedComesWithItsAge(t *testing.T) {
	t.Parallel()
	feed := newFeed(unobserved)
	url := serve(t, feed) + "/observed"
	if r := get(t, url); r.code != http.StatusServiceUnavailable || !strings.Contains(r.body, "nothing has been observed") {
		t.Errorf("before the first: %+v", r)
	}
	feed.edit(healthy)
	if r := get(t, url); r.body != `{"now":1}` || r.header.Get("Age") != "2" || r.header.Get("Content-Type") != "application/json" {
		t.Errorf("after it: %+v", r)
	}
}

func TestRoutesOnlyRead(t *testing.T) {
	t.Parallel()
	url := serve(t, newFeed())
	for _, path := range paths {
		if r := ask(t, http.MethodHead, url+path, ""); r.code != http.StatusOK || r.header.Get("Cache-Control") != "no-store" {
			t.Errorf("HEAD %s: %+v", path, r)
		}
		if r := ask(t, http.MethodPost, url+path, ""); r.code != http.StatusMethodNotAllowed || r.header.Get("Allow") != "GET, HEAD" {
			t.Errorf("POST %s: %+v", path, r)
		}
	}
	for _, path := range []string{"/status/", "//status", "/debug/pprof/"} {
		if r := get(t, url+path); r.code != http.StatusNotFound {
			t.Errorf("GET %s: %+v", path, r)
		}
	}
}

func TestLoopbackAnswersTunnelsButNoOtherName(t *testing.T) {
	t.Parallel()
	url := serve(t, newFeed())
	for _, host := range []string{"localhost", "LocalHost.:8080", "prod.localhost:1", "127.0.0.1:18080", "[::1]:18080", "[::1]"} {
		if r := ask(t, http.MethodGet, url+"/status", host); r.code != http.StatusOK {
			t.Errorf("%s: %+v", host, r)
		}
	}
	for _, host := range []string{"example.com", "localhost.example.com:9379", "127.0.0.1.example.com", "notlocalhost"} {
		for _, path := range paths {
			if r := ask(t, http.MethodGet, url+path, host); r.code != http.StatusForbidden || !strings.Contains(r.body, "Host: localhost") {
				t.Errorf("%s%s: %+v", host, path, r)
			}
		}
	}
	exposed := httptest.NewRecorder()
	newHandler(newFeed(), false).ServeHTTP(exposed, httptest.NewRequest(http.MethodGet, "http://mgmt1.example.com/status", nil))
	if exposed.Code != http.StatusOK {
		t.Errorf("off loopback, a name gets HTTP %d", exposed.Code)
	}
}

func TestASilentClientDoesNotHoldUpTheExit(t *testing.T) {
	t.Parallel()
	url, stop := serveOn(t, "0", newFeed())
	conn, err := net.Dial("tcp", strings.TrimPrefix(url, "http://"))
	must(t, err)
	defer func() { _ = conn.Close() }()
	// Connections are accepted in order, so the silent one has been by now.
	get(t, url+"/healthz")
	start := time.Now()
	stop()
	if took := time.Since(start); took > 4*time.Second {
		t.Errorf("it took %v", took)
	}
}

func TestServeReportsALostListener(t *testing.T) {
	t.Parallel()
	l, err := Listen("0")
	must(t, err)
	must(t, l.Close())
	if Serve(t.Context(), l, newFeed()) == nil {
		t.Error("it returned no error")
	}
}

func TestThePageStaysSmall(t *testing.T) {
	t.Parallel()
	body := get(t, serve(t, newFeed(huge, measured))).body
	has(t, body, "5000 steps", "4970 more", "4950 more")
	if len(body) > 50<<10 {
		t.Errorf("it has %d bytes", len(body))
	}
}

func TestAStalePageIsStaleAsItIsSent(t *testing.T) {
	t.Parallel()
	for _, state := range []func(*facts){stale, unobserved} {
		body := get(t, serve(t, newFeed(state))).body
		has(t, body, ">Stale<", "no current observation")
		lacks(t, body, "Healthy", `class="good"`, "tolerates", "None.", "No steps.", "0001-01-01")
	}
}
