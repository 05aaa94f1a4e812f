package changelog

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"filippo.io/age"
	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/quorate/quorate/reconciler/internal/backup/pack"
	"github.com/quorate/quorate/reconciler/internal/backup/store"
	"github.com/quorate/quorate/reconciler/internal/state/versioned"
	"github.com/quorate/quorate/reconciler/internal/testing/etcdtest"
	"github.com/quorate/quorate/reconciler/internal/world"
)

var must = etcdtest.Must

// rig is a log in a folder. Each revision puts one key, and every third deletes two as well.
type rig struct {
	*testing.T
	in   store.Dir
	keys pack.Keys
	log  Log
}

func newRig(t *testing.T, keys pack.Keys) *rig {
	t.Helper()
	r := &rig{t, store.Dir{Path: t.TempDir()}, keys, New(world.Identity{Name: "prod", ID: 1, UID: "u"}, 1, 1, "")}
	must(t, r.log.Begin(t.Context(), r.in))
	return r
}

func newKeys(t *testing.T) pack.Keys {
	t.Helper()
	identity, err := age.GenerateX25519Identity()
	must(t, err)
	keys := pack.Keys{Recipients: []string{identity.Recipient().String()}, IdentityFile: filepath.Join(t.TempDir(), "key")}
	must(t, os.WriteFile(keys.IdentityFile, []byte("\ufeff# created today\r\n "+identity.String()+" \r\n"), 0o600))
	return keys
}

func (r *rig) batch(first, last int64) Batch {
	b := Builder{Log: &r.log}
	for revision := first; revision <= last; revision++ {
		at := time.UnixMilli(1_800_000_000_000 + revision)
		must(r, b.Add(&mvccpb.Event{Kv: &mvccpb.KeyValue{Key: []byte("k"), Value: fmt.Append(nil, revision), ModRevision: revision}}, at, at.Add(-time.Second)))
		for i := 0; i < 2 && revision%3 == 0; i++ {
			must(r, b.Add(&mvccpb.Event{Type: mvccpb.Event_DELETE, Kv: &mvccpb.KeyValue{Key: []byte("d"), ModRevision: revision}}, at, at))
		}
	}
	b.AddLease(-7, 30)
	return b.Finish(uint64(last))
}

// put returns the path of the new segment.
func (r *rig) put(batches ...Batch) string {
	batch := Join(batches)
	content, err := r.keys.Wrap(batch.Frames)
	must(r, err)
	name := r.log.NameOf(batch.Segment) + r.keys.Suffix()
	must(r, store.PutBytes(r.Context(), r.in, name, content))
	must(r, r.log.ListSegments(r.Context(), r.in, 0))
	return r.in.Locate(name)
}

func (r *rig) readFromThree(last int64) (seen string, err error) {
	err = r.log.Read(r.Context(), r.in, r.keys.Unpacker(), r.log.Runs()[0], 3, last, Visitor{Change: func(c Change) error {
		seen += fmt.Sprintf(" %d.%d%s%s", c.Revision, c.Sub, c.Pair.Key, c.Pair.Value)
		return nil
	}})
	return seen, err
}

const threeToSeven = " 3.0k3 3.1d 3.2d 4.0k4 5.0k5 6.0k6 6.1d 6.2d 7.0k7"

func (r *rig) readsWhole() {
	r.Helper()
	seen, err := r.readFromThree(7)
	must(r, err)
	etcdtest.Equal(r, seen, threeToSeven)
}

func TestOverlappingSegmentsGiveEachChangeOnce(t *testing.T) {
	r := newRig(t, newKeys(t))
	for _, s := range [][2]int64{{2, 4}, {3, 3}, {4, 6}, {6, 8}, {10, 11}} {
		r.put(r.batch(s[0], s[1]))
	}
	r.readsWhole()
	etcdtest.Equal(t, len(r.log.Runs()), 2)
	if _, err := r.readFromThree(11); !errors.Is(err, ErrMissing) || !strings.Contains(err.Error(), "revision 9") {
		t.Fatalf("got %v", err)
	}
}

