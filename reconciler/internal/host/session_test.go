package host_test

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gofrs/flock"
	"github.com/google/go-cmp/cmp"

	"github.com/quorate/quorate/reconciler/internal/host"
	"github.com/quorate/quorate/reconciler/internal/host/records"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// times maps each path under root to when it was last written.
func times(t *testing.T, root string) map[string]time.Time {
	t.Helper()
	found := map[string]time.Time{}
	must(t, filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		must(t, err)
		info, err := entry.Info()
		must(t, err)
		found[path] = info.ModTime()
		return nil
	}))
	return found
}

func TestLookingWritesNothing(t *testing.T) {
	t.Parallel()
	eachDriver(t, func(t *testing.T, m *member) {
		look := func(want world.DiskState) {
			t.Helper()
			before := times(t, m.root)
			if found, binary := m.inspect(), m.driver().Binary(t.Context(), m.at, m.config.Binary); found.Disk.State != want || binary.Version == "" {
				t.Errorf("the host is %+v, and the binary %+v", found, binary)
			}
			if diff := cmp.Diff(before, times(t, m.root)); diff != "" {
				t.Errorf("looking changed the disk:\n%s", diff)
			}
		}
		look(world.DiskEmpty)
		must(t, m.start(m.founding()))
		m.put()
		must(t, m.stop())
		look(world.DiskIntact)
	})
}

func TestOfWritersThatSawTheSameFenceOneWins(t *testing.T) {
	t.Parallel()
	eachDriver(t, func(t *testing.T, m *member) {
		driver := m.driver()
		for fence := range uint64(3) {
			var (
				writers sync.WaitGroup
				winners atomic.Int32
			)
			for range 6 {
				writers.Go(func() {
					session, err := driver.Open(t.Context(), m.at, fence)
					if err == nil {
						winners.Add(1)
						err = session.Close()
					}
					if err != nil && !errors.Is(err, host.ErrSuperseded) {
						t.Error(err)
					}
				})
			}
			writers.Wait()
			if got := m.inspect().ChangeCount; winners.Load() != 1 || got != fence+1 {
				t.Fatalf("from fence %d, %d writers won and left it at %d", fence, winners.Load(), got)
			}
		}
	})
}

func TestASessionChangesNothingWithoutItsLockOrContext(t *testing.T) {
	t.Parallel()
	m := newMember(t, "unused")
	marker := &world.HostMarker{Name: "prod", UID: "u1", Cluster: 1}
	session, err := m.driver().Open(t.Context(), m.at, 0)
	must(t, err)
	must(t, session.Mark(t.Context(), marker))

	// An older Quorate holds this lock for a whole session, and a script holds it while it runs.
	lock := flock.New(m.at.DataDir + ".quorate/lock")
	must(t, lock.Lock())
	defer func() { _ = lock.Unlock() }()
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	_, err = m.driver().Open(ctx, m.at, m.inspect().ChangeCount)
	wantError(t, err, "cannot lock")
	<-ctx.Done()
	wantError(t, session.Mark(ctx, nil), "deadline exceeded")
	must(t, session.Close())
	wantError(t, session.Mark(t.Context(), nil), "the session on the host was closed")
	if found := m.inspect(); !cmp.Equal(found.Marker, marker) || found.ChangeCount != 1 {
		t.Errorf("the host is %+v", found)
	}
}

func TestANewerQuoratesHostIsLeftAlone(t *testing.T) {
	t.Parallel()
	m := newMember(t, "unused")
	must(t, m.stop())
	must(t, os.WriteFile(m.at.DataDir+".quorate/config.json", []byte(`{"formatVersion": 2}`), 0o600))
	before := times(t, m.root)
	const want = "use the newer Quorate"
	if found := m.driver().Inspect(t.Context(), m.at); !strings.Contains(found.Unreachable, want) {
		t.Errorf("the host is %+v", found)
	}
	// The second try would wait if the first kept the lock.
	for range 2 {
		_, err := m.driver().Open(t.Context(), m.at, 1)
		wantError(t, err, want)
	}
	if diff := cmp.Diff(before, times(t, m.root)); diff != "" {
		t.Errorf("the refusal changed the disk:\n%s", diff)
	}
}

func TestAnotherHostsDataDirIsNotLookedForHere(t *testing.T) {
	t.Parallel()
	m := newMember(t, "unused")
	m.at.Access = "ssh"
	const want = "cannot be reached from here"
	if found := m.driver().Inspect(t.Context(), m.at); !strings.Contains(found.Unreachable, want) {
		t.Errorf("the host is %+v", found)
	}
	_, err := m.driver().Open(t.Context(), m.at, 0)
	wantError(t, err, want)
}

func TestEtcdIsNotStartedWhereItWouldDeleteFiles(t *testing.T) {
	t.Parallel()
	eachDriver(t, func(t *testing.T, m *member) {
		m.at.WALDir = filepath.Join(m.root, "photos")
		must(t, os.MkdirAll(filepath.Join(m.at.WALDir, "summer"), 0o700))
		wantError(t, m.start(m.founding()), "which etcd would delete")
		if found := m.inspect(); found.Process.Running || found.Config != nil {
			t.Errorf("the host is %+v", found)
		}
	})
}

func TestIssuedFilesAndAVendorsLeftovers(t *testing.T) {
	t.Parallel()
	eachDriver(t, func(t *testing.T, m *member) {
		key, vendor := filepath.Join(m.root, "pki", "key"), filepath.Join(m.root, "vendor")
		must(t, os.WriteFile(vendor, nil, 0o600))
		m.at.TLS = world.TLS{Issued: true, Server: world.CertFiles{CAFile: key + ".ca", CertFile: key + ".crt", KeyFile: key}}
		m.at.Cleanup = &world.Cleanup{Paths: []string{vendor}}
		for _, content := range []string{"first", "second", "third"} {
			must(t, m.change(func(ctx context.Context, s host.Session) error {
				return s.Put(ctx, []world.File{{Path: key, Content: []byte(content), Secret: true}})
			}))
		}
		info, err := os.Stat(key)
		must(t, err)
		original, err := os.ReadFile(records.FolderOf(m.at.DataDir).Original(key))
		must(t, err)
		if files := m.inspect().TLSFiles; info.Mode() != 0o600 || string(original) != "first" || files[key].Missing || !files[key+".ca"].Missing {
			t.Errorf("the key has mode %s and the original %q, and the files are %+v", info.Mode(), original, files)
		}

		must(t, m.change(func(ctx context.Context, s host.Session) error {
			return errors.Join(s.Quiet(ctx), s.Clear(ctx), s.Tidy(ctx, "old"))
		}))
		if _, err := os.Stat(vendor); err == nil || !m.inspect().TLSFiles[key].Missing {
			t.Error("the vendor's file or the key is still there")
		}
	})
}

func TestAScriptGivesUpOnALockThatStaysHeld(t *testing.T) {
	t.Parallel()
	l, _ := onThisMachine(t)
	l.do()
	lock := flock.New(l.at.DataDir + ".quorate/lock")
	must(t, lock.Lock())
	defer func() { _ = lock.Unlock() }()
	l.spy().before = func(script string) string { return strings.Replace(script, "\nlock '1' '120'", "\nlock '1' '0'", 1) }
	_, err := l.driver.Open(t.Context(), l.at, 1)
	wantError(t, err, "let the run that holds that lock finish")
	l.expect("the same fence", func(h world.Host) bool { return h.ChangeCount == 1 })
}
