package host_test

import (
	"context"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/quorate/quorate/reconciler/internal/backup/salvage"
	"github.com/quorate/quorate/reconciler/internal/host"
	"github.com/quorate/quorate/reconciler/internal/world"
)

func (m *member) fetch(to string, progress func(done, total int64)) error {
	return m.change(func(ctx context.Context, s host.Session) error { return s.Fetch(ctx, to, progress) })
}

func (m *member) install(from string, progress func(done, total int64)) error {
	return m.change(func(ctx context.Context, s host.Session) error { return s.Install(ctx, from, progress) })
}

// stoppedWithAKey leaves a member that has had a write.
func (m *member) stoppedWithAKey() {
	m.t.Helper()
	must(m.t, m.start(m.founding()))
	m.put()
	must(m.t, m.stop())
}

func (m *member) wantKey() {
	m.t.Helper()
	if !m.hasKey() {
		m.t.Error("the key is lost")
	}
}

func (m *member) wantNoStaging() {
	m.t.Helper()
	must(m.t, filepath.WalkDir(m.root, func(path string, _ fs.DirEntry, err error) error {
		if strings.Contains(path, ".quorate-install-") || strings.HasSuffix(path, ".unfinished") {
			m.t.Errorf("%s is left behind", path)
		}
		return err
	}))
}

func TestAMemberIsFetchedRestoredAndInstalled(t *testing.T) {
	t.Parallel()
	for name, log := range map[string]string{"log inside": "", "log apart": "a '$log* dir/wal"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			eachDriver(t, func(t *testing.T, m *member) {
				if log != "" {
					m.at.WALDir = filepath.Join(m.root, log)
				}
				copied, db, restored := filepath.Join(m.root, "copy"), filepath.Join(m.root, "db"), filepath.Join(m.root, "restored")
				wantError(t, m.fetch(copied, nil), "has no etcd log")
				must(t, m.start(m.founding()))
				m.put()
				wantError(t, m.fetch(copied, nil), "stop it first")
				must(t, m.stop())

				var done, total int64
				progress := func(d, t int64) { done, total = d, t }
				must(t, m.fetch(copied, progress))
				if done != total || total == 0 {
					t.Errorf("the fetch ended at %d of %d bytes", done, total)
				}
				wantError(t, m.fetch(copied, nil), "exists")
				flat, err := salvage.Replay{}.Flatten(t.Context(), copied, db, nil)
				must(t, err)
				founded, err := salvage.Restore(t.Context(), db, restored,
					salvage.Founding{Name: m.config.Name, PeerURLs: m.config.PeerURLs, Token: "second", Revision: flat.Revision + 1}, nil)
				must(t, err)

				wantError(t, m.install(restored, nil), "not empty but intact")
				must(t, m.quarantine())
				ctx, cancel := context.WithCancel(t.Context())
				defer cancel()
				err = m.change(func(_ context.Context, s host.Session) error {
					return s.Install(ctx, restored, func(done, _ int64) {
						if done > 1<<20 {
							cancel()
						}
					})
				})
				if disk := m.inspect().Disk; err == nil || disk.State != world.DiskEmpty {
					t.Fatalf("an interrupted install gave %v, and left %+v", err, disk)
				}
				done = 0
				must(t, m.install(restored, progress))
				if found := m.inspect(); done != total || found.Disk.State != world.DiskIntact || found.Disk.Member != founded.Member || len(found.Quarantined) == 0 {
					t.Fatalf("after %d of %d bytes of %+v, the host is %+v", done, total, founded, found)
				}
				m.wantNoStaging()
				must(t, m.start(m.restarting()))
				m.wantKey()
			})
		})
	}
}

func TestAFetchTakesOnlyAMemberAtRest(t *testing.T) {
	t.Parallel()
	eachDriver(t, func(t *testing.T, m *member) {
		m.stoppedWithAKey()
		snap, to := filepath.Join(m.at.DataDir, "member", "snap"), filepath.Join(m.root, "copy")
		written := false
		wantError(t, m.fetch(to, func(done, total int64) {
			if done == total && !written {
				written = true
				must(t, os.WriteFile(filepath.Join(snap, "0000000000000009.snap.db"), nil, 0o600))
			}
		}), "changed while they were copied")
		m.wantNoStaging()

		must(t, os.Symlink(m.root, filepath.Join(snap, "notes")))
		must(t, m.fetch(to, nil))
		var got []string
		must(t, filepath.Walk(to, func(_ string, info fs.FileInfo, err error) error {
			if err == nil && !info.IsDir() {
				got = append(got, info.Mode().String()+" "+info.Name())
			}
			return err
		}))
		if want := "-rw------- 0000000000000009.snap.db,-rw------- db,-rw------- 0000000000000000-0000000000000000.wal"; strings.Join(got, ",") != want {
			t.Errorf("the copy has %q", got)
		}
	})
}

func TestAnInstallThatStopsBetweenItsTwoRenames(t *testing.T) {
	t.Parallel()
	eachDriver(t, func(t *testing.T, m *member) {
		m.at.WALDir = filepath.Join(m.root, "wal")
		m.stoppedWithAKey()
		from := filepath.Join(m.root, "copy")
		must(t, m.fetch(from, nil))
		must(t, m.quarantine())

		const name = ".quorate-install-X"
		member, staged := filepath.Join(m.at.DataDir, "member"), filepath.Join(m.at.WALDir+name, "wal")
		must(t, os.CopyFS(filepath.Join(member, "snap"), os.DirFS(filepath.Join(from, "member", "snap"))))
		must(t, os.WriteFile(filepath.Join(member, name), nil, 0o600))
		wantError(t, m.start(m.restarting()), "run the recovery again")
		// Without the staged log, it may be a member that has served, whose log's volume is away.
		wantError(t, m.install(from, nil), "whose log is missing")
		must(t, os.MkdirAll(staged, 0o700))
		must(t, m.install(from, nil))
		m.wantNoStaging()
		must(t, m.start(m.restarting()))
		m.wantKey()
	})
}
