package host_test

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/quorate/quorate/reconciler/internal/host"
	"github.com/quorate/quorate/reconciler/internal/testing/etcdtest"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

const firstSegment = "0000000000000000-0000000000000000.wal"

func (m *member) putBack() error {
	return m.change(func(ctx context.Context, s host.Session) error { return s.PutBack(ctx, "replacement") })
}

// One member goes through every fault in turn, and must have each write afterwards.
func TestFilesDeletedUnderARunningEtcdArePutBack(t *testing.T) {
	t.Parallel()
	eachVersion(t, func(t *testing.T, m *member) {
		m.config.Settings["snapshot-count"] = "2"
		must(t, m.start(m.founding()))
		db, segment := filepath.Join(m.at.DataDir, "member/snap/db"), filepath.Join(m.at.DataDir, "member/wal", firstSegment)
		replace := func(path string) {
			must(t, os.Remove(path))
			must(t, os.WriteFile(path, []byte("someone's backup"), 0o600))
		}
		for _, fault := range []struct {
			name  string
			cause func()
			want  []string
		}{
			{"the db is deleted", func() { must(t, os.Remove(db)) }, []string{db}},
			{"the db is moved away", func() { must(t, os.Rename(db, filepath.Join(m.root, "moved"))) }, []string{db}},
			{"the log is deleted", func() { must(t, os.Remove(segment)) }, []string{segment}},
			{"both are replaced", func() { replace(db); replace(segment) }, []string{db, segment}},
		} {
			for range 4 {
				m.put()
			}
			if found := m.inspect(); found.Deleted != nil {
				t.Fatalf("before %s, these count as deleted: %+v", fault.name, found.Deleted)
			}
			fault.cause()
			who, version := m.put(), m.versionOfKey()
			if d := m.inspect().Deleted; d == nil || !slices.Equal(d.Paths(), fault.want) || uint64(d.Member) != who.Member || uint64(d.Cluster) != who.Cluster || !d.Restorable {
				t.Fatalf("after %s, the deleted files are %+v", fault.name, d)
			}
			must(t, m.putBack())
			wantError(t, m.putBack(), "no etcd has the deleted files open")
			must(t, m.stop())
			must(t, m.start(m.restarting()))
			if got := m.versionOfKey(); got != version {
				t.Fatalf("after %s, the key has had %d writes of %d", fault.name, got, version)
			}
		}
		if kept := m.inspect().Quarantined; len(kept) != 2 {
			t.Errorf("want both replacements in quarantine, got %q", kept)
		}
	})
}

func TestAnEtcdWhoseFilesCannotBePutBackKeepsServing(t *testing.T) {
	t.Parallel()
	etcdtest.WithMounts(t, func() {
		m := newMember(t, schema.BuiltinBinary)
		// The log is too large for this volume.
		m.at.WALDir = filepath.Join(m.root, "wal")
		etcdtest.Mount(t, m.at.DataDir)
		must(t, m.start(m.founding()))
		m.put()
		// etcd exits if it has to write to a full disk. Asking for a hash makes it commit what it has.
		m.awaitClusterVersion()
		m.await("maintenance/hash", "{}")
		must(t, os.Remove(filepath.Join(m.at.DataDir, "member/snap/db")))
		filler := filepath.Join(m.at.DataDir, "filler")
		wantError(t, os.WriteFile(filler, make([]byte, 64<<20), 0o600), "no space")

		if obstacle := m.inspect().Unstartable; obstacle == nil || obstacle.Cause != "the disk of "+m.at.DataDir+" is full" {
			t.Errorf("the obstacle is %+v", obstacle)
		}
		wantError(t, m.change(func(ctx context.Context, s host.Session) error { return s.Prepare(ctx, m.restarting()) }), "is full")
		wantError(t, m.putBack(), "make room")
		if left, _ := filepath.Glob(filepath.Join(m.at.DataDir, "member/snap/.*")); len(left) > 0 || !m.hasKey() {
			t.Fatalf("want etcd serving and no copies, got %q", left)
		}

		must(t, os.Remove(filler))
		must(t, m.putBack())
		if disk := m.awaitExit().Disk; disk.State != world.DiskIntact {
			t.Errorf("the disk is %+v", disk)
		}
	})
}

// versionOfKey counts the writes to the key.
func (m *member) versionOfKey() int64 {
	m.t.Helper()
	return m.await("kv/range", `{`+theKey+`}`).Kvs[0].Version
}
