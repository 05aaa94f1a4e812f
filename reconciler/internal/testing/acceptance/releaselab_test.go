package acceptance

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"regexp"
	"runtime"
	"sync"

	"github.com/quorate/quorate/reconciler/internal/testing/etcdtest"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// packed is an archive in the layout of etcd's own releases.
type packed struct {
	version, sha256 string
	content         []byte
}

func (p packed) name() string {
	return fmt.Sprintf("etcd-v%s-linux-%s.tar.gz", p.version, runtime.GOARCH)
}

var versionOfEtcd = regexp.MustCompile(`etcd Version: (\S+)`)

// pack packs the etcd of that minor version. For 3.7 that is a script which runs the builtin etcd. The two tools only say their names.
func (l *lab) pack(minor string) packed {
	l.Helper()
	if runtime.GOOS != "linux" {
		l.Skip("etcd.release installs only on Linux")
	}
	program, content := []string{etcdtest.Quorate(l), "builtin-etcd"}, fmt.Appendf(nil, "#!/bin/sh\nexec %s builtin-etcd \"$@\"\n", world.ShellWord(etcdtest.Quorate(l)))
	if minor != "3.7" {
		var err error
		program = []string{etcdtest.Binary(l, minor)}
		content, err = os.ReadFile(program[0])
		must(l, err)
	}
	p := packed{version: versionOfEtcd.FindStringSubmatch(l.finish(l.process(program[0], append(program[1:], "--version")...)).stdout)[1]}
	var archive bytes.Buffer
	zipped, err := gzip.NewWriterLevel(&archive, gzip.BestSpeed)
	must(l, err)
	entries, folder := tar.NewWriter(zipped), fmt.Sprintf("etcd-v%s-linux-%s/", p.version, runtime.GOARCH)
	must(l, entries.WriteHeader(&tar.Header{Name: folder, Typeflag: tar.TypeDir, Mode: 0o755}))
	for _, file := range []world.File{
		{Path: "README.md", Content: []byte("etcd\n")}, {Path: "Documentation/etcd", Content: []byte("no program\n")}, {Path: "etcd", Content: content},
		{Path: "etcdctl", Content: []byte("#!/bin/sh\necho etcdctl\n")}, {Path: "etcdutl", Content: []byte("#!/bin/sh\necho etcdutl\n")},
	} {
		must(l, entries.WriteHeader(&tar.Header{Name: folder + file.Path, Mode: 0o755, Size: int64(len(file.Content))}))
		_, err := entries.Write(file.Content)
		must(l, err)
	}
	must(l, entries.Close())
	must(l, zipped.Close())
	p.content, p.sha256 = archive.Bytes(), fmt.Sprintf("%x", sha256.Sum256(archive.Bytes()))
	return p
}

// releaseMirror serves archives on loopback. Every release in a test names it or a file, so that nothing is fetched from elsewhere.
type releaseMirror struct {
	url string

	mu       sync.Mutex
	requests int
}

func (l *lab) serveReleases(archives ...packed) *releaseMirror {
	m := &releaseMirror{}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		m.mu.Lock()
		m.requests++
		m.mu.Unlock()
		for _, p := range archives {
			if path.Base(r.URL.Path) == p.name() {
				_, _ = w.Write(p.content)
				return
			}
		}
		http.NotFound(w, r)
	}))
	l.Cleanup(server.Close)
	m.url = server.URL + "/v{version}/etcd-v{version}-linux-{arch}.tar.gz"
	return m
}

func (m *releaseMirror) downloads() int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.requests
}

// field is the CUE field that declares the archive, from this mirror.
func (m *releaseMirror) field(p packed) string {
	return fmt.Sprintf("release: {version: %q, url: %q, sha256: %s: %q}", p.version, m.url, runtime.GOARCH, p.sha256)
}
