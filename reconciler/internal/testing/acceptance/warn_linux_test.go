package acceptance

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/quorate/quorate/reconciler/internal/testing/etcdtest"
	"github.com/quorate/quorate/reconciler/internal/testing/testhosts"
	"github.com/quorate/quorate/reconciler/internal/timing"
	"github.com/quorate/quorate/reconciler/report"
)

func TestVolumesThatFillAreWarnedOf(t *testing.T) {
	t.Parallel()
	etcdtest.WithMounts(t, func() {
		l := newLab(t, 1)
		l.heed("", "volume-low-space", "volume-low-inodes")
		data, log := filepath.Join(l.root, "data"), filepath.Join(l.root, "log")
		for volume, options := range map[string]string{data: "size=100m", log: "size=300m,nr_inodes=100"} {
			etcdtest.Mount(t, volume)
			must(t, syscall.Mount("volume", volume, "tmpfs", 0, options))
			t.Cleanup(func() { _ = syscall.Unmount(volume, syscall.MNT_DETACH) })
		}
		l.nodes["cp1"].dataDir, l.nodes["cp1"].etcd = data+"/etcd", fmt.Sprintf("walDir: %q", log+"/wal")
		l.bootstrap()
		l.unwarned()
		w := l.watch(report.RoleActive)

		must(t, os.WriteFile(data+"/filler", make([]byte, 60<<20), 0o600))
		for i := range 90 {
			must(t, os.MkdirAll(fmt.Sprint(log, "/litter/", i), 0o700))
		}
		l.mentions(l.warned("volume-low-space", "cp1").Message, "the data dir "+data+"/etcd", "of free space out of 100 MiB")
		l.mentions(w.awaitWarning("volume-low-inodes", "cp1").Message, "the log "+log+"/wal", "out of 100; the limit is 10%")
		w.awaitWarning("volume-low-space", "cp1")
		must(t, os.Remove(data+"/filler"))
		must(t, os.RemoveAll(log+"/litter"))
		w.awaitCleared("volume-low-space", "cp1")
		w.awaitCleared("volume-low-inodes", "cp1")
		l.notWarned("volume-low-space", "cp1")
		w.began()
	})
}

// The log of a process is beside its data dir, so etcd may have no room for its fatal line, and Quorate none for its lock.
func TestAFullVolumeIsTheHeadline(t *testing.T) {
	t.Parallel()
	etcdtest.WithMounts(t, func() {
		l := newLab(t, 3)
		l.policy(often)
		volume := filepath.Join(l.root, "volume")
		etcdtest.Mount(t, volume)
		must(t, syscall.Mount("volume", volume, "tmpfs", 0, "size=200m"))
		t.Cleanup(func() { _ = syscall.Unmount(volume, syscall.MNT_DETACH) })
		l.nodes["cp3"].dataDir = volume + "/cp3"
		l.bootstrap()
		l.lead("cp1")
		w := l.watch(report.RoleActive)
		if err := os.WriteFile(volume+"/filler", make([]byte, 200<<20), 0o600); !errors.Is(err, syscall.ENOSPC) {
			t.Fatalf("the volume is not full: %v", err)
		}
		end := l.keepPutting("cp1", 200_000, 100*time.Millisecond)
		w.awaitCause(report.CauseMember)
		end()
		failure := w.awaitProblem("step-failed", "cp3")
		full := "the volume of " + volume + "/cp3 is full"
		w.until("the full volume", func(s report.WatchStatus) bool { return s.Cause != nil && strings.Contains(s.Cause.Summary, full) })
		status := l.statusUntil("the watcher's failed start", func(s report.Status) bool {
			return len(s.Problems) > 0 && strings.Contains(s.Problems[0].Remedy, full) &&
				slices.ContainsFunc(s.Problems, func(p report.Problem) bool { return p.Code == failure.Code && p.Node == "cp3" })
		})
		t.Log(status)
		l.mentions(strings.SplitN(status.String(), "\n", 2)[0], full)
		l.mentions(status.Problems[0].String(), full, "Free at least")
		if strings.Contains(status.String(), "is stopped, and its data is intact") {
			t.Fatal("the member is called merely stopped")
		}
		w.stop()
		must(t, syscall.Mount("volume", volume, "tmpfs", syscall.MS_REMOUNT, "size=4g"))
		l.change(0, "apply")
		l.status(report.Healthy)
	})
}

