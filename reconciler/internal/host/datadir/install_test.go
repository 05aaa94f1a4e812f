package datadir_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/quorate/quorate/reconciler/internal/host"
	"github.com/quorate/quorate/reconciler/internal/host/datadir"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// installUntil installs, but dies after that many changes. It reports whether it got to the end instead.
func installUntil(t *testing.T, d, from datadir.Dir, changes int) (finished bool) {
	t.Helper()
	return changeUntil(t, d, changes, func(s host.Session) error { return s.Install(t.Context(), from.Data, nil) })
}

func TestInstallSurvivesACrashAnywhere(t *testing.T) {
	t.Parallel()
	from := newDir(t)
	fill(t, from)
	for name, arrange := range map[string]func(*testing.T, *datadir.Dir){
		"log inside": func(t *testing.T, d *datadir.Dir) { must(t, os.MkdirAll(filepath.Dir(d.DB()), 0o700)) },
		"log apart":  func(_ *testing.T, d *datadir.Dir) { d.WAL = beside(*d, "log/wal") },
		"log behind a link": func(t *testing.T, d *datadir.Dir) {
			d.WAL = beside(*d, "link")
			must(t, os.Mkdir(beside(*d, "real"), 0o700))
			must(t, os.Symlink("real", d.WAL))
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			for changes, finished := 1, false; !finished; changes++ {
				d := newDir(t)
				arrange(t, &d)
				finished = installUntil(t, d, from, changes)
				// Each further attempt dies a step later, so that the clearing up is interrupted too.
				for again := 1; ; again++ {
					disk := d.Inspect(false)
					if disk.State == world.DiskIntact {
						break
					}
					if half := d.WAL != "" && disk.State == world.DiskCorrupt && strings.Contains(disk.Detail, "run the recovery again"); disk.State != world.DiskEmpty && !half {
						t.Fatalf("after %d changes and %d attempts the disk is %+v", changes, again, disk)
					}
					installUntil(t, d, from, []int{1, 2, never}[min(again-1, 2)])
				}
				wantFiles(t, digests(t, from.Data), memberOf(d), logFolder(t, d))
			}
		})
	}
}

func TestInstallRefusesAndChangesNothing(t *testing.T) {
	t.Parallel()
	from, broken := newDir(t), newDir(t)
	fill(t, from)
	fill(t, broken)
	must(t, os.Remove(broken.DB()))
	wantError(t, install(t, newDir(t), broken), "is damaged")

	for refusal, arrange := range map[string]func(datadir.Dir){
		"not empty but intact":  func(d datadir.Dir) { fill(t, d) },
		"not empty but corrupt": func(d datadir.Dir) { writeDB(t, d.DB(), 1, 1) },
		"is in the way":         func(d datadir.Dir) { writeFile(t, filepath.Join(memberOf(d), "notes"), "mine") },
		"not-mounted":           func(d datadir.Dir) { must(t, os.Symlink("nowhere", d.Data)) },
	} {
		d := newDir(t)
		arrange(d)
		before := digests(t, filepath.Dir(d.Data))
		wantError(t, install(t, d, from), refusal)
		wantFiles(t, before, filepath.Dir(d.Data))
		if after := digests(t, filepath.Dir(d.Data)); len(after) != len(before) {
			t.Errorf("%s: there were %v, and are %v", refusal, before, after)
		}
	}
}
