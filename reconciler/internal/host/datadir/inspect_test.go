package datadir

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/quorate/quorate/reconciler/internal/world"
)

// scene is a data dir in some state, and what Inspect has to say of it.
type scene struct {
	arrange func(t *testing.T, d *Dir)
	state   world.DiskState
	detail  string
}

func checkScenes(t *testing.T, filled bool, scenes map[string]scene) {
	t.Helper()
	for name, tc := range scenes {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d := newDir(t)
			if filled {
				fill(t, d)
			}
			tc.arrange(t, &d)
			before := digests(t, filepath.Dir(d.Data))
			got := d.Inspect(false)

			want := world.Disk{State: tc.state, Detail: got.Detail, Mount: got.Mount, WALMount: got.WALMount}
			if tc.state == world.DiskIntact || tc.state == world.DiskDamaged {
				want.Member, want.Cluster = theMember, theCluster
			}
			if tc.state == world.DiskDamaged {
				// TestWhatRemainsOfADamagedDataDir checks these.
				want.Remains = got.Remains
			}
			if tc.state == world.DiskIntact {
				want.Term, want.LastIndex = theTerm, lastEntry
			}
			// These logs have no client's write, but one whose start was purged cannot show that.
			if name == "purged" && got.Writes != nil && got.Writes.Skipped > 0 && len(got.Writes.Terms) == 0 {
				want.Writes = got.Writes
			}
			if got != want || !strings.Contains(got.Detail, tc.detail) || (got.Detail == "") != (tc.detail == "") {
				t.Errorf("got %+v\nwant %+v, saying %q", got, want, tc.detail)
			}
			if live := d.Inspect(true); tc.state == world.DiskDamaged && (live.State != world.DiskIntact || live.Member != theMember) {
				t.Errorf("with etcd running it is %+v", live)
			}
			obscure := tc.state == world.DiskCorrupt || tc.state == world.DiskUnreadable || tc.state == world.DiskNotMounted
			if ok := Startable(d.Inspect(false)); ok == obscure {
				t.Errorf("Startable gives %t", ok)
			}
			if diff := cmp.Diff(before, digests(t, filepath.Dir(d.Data))); diff != "" {
				t.Errorf("inspecting changed the disk:\n%s", diff)
			}
		})
	}
}

func TestDirsThatNeverHadALog(t *testing.T) {
	t.Parallel()
	with := func(path string) func(*testing.T, *Dir) {
		return func(t *testing.T, d *Dir) { writeFile(t, filepath.Join(d.Data, path), "") }
	}
	withLogFolder := func(path string) func(*testing.T, *Dir) {
		return func(t *testing.T, d *Dir) {
			d.WAL = beside(*d, "wal")
			writeFile(t, beside(*d, path), "")
		}
	}
	const partial = "a first start"
	checkScenes(t, false, map[string]scene{
		"absent":            {func(*testing.T, *Dir) {}, world.DiskEmpty, ""},
		"a fresh volume":    {with("lost+found/x"), world.DiskEmpty, ""},
		"only quarantine":   {with("quarantine/old/member/snap/db"), world.DiskEmpty, ""},
		"a db of no bytes":  {with("member/snap/db"), world.DiskPartial, partial},
		"a db of no keys":   {func(t *testing.T, d *Dir) { writeDB(t, d.DB(), 0, 0) }, world.DiskPartial, partial},
		"a staged log":      {with("member/wal.tmp/0000000000000000-0000000000000000.wal"), world.DiskPartial, partial},
		"a spare segment":   {withLogFolder("wal/0.tmp"), world.DiskPartial, partial},
		"a garbage db":      {func(t *testing.T, d *Dir) { writeFile(t, d.DB(), "junk") }, world.DiskCorrupt, "is not a database"},
		"snapshots":         {with("member/snap/0000000000000002-0000000000000006.snap"), world.DiskCorrupt, "has snapshots"},
		"others' files":     {withLogFolder("wal/photo.jpg"), world.DiskCorrupt, `"photo.jpg"`},
		"others' staging":   {withLogFolder("wal.tmp/notes"), world.DiskCorrupt, "etcd would delete"},
		"walDir is a root":  {withLogFolder("wal/lost+found/x"), world.DiskCorrupt, "root of a volume"},
		"a file":            {with(""), world.DiskUnreadable, "not a directory"},
		"a link to itself":  {func(t *testing.T, d *Dir) { must(t, os.Symlink(d.Data, d.Data)) }, world.DiskUnreadable, "links"},
		"a link to nowhere": {func(t *testing.T, d *Dir) { must(t, os.Symlink("mnt/etcd", d.Data)) }, world.DiskNotMounted, "mnt/etcd, which is not there"},
		"walDir leads nowhere": {func(t *testing.T, d *Dir) {
			d.WAL = beside(*d, "fast/wal")
			must(t, os.Symlink("mnt", beside(*d, "fast")))
		}, world.DiskNotMounted, "mount the target's volume"},
	})
}

