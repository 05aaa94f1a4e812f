package web

import (
	"context"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/chromedp/cdproto/cdp"
	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/page"
	"github.com/chromedp/chromedp"

	"github.com/quorate/quorate/reconciler/internal/web/browsertest"
	"github.com/quorate/quorate/reconciler/report"
)

func eval[T any](p *browsertest.Page, script string) T {
	return browsertest.Run(p, chromedp.Evaluate[T](script))
}

func call[P, R any](command cdp.Command[P, R], params P) chromedp.Action[chromedp.Void] {
	return chromedp.Func(func(ctx context.Context, target *chromedp.Target) error {
		_, err := cdp.Call(ctx, target, command, params)
		return err
	})
}

func beforeLoad(script string) chromedp.Action[chromedp.Void] {
	return call(page.AddScriptToEvaluateOnNewDocument, page.AddScriptToEvaluateOnNewDocumentParams{Source: script})
}

// screenshot saves the page where `go test -artifacts` keeps it.
func screenshot(t *testing.T, p *browsertest.Page, name string) {
	t.Helper()
	must(t, os.WriteFile(filepath.Join(t.ArtifactDir(), name+".png"), browsertest.Run(p, chromedp.FullScreenshot(100)), 0o644))
}

// asShown is a text without the backquotes, since the page sets what they enclose as code.
func asShown(text string) string { return strings.ReplaceAll(text, "`", "") }

func looksStale(t *testing.T, p *browsertest.Page, cause string) {
	t.Helper()
	lacks(t, p.Await("Stale", cause), "Healthy", "tolerates", "have their subnets", "None.", "No steps.")
	if title, good := eval[string](p, `document.title`), eval[int](p, `document.querySelectorAll(".good").length`); title != "Stale · prod" || good > 0 {
		t.Errorf("the title is %q, and %d things are marked as good", title, good)
	}
}

// proxy serves the page under a path prefix, or else does what the fault in force does.
func proxy(t *testing.T, feed Feed) (url string, fault *atomic.Pointer[http.HandlerFunc]) {
	t.Helper()
	fault = new(atomic.Pointer[http.HandlerFunc])
	behind := http.StripPrefix("/etcd/prod", newHandler(feed, true))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if f := fault.Load(); f != nil {
			(*f)(w, r)
		} else {
			behind.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(server.Close)
	return server.URL + "/etcd/prod/", fault
}

func hang(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }

func TestPageFollowsTheWatcherUntilItEnds(t *testing.T) {
	t.Parallel()
	feed := newFeed(unobserved)
	url, stop := serveOn(t, "0", feed)
	p := browsertest.Open(t, url, beforeLoad(`var faults = [];
		addEventListener("securitypolicyviolation", (e) => faults.push(e.violatedDirective));
		addEventListener("error", (e) => faults.push(e.message));
		addEventListener("unhandledrejection", (e) => faults.push(String(e.reason)));`))
	p.Await("Stale", "Nothing has been observed yet")

	feed.edit(healthy)
	p.Await("Healthy", "tolerates 1 more failure", "cp3", "7 of 512 in use", "active", "mgmt1", "4be1f09c4be1", "3 h ago", "subnet.allocate")
	screenshot(t, p, "healthy")
	feed.edit(troubled)
	p.Await("Degraded", "tolerates 0 more", asShown(unreachable.Remedy), "rack move", "member.remove", "Probe /livez.", "not in force")
	screenshot(t, p, "degraded")
	feed.edit(healthy, stale)
	looksStale(t, p, "Observed 5 min ago")
	feed.edit(healthy)
	lacks(t, p.Await("Healthy"), "Stale", "was:", "rack move")

	stop()
	looksStale(t, p, "the connection failed")
	screenshot(t, p, "stale")
	if faults := eval[[]string](p, `faults`); len(faults) > 0 {
		t.Errorf("the browser reported %q", faults)
	}
}

func TestPageBehindAFailingProxy(t *testing.T) {
	t.Parallel()
	url, fault := proxy(t, newFeed())
	p := browsertest.Open(t, url)
	has(t, get(t, eval[string](p, `document.querySelector("footer a").href`)).body, `"health": "Healthy"`)
	cached := []byte(get(t, url).body)
	for cause, f := range map[string]http.HandlerFunc{
		"no answer in 5 s":        hang,
		"HTTP 502":                func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusBadGateway) },
		"something else answered": func(w http.ResponseWriter, _ *http.Request) { send(w, "text/html", []byte("<p>Log in")) },
		"a cache repeats":         func(w http.ResponseWriter, _ *http.Request) { send(w, "text/html", cached) },
	} {
		fault.Store(&f)
		looksStale(t, p, cause)
		fault.Store(nil)
		p.Await("Healthy")
	}
}

