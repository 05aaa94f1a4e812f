package shell

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/knownhosts"

	"github.com/quorate/quorate/reconciler/internal/shell/sshtest"
)

// follow runs the command that a remedy ends with.
func follow(t *testing.T, failure UnreachableError) {
	t.Helper()
	_, line, ok := strings.Cut(failure.Remedy, "run: ")
	if !ok {
		t.Fatalf("%q has no command", failure.Remedy)
	}
	command(t, "/bin/sh", "-c", line)
}

func fingerprint(t *testing.T, line string) string {
	key, _, _, _, err := ssh.ParseAuthorizedKey([]byte(line))
	must(t, err)
	return ssh.FingerprintSHA256(key)
}

func newKey(t *testing.T, name string) (file, public string) {
	file = filepath.Join(t.TempDir(), name)
	sshtest.WriteKey(t, file)
	return file, read(t, file+".pub")
}

func TestUnknownHostKey(t *testing.T) {
	t.Parallel()
	p, target := newPool(t), sshtest.Start(t, sshtest.Options{})
	key := hostKey(t, target)
	write(t, filepath.Join(p.env.systemDir, "ssh_config"), "StrictHostKeyChecking no")
	target.KnownHostsFile = ""
	file := filepath.Join(p.env.home, ".ssh", "known_hosts")
	failure := fails(t, p, target, fingerprint(t, key), "is not in "+file)
	if exists(file) {
		t.Fatal("known_hosts was written")
	}
	follow(t, failure)
	recovers(t, p, target)
}

func TestChangedHostKey(t *testing.T) {
	t.Parallel()
	p, target := newPool(t), sshtest.Start(t, sshtest.Options{})
	key := hostKey(t, target)
	_, old := newKey(t, "old")
	write(t, target.KnownHostsFile, "# comment\n"+entry(target)+" "+old+"garbage")
	failure := fails(t, p, target, fingerprint(t, key)+" has changed", target.KnownHostsFile+":2 has "+fingerprint(t, old))
	write(t, target.KnownHostsFile, "# comment\ngarbage")
	follow(t, failure)
	recovers(t, p, target)
}

func TestKnownHostsEntries(t *testing.T) {
	t.Parallel()
	ca, caKey := newKey(t, "ca")
	_, otherKey := newKey(t, "other")
	dir := t.TempDir()
	ecdsa, rsa := filepath.Join(dir, "ecdsa"), filepath.Join(dir, "rsa")
	keygen(t, "-t", "ecdsa", "-N", "", "-f", ecdsa)
	keygen(t, "-t", "rsa", "-b", "2048", "-N", "", "-f", rsa)
	keygen(t, "-s", ca, "-h", "-I", "host", "-n", "127.0.0.1", ecdsa+".pub")
	server := sshtest.Start(t, sshtest.Options{Config: []string{"HostKey " + ecdsa, "HostKey " + rsa, "HostCertificate " + ecdsa + "-cert.pub"}})
	name, key := entry(server)+" ", hostKey(t, server)

	for title, c := range map[string]struct{ known, config, cause string }{
		"hashed":            {known: knownhosts.HashHostname(entry(server)) + " " + key},
		"only RSA":          {known: name + read(t, rsa+".pub")},
		"only ECDSA":        {known: name + read(t, ecdsa+".pub")},
		"among bad lines":   {known: "x\n|1|!|! " + key + "a ssh-new AAAA\n@odd * " + key + "@revoked a b\n" + name + strings.TrimSpace(key) + " a long comment\r\n"},
		"without port":      {known: "127.0.0.1 " + key},
		"for another port":  {known: "[127.0.0.1]:1 " + key, cause: "is not in"},
		"negated":           {known: "*,!" + name[:len(name)-1] + ",!127.0.0.1 " + key, cause: "is not in"},
		"alias":             {known: "cp1 " + key, config: "HostKeyAlias cp1"},
		"revoked":           {known: name + key + "@revoked * " + key, cause: "is revoked at"},
		"authority":         {known: "@cert-authority * " + caKey},
		"other authority":   {known: "@cert-authority * " + otherKey, cause: "is not in"},
		"authority and key": {known: "@cert-authority * " + otherKey + name + read(t, ecdsa+".pub")},
		"authority, and a key that has no certificate": {known: "@cert-authority * " + otherKey + name + key},
		"authority of others":                          {known: "@cert-authority *.example " + caKey, cause: "is not in"},
		"authority as a key":                           {known: "@cert-authority * " + read(t, ecdsa+".pub"), cause: "is not in"},
		"revoked authority":                            {known: "@cert-authority * " + caKey + "@revoked * " + caKey, cause: "is revoked at"},
		"wrong principal":                              {known: "@cert-authority * " + caKey, config: "HostKeyAlias cp1", cause: "invalid certificate"},
	} {
		t.Run(title, func(t *testing.T) {
			p, target := newPool(t), server
			configure(t, p, c.config)
			target.KnownHostsFile = write(t, filepath.Join(t.TempDir(), "known"), c.known)
			if c.cause == "" {
				works(t, p, target)
			} else {
				fails(t, p, target, c.cause, "SHA256:")
			}
		})
	}
	p := newPool(t)
	write(t, filepath.Join(p.env.systemDir, "ssh_known_hosts"), name+key)
	server.KnownHostsFile = ""
	works(t, p, server)
}

