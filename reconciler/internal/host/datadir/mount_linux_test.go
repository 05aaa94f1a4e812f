package datadir_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/quorate/quorate/reconciler/internal/errs"
	"github.com/quorate/quorate/reconciler/internal/host"
	"github.com/quorate/quorate/reconciler/internal/host/datadir"
	"github.com/quorate/quorate/reconciler/internal/host/localfs"
	"github.com/quorate/quorate/reconciler/internal/host/shell"
	"github.com/quorate/quorate/reconciler/internal/testing/etcdtest"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

func TestAnUnmountedVolumeShowsInTheMountPoint(t *testing.T) {
	t.Parallel()
	etcdtest.WithMounts(t, func() {
		d := newDir(t)
		outer, fast := localfs.MountOf(d.Data), beside(d, "fast disk")
		d.WAL = filepath.Join(fast, "wal")
		etcdtest.Mount(t, d.Data)
		etcdtest.Mount(t, fast)
		fill(t, d)
		if got := d.Inspect(false); got.State != world.DiskIntact || got.Mount != d.Data || got.WALMount != fast {
			t.Errorf("mounted, the disk is %+v", got)
		}
		if got := (datadir.Dir{Data: beside(d, "new"), WAL: d.Data}).Inspect(false); got.State != world.DiskCorrupt {
			t.Errorf("with the root of a volume as walDir, the disk is %+v", got)
		}

		must(t, syscall.Unmount(fast, 0))
		if got := d.Inspect(false); got.State != world.DiskCorrupt || got.Mount != d.Data || got.WALMount != outer {
			t.Errorf("without the log's volume, the disk is %+v", got)
		}
		must(t, syscall.Unmount(d.Data, 0))
		if got := d.Inspect(false); outer == "" || got != (world.Disk{State: world.DiskEmpty, Mount: outer, WALMount: outer}) {
			t.Errorf("unmounted, the disk is %+v, want it on %q", got, outer)
		}
	})
}

func TestQuarantineOffAVolumeResumesAfterACrashAtAnyPoint(t *testing.T) {
	t.Parallel()
	etcdtest.WithMounts(t, func() {
		checkCrashes(t, func(t *testing.T, d *datadir.Dir) {
			etcdtest.Mount(t, memberOf(*d))
			fill(t, *d)
		}, world.DiskEmpty)
	})
}

func TestADataDirThatIsAMountPointIsEmptiedAfterACrashAtAnyPoint(t *testing.T) {
	t.Parallel()
	etcdtest.WithMounts(t, func() {
		for changes, finished := 1, false; !finished; changes++ {
			d := newDir(t)
			etcdtest.Mount(t, d.Data)
			old := quarantineInside(t, d, "older")
			writeFile(t, old+"/member/snap/db", "older")
			fill(t, d)
			before := digests(t, d.Data)
			clean := func(s host.Session) error {
				return errs.Join(s.Clear(t.Context()), s.Quarantine(t.Context(), "old"), s.MoveOut(t.Context(), []string{old}))
			}
			finished = changeUntil(t, d, changes, clean)
			wantFiles(t, before, filepath.Dir(d.Data))
			changeUntil(t, d, never, clean)
			wantEmpty(t, d.Data)
			wantFiles(t, before, d.Data+".quarantine")
		}
	})
}

func TestQuarantineNeverFillsADisk(t *testing.T) {
	t.Parallel()
	etcdtest.WithMounts(t, func() {
		d := newDir(t)
		fill(t, d)
		writeFile(t, memberOf(d)+"/snap/large", strings.Repeat("x", 4<<20))
		root := d.Data + ".quarantine"
		etcdtest.Mount(t, root)
		// The copy would fit, but leave less than a tenth of the 16 MiB.
		ballast := filepath.Join(root, "ballast")
		must(t, os.WriteFile(ballast, make([]byte, 11<<20), 0o600))
		before := digests(t, memberOf(d))
		wantError(t, quarantine(t, d, "old"), "needs 5 MiB and must leave 1 MiB free, but that disk has 5 MiB free")
		if diff := cmp.Diff(before, digests(t, memberOf(d))); diff != "" || d.Quarantined() != nil {
			t.Fatalf("the refusal has left %q, or changed the data:\n%s", d.Quarantined(), diff)
		}
		pool := shell.NewPool()
		defer pool.Close()
		for _, runner := range []schema.Runner{schema.RunnerProcess, schema.RunnerExternal} {
			at := world.HostSpec{Access: schema.AccessLocal, Runner: runner, DataDir: d.Data}
			if room := host.New("", "", pool).Capacity(t.Context(), at).QuarantineRoom; room != 5<<20-16<<20/10 {
				t.Errorf("with the runner %s, a recovery is told of room for %d bytes", runner, room)
			}
		}

		must(t, os.Remove(ballast))
		must(t, quarantine(t, d, "old"))
		wantFiles(t, before, filepath.Join(root, "old"))
	})
}

func TestACopyThatDiffersIsNotTrusted(t *testing.T) {
	etcdtest.WithMounts(t, func() {
		d := newDir(t)
		etcdtest.Mount(t, d.Data)
		fill(t, d)
		before := digests(t, d.Data)
		cp, err := exec.LookPath("cp")
		must(t, err)
		faulty := beside(d, "bin")
		writeFile(t, faulty+"/cp", "#!/bin/sh\n"+cp+` "$@"; if [ -f "$4/db" ]; then printf X | dd of="$4/db" bs=1 seek=100 conv=notrunc 2>/dev/null; fi`)
		must(t, os.Chmod(faulty+"/cp", 0o700))
		t.Setenv("PATH", faulty+":"+os.Getenv("PATH"))
		wantError(t, quarantine(t, d, "old"), "differs from the original")
		if diff := cmp.Diff(before, digests(t, d.Data)); diff != "" {
			t.Fatalf("the failure changed the data:\n%s", diff)
		}
		wantEmpty(t, d.Data+".quarantine/old")
	})
}

func TestPurgeStaysOutOfVolumes(t *testing.T) {
	t.Parallel()
	etcdtest.WithMounts(t, func() {
		d := newDir(t)
		fill(t, d)
		must(t, quarantine(t, d, "old"))
		volume := filepath.Join(d.Quarantined()[0], "member", "volume")
		etcdtest.Mount(t, volume)
		writeFile(t, filepath.Join(volume, "notes"), "mine")
		before := digests(t, d.Quarantine())
		wantError(t, purge(t, d, d.Quarantined()), "unmount that volume")
		wantFiles(t, before, d.Quarantine())

		must(t, syscall.Unmount(volume, 0))
		must(t, purge(t, d, d.Quarantined()))
		if left := d.Quarantined(); left != nil {
			t.Errorf("%q is left", left)
		}
	})
}