func TestPageHeedsElapsedTimeButNotTheClock(t *testing.T) {
	t.Parallel()
	feed := newFeed()
	p := browsertest.Open(t, serve(t, feed), beforeLoad(`var skew = 400 * 86400e3; { const now = Date.now; Date.now = () => now() + skew; }`))
	feed.edit(func(f *facts) { f.ClusterID = "refreshed" })
	p.Await("refreshed", "Healthy", "3 h ago")

	// The page is read in the same turn as the clock jumps, so that no answer comes in between.
	jump := func(milliseconds string) string {
		return eval[string](p, `skew += `+milliseconds+`; document.dispatchEvent(new Event("visibilitychange")); document.body.innerText`)
	}
	woken := jump("3600e3")
	has(t, woken, "Stale", "not been heard from", "Observed 60 min ago")
	lacks(t, woken, "Healthy")
	p.Await("Healthy")

	feed.edit(func(f *facts) { f.ClusterID, f.AgeSeconds = "expiring", 14 })
	p.Await("expiring", "Healthy")
	has(t, jump("1100"), "Stale")

	// With the wall clock set back and no answer ever, the monotonic clock is all there is.
	eval[bool](p, `fetch = () => new Promise(() => {}); skew -= 86400e3; true`)
	looksStale(t, p, "not been heard from")
}

func TestRefreshKeepsASelectedRemedy(t *testing.T) {
	t.Parallel()
	feed := newFeed(troubled)
	p := browsertest.Open(t, serve(t, feed))
	eval[bool](p, `getSelection().selectAllChildren(document.querySelector(".remedy")); true`)
	feed.edit(func(f *facts) {
		reworded := unreachable
		reworded.Message = "ssh cp3:22 was refused"
		f.Hold, f.Cause, f.Problems = nil, nil, []report.Problem{{Code: "alarm", Message: "NOSPACE", Remedy: "Free space."}, f.Problems[1], reworded}
	})
	text := p.Await("NOSPACE", "was refused")
	if strings.Index(text, "unknown field") > strings.Index(text, "was refused") {
		t.Errorf("the problems are out of order:\n%s", text)
	}
	feed.edit(stale)
	p.Await("Stale")
	if got := eval[string](p, `getSelection().toString().trim()`); got != asShown(unreachable.Remedy) {
		t.Errorf("the selection is %q", got)
	}
}

func TestPageOnADarkPhoneShowsOddTextAsText(t *testing.T) {
	t.Parallel()
	const markup = `</title><img src=x>"&amp;`
	feed := newFeed(troubled, func(f *facts) {
		f.Cluster = markup
		f.Warnings = []report.Problem{{Code: markup, Node: "a\xff", Message: strings.Repeat("long", 40), Remedy: "rm \u202egpj.x"}}
	})
	p := browsertest.Open(t, serve(t, feed), chromedp.EmulateViewport(360, 740), call(emulation.SetEmulatedMedia,
		emulation.SetEmulatedMediaParams{Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: "dark"}}}))
	p.Await(markup, `a\xff`, `rm \u202egpj.x`)
	screenshot(t, p, "phone")
	for _, check := range []string{
		`document.images.length === 0`,
		`document.documentElement.scrollWidth <= 360`,
		`getComputedStyle(document.body).backgroundColor === "rgb(20, 23, 27)"`,
	} {
		if !eval[bool](p, check) {
			t.Errorf("false: %s", check)
		}
	}
}

func TestPageWithoutScripts(t *testing.T) {
	t.Parallel()
	feed := newFeed(troubled)
	p := browsertest.Open(t, serve(t, feed), call(emulation.SetScriptExecutionDisabled, emulation.SetScriptExecutionDisabledParams{Value: true}))
	p.Await("Degraded", asShown(unreachable.Remedy), "Observed 1 s ago")

	const cover = `getComputedStyle(document.querySelector(".expired")).visibility`
	if before, after := eval[string](p, cover), eval[string](p, `document.getAnimations()[0].finish(); `+cover); before != "hidden" || after != "visible" {
		t.Errorf("the cover is %s at first, and %s once its time is up", before, after)
	}
	feed.edit(stale)
	looksStale(t, p, "no current observation")
}
