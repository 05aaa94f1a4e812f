package archive

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"math/rand/v2"

	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/quorate/quorate/reconciler/internal/backup/changelog"
	"github.com/quorate/quorate/reconciler/internal/backup/store"
	"github.com/quorate/quorate/reconciler/internal/testing/etcdtest"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

var (
	must  = etcdtest.Must
	ours  = world.Identity{Name: "prod", ID: 1, UID: "ours"}
	start = time.Date(2026, 1, 5, 0, 0, 0, 0, time.UTC)
)

// history makes up the backups of a cluster. Its snapshots have descriptions and no data.
type history struct {
	*testing.T
	Archive
	identity world.Identity
	now      time.Time
	revision int64
	log      *changelog.Log
	sequence int
}

func newHistory(t *testing.T, settings schema.Backup) *history {
	t.Helper()
	return &history{T: t, Archive: Archive{Name: "prod", Dir: t.TempDir(), StateDir: t.TempDir(), Settings: settings, Target: "files"}, identity: ours, now: start, revision: 1}
}

// write is quicker than the store's Put, which waits for the disk.
func (h *history) write(name string, content []byte) {
	path := h.local().Locate(name)
	must(h.T, os.MkdirAll(filepath.Dir(path), 0o700))
	must(h.T, os.WriteFile(path, content, 0o600))
}

func (h *history) beginLog() {
	h.log = new(changelog.New(h.identity, h.revision, 0, ""))
	h.log.StartedAt = h.now
	must(h.T, h.log.Begin(h.Context(), h.local()))
}

// put lets time pass, and then writes the key. The watcher learns of that write after the delay.
func (h *history) put(after, delay time.Duration, key string) {
	h.now, h.revision = h.now.Add(after+delay), h.revision+1
	b := changelog.Builder{Log: h.log}
	must(h.T, b.Add(&mvccpb.Event{Kv: &mvccpb.KeyValue{Key: []byte(key), ModRevision: h.revision}}, h.now, h.now.Add(-delay)))
	batch := b.Finish(0)
	h.write(h.log.NameOf(batch.Segment)+".zst", batch.Frames)
}

func (h *history) catalog() Catalog {
	c := h.Read(h.Context(), Whole, h.local())[0]
	must(h.T, c.Err)
	return c
}

func (h *history) snapshot() {
	h.sequence++
	name := "prod-" + h.now.Format("20060102T150405Z") + "-aaaaaa.db"
	h.write(name, nil)
	h.write(name+".json", fmt.Appendf(nil, `{"formatVersion": 1, "sequence": %d, "takenAt": %q, "clusterID": %q, "uid": %q, "revision": %d, "sha256": "x", "verdict": "agreed"}`,
		h.sequence, h.now.Format(time.RFC3339), h.identity.ID, h.identity.UID, h.revision))
	h.prune(h.Context(), h.local(), h.catalog().Entries[0], h.Settings.Keep, h.now)
}

func (h *history) find(m world.Moment, current int64) (int64, error) {
	points, err := h.Find(h.Context(), []Catalog{h.catalog()}, &ours, m, current)
	if err != nil {
		return 0, err
	}
	return points[0].Revision, nil
}

func TestRetentionKeepsEveryMomentOfTheWindowAndLittleMore(t *testing.T) {
	t.Parallel()
	for seed := range uint64(6) {
		random, window := rand.New(rand.NewPCG(seed, 0)), 6*time.Hour
		h := newHistory(t, schema.Backup{Continuous: true, Keep: 1 + random.IntN(3), Retain: schema.Retain{Changes: window}})
		restorable := map[int64]time.Time{}
		for step := range 120 {
			if step == 0 || random.IntN(40) == 0 {
				h.now, h.revision = h.now.Add(time.Minute), h.revision+5
				h.beginLog()
				h.snapshot()
			}
			h.put(time.Duration(1+random.IntN(40))*time.Minute, 0, "k")
			if restorable[h.revision] = h.now; random.IntN(3) > 0 {
				continue
			}
			h.snapshot()
			c := h.catalog()
			spans := c.Spans(&ours)
			for revision, at := range restorable {
				kept := slices.ContainsFunc(spans, func(s Span) bool { return s.Log != nil && s.From().Revision <= revision && revision <= s.To().Revision })
				if age := h.now.Sub(at); age <= window && !kept || age > 4*window && kept {
					t.Fatalf("seed %d: revision %d is %s old, and kept is %t", seed, revision, age, kept)
				}
			}
			if len(c.Entries) > h.Settings.Keep+3*len(c.Logs) {
				t.Fatalf("seed %d: %d snapshots are kept for %d logs", seed, len(c.Entries), len(c.Logs))
			}
		}
	}
}

func TestSnapshotsAreKeptByAge(t *testing.T) {
	t.Parallel()
	h := newHistory(t, schema.Backup{Keep: 1, Retain: schema.Retain{Hourly: 2, Daily: 3, Weekly: 3}})
	for ; h.now.Before(start.AddDate(0, 0, 24)); h.now = h.now.Add(8 * time.Hour) {
		h.snapshot()
	}
	t.Log("a long outage ages nothing away")
	h.now = h.now.AddDate(1, 0, 0)
	h.snapshot()
	var kept []string
	for _, e := range h.catalog().Entries {
		kept = append(kept, e.TakenAt.Format("06-01-02 Mon 15"))
	}
	etcdtest.Equal(t, kept, []string{"27-01-29 Fri 00", "26-01-28 Wed 16", "26-01-27 Tue 16", "26-01-25 Sun 16"})
}

