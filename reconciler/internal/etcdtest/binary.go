// Package etcdtest gives tests real etcd programs and ports to run them on, and ends what they leave running.
package etcdtest

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"
)

// startDir is taken before any test can change the working folder.
var startDir, startDirErr = os.Getwd()

// Binary returns the path of etcd "3.2" to "3.6". If that has not been
// built it skips the test, except in CI, where a skip would hide a gap.
func Binary(tb testing.TB, minor string) string {
	tb.Helper()
	return program(tb, "etcd-"+minor)
}

// CUE is as Binary, for the stock cue command.
func CUE(tb testing.TB) string {
	tb.Helper()
	return program(tb, "cue")
}

// Etcdctl is as Binary, for the etcdctl that `make bench` builds.
func Etcdctl(tb testing.TB) string {
	tb.Helper()
	return program(tb, "etcdctl")
}

// Root returns the module's folder.
func Root(tb testing.TB) string {
	tb.Helper()
	root, err := moduleRoot()
	Must(tb, err)
	return root
}

func program(tb testing.TB, name string) string {
	tb.Helper()
	path := filepath.Join(Root(tb), ".bin", name)
	if _, err := os.Stat(path); err != nil {
		lacking(tb, name, err, "get it as .ci/run does")
	}
	return path
}

func lacking(tb testing.TB, what string, cause error, remedy string) {
	tb.Helper()
	if os.Getenv("CI") != "" {
		tb.Fatalf("%s is required in CI: %v; %s", what, cause, remedy)
	}
	tb.Skipf("this test needs %s: %v; %s", what, cause, remedy)
}

// Quorate returns the path of the quorate command, which also is etcd 3.7 when its
// first argument is "builtin-etcd". It is $QUORATE_TEST_BINARY, or else built on first use.
func Quorate(tb testing.TB) string {
	tb.Helper()
	if path := os.Getenv("QUORATE_TEST_BINARY"); path != "" {
		return path
	}
	path, err := buildOnce()
	if err != nil {
		tb.Fatal(err)
	}
	return path
}

var buildOnce = sync.OnceValues(func() (string, error) {
	root, err := moduleRoot()
	if err != nil {
		return "", err
	}
	path := filepath.Join(root, ".bin", "quorate-test")
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return "", fmt.Errorf("cannot build the command: %w; set QUORATE_TEST_BINARY to a built one", err)
	}
	// Other test processes may be running the old file, so it is replaced and never written to.
	fresh := fmt.Sprintf("%s.%d", path, os.Getpid())
	defer func() { _ = os.Remove(fresh) }()
	// Go skips the slow link step if its output is up to date, and unlinks one that is not.
	_ = os.Link(path, fresh)
	build := exec.Command("go", "build", "-race=false", "-buildvcs=false", "-o", fresh, "./cmd/quorate")
	build.Dir = root
	if output, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("cannot build ./cmd/quorate: %w\n%s", err, output)
	}
	return path, os.Rename(fresh, path)
})

func moduleRoot() (string, error) {
	if startDirErr != nil {
		return "", fmt.Errorf("cannot find the module: %w", startDirErr)
	}
	for dir := startDir; ; dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return dir, nil
		}
		if dir == filepath.Dir(dir) {
			return "", errors.New("there is no go.mod above " + startDir + "; run the tests with go test")
		}
	}
}
