package shell

import (
	"context"
	"fmt"
	"net"
	"path/filepath"
	"runtime/pprof"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/quorate/quorate/reconciler/internal/host/shell/sshtest"
	"github.com/quorate/quorate/reconciler/internal/world"
)

func TestScriptsShareAConnection(t *testing.T) {
	t.Parallel()
	for serverLimit, want := range map[int]int{10: maxSessions, 1: 1} {
		p := newPool(t)
		c := newCable(t, sshtest.Start(t, sshtest.Options{Config: []string{fmt.Sprint("MaxSessions ", serverLimit)}}))
		wait, begun, release := gate(t)
		var results []<-chan error
		for range 12 {
			results = append(results, background(t, p, c.target, wait))
		}
		eventually(t, "the sessions are full", func() bool { return begun() >= want })
		ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
		_, err := p.Run(ctx, c.target, ":")
		cancel()
		unreachable(t, err, "timed out")
		if begun() != want {
			t.Errorf("%d scripts ran at once, want %d", begun(), want)
		}
		release()
		for _, result := range results {
			must(t, <-result)
		}
		if c.accepted.Load() != 1 || begun() != len(results) {
			t.Errorf("%d connections ran %d scripts", c.accepted.Load(), begun())
		}
	}
}

func TestAbandonedScriptsDoNotBlockAHost(t *testing.T) {
	t.Parallel()
	p := newPool(t)
	target := sshtest.Start(t, sshtest.Options{Config: []string{"MaxSessions 1"}})
	wait, begun, release := gate(t)
	defer release()
	ctx, cancel := context.WithCancel(t.Context())
	go func() { _, _ = p.Run(ctx, target, wait) }()
	eventually(t, "the script has begun", func() bool { return begun() == 1 })
	cancel()
	works(t, p, target)
}

func TestOnlyAnUnsentScriptIsRetried(t *testing.T) {
	t.Parallel()
	p := newPool(t)
	c := newCable(t, sshtest.Start(t, sshtest.Options{}))
	works(t, p, c.target)
	c.cutNext.Store(true)
	works(t, p, c.target)
	if n := c.accepted.Load(); n != 2 {
		t.Fatalf("%d connections, want 2", n)
	}

	wait, begun, release := gate(t)
	result := background(t, p, c.target, wait)
	eventually(t, "the script has begun", func() bool { return begun() == 1 })
	c.cutNext.Store(true)
	release()
	unreachable(t, <-result, "the connection was lost while a script was running")
	works(t, p, c.target)
	if begun() != 1 {
		t.Errorf("the script ran %d times", begun())
	}
}

func TestPoweredOffHost(t *testing.T) {
	t.Parallel()
	p := newPool(t)
	c := newCable(t, sshtest.Start(t, sshtest.Options{}))
	wait, begun, release := gate(t)
	defer release()
	result := background(t, p, c.target, wait)
	eventually(t, "the script has begun", func() bool { return begun() == 1 })

	c.silent.Store(true)
	off := time.Now()
	unreachable(t, <-result, "stopped answering")
	if took := time.Since(off); took > 10*time.Second {
		t.Errorf("noticed after %v", took)
	}
	configure(t, p, "ConnectTimeout 3")
	want := fmt.Sprintf("ssh %s@%s timed out", c.target.User, address(c.target))
	if got := fails(t, p, c.target); got != (UnreachableError{Cause: want}) {
		t.Errorf("got %+v, want %q", got, want)
	}
	eventually(t, "it redials unasked", func() bool { return c.accepted.Load() == 3 })
	began := time.Now()
	for range 100 {
		fails(t, p, c.target, want)
	}
	if took := time.Since(began); took > time.Second || c.accepted.Load() > 3 {
		t.Errorf("asking for a dead host took %v and %d connections", took, c.accepted.Load())
	}
	c.silent.Store(false)
	recovers(t, p, c.target)
}

func TestQuietScriptOutlastsKeepalives(t *testing.T) {
	t.Parallel()
	p := newPool(t)
	prints(t, p, sshtest.Start(t, sshtest.Options{}), "sleep 7; echo ok", "ok\n")
}

func TestQuickFailuresAreRateLimited(t *testing.T) {
	t.Parallel()
	p := newPool(t)
	p.pause = time.Hour
	c := newCable(t, sshtest.Start(t, sshtest.Options{}))
	c.cutNext.Store(true)
	for range 20 {
		fails(t, p, c.target, "closed the connection before login")
	}
	if n := c.accepted.Load(); n != 1 {
		t.Errorf("%d connections, want 1", n)
	}
}

// closedPort returns a port that is held, so that no other test gets it, but refuses connections.
func closedPort(t *testing.T) int {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	conn, err := net.Dial("tcp", listener.Addr().String())
	must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn.LocalAddr().(*net.TCPAddr).Port
}

func TestConnectFailures(t *testing.T) {
	t.Parallel()
	p := newPool(t)
	down := world.SSH{Host: "127.0.0.1", Port: closedPort(t), User: "ops"}
	fails(t, p, down, "ssh ops@"+address(down)+": connection refused")
	// A test asks no real name server, so these two are OpenSSH's words.
	cp9 := route{{settings: map[string]string{"user": "ops", "hostname": "cp9", "port": "22"}}}
	unreachable(t, cp9.explain("ssh: Could not resolve hostname cp9: Name or service not known\n"), "ssh ops@cp9:22: name not found")
	unreachable(t, cp9.explain("ssh: Could not resolve hostname cp9: Temporary failure in name resolution\n"), "name lookup failed: temporary")
	fails(t, p, sshtest.Start(t, sshtest.Options{Config: []string{"Ciphers aes256-cbc"}}), "no common algorithm", "aes256-cbc")
}

