package snapshot

import (
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/quorate/quorate/reconciler/internal/backup/store"
	"github.com/quorate/quorate/reconciler/internal/state/versioned"
	"github.com/quorate/quorate/reconciler/internal/testing/etcdtest"
	"github.com/quorate/quorate/reconciler/internal/world"
)

const formats = "../../../../testdata/formats/1/upkeep/"

var must = etcdtest.Must

func readFile(t *testing.T, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	must(t, err)
	return data
}

// sample is a snapshot that etcd of that version sent.
func sample(t *testing.T, version string) []byte {
	t.Helper()
	zipped, err := gzip.NewReader(bytes.NewReader(readFile(t, "testdata/snapshot-"+version+".db.gz")))
	must(t, err)
	data, err := io.ReadAll(zipped)
	must(t, err)
	return data
}

func sealed(database []byte) []byte {
	sum := sha256.Sum256(database)
	return slices.Concat(database, sum[:])
}

func judged(verdict world.Verdict) func() (world.SnapshotSource, error) {
	return func() (world.SnapshotSource, error) {
		return world.SnapshotSource{Witness: world.Witness{ID: 1}, Verdict: verdict}, nil
	}
}

func streamOf(data []byte, cluster world.ClusterID) Stream {
	return Stream{Cluster: cluster, Judge: judged(""), Version: "3.7.4", Next: func() ([]byte, int64, error) {
		if len(data) == 0 {
			return nil, 0, io.EOF
		}
		part := data[:min(len(data), 4096)]
		data = data[len(part):]
		return part, int64(len(data)), nil
	}}
}

// saveAndRetain deletes nothing with a keep of 0.
func (f Folder) saveAndRetain(t *testing.T, stream Stream, keep int) (Entry, error) {
	t.Helper()
	saved, err := f.Save(t.Context(), stream, func(string) {})
	if err != nil || keep == 0 {
		return saved, err
	}
	l, err := f.read()
	if err == nil {
		err = l.Retain(t.Context(), saved, keep, nil)
	}
	return saved, err
}

func save(t *testing.T, f Folder, cluster world.ClusterID, keep int) string {
	t.Helper()
	saved, err := f.saveAndRetain(t, streamOf(sample(t, "3.7.4"), cluster), keep)
	must(t, err)
	return saved.Path
}

func descriptionOf(t *testing.T, path string) description {
	t.Helper()
	d, err := readDescription(t.Context(), store.Dir{Path: filepath.Dir(path)}, filepath.Base(path))
	must(t, err)
	return d
}

func redescribe(t *testing.T, path string, change func(*description)) {
	t.Helper()
	d := descriptionOf(t, path)
	change(&d)
	data, err := json.Marshal(d)
	must(t, err)
	must(t, os.WriteFile(path+descriptionSuffix, data, 0o600))
}

func lists(t *testing.T, f Folder, want ...string) {
	t.Helper()
	var got []string
	for _, s := range f.List().Snapshots {
		got = append(got, s.Path)
	}
	if !slices.Equal(got, want) {
		t.Fatalf("\n got %q\nwant %q", got, want)
	}
}

