package acceptance

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/quorate/quorate/reconciler/internal/testing/etcdtest"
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
	status := l.statusUntil("the crash loop", func(s report.Status) bool { return len(s.Problems) > 0 && s.Problems[0].Code == "crash-loop" })
	end()
	t.Log(status)
	l.mentions(l.problem(status.Problems, "crash-loop", "h3").String(), "no space left on device", "The volume of /var/lib/etcd is full")
	l.mentions(l.problem(status.Warnings, "volume-low-space", "h3").Message, "is full")
	if text := status.String(); !strings.HasPrefix(text, "Degraded: h3 is in a crash loop: ") || strings.Contains(text, "is stopped, and its data is intact") {
		t.Fatalf("got:\n%s", text)
	}
	h.Run("rm /var/lib/etcd/filler")
	l.notWarned("volume-low-space", "h3")
}
