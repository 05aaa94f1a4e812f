package runner

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/quorate/quorate/schema"
)

// writeScript copies, as a script that was written directly may be busy in a parallel test's child.
func writeScript(t *testing.T, path, body string) {
	t.Helper()
	must(t, os.WriteFile(path+".txt", []byte("#!/bin/sh\n"+body+"\n"), 0o700))
	must(t, exec.Command("cp", path+".txt", path).Run())
}

func TestTheBuiltinEtcdIsCopiedOnce(t *testing.T) {
	t.Parallel()
	root := t.TempDir()
	programs := Programs{StateDir: filepath.Join(root, "state"), Builtin: filepath.Join(root, "quorate")}
	release := func(version string) {
		writeScript(t, programs.Builtin, `[ "$*" = "builtin-etcd --version" ] && echo etcd Version: `+version)
	}
	wantVersion := func(want string) {
		t.Helper()
		if got, err := programs.Describe(t.Context(), schema.BuiltinBinary); got.Version != want {
			t.Fatalf("the version is %q (%v), want %s", got.Version, err, want)
		}
	}
	install := func() error {
		_, err := programs.Install(t.Context(), schema.BuiltinBinary)
		return err
	}

	release("3.7.1")
	wantVersion("3.7.1")
	if _, err := os.Stat(programs.StateDir); err == nil {
		t.Error("asking for the version created the state folder")
	}
	var starts errgroup.Group
	for range 4 {
		starts.Go(install)
	}
	must(t, starts.Wait())

	release("3.7.2")
	must(t, install())
	wantVersion("3.7.1")

	must(t, os.Remove(filepath.Join(programs.StateDir, "bin", "builtin-etcd")))
	must(t, install())
	wantVersion("3.7.2")
}

func TestProgramsThatAreNotEtcd(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "etcd")
	_, err := new(Programs).Find(path)
	wantError(t, err, "Install etcd on the member's host")
	for body, want := range map[string]string{
		"echo etcdctl version: 3.5.1": `is not etcd: when asked for its version, the program said "etcdctl version: 3.5.1"`,
		"echo no libc >&2; exit 1":    `exit status 1, saying "no libc"`,
	} {
		writeScript(t, path, body)
		_, err := new(Programs).Describe(t.Context(), path)
		wantError(t, err, want)
	}
}
