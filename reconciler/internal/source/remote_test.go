package source

import (
	"net/http"
	"net/http/cgi"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/quorate/quorate/reconciler/internal/world"
)

func TestLocationsHoldNoCredentials(t *testing.T) {
	t.Parallel()
	for url, want := range map[string]string{
		"https://ada:s3cret@example.com/r.git":  "https://example.com/r.git",
		"https://s3cret@example.com/r.git":      "https://example.com/r.git",
		"https://ada:s3/c@ret@example.com/r":    "https://example.com/r",
		"https://example.com/r?token=s3cret":    "https://example.com/r",
		"https://example.com/@ada/r":            "https://example.com/@ada/r",
		"ssh://git:s3cret@example.com:22/r.git": "ssh://git@example.com:22/r.git",
		"git@example.com:r.git":                 "git@example.com:r.git",
	} {
		r := parseRemote(url)
		if r.location != want || r.scrub("at "+url) != "at "+want || CacheName(GitOptions{URL: url}) != CacheName(GitOptions{URL: want}) {
			t.Errorf("%s became %s", url, r.location)
		}
	}
}

func TestCacheName(t *testing.T) {
	t.Parallel()
	// A change of name would lose every cache.
	if got := CacheName(GitOptions{URL: "https://example.com/infra.git", Branch: "main", Path: "./etcd/"}); got != "infra-6b11e653d284" {
		t.Errorf("got %s", got)
	}
	here, err := os.Getwd()
	must(t, err)
	name := CacheName(GitOptions{URL: "."})
	if name != CacheName(GitOptions{URL: here}) || name == CacheName(GitOptions{URL: here, Branch: "b"}) || name == CacheName(GitOptions{URL: here, Path: "b"}) {
		t.Error("the name does not follow the URL, branch and path")
	}
}

// server serves a repository over HTTP to whoever knows the password.
type server struct {
	url          string
	hang, refuse atomic.Bool
	hanging      atomic.Int32
}

func serve(t *testing.T, r repo) *server {
	program, err := exec.LookPath("git")
	must(t, err)
	backend := &cgi.Handler{Path: program, Args: []string{"http-backend"}, Env: []string{"GIT_HTTP_EXPORT_ALL=1", "GIT_PROJECT_ROOT=" + r.dir}}
	s := &server{}
	web := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		switch _, password, _ := req.BasicAuth(); {
		case s.hang.Load():
			s.hanging.Add(1)
			<-req.Context().Done()
			s.hanging.Add(-1)
		case password != "s3cret" || s.refuse.Load():
			w.Header().Set("WWW-Authenticate", "Basic")
			w.WriteHeader(http.StatusUnauthorized)
		default:
			backend.ServeHTTP(w, req)
		}
	}))
	t.Cleanup(web.Close)
	s.url = strings.Replace(web.URL, "://", "://ada:s3cret@", 1) + "/.git"
	return s
}

func (s *server) waitForHanging(t *testing.T, n int32) {
	t.Helper()
	eventually(t, "hanging fetches", func() bool { return s.hanging.Load() == n })
}

func TestARemoteWithAPassword(t *testing.T) {
	asked := t.TempDir()
	write(t, asked, "ask", "#!/bin/sh\ntouch $0.ran")
	must(t, os.Chmod(asked+"/ask", 0o700))
	t.Setenv("GIT_ASKPASS", asked+"/ask")
	t.Setenv("GIT_TRACE", "1")
	r := newRepo(t)
	r.commit(cluster("a"))
	web, opts := serve(t, r), r.options()
	opts.URL = parseRemote(web.url).location
	if refuses(t, opts, "prompts disabled"); exists(asked + "/ask.ran") {
		t.Error("git prompted")
	}
	opts.URL = web.url
	s := run(t, openGit(t, opts))
	web.refuse.Store(true)
	s.Refresh()
	state := s.troubled("a", world.SourceUnreachable, "Authentication failed")
	stored := execute(t, opts.Cache, "sh", "-c", "grep -r s3cret . || true")
	if text := state.Location + state.Problem.Message + state.Problem.Remedy + stored; strings.Contains(text, "s3cret") {
		t.Error(text)
	}
	if here, _ := os.Getwd(); state.Config.Files.Dir != here {
		t.Errorf("relative paths start from %s", state.Config.Files.Dir)
	}
}

func TestAFetchThatHangs(t *testing.T) {
	t.Parallel()
	r := newRepo(t)
	r.commit(cluster("a"))
	web, opts := serve(t, r), r.options()
	opts.URL = web.url
	openGit(t, opts).cache.release()

	web.hang.Store(true)
	s := run(t, openGit(t, opts))
	web.waitForHanging(t, 1)
	r.commit(cluster("b"))
	web.hang.Store(false)
	s.Refresh()
	s.inForce("b")
	// The connection belongs to a child of git, so its end shows that the whole group was killed.
	web.waitForHanging(t, 0)

	web.hang.Store(true)
	s.Refresh()
	web.waitForHanging(t, 1)
	s.Anchor(strings.Repeat("1", 40), accept)
	s.troubled("b", world.CommitBehind, "1111")
	s.stop()
	web.waitForHanging(t, 0)

	b := openGit(t, opts)
	b.askTimeout = 100 * time.Millisecond
	run(t, b).troubled("b", world.SourceUnreachable, "no answer within 100ms")
}
