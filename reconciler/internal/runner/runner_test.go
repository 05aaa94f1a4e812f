package runner

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/quorate/quorate/reconciler/internal/datadir"
	"github.com/quorate/quorate/reconciler/internal/etcdtest"
	"github.com/quorate/quorate/reconciler/internal/host"
)

// Shell scripts stand in for etcd here, as they misbehave on demand. Package site runs the real one.

var must = etcdtest.Must

var wantError = etcdtest.WantError

func newProcess(t *testing.T) Process {
	t.Helper()
	root := t.TempDir()
	etcdtest.KillUnder(t, root)
	data := filepath.Join(root, "data")
	p := Process{Dir: datadir.Dir{Data: data}, Folder: host.FolderOf(data)}
	must(t, host.MakeDir(string(p.Folder)))
	return p
}

func logOf(t *testing.T, p Process) string {
	t.Helper()
	text, err := os.ReadFile(p.Folder.LogFile())
	must(t, err)
	return string(text)
}

// run starts a script, waits for it to say "ready", and returns its pid.
func run(t *testing.T, p Process, script string, args ...string) int {
	t.Helper()
	must(t, p.Start(t.Context(), append([]string{"/bin/sh", "-c", script, "script"}, args...)))
	etcdtest.Eventually(t, "the script to be ready", func() bool { return strings.Contains(logOf(t, p), "\nready\n") })
	return p.Probe().PID
}

