package host_test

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

	"github.com/quorate/quorate/reconciler/internal/host"
	"github.com/quorate/quorate/reconciler/internal/host/records"
	"github.com/quorate/quorate/reconciler/internal/host/runner"
	"github.com/quorate/quorate/reconciler/internal/testing/etcdtest"
)

// Shell scripts stand in for etcd in these tests, because they misbehave on demand.

// eachSystem runs a test on a local process, once with the code for this machine and once with the code for macOS.
func eachSystem(t *testing.T, test func(t *testing.T, m *member)) {
	t.Helper()
	t.Run("local", func(t *testing.T) {
		t.Parallel()
		test(t, newMember(t, "unused"))
	})
	t.Run("as on macOS", func(t *testing.T) {
		t.Parallel()
		m := newMember(t, "unused")
		m.asOnDarwin()
		test(t, m)
	})
}

func (m *member) folder() records.Folder { return records.FolderOf(m.at.DataDir) }

func (m *member) output() string {
	m.t.Helper()
	text, err := os.ReadFile(m.folder().LogFile())
	must(m.t, err)
	return string(text)
}

// run starts a script as the member's etcd, waits for it to say "ready", and returns its pid.
func (m *member) run(script string) int {
	m.t.Helper()
	m.config.Binary = filepath.Join(m.root, "wrapper")
	// A file that this process had open for writing could be busy in the child of a parallel test.
	must(m.t, exec.Command("sh", "-c", `printf '#!/bin/sh\n%s\n' "$1" >"$0" && chmod +x "$0"`, m.config.Binary, script).Run())
	must(m.t, m.start(m.restarting()))
	etcdtest.Eventually(m.t, "the script to be ready", func() bool { return strings.Contains(m.output(), "\nready\n") })
	return m.inspect().Process.PID
}

func exited(pid int) bool {
	state, _ := exec.Command("ps", "-o", "stat=", "-p", strconv.Itoa(pid)).Output()
	return len(state) == 0 || state[0] == 'Z'
}

// bystander starts a process that goes by the given name and has the files open.
func bystander(t *testing.T, name string, files ...*os.File) int {
	t.Helper()
	cmd := exec.Command("/bin/sh", "-c", "echo; read line")
	cmd.Args[0], cmd.ExtraFiles = name, files
	cmd.SysProcAttr = &unix.SysProcAttr{Setpgid: true}
	_, err := cmd.StdinPipe()
	must(t, err)
	output, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	for _, file := range files {
		must(t, file.Close())
	}
	_, err = output.Read(make([]byte, 1))
	must(t, err)
	return cmd.Process.Pid
}

func openLocked(t *testing.T, path string, lock int) *os.File {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(path), 0o700))
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	must(t, err)
	must(t, unix.Flock(int(file.Fd()), lock))
	return file
}

func (m *member) openDB(lock int) *os.File {
	return openLocked(m.t, filepath.Join(m.at.DataDir, "member", "snap", "db"), lock)
}

func TestAStartedProcessIsDetached(t *testing.T) {
	t.Setenv("ETCD_FORCE_NEW_CLUSTER", "true")
	t.Setenv("NOTIFY_SOCKET", "none")
	t.Setenv("GOMEMLIMIT", "1GiB")
	for _, darwin := range []bool{false, true} {
		m := newMember(t, "unused")
		if darwin {
			m.asOnDarwin()
		}
		// Unlike Go's own descriptors, this one would pass to any child, and a shell cannot close it.
		cronLock := openLocked(t, filepath.Join(m.root, "cron.lock"), unix.LOCK_EX)
		inherited, err := unix.FcntlInt(cronLock.Fd(), unix.F_DUPFD, 200)
		must(t, errors.Join(err, cronLock.Close()))
		const odd = `a b;'$(c)' "*"`
		m.config.Settings = map[string]string{"odd": odd}
		pid := m.run(`for last do :; done; echo "<$ETCD_FORCE_NEW_CLUSTER|$NOTIFY_SOCKET|$GOMEMLIMIT|$(pwd)|$last>"; echo ready; exec sleep 600`)
		if want := "<||1GiB|/|--odd=" + odd + ">"; !strings.Contains(m.output(), want) {
			t.Errorf("the log lacks %s:\n%s", want, m.output())
		}
		if session, err := unix.Getsid(pid); session != pid {
			t.Errorf("process %d is in session %d (%v)", pid, session, err)
		}
		must(t, unix.Close(inherited))
		// These fail if the process has kept either lock.
		must(t, openLocked(t, cronLock.Name(), unix.LOCK_EX|unix.LOCK_NB).Close())
		must(t, openLocked(t, filepath.Join(string(m.folder()), "lock"), unix.LOCK_EX|unix.LOCK_NB).Close())
	}
}

func TestALongLogIsRotatedAtAStart(t *testing.T) {
	t.Parallel()
	eachSystem(t, func(t *testing.T, m *member) {
		must(t, openLocked(t, m.folder().LogFile(), unix.LOCK_UN).Close())
		must(t, os.Truncate(m.folder().LogFile(), runner.RotateSize))
		m.run("echo ready")
		older, err := os.Stat(m.folder().LogFile() + ".1")
		must(t, err)
		if older.Size() != runner.RotateSize || !strings.HasPrefix(m.output(), "\n"+runner.RunMark) {
			t.Errorf("the older log has %d bytes, and the new one starts with %.40q", older.Size(), m.output())
		}
	})
}