func TestAReadFollowsAMergeAndNamesADeletedSegment(t *testing.T) {
	r := newRig(t, pack.Keys{})
	small := []Batch{r.batch(2, 4), r.batch(5, 5), r.batch(6, 8)}
	paths := []string{r.put(small[0]), r.put(small[1]), r.put(small[2])}
	listed := r.log
	merged := r.put(small...)
	must(t, os.Remove(paths[1]))
	r.log = listed
	r.readsWhole()
	must(t, os.Remove(merged))
	if _, err := r.readFromThree(7); !errors.Is(err, ErrMissing) || !strings.Contains(err.Error(), paths[1]) {
		t.Fatalf("got %v", err)
	}
}

func TestNoDamageGivesOtherChanges(t *testing.T) {
	for _, keys := range []pack.Keys{{}, newKeys(t)} {
		r := newRig(t, keys)
		path := r.put(r.batch(2, 5), r.batch(6, 8))
		good := etcdtest.ReadFile(t, path)
		for i := range good {
			flipped := slices.Clone(good)
			flipped[i] ^= 0x10
			for cut, content := range [][]byte{flipped, good[:i]} {
				must(t, os.WriteFile(path, content, 0o600))
				// A few bits of a zstd frame's header have no bearing on its content, and a changed stanza looks like another key's.
				seen, err := r.readFromThree(7)
				if named := errors.Is(err, pack.ErrDamaged) || errors.Is(err, pack.ErrLocked); !named && (err != nil || cut == 1 || seen != threeToSeven) || named && !strings.Contains(err.Error(), path) {
					t.Fatalf("at byte %d of %d: %q, %v", i, len(good), seen, err)
				}
			}
		}
	}
}

func TestASegmentIsOnlyWhatItsNameSays(t *testing.T) {
	r := newRig(t, newKeys(t))
	other := newRig(t, r.keys)
	path := r.put(r.batch(2, 8))
	for want, from := range map[string]string{"another change log": other.put(other.batch(2, 8)), "in the place of 2": r.put(r.batch(3, 8))} {
		must(t, os.WriteFile(path, etcdtest.ReadFile(t, from), 0o600))
		_, err := r.readFromThree(7)
		etcdtest.WantError(t, err, want)
	}
	for want, file := range map[string]string{"wrong key": newKeys(t).IdentityFile, "no identity is named": "", "cannot be read": path + "x", "is not an identity": path} {
		r.keys.IdentityFile = file
		_, err := r.readFromThree(7)
		etcdtest.WantError(t, err, want)
	}
}

func TestTheStoredFormatOpens(t *testing.T) {
	r := &rig{T: t, in: store.Dir{Path: "../../../../testdata/formats/1/changes"}}
	logs, unusable, err := List(t.Context(), r.in, "prod")
	if must(t, err); len(logs) != 1 || len(unusable) > 0 || logs[0].Cluster != 0x7f3a91c2e0b45d18 || logs[0].After != 1 {
		t.Fatalf("got %+v, %q", logs, unusable)
	}
	r.log = logs[0]
	must(t, r.log.ListSegments(t.Context(), r.in, 0))
	r.readsWhole()
	if end := r.log.End(); end.Digest != r.batch(8, 8).Digest || end.Index != 8 || end.At.UnixMilli() != 1_800_000_000_008 {
		t.Fatalf("got %+v", end)
	}

	newer := store.Dir{Path: t.TempDir()}
	must(t, store.PutBytes(t.Context(), newer, "prod.changes/a.json", []byte(`{"formatVersion": 2}`)))
	if _, _, err := List(t.Context(), newer, "prod"); !errors.Is(err, versioned.ErrNewer) {
		t.Fatalf("got %v", err)
	}
}