// bystander starts a process that goes by the given name and has the files open.
func bystander(t *testing.T, name string, files ...*os.File) int {
	t.Helper()
	cmd := exec.Command("/bin/sh", "-c", "read line")
	cmd.Args[0], cmd.ExtraFiles = name, files
	cmd.SysProcAttr = &unix.SysProcAttr{Setpgid: true}
	_, err := cmd.StdinPipe()
	must(t, err)
	must(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	for _, file := range files {
		must(t, file.Close())
	}
	etcdtest.Eventually(t, name+" to show", func() bool {
		_, ok := describe(cmd.Process.Pid)
		return ok
	})
	return cmd.Process.Pid
}

func openDB(t *testing.T, p Process, lock int) *os.File {
	t.Helper()
	must(t, host.MakeDir(filepath.Dir(p.Dir.DB())))
	file, err := os.OpenFile(p.Dir.DB(), os.O_RDWR|os.O_CREATE, 0o600)
	must(t, err)
	must(t, flockFile(file, lock))
	return file
}

func TestAStartedProcessIsDetached(t *testing.T) {
	t.Setenv("ETCD_FORCE_NEW_CLUSTER", "true")
	t.Setenv("NOTIFY_SOCKET", "none")
	t.Setenv("GOMEMLIMIT", "1GiB")
	p := newProcess(t)
	// Unlike Go's own descriptors, this one would pass to any child.
	inherited, err := unix.Open(filepath.Join(string(p.Folder), "cron.lock"), unix.O_CREAT|unix.O_RDONLY, 0o600)
	must(t, err)
	defer func() { _ = unix.Close(inherited) }()
	const odd = `a b;'$(c)' "*"`
	pid := run(t, p, `echo "<$ETCD_FORCE_NEW_CLUSTER|$NOTIFY_SOCKET|$GOMEMLIMIT|$(pwd)|$1>"; echo ready; exec sleep 600`, odd)
	if want := "<||1GiB|/|" + odd + ">"; !strings.Contains(logOf(t, p), want) {
		t.Errorf("the log lacks %s:\n%s", want, logOf(t, p))
	}
	if session, err := unix.Getsid(pid); session != pid {
		t.Errorf("process %d is in session %d (%v)", pid, session, err)
	}
	if hasOpen(pid, filepath.Join(string(p.Folder), "cron.lock")) {
		t.Error("the process has a descriptor that Quorate was started with")
	}
}

func TestAFrozenProcessGetsToShutDown(t *testing.T) {
	t.Parallel()
	p := newProcess(t)
	pid := run(t, p, `sleep 600 & trap 'echo farewell; exit' TERM; echo ready; wait`)
	must(t, unix.Kill(pid, unix.SIGSTOP))
	etcdtest.Eventually(t, "the freeze to show", func() bool { return p.Probe().Frozen })
	must(t, p.Stop(t.Context()))
	if found := p.Probe(); found.Running || !strings.Contains(logOf(t, p), "farewell") {
		t.Errorf("the process is %+v, and logged:\n%s", found, logOf(t, p))
	}
}

func TestADeafProcessIsKilledWithItsChildrenAfterItsGrace(t *testing.T) {
	t.Parallel()
	p := newProcess(t)
	pid := run(t, p, `trap '' TERM; sleep 600 & echo ready; echo $!; wait`)
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	if err := p.Stop(ctx); !errors.Is(err, context.DeadlineExceeded) || exited(pid) {
		t.Fatalf("an interrupted stop gives %v; the process has ended: %t", err, exited(pid))
	}

	var child int
	etcdtest.Eventually(t, "the child's pid", func() bool {
		_, after, _ := strings.Cut(logOf(t, p), "ready\n")
		child, _ = strconv.Atoi(strings.TrimSpace(after))
		return child != 0
	})
	must(t, p.stop(t.Context(), 0))
	if found := p.Probe(); found.Running || !exited(pid) {
		t.Errorf("the process is %+v", found)
	}
	etcdtest.Eventually(t, "the child to end", func() bool { return exited(child) })
}

func TestADeafChildOfAWrapperIsKilled(t *testing.T) {
	t.Parallel()
	p := newProcess(t)
	run(t, p, `(trap '' TERM; echo ready; exec sleep 600) & wait`)
	must(t, p.stop(t.Context(), 100*time.Millisecond))
	if found := p.Probe(); found.Running {
		t.Errorf("the process is %+v", found)
	}
}

func TestAReusedPIDIsNeverSignalled(t *testing.T) {
	t.Parallel()
	p := newProcess(t)
	pid := bystander(t, "etcd")
	must(t, os.WriteFile(p.Folder.PIDFile(), fmt.Appendf(nil, "%d\n", pid), 0o600))
	if found := p.Probe(); found.Running {
		t.Errorf("the process is %+v", found)
	}
	must(t, p.Stop(t.Context()))

	// The lock can outlive the recorded process, in a child that it left behind.
	record, err := os.Open(p.Folder.PIDFile())
	must(t, err)
	must(t, flockFile(record, unix.LOCK_EX))
	heir := bystander(t, "logger", record)
	wantError(t, p.Stop(t.Context()), fmt.Sprintf("logger (pid %d)", heir))
	if exited(pid) || exited(heir) {
		t.Error("a bystander was ended")
	}
}

func TestOtherUsersOfTheDatabaseBlockAndAreSpared(t *testing.T) {
	t.Parallel()
	for name, lock := range map[string]int{"etcdutl": unix.LOCK_EX, "backup": unix.LOCK_SH} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := newProcess(t)
			pid := bystander(t, name, openDB(t, p, lock))
			if found := p.Probe(); found.Running || (found.Unknown != "") != (lock == unix.LOCK_EX) {
				t.Errorf("the process is %+v", found)
			}
			want := fmt.Sprintf("%s (pid %d), which is not etcd", name, pid)
			wantError(t, p.Stop(t.Context()), want)
			wantError(t, p.Vacant(t.Context()), want)
			if exited(pid) {
				t.Fatal("it was ended")
			}

			must(t, unix.Kill(pid, unix.SIGKILL))
			etcdtest.Eventually(t, "it to end", func() bool { return exited(pid) })
			must(t, p.Vacant(t.Context()))
		})
	}
}

func TestStopEndsEveryEtcdOfTheSiteAndNoOther(t *testing.T) {
	t.Parallel()
	p, neighbour := newProcess(t), newProcess(t)
	other := bystander(t, "etcd", openDB(t, neighbour, unix.LOCK_EX))
	waiter := bystander(t, "etcd", openDB(t, p, unix.LOCK_UN))
	holder := bystander(t, "/opt/etcd-3.5", openDB(t, p, unix.LOCK_EX))
	if found := p.Probe(); found.PID != holder || found.Managed {
		t.Errorf("the process is %+v, want pid %d", found, holder)
	}
	must(t, p.Stop(t.Context()))
	if !exited(holder) || !exited(waiter) || exited(other) {
		t.Errorf("ended: the lock's holder %t, the one waiting for it %t, the neighbour %t", exited(holder), exited(waiter), exited(other))
	}
}