func TestVerifyRefusesDamageAndNeverPanics(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "s.db")
	verify := func(data []byte) (world.Snapshot, error) {
		must(t, os.WriteFile(path, data, 0o600))
		return Verify(t.Context(), path, nil)
	}
	for _, version := range []string{"3.4.23", "3.7.4"} {
		good := sample(t, version)
		if s, err := verify(good); err != nil || s.Version != version[:3]+".0" || s.Size != int64(len(good)) || s.Revision < 1 || s.UID != "" {
			t.Fatalf("%s: got %+v, %v", version, s, err)
		}
		database, flipped := good[:len(good)-sha256.Size], slices.Clone(good)
		flipped[9000] ^= 1
		for name, c := range map[string]struct {
			data []byte
			want string
		}{
			"empty":          {nil, "cut short"},
			"no checksum":    {database, "cut short"},
			"cut":            {good[:4096+sha256.Size], "checksum"},
			"one bit":        {flipped, "checksum"},
			"zeros":          {sealed(make([]byte, len(database))), "not a database"},
			"sent cut short": {sealed(database[:8192]), "cut short"},
		} {
			if _, err := verify(c.data); err == nil || !strings.Contains(err.Error(), c.want) || !strings.Contains(err.Error(), path) {
				t.Errorf("%s, %s: got %v", version, name, err)
			}
		}
		// Damage on the member's disk gets a valid checksum. Not all of it can be noticed, but none may panic or hang.
		refused := 0
		for page := 2 * 4096; page < len(database); page += 4096 {
			for offset := range 48 {
				broken := slices.Clone(database)
				broken[page+offset] ^= 0xff
				if _, err := verify(sealed(broken)); err != nil {
					refused++
				}
			}
		}
		if refused == 0 {
			t.Errorf("%s: no broken page was noticed", version)
		}
	}
	pipe := filepath.Join(t.TempDir(), "pipe")
	must(t, syscall.Mkfifo(pipe, 0o600))
	for _, other := range []string{pipe, filepath.Dir(pipe), pipe + ".missing"} {
		if _, err := Verify(t.Context(), other, nil); err == nil {
			t.Errorf("%s passed", other)
		}
	}
	must(t, os.WriteFile(path, sample(t, "3.7.4"), 0o600))
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := Verify(ended, path, nil); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestTheStoredFormatsOpen(t *testing.T) {
	t.Parallel()
	const name = "prod-20261225T150000Z-abcdef.db"
	f := Folder{Dir: t.TempDir(), Name: "prod"}
	path, data, note := filepath.Join(f.Dir, name), sample(t, "3.7.4"), readFile(t, formats+name+".json")
	must(t, os.WriteFile(path, data, 0o600))
	must(t, os.WriteFile(path+".json", note, 0o600))
	at := time.Date(2026, 12, 25, 15, 0, 0, 0, time.UTC)
	want := world.Snapshot{
		Path: path, TakenAt: at.Add(250 * time.Millisecond), Cluster: 0x7f3a91c2e0b45d18, UID: "mfrggzdfmztwq2lknnwg23tpob",
		Version: "3.7.4", Revision: 9041, Size: int64(len(data)),
	}
	verified, err := Verify(t.Context(), path, nil)
	must(t, err)
	if diff := cmp.Diff([]world.Snapshot{want, want}, append(f.List().Snapshots, verified)); diff != "" {
		t.Error(diff)
	}
	defrags, err := LoadDefrags(formats)
	must(t, err)
	if diff := cmp.Diff(map[world.MemberID]world.Defrag{
		0x23ea4ab19f7e0a41: {Began: at.Add(time.Minute)}, 0x8238fb8747162a10: {Began: at, Ended: at.Add(2 * time.Second), Left: 8192},
	}, defrags); diff != "" {
		t.Error(diff)
	}

	t.Log("another snapshot under its name is refused, and so is a newer format, but not a damaged description")
	must(t, os.WriteFile(path, sample(t, "3.4.23"), 0o600))
	if _, err := Verify(t.Context(), path, nil); err == nil || !strings.Contains(err.Error(), "not the snapshot that") {
		t.Errorf("got %v", err)
	}
	for _, file := range []string{path + ".json", filepath.Join(f.Dir, defragsFile)} {
		must(t, os.WriteFile(file, []byte(`{"formatVersion":2,"size":"big","members":3}`), 0o600))
	}
	_, err = Verify(t.Context(), path, nil)
	if !errors.Is(err, versioned.ErrNewer) || !errors.Is(RecordDefrag(f.Dir, nil, 1, world.Defrag{}), versioned.ErrNewer) || len(f.List().Unusable) != 1 {
		t.Errorf("got %v and %+v", err, f.List())
	}
	must(t, os.WriteFile(path+".json", note[:20], 0o600))
	_, err = Verify(t.Context(), path, nil)
	must(t, err)
}

