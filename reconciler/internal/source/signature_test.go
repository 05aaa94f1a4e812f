package source

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/quorate/quorate/reconciler/internal/world"
)

func need(t *testing.T, program string) {
	if _, err := exec.LookPath(program); err != nil {
		t.Skip(err)
	}
}

func TestSSHSignatures(t *testing.T) {
	need(t, "ssh-keygen")
	home := t.TempDir()
	t.Setenv("GIT_CONFIG_GLOBAL", home+"/config")
	public := map[string]string{}
	for _, key := range []string{"good", "stranger", "expired"} {
		execute(t, home, "ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key)
		public[key] = execute(t, home, "cat", key+".pub") + "\n"
	}
	write(t, home, "signers", "ada "+public["good"]+`old valid-before="20200101" `+public["expired"])
	r := newRepo(t)
	r.git("config", "gpg.format", "ssh")
	r.commit(cluster("a"))
	opts := r.options()
	openGit(t, opts).cache.release()
	opts.RequireSigned = true
	refuses(t, opts, "is not signed")
	r.commit(cluster("b"), "-S"+home+"/good")
	refuses(t, opts, "allowedSignersFile needs to be configured")

	r.git("config", "--global", "gpg.ssh.allowedSignersFile", home+"/signers")
	s := run(t, openGit(t, opts))
	s.inForce("b")
	for _, flag := range []string{"--no-gpg-sign", "-S" + home + "/expired", "-S" + home + "/stranger"} {
		id := r.commit(cluster("c"), flag)
		s.Refresh()
		s.troubled("b", world.CommitUnsigned, short(id))
	}
	write(t, home, "signers", "eve "+public["stranger"])
	s.Refresh()
	s.inForce("c")

	write(t, home, "forged", strings.Replace(r.git("cat-file", "commit", "HEAD"), "Change it", "Forge it", 1))
	r.git("reset", r.git("hash-object", "-w", "-t", "commit", home+"/forged"))
	s.Refresh()
	if s.troubled("c", world.CommitUnsigned, "bad signature").Held != "" {
		t.Error("a forged commit is offered for acceptance")
	}
	s.stop()

	write(t, home, "signers", "ada "+public["good"])
	must(t, os.RemoveAll(r.dir))
	refuses(t, opts, "does not trust")
}

func TestGPGSignatures(t *testing.T) {
	need(t, "gpg")
	need(t, "gpg-agent")
	home := t.TempDir()
	must(t, os.Chmod(home, 0o700))
	t.Setenv("GNUPGHOME", home)
	t.Cleanup(func() { execute(t, home, "gpgconf", "--kill", "all") })
	gpg := func(args ...string) string {
		return execute(t, home, append([]string{"gpg", "--batch", "--yes", "--passphrase", ""}, args...)...)
	}
	r := newRepo(t)
	repo := cloneAt(r.dir+"/.git", nil)
	want := func(id, fault string) {
		t.Helper()
		if got := repo.signatureFault(t.Context(), id); !strings.Contains(got, fault) || fault == "" && got != "" {
			t.Errorf("got %q, want %q", got, fault)
		}
	}
	gpg("--faked-system-time", "20200101T000000", "--quick-generate-key", "ada@example.com", "ed25519", "sign", "never")
	_, rest, _ := strings.Cut(gpg("--with-colons", "--list-keys"), "fpr:::::::::")
	key, _, _ := strings.Cut(rest, ":")
	id := r.commit(cluster("a"), "-S"+key)
	want(id, "")

	write(t, home, "trust", key+":2:\n")
	gpg("--import-ownertrust", "trust")
	want(id, "does not trust")
	write(t, home, "trust", key+":6:\n")
	gpg("--import-ownertrust", "trust")
	gpg("--faked-system-time", "20200102T000000", "--quick-set-expire", key, "1d")
	want(id, "key that has expired")
	gpg("--delete-secret-and-public-key", key)
	want(id, "does not know")
}