func TestRetentionLeavesOtherHistoriesAndUnknownFormats(t *testing.T) {
	t.Parallel()
	h := newHistory(t, schema.Backup{Continuous: true, Keep: 1, Retain: schema.Retain{Changes: time.Hour}})
	h.beginLog()
	h.snapshot()
	h.put(time.Minute, 0, "k")
	h.identity.ID, h.revision = 2, 1000
	for range 2 {
		h.now = h.now.AddDate(0, 1, 0)
		h.snapshot()
	}
	if revision, err := h.find(world.Moment{Revision: 2}, 0); revision != 2 || len(h.catalog().Entries) != 2 {
		t.Fatalf("the history before a recovery gave %d, %v", revision, err)
	}
	saved := h.catalog().Entries[1]
	saved.Cluster, saved.Revision = 2, 2000
	must(t, store.PutBytes(t.Context(), h.local(), "prod.changes/newer.json", []byte(`{"formatVersion": 2}`)))
	h.prune(t.Context(), h.local(), saved, 1, h.now)
	etcdtest.Equal(t, len(h.Folder().List().Snapshots), 2)
}

// undeletable is a store that refuses to delete the objects whose names have that part.
type undeletable struct {
	store.Store
	part string
}

func (u undeletable) Delete(ctx context.Context, names ...string) error {
	if slices.ContainsFunc(names, func(name string) bool { return strings.Contains(name, u.part) }) {
		return errors.New("access denied")
	}
	return u.Store.Delete(ctx, names...)
}

func TestAFailedDeleteIsRecordedUntilADeleteSucceeds(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		continuous bool
		part       string
	}{"a snapshot": {true, ".db"}, "a piece of the log": {true, ".changes/"}, "a whole log": {false, ".changes/"}} {
		h := newHistory(t, schema.Backup{Continuous: tc.continuous, Retain: schema.Retain{Changes: time.Hour}})
		h.beginLog()
		for range 4 {
			h.snapshot()
			h.put(time.Hour, 0, "k")
		}
		h.now = h.now.AddDate(0, 0, 1)
		h.snapshot()
		h.prune(t.Context(), undeletable{h.local(), tc.part}, h.catalog().Entries[0], 1, h.now)
		if failed := h.FailedRetentions(); len(failed) != 1 || failed[0].Location != h.Dir || failed[0].Cause != "access denied" {
			t.Errorf("for %s, got %v", name, failed)
		}
		h.prune(t.Context(), h.local(), h.catalog().Entries[0], 1, h.now)
		etcdtest.Equal(t, len(h.FailedRetentions()), 0)
	}
}

func TestAMomentIsFoundOrExplained(t *testing.T) {
	t.Parallel()
	h := newHistory(t, schema.Backup{})
	h.beginLog()
	h.snapshot()
	h.put(10*time.Minute, 0, "k")
	h.put(0, 10*time.Minute, "/quorate/watch/leader")
	h.put(0, 10*time.Minute, "k")
	h.put(10*time.Minute, 0, "k")
	minute := func(n int) world.Moment { return world.Moment{Time: start.Add(time.Duration(n) * time.Minute)} }
	for m, want := range map[world.Moment]int64{minute(0): 1, minute(9): 1, minute(10): 2, minute(15): 2, minute(39): 4, minute(99): 5, {Revision: 3}: 3} {
		got, err := h.find(m, 5)
		if err != nil || got != want {
			t.Errorf("%s gave %d, %v; want %d", m, got, err, want)
		}
	}
	for m, want := range map[world.Moment]string{
		minute(-1): "nearest later moment is --at 1,", minute(99): "nearest earlier moment is --at 5,", {Revision: 6}: "outside every span",
		minute(25): "no watcher followed the cluster", {Time: time.Now().Add(time.Hour)}: "in the future", {Revision: 7}: "run `quorate backup list files`",
	} {
		_, err := h.find(m, 6)
		etcdtest.WantError(t, err, want)
	}

	must(t, h.local().Delete(t.Context(), h.catalog().Logs[0].Segments[1].Name))
	_, err := h.find(world.Moment{Revision: 5}, 0)
	etcdtest.WantError(t, err, "lacks the revisions from 3 to 3")
	_, err = Spans([]Catalog{h.catalog()}, &world.Identity{ID: 1, UID: "another"})
	etcdtest.WantError(t, err, "of another cluster")
}

func TestASnapshotOfAnotherHistoryIsNoBase(t *testing.T) {
	t.Parallel()
	h := newHistory(t, schema.Backup{})
	h.beginLog()
	h.snapshot()
	for range 5 {
		h.put(time.Minute, 0, "k")
	}
	t.Log("the cluster is restored by hand, keeps its ID, and goes on from an earlier revision")
	h.now, h.revision = h.now.Add(time.Hour), 3
	h.snapshot()
	spans := h.catalog().Spans(&ours)
	if len(spans) != 2 || len(spans[0].Bases) != 1 || Latest(spans).Revision != 3 {
		t.Fatalf("got %+v", spans)
	}
}

func TestScratchFoldersOfKilledRunsAreDeleted(t *testing.T) {
	t.Parallel()
	a := Archive{StateDir: t.TempDir()}
	inUse, remove, err := a.Scratch()
	must(t, err)
	defer remove()
	must(t, os.Mkdir(inUse+"-left", 0o700))
	_, removeSecond, err := a.Scratch()
	must(t, err)
	removeSecond()
	left, err := filepath.Glob(filepath.Dir(inUse) + "/*")
	must(t, err)
	etcdtest.Equal(t, left, []string{inUse})
}