func TestRetentionDeletesOnlyWhatTheNewSnapshotReplaces(t *testing.T) {
	t.Parallel()
	f := Folder{Dir: t.TempDir(), Name: "prod"}
	neighbour := Folder{Dir: f.Dir, Name: "prod-2"}
	theirs, byHand := save(t, neighbour, 1, 1), filepath.Join(f.Dir, "prod-before-upgrade.db")
	must(t, os.WriteFile(byHand, sample(t, "3.7.4"), 0o600))
	predecessor, twin, ahead, postdated, cut := save(t, f, 9, 0), save(t, f, 1, 0), save(t, f, 1, 0), save(t, f, 1, 0), save(t, f, 1, 0)
	redescribe(t, twin, func(d *description) { d.UID = "twin" })
	redescribe(t, ahead, func(d *description) { d.Revision += 1000 })
	redescribe(t, postdated, func(d *description) { d.TakenAt = d.TakenAt.AddDate(1, 0, 0) })
	must(t, os.Truncate(cut, 100))

	first := save(t, f, 1, 2)
	lists(t, f, first, postdated, ahead, twin, predecessor)
	second := save(t, f, 1, 2)
	lists(t, f, second, first, ahead, twin, predecessor)
	lists(t, neighbour, theirs)
	if unusable := f.List().Unusable; len(unusable) != 1 || !strings.Contains(unusable[0], cut) || len(readFile(t, byHand)) == 0 {
		t.Fatalf("got %q", unusable)
	}
	for _, path := range []string{second, second + descriptionSuffix} {
		if info, err := os.Stat(path); err != nil || info.Mode().Perm() != 0o600 {
			t.Fatalf("%s: %v, %v", path, info, err)
		}
	}

	t.Log("one that is cut short or out of date deletes nothing")
	stale := streamOf(sample(t, "3.7.4"), 1)
	stale.Revision = 1 << 40
	for _, stream := range []Stream{streamOf(sample(t, "3.7.4")[:8192], 1), stale} {
		if _, err := f.saveAndRetain(t, stream, 1); err == nil {
			t.Fatal("it was saved")
		}
	}
	lists(t, f, second, first, ahead, twin, predecessor)
}

func TestRunsThatShareAFolderLeaveASnapshot(t *testing.T) {
	t.Parallel()
	f, data := Folder{Dir: t.TempDir(), Name: "prod"}, sample(t, "3.7.4")
	for range 5 {
		var runs sync.WaitGroup
		for range 6 {
			runs.Go(func() {
				if _, err := f.saveAndRetain(t, streamOf(data, 1), 1); err != nil {
					t.Error(err)
				}
			})
		}
		runs.Wait()
		if listed := f.List(); len(listed.Snapshots) == 0 || len(listed.Unusable) > 0 || listed.Writing {
			t.Fatalf("got %+v", listed)
		}
	}
}

func TestLeftoversAreSweptUnlessAnotherHostMayBeWriting(t *testing.T) {
	t.Parallel()
	f := Folder{Dir: t.TempDir(), Name: "prod"}
	stays := map[string]bool{
		"aaaaaa.db." + hostTag() + ".partial": false, "aaaaaa.db.json": false, "bbbbbb.db.json": false,
		"cccccc.db.00000000.partial": true, "cccccc.db.json": true, "dddddd.db.00000000.partial": false,
	}
	prefix, old := filepath.Join(f.Dir, "prod-20261225T150000Z-"), time.Now().Add(-2*abandonedAfter)
	for name := range stays {
		must(t, os.WriteFile(prefix+name, nil, 0o600))
	}
	must(t, os.Chtimes(prefix+"dddddd.db.00000000.partial", old, old))
	stream := streamOf(sample(t, "3.7.4"), 1)
	_, err := f.Save(t.Context(), stream, func(progress string) {
		if !f.List().Writing {
			t.Errorf("it is not listed as being written, at %q", progress)
		}
	})
	must(t, err)
	for name, want := range stays {
		if _, err := os.Stat(prefix + name); (err == nil) != want {
			t.Errorf("%s: %v", name, err)
		}
	}
}