func TestAFrozenProcessGetsToShutDown(t *testing.T) {
	t.Parallel()
	eachSystem(t, func(t *testing.T, m *member) {
		must(t, unix.Kill(m.run(`sleep 600 & trap 'echo farewell; exit' TERM; echo ready; wait`), unix.SIGSTOP))
		etcdtest.Eventually(t, "the freeze to show", func() bool { return m.inspect().Process.Suspended })
		must(t, m.stop())
		if found := m.inspect().Process; found.Running || !strings.Contains(m.output(), "farewell") {
			t.Errorf("the process is %+v, and logged:\n%s", found, m.output())
		}
	})
}

func TestAKilledProcessGetsNoTimeToShutDown(t *testing.T) {
	t.Parallel()
	eachSystem(t, func(t *testing.T, m *member) {
		pid := m.run(`sleep 600 & trap 'echo farewell; exit' TERM; echo ready; wait`)
		must(t, m.change(func(ctx context.Context, s host.Session) error { return s.Kill(ctx) }))
		if found := m.inspect().Process; found.Running || !exited(pid) || strings.Contains(m.output(), "farewell") {
			t.Errorf("the process is %+v, and logged:\n%s", found, m.output())
		}
	})
}

func TestWhatIgnoresTheSignalIsKilledAfterItsGrace(t *testing.T) {
	t.Parallel()
	if testing.Short() {
		t.Skip("this test waits for ten seconds")
	}
	for name, script := range map[string]string{
		"a wrapper and its child": `trap '' TERM; sleep 600 & echo "child $!"; echo ready; wait`,
		"only the child":          `trap '' TERM; sleep 600 & trap - TERM; echo "child $!"; echo ready; wait`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			eachSystem(t, func(t *testing.T, m *member) {
				pid := m.run(script)
				_, after, _ := strings.Cut(m.output(), "child ")
				child, err := strconv.Atoi(strings.Fields(after)[0])
				must(t, err)
				began := time.Now()
				must(t, m.stop())
				if found := m.inspect().Process; found.Running || !exited(pid) || time.Since(began) < 9*time.Second {
					t.Errorf("after %s the process is %+v", time.Since(began), found)
				}
				etcdtest.Eventually(t, "the child to end", func() bool { return exited(child) })
			})
		})
	}
}

func TestAReusedPIDIsNeverSignalled(t *testing.T) {
	t.Parallel()
	eachSystem(t, func(t *testing.T, m *member) {
		record := openLocked(t, m.folder().PIDFile(), unix.LOCK_UN)
		pid := bystander(t, "etcd")
		_, err := fmt.Fprintln(record, pid)
		must(t, errors.Join(err, record.Close()))
		if found := m.inspect().Process; found.Running {
			t.Errorf("the process is %+v", found)
		}
		must(t, m.stop())

		// The lock can outlive the recorded process, in a child that it left behind.
		heir := bystander(t, "logger", openLocked(t, m.folder().PIDFile(), unix.LOCK_EX))
		must(t, m.stop())
		if exited(pid) || exited(heir) {
			t.Error("a bystander was ended")
		}
	})
}

func TestOtherUsersOfTheDatabaseBlockAndAreSpared(t *testing.T) {
	t.Parallel()
	for name, lock := range map[string]int{"etcdutl": unix.LOCK_EX, "backup": unix.LOCK_SH} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			eachSystem(t, func(t *testing.T, m *member) {
				pid := bystander(t, name, m.openDB(lock))
				if found := m.inspect().Process; found.Running || (found.Unknown != "") != (lock == unix.LOCK_EX) {
					t.Errorf("the process is %+v", found)
				}
				want := fmt.Sprintf("%s (pid %d), which is not etcd", name, pid)
				wantError(t, m.stop(), want)
				wantError(t, m.quarantine(), want)
				if exited(pid) {
					t.Fatal("it was ended")
				}

				must(t, unix.Kill(pid, unix.SIGKILL))
				etcdtest.Eventually(t, "it to end", func() bool { return exited(pid) })
				must(t, m.quarantine())
			})
		})
	}
}

func TestStopEndsEveryEtcdOfTheDataDirAndNoOther(t *testing.T) {
	t.Parallel()
	eachSystem(t, func(t *testing.T, m *member) {
		other := bystander(t, "etcd", newMember(t, "unused").openDB(unix.LOCK_EX))
		holder := bystander(t, "/opt/etcd-3.5", m.openDB(unix.LOCK_EX))
		waiter := bystander(t, "etcd", m.openDB(unix.LOCK_UN))
		// lsof does not tell which of the two has the lock.
		if found := m.inspect().Process; found.PID != holder && !m.darwin || !found.Running || found.Managed {
			t.Errorf("the process is %+v, want pid %d", found, holder)
		}
		must(t, m.stop())
		if !exited(holder) || !exited(waiter) || exited(other) {
			t.Errorf("ended: the lock's holder %t, the one waiting for it %t, the neighbour %t", exited(holder), exited(waiter), exited(other))
		}
	})
}