func TestDirsThatHadALog(t *testing.T) {
	t.Parallel()
	without := func(segments ...int) func(*testing.T, *Dir) {
		return func(t *testing.T, d *Dir) {
			for _, n := range segments {
				must(t, os.Remove(segmentPath(t, *d, n)))
			}
		}
	}
	harm := func(offset int64, segments ...int) func(*testing.T, *Dir) {
		return func(t *testing.T, d *Dir) {
			for _, n := range segments {
				overwrite(t, segmentPath(t, *d, n), offset, "ZZZZ")
			}
		}
	}
	secondLog := func(member uint64) func(*testing.T, *Dir) {
		return func(t *testing.T, d *Dir) {
			d.WAL = beside(*d, "wal")
			writeLog(t, d.WAL, member)
		}
	}
	checkScenes(t, true, map[string]scene{
		"unharmed":          {without(), world.DiskIntact, ""},
		"purged":            {without(0), world.DiskIntact, ""},
		"purged too far":    {without(0, 0), world.DiskDamaged, "no snapshot covers"},
		"a gap":             {without(1), world.DiskDamaged, "follows a gap"},
		"no segments":       {without(0, 0, 0), world.DiskCorrupt, "has keys"},
		"a bad record":      {harm(600, 1), world.DiskDamaged, "fails its checksum"},
		"one bad head":      {harm(30, 0), world.DiskDamaged, "does not start with"},
		"only bad heads":    {harm(30, 0, 1, 2), world.DiskCorrupt, "does not start with"},
		"the log, copied":   {secondLog(theMember), world.DiskIntact, ""},
		"two members' logs": {secondLog(theMember + 1), world.DiskCorrupt, "has another member's log"},
		"walDir set late":   {func(_ *testing.T, d *Dir) { d.WAL = beside(*d, "wal") }, world.DiskCorrupt, "unset walDir"},
		"walDir as default": {func(_ *testing.T, d *Dir) { d.WAL = d.innerWAL() + "/" }, world.DiskIntact, ""},
		"an old segment cut": {func(t *testing.T, d *Dir) {
			must(t, os.Truncate(segmentPath(t, *d, 1), 600))
		}, world.DiskDamaged, "broken record"},
		"mixed segments": {func(t *testing.T, d *Dir) {
			other := newDir(t)
			writeLog(t, other.innerWAL(), theMember+1)
			must(t, os.Rename(segmentPath(t, other, 2), segmentPath(t, *d, 2)))
		}, world.DiskCorrupt, "to member a2"},
		"a pipe for a segment": {func(t *testing.T, d *Dir) {
			path := segmentPath(t, *d, 2)
			must(t, os.Remove(path))
			must(t, syscall.Mkfifo(path, 0o600))
		}, world.DiskUnreadable, "not a regular file"},
		"no db":          {func(t *testing.T, d *Dir) { must(t, os.Remove(d.DB())) }, world.DiskDamaged, "is missing or empty"},
		"a db cut short": {func(t *testing.T, d *Dir) { must(t, os.Truncate(d.DB(), 3*4096)) }, world.DiskDamaged, "is cut short"},
		"an old db":      {func(t *testing.T, d *Dir) { writeDB(t, d.DB(), 0, 3) }, world.DiskDamaged, "ends at entry 3"},
		"an old db, and the leader's beside it": {func(t *testing.T, d *Dir) {
			writeDB(t, d.DB(), 0, 3)
			writeDB(t, filepath.Join(d.snap(), fmt.Sprintf("%016x.snap.db", snapshotEntry)), 1, snapshotEntry)
		}, world.DiskIntact, ""},
		"a bad page of keys": {breakLastKeys, world.DiskDamaged, "is broken at page"},
	})
}

func TestALargeDatabaseIsNotReadThrough(t *testing.T) {
	t.Parallel()
	d := newDir(t)
	fill(t, d)
	breakLastKeys(t, &d)
	must(t, os.Truncate(d.DB(), thoroughSize+1))
	if got := d.Inspect(false); got.State != world.DiskIntact {
		t.Errorf("the disk is %+v", got)
	}
}

func breakLastKeys(t *testing.T, d *Dir) {
	t.Helper()
	data, err := os.ReadFile(d.DB())
	must(t, err)
	overwrite(t, d.DB(), int64(bytes.Index(data, []byte("value 0099"))&^4095), "ZZZZ")
}

func TestForbiddenIsNotEmpty(t *testing.T) {
	t.Parallel()
	for _, part := range []string{".", "member", "member/wal", "member/snap", "member/snap/db"} {
		d := newDir(t)
		fill(t, d)
		path := filepath.Join(d.Data, part)
		must(t, os.Chmod(path, 0))
		got := d.Inspect(false)
		must(t, os.Chmod(path, 0o700))
		want := world.DiskUnreadable
		if os.Geteuid() == 0 {
			want = world.DiskIntact
		}
		if got.State != want {
			t.Errorf("with no access to %s, user %d finds %+v, want %s", part, os.Geteuid(), got, want)
		}
	}
}
