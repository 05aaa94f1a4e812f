// Package testhosts gives tests Debian hosts with real systemd and sshd, in containers.
//
// The test process has to run on a management network, from which it and the programs
// that it starts reach the hosts with ordinary dials. As root, from the module's folder:
//
//	testdata/testhosts/testhosts setup
//	QUORATE_TEST_HOSTS=1 go test -exec "$PWD/testdata/testhosts/testhosts exec" ./...
//
// A test boots a [Group] of its own, so tests can run in parallel:
//
//	group := testhosts.Up(t, 3)
//	host := group.Hosts[0]
//	// SSH is on port 22 of host.Address, with group.User, IdentityFile and KnownHostsFile.
//	host.WriteFile("/etc/default/etcd", "ETCD_NAME=one\n", 0o644)
//	host.Install(etcdtest.Binary(t, "3.5"), "/usr/local/bin/etcd")
//	host.Run("systemctl start etcd") // as root; host.Try returns the error instead
//
//	host.Off() // a power cut
//	host.On()
//	host.CutFromPeers()
//	host.CutFromManagement()
//	host.Heal()
//
//	disk := host.AddDisk("/var/lib/etcd")
//	disk.Unmount()
//	disk.Mount()
//
//	host.StartKubelet()
//	host.ConfigureKubeadm(nil) // or flags for etcd, such as those of a join
//	host.Kubeadm("certs etcd-ca", "certs etcd-server", "certs etcd-peer", "certs etcd-healthcheck-client", "etcd local")
//
// A host has Debian's etcd and etcdctl 3.4, with etcd.service disabled, and nft.
// Methods that return no error fail the test that called [Up], so call them from its goroutine.
// docs/internals/test-hosts.md has the rest.
package testhosts

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/quorate/quorate/reconciler/internal/errs"
)

// Group is some hosts on a subnet of their own. They reach each other and the test, and nothing else.
type Group struct {
	Hosts []*Host

	// User logs in to every host with IdentityFile, and has sudo without a password.
	User string
	// IdentityFile is the path of a private key in OpenSSH's format, with no passphrase.
	IdentityFile string
	// KnownHostsFile is the path of a file that lists each host's key under its address.
	KnownHostsFile string
	// SSHConfigFile is the path of an OpenSSH configuration with all the above, and the hosts' names as aliases.
	SSHConfigFile string
	// ManagementAddress is the IP address at which the hosts reach the test.
	ManagementAddress string
}

// Up boots count fresh hosts, which accept SSH when it returns and end with the test.
// It skips the test unless QUORATE_TEST_HOSTS is 1. With that set, whatever is missing is a failure.
func Up(tb testing.TB, count int) *Group {
	tb.Helper()
	if os.Getenv("QUORATE_TEST_HOSTS") != "1" {
		tb.Skip("this test needs containers; run make test-hosts")
	}
	output, err := script(nil, "up", strconv.Itoa(count))
	if err != nil {
		tb.Fatalf("cannot boot %d hosts: %v", count, err)
	}
	dir := strings.TrimSpace(output)
	group := &Group{
		User:           "ops",
		IdentityFile:   filepath.Join(dir, "identity"),
		KnownHostsFile: filepath.Join(dir, "known_hosts"),
		SSHConfigFile:  filepath.Join(dir, "ssh_config"),
	}
	tb.Cleanup(func() {
		if tb.Failed() {
			group.logJournals(tb)
		}
		if _, err := script(nil, "down", dir); err != nil {
			tb.Errorf("cannot end the hosts: %v", err)
		}
	})
	list, err := os.ReadFile(filepath.Join(dir, "hosts"))
	if err != nil {
		tb.Fatal(err)
	}
	for line := range strings.Lines(string(list)) {
		address, name, _ := strings.Cut(strings.TrimSpace(line), " ")
		group.Hosts = append(group.Hosts, &Host{Name: name, Address: address, tb: tb, dir: filepath.Join(dir, name)})
		group.ManagementAddress = address[:strings.LastIndex(address, ".")] + ".1"
	}
	return group
}

// logJournals keeps the evidence of a failure, which otherwise goes with the disks.
func (g *Group) logJournals(tb testing.TB) {
	// The boot, logins and sudo would crowd out the rest.
	const recent = `journalctl --quiet --no-hostname --lines 2000 | awk '
		$4 ~ /^(sshd|sudo|dbus-daemon|systemd-|\(systemd|\(sd-pam)/ { next }
		$4 !~ /^systemd/ || /etcd|kubelet|[Ff]ailed/' | tail -n 25 | cut -c -400`
	for _, host := range g.Hosts {
		if journal, err := host.Try(recent); err == nil && journal != "" {
			tb.Logf("the journal of %s ends:\n%s", host.Name, journal)
		}
	}
}

// patience is long because tests share a busy machine. A passing test never waits it out.
const patience = 5 * time.Minute

// startDir is taken before any test can change the working folder.
var startDir, startDirErr = os.Getwd()

// script runs testdata/testhosts/testhosts and returns its standard output, even with an error.
func script(stdin io.Reader, args ...string) (string, error) {
	path, err := scriptPath()
	if err != nil {
		return "", err
	}
	// The test's own context has ended by the time of its cleanups.
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, path, args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.Env = stdin, &stdout, &stderr, startEnv
	// A process left running on a host may hold the output open.
	cmd.WaitDelay = 5 * time.Second
	if err := cmd.Run(); err != nil && !errors.Is(err, exec.ErrWaitDelay) {
		return stdout.String(), fmt.Errorf("%w: %s", errs.Join(ctx.Err(), err), bytes.TrimSpace(stderr.Bytes()))
	}
	return stdout.String(), nil
}

// startEnv is taken before any test can put fake programs on PATH.
var startEnv = os.Environ()

func scriptPath() (string, error) {
	if startDirErr != nil {
		return "", fmt.Errorf("cannot find the module: %w", startDirErr)
	}
	for dir := startDir; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		path := filepath.Join(dir, "testdata", "testhosts", "testhosts")
		if _, err := os.Stat(path); err == nil {
			return path, nil
		}
	}
	return "", errors.New("there is no testdata/testhosts above " + startDir + "; run the tests with go test")
}