func TestHostsNameACrashLoopOfAStaticPod(t *testing.T) {
	etcdtest.VariantOf(t, "TestHostsNameACrashLoopOnAFullDisk")
	t.Parallel()
	l := labOn(t, testhosts.Up(t, 1), "h1")
	h := l.host("h1")
	h.Run("mkdir -p /var/lib/etcd && mount -t tmpfs -o size=256m tmpfs /var/lib/etcd")
	h.StartKubelet()
	l.hosts += fmt.Sprintf("\netcd: {insecure: true, runner: \"staticPod\", image: %q}", testhosts.EtcdImage)
	l.change(0, "apply")
	h.Run("head -c 256M /dev/zero >/var/lib/etcd/filler || true")
	l.keepPutting("h1", 200_000, 200*time.Millisecond)
	var status report.Status
	// The kubelet waits longer before each restart.
	etcdtest.Within(t, 5*time.Minute, "the crash loop", func() bool {
		status = decode[report.Status](l.lab, l.finish(l.command("status", "-o", "json")).stdout)
		return namesCrashLoop(status, h.Run("cat /var/log/pods/*/*/*.log* || true")) || !timing.Sleep(t.Context(), 2*time.Second)
	})
	t.Log(status)
	l.mentions(status.Cause.Summary, "crash loop", "the volume of /var/lib/etcd is full")
}

// namesCrashLoop reports whether the first problem is a crash loop on a full volume, with words that are in etcd's log. Which words those are
// depends on the write that first finds no room. A test awaits all of that together, since each start frees some room for a moment, and
// since a status in the moment of a crash can come before the log has the fatal line.
func namesCrashLoop(s report.Status, log string) bool {
	if len(s.Problems) == 0 || s.Problems[0].Code != "crash-loop" || !strings.Contains(s.Problems[0].Remedy, "the volume of /var/lib/etcd is full") {
		return false
	}
	_, quoted, _ := strings.Cut(strings.TrimSuffix(s.Problems[0].Message, "..."), "last ended with: ")
	return !slices.ContainsFunc(regexp.MustCompile(`[:;] `).Split(quoted, -1), func(words string) bool { return words == "" || !strings.Contains(log, words) })
}

func TestHostsNameACrashLoopOnAFullDisk(t *testing.T) {
	t.Parallel()
	l := newHostLab(t, 3)
	l.hosts += "\netcd: insecure: true"
	l.heeded = []string{"volume-low-space"}
	h := l.host("h3")
	h.Run("mount -t tmpfs -o size=256m tmpfs /var/lib/etcd && mkdir -p /etc/systemd/system/etcd.service.d && " +
		`printf '[Unit]\nStartLimitIntervalSec=0\n[Service]\nRestartSec=1\n' >/etc/systemd/system/etcd.service.d/zzz-test.conf`)
	l.bootstrap()
	l.lead("h1")
	h.Run("head -c 256M /dev/zero >/var/lib/etcd/filler || true")
	end := l.keepPutting("h1", 200_000, 100*time.Millisecond)
	etcdtest.Within(t, 3*time.Minute, "two restarts", func() bool {
		_, err := h.Try(`test "$(systemctl show -P NRestarts etcd)" -ge 2 || { sleep 0.5; false; }`)
		return err == nil
	})
	// From here on systemd waits long before a restart, so that a slow status does not keep finding the member in the middle of a start.
	h.Run("sed -i s/RestartSec=1/RestartSec=1h/ /etc/systemd/system/etcd.service.d/zzz-test.conf && systemctl daemon-reload")
	status := l.statusUntil("the crash loop", func(s report.Status) bool {
		return s.Serving == 2 && namesCrashLoop(s, h.Run("journalctl -q -o cat -u etcd"))
	})
	end()
	t.Log(status)
	l.mentions(l.problem(status.Warnings, "volume-low-space", "h3").Message, "is full")
	if text := status.String(); !strings.HasPrefix(text, "Degraded: h3 is in a crash loop, and the volume of /var/lib/etcd is full") || strings.Contains(text, "is stopped, and its data is intact") {
		t.Fatalf("got:\n%s", text)
	}
	// How much the other members have taken meanwhile depends on the machine, so the volume gets room for far more.
	h.Run("mount -o remount,size=4g /var/lib/etcd && systemctl restart --no-block etcd")
	l.notWarned("volume-low-space", "h3")
}
