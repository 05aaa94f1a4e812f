package host_test

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/quorate/quorate/reconciler/internal/host"
	"github.com/quorate/quorate/reconciler/internal/testing/etcdtest"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

func (m *member) segments() []string {
	m.t.Helper()
	paths, err := filepath.Glob(filepath.Join(m.at.DataDir, "member", "wal", "*.wal"))
	must(m.t, err)
	return paths
}

func TestRotatedAndPurgedLog(t *testing.T) {
	t.Parallel()
	eachVersion(t, func(t *testing.T, m *member) {
		m.config.Settings["snapshot-count"], m.config.Settings["max-wals"] = "2", "1"
		must(t, m.start(m.founding()))
		who := m.put()
		first := m.segments()[0]

		client, err := clientv3.New(clientv3.Config{Endpoints: m.config.ClientURLs, Logger: zap.NewNop()})
		must(t, err)
		defer func() { _ = client.Close() }()
		// The branch that is not taken fills the log and leaves the db small.
		filler := clientv3.OpPut("filler", strings.Repeat("x", 1<<20))
		for len(m.segments()) == 1 && m.segments()[0] == first {
			_, err := client.Txn(t.Context()).Else(filler).Commit()
			must(t, err)
		}
		for range 8 {
			m.put()
		}
		check := func(when string) {
			t.Helper()
			live, status := m.inspect().Disk, m.await("maintenance/status", "{}")
			must(t, m.stop())
			// On a busy machine, the scan of a full segment outlasts one inspection.
			rest := m.atRest().Disk
			for _, d := range []world.Disk{live, rest} {
				if d.State != world.DiskIntact || uint64(d.Member) != who.Member || uint64(d.Cluster) != who.Cluster {
					t.Errorf("%s, the disk is %+v, and etcd says it is %+v", when, d, who)
				}
			}
			if rest.LastIndex < status.RaftIndex || rest.Term != status.RaftTerm {
				t.Errorf("%s, the disk is %+v, and etcd had reached %+v", when, rest, status)
			}
		}
		check("rotated")

		// etcd purges when it starts, and then only twice a minute.
		must(t, m.start(m.restarting()))
		m.put()
		etcdtest.Eventually(t, "the first segment to be purged", func() bool { return m.segments()[0] != first })
		check("purged")
	})
}

func TestDataThatDoesNotSayWhoseItIs(t *testing.T) {
	t.Parallel()
	eachVersion(t, func(t *testing.T, m *member) {
		must(t, m.start(m.founding()))
		m.put()
		must(t, m.stop())
		want := func(state world.DiskState, detail string) {
			t.Helper()
			if d := m.inspect().Disk; d.State != state || d.Member != 0 || !strings.Contains(d.Detail, detail) {
				t.Errorf("the disk is %+v, want %s, saying %q", d, state, detail)
			}
			wantError(t, m.start(m.founding()), detail)
		}
		segment := m.segments()[0]
		overwrite(t, segment, 30, 4)
		want(world.DiskCorrupt, "does not start with a valid member and cluster ID")
		must(t, os.Remove(segment))
		want(world.DiskCorrupt, "has keys")
		must(t, os.Mkdir(segment, 0o700))
		want(world.DiskUnreadable, "not a regular file")
		must(t, os.Rename(m.at.DataDir, filepath.Join(m.root, "away")))
		must(t, os.Symlink("volume", m.at.DataDir))
		want(world.DiskNotMounted, "mount the target's volume")
	})
}

func TestQuarantinedDataComesBackWhateverThePathsHold(t *testing.T) {
	t.Parallel()
	eachDriver(t, func(t *testing.T, m *member) {
		odd := filepath.Join(m.root, `a b;'$(exit)' "*" [é] %s\n --x=y`+"\nz")
		m.stateDir, m.at.DataDir, m.at.WALDir = odd+" state", odd+" data", odd+" log"
		must(t, m.start(m.founding()))
		m.put()
		must(t, m.stop())
		must(t, m.quarantine())
		found := m.inspect()
		if found.Disk.State != world.DiskEmpty || len(found.Quarantined) != 2 {
			t.Fatalf("the host is %+v", found)
		}

		must(t, os.Rename(filepath.Join(found.Quarantined[0], "member"), filepath.Join(m.at.DataDir, "member")))
		must(t, os.Rename(filepath.Join(found.Quarantined[1], "wal"), m.at.WALDir))
		must(t, m.start(m.restarting()))
		if !m.hasKey() {
			t.Error("the key is gone")
		}
	})
}

func TestPurgeSparesDataThatAnEtcdRunsOn(t *testing.T) {
	t.Parallel()
	eachDriver(t, func(t *testing.T, m *member) {
		must(t, m.start(m.founding()))
		m.put()
		must(t, m.stop())
		must(t, m.quarantine())
		kept := m.inspect().Quarantined
		purge := func() error {
			return m.change(func(ctx context.Context, s host.Session) error { return s.Purge(ctx, kept) })
		}

		rescue := *m
		rescue.at.DataDir = kept[0]
		pid := rescue.startByHand()
		if !rescue.hasKey() {
			t.Fatal("the key is not in quarantine")
		}
		wantError(t, purge(), "stop it first")
		if found := m.inspect(); found.Process.Running || rescue.inspect().Process.PID != pid {
			t.Errorf("the host is %+v, and the rescue %+v", found, rescue.inspect())
		}
		must(t, rescue.stop())
		must(t, purge())
		if _, err := os.Stat(kept[0]); err == nil {
			t.Errorf("%s is still there", kept[0])
		}
	})
}

func TestEtcdIsNotStoppedOnAccountOfAnotherMembersLog(t *testing.T) {
	t.Parallel()
	eachDriver(t, func(t *testing.T, m *member) {
		m.needsProc("which log a process writes to")
		former := newMember(t, schema.BuiltinBinary)
		must(t, former.start(former.founding()))
		former.put()
		must(t, former.stop())
		m.startByHand()
		m.put()

		m.at.WALDir = filepath.Dir(former.segments()[0])
		if found := m.inspect(); found.Disk.State != world.DiskCorrupt || !strings.Contains(found.Process.Unknown, "set walDir") {
			t.Errorf("the host is %+v", found)
		}
		wantError(t, m.stop(), "set walDir")
		wantError(t, m.quarantine(), "set walDir")
		if !m.hasKey() {
			t.Error("the key is gone")
		}

		m.at.WALDir = ""
		must(t, m.stop())
	})
}

func TestAKeptScanEndsWithAnyWrite(t *testing.T) {
	t.Parallel()
	eachDriver(t, func(t *testing.T, m *member) {
		m.stoppedWithAKey()
		if got := m.inspect().Disk; got.State != world.DiskIntact || got.LastIndex == 0 {
			t.Fatalf("the disk is %+v", got)
		}
		info, err := os.Stat(m.segments()[0])
		must(t, err)
		overwrite(t, m.segments()[0], 130, 4)
		must(t, os.Chtimes(m.segments()[0], time.Time{}, info.ModTime()))
		if got := m.inspect().Disk; got.State != world.DiskDamaged {
			t.Errorf("after a write that kept the file's size and time, the disk is %+v", got)
		}
	})
}