func TestRefusedLogin(t *testing.T) {
	t.Parallel()
	p, target := newPool(t), sshtest.Start(t, sshtest.Options{})
	authorized := target.IdentityFile + ".pub"
	target.IdentityFile = ""
	fails(t, p, target, "login refused: no key to offer")
	target.IdentityFile = "~/missing"
	fails(t, p, target, "cannot use identityFile", filepath.Join(p.env.home, "missing"))
	file, public := newKey(t, "stranger")
	target.IdentityFile = file
	fails(t, p, target, "login refused: offered "+file)
	write(t, authorized, public)
	recovers(t, p, target)
	fails(t, p, sshtest.Start(t, sshtest.Options{Config: []string{"PubkeyAuthentication no", "PasswordAuthentication yes"}}), "does not take keys")
}

// startAgent runs OpenSSH's agent, and returns its socket and a way to give it keys.
func startAgent(t *testing.T) (socket string, add func(file string)) {
	dir, err := os.MkdirTemp("", "agent") //nolint:usetesting // A socket's path must be short.
	must(t, err)
	socket = filepath.Join(dir, "s")
	agent := exec.Command(sshtest.Program(t, "ssh-agent"), "-D", "-a", socket)
	must(t, agent.Start())
	t.Cleanup(func() { _, _, _ = agent.Process.Kill(), agent.Wait(), os.RemoveAll(dir) })
	eventually(t, "the agent listens", func() bool {
		conn, err := net.Dial("unix", socket)
		return err == nil && conn.Close() == nil
	})
	return socket, func(file string) { command(t, "env", "SSH_AUTH_SOCK="+socket, sshtest.Program(t, "ssh-add"), file) }
}

func TestAgent(t *testing.T) {
	t.Parallel()
	socket, add := startAgent(t)
	withAgent := func(socket, config string) *Pool {
		p := newPool(t)
		p.env.getenv = func(name string) string { return map[string]string{"SSH_AUTH_SOCK": socket}[name] }
		configure(t, p, config)
		return p
	}
	target := sshtest.Start(t, sshtest.Options{Config: []string{"MaxAuthTries 2"}})
	key := filepath.Join(t.TempDir(), "rsa")
	keygen(t, "-t", "rsa", "-b", "2048", "-N", "", "-f", key)
	write(t, target.IdentityFile+".pub", read(t, key+".pub"))
	target.IdentityFile = write(t, filepath.Join(t.TempDir(), "locked"), read(t, key))
	keygen(t, "-p", "-a", "1", "-N", "passphrase", "-f", target.IdentityFile)

	p := withAgent(socket, "IdentitiesOnly yes")
	if failure := fails(t, p, target, target.IdentityFile+" has a passphrase and is not in the agent"); !strings.Contains(failure.Remedy, "ssh-add") {
		t.Errorf("remedy: %s", failure.Remedy)
	}
	add(key)
	recovers(t, p, target)

	anyKey := target
	anyKey.IdentityFile = ""
	works(t, withAgent(socket, ""), anyKey)
	fails(t, withAgent(socket, "IdentitiesOnly yes"), anyKey, "no key to offer")
	fails(t, withAgent(socket, "IdentityAgent none"), anyKey, "no key to offer")
	fails(t, withAgent(socket, "IdentityAgent ~/gone"), anyKey, "gone does not answer")

	socket, add = startAgent(t)
	for range 3 {
		other, _ := newKey(t, "other")
		add(other)
	}
	add(key)
	fails(t, withAgent(socket, ""), anyKey, "too many")
	works(t, withAgent(socket, ""), target)
	works(t, withAgent(socket, "IdentityFile "+key+".pub"), anyKey)
}

func TestUserCertificates(t *testing.T) {
	t.Parallel()
	ca, _ := newKey(t, "ca")
	target := sshtest.Start(t, sshtest.Options{Config: []string{"TrustedUserCAKeys " + ca + ".pub"}})
	key, _ := newKey(t, "id")
	keygen(t, "-s", ca, "-I", "me", "-n", target.User, key+".pub")
	target.IdentityFile = key
	works(t, newPool(t), target)

	socket, add := startAgent(t)
	add(key)
	must(t, os.Rename(key+"-cert.pub", key+".moved"))
	fails(t, newPool(t), target, "login refused")
	for _, config := range []string{"CertificateFile " + key + ".moved", fmt.Sprintf("IdentityAgent %s\nIdentitiesOnly yes", socket)} {
		p := newPool(t)
		configure(t, p, config)
		works(t, p, target)
	}
}