func hostBlock(alias string, server world.SSH) string {
	return fmt.Sprintf("Host %s\n HostName %s\n Port %d\n IdentityFile %s\n", alias, server.Host, server.Port, server.IdentityFile)
}

func TestJumpHosts(t *testing.T) {
	t.Parallel()
	p := newPool(t)
	outer := newCable(t, sshtest.Start(t, sshtest.Options{}))
	inner := sshtest.Start(t, sshtest.Options{})
	a, b := sshtest.Start(t, sshtest.Options{}), sshtest.Start(t, sshtest.Options{})
	configure(t, p, hostBlock("outer", outer.target)+" UserKnownHostsFile "+outer.target.KnownHostsFile+"\n"+hostBlock("inner", inner))
	known := write(t, filepath.Join(t.TempDir(), "known"), read(t, a.KnownHostsFile)+read(t, b.KnownHostsFile))
	a.KnownHostsFile, a.ProxyJump = known, "outer,inner"
	b.KnownHostsFile, b.ProxyJump = known, "outer"

	// The user's laxness must not reach the ssh that logs in to a jump host.
	write(t, p.ssh.systemConfig, "StrictHostKeyChecking no\n"+read(t, p.ssh.systemConfig))
	follow(t, p, fails(t, p, a, "jump host: ssh "+inner.User+"@"+address(inner), "is not in "+known))
	recovers(t, p, a)
	works(t, p, b)
	down := b
	down.Port = closedPort(t)
	fails(t, p, down, "the jump host cannot connect", "refused")
	lost := b
	lost.ProxyJump = "outer," + address(down)
	if failure := fails(t, p, lost, "jump host: ssh ", address(down), "refused"); !strings.Contains(failure.Remedy, "jump host") {
		t.Errorf("remedy: %s", failure.Remedy)
	}

	strict := sshtest.Start(t, sshtest.Options{Config: []string{"AllowTcpForwarding no"}})
	configure(t, p, hostBlock("strict", strict)+" UserKnownHostsFile "+strict.KnownHostsFile)
	b.ProxyJump = "strict"
	fails(t, p, b, "does not forward")
}

func TestASilentJumpHostIsNamedToACallerInAHurry(t *testing.T) {
	t.Parallel()
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer func() { _ = silent.Close() }()
	target := sshtest.Start(t, sshtest.Options{})
	target.ProxyJump = silent.Addr().String()
	p := newPool(t)
	configure(t, p, "ConnectTimeout 600\nIdentityFile "+target.IdentityFile)

	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	go func() {
		if conn, err := silent.Accept(); err == nil {
			t.Cleanup(func() { _ = conn.Close() })
		}
		cancel()
	}()
	_, err = p.Run(ctx, target, ":")
	unreachable(t, err, "jump host", target.ProxyJump)
}

func TestAHostThatAcceptsAndSaysNothingIsNotTakenForOff(t *testing.T) {
	t.Parallel()
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer func() { _ = silent.Close() }()
	p := newPool(t)
	configure(t, p, "ConnectTimeout 600")
	if failure := p.Connect(t.Context(), world.SSH{Host: "127.0.0.1", Port: silent.Addr().(*net.TCPAddr).Port}); failure != nil {
		t.Error(failure)
	}
}

func TestProxyCommandAndClose(t *testing.T) {
	t.Parallel()
	server, via := sshtest.Start(t, sshtest.Options{}), sshtest.Start(t, sshtest.Options{})
	server.ProxyJump = ""
	p := newPool(t)
	pidFile := filepath.Join(t.TempDir(), "pid")
	configure(t, p, hostBlock("via", via)+fmt.Sprintf(` UserKnownHostsFile %s
Host broken
 ProxyCommand sh -c 'echo no route to %%h:%%p >&2'
Host 127.0.0.1
 ProxyCommand sh -c 'echo $$ >%s; exec ssh -F %s/.ssh/config -W %%h:%%p via'
`, via.KnownHostsFile, pidFile, p.ssh.home))
	jumped := server
	jumped.ProxyJump = "via"
	wait, begun, release := gate(t)
	defer release()

	// Goroutines inherit the label, which tells this pool's from those of other tests.
	pprof.Do(t.Context(), pprof.Labels("pool", p.ssh.home), func(context.Context) {
		fails(t, p, world.SSH{Host: "broken"}, `ProxyCommand ended: "no route to broken:22"`)
		works(t, p, server)
		works(t, p, jumped)
		works(t, p, world.SSH{})
		result := background(t, p, server, wait)
		eventually(t, "the script has begun", func() bool { return begun() == 1 })
		p.Close()
		unreachable(t, <-result)
	})
	pid, err := strconv.Atoi(strings.TrimSpace(read(t, pidFile)))
	must(t, err)
	eventually(t, "the ProxyCommand has ended", func() bool { return processes(t)[pid] == "" })
	eventually(t, "the pool's goroutines are gone", func() bool {
		var profile strings.Builder
		must(t, pprof.Lookup("goroutine").WriteTo(&profile, 1))
		return !strings.Contains(profile.String(), p.ssh.home)
	})
	fails(t, p, server, "shutting down")
}
