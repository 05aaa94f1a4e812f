package snapshot

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/quorate/quorate/reconciler/internal/world"
)

func TestASnapshotPushesOutNoBetterOne(t *testing.T) {
	t.Parallel()
	// Each word is a snapshot, the oldest first. Its letter gives the verdict, where "o" has none, and "c" is agreed and from before a change.
	verdicts := map[byte]world.Verdict{'a': world.SnapshotAgreed, 'c': world.SnapshotAgreed, 'n': world.SnapshotNotCompared, 's': world.SnapshotSuspect}
	for taken, want := range map[string]string{
		"a1 a2 s1 s2 s3":    "a1 a2 s2 s3",
		"a1 s1 s2 s3 a2":    "a1 s3 a2",
		"a1 n1 n2 n3":       "a1 n2 n3",
		"o1 s1 s2 s3":       "o1 s2 s3",
		"o1 o2 o3 a1":       "o3 a1",
		"o1 a1 c1 c2 c3":    "o1 a1 c2 c3",
		"a1 c1 c2 a2":       "a1 c2 a2",
		"a1 c1 c2 a2 s1 a3": "a2 s1 a3",
	} {
		f, names := Folder{Dir: t.TempDir(), Name: "prod"}, map[string]string{}
		for name := range strings.FieldsSeq(taken) {
			stream := streamOf(sample(t, "3.7.4"), 1)
			stream.Judge, stream.BeforeChange = judged(verdicts[name[0]]), name[0] == 'c'
			saved, err := f.saveAndRetain(t, stream, 2)
			must(t, err)
			names[saved.Path] = name
		}
		var left string
		for _, s := range f.List().Snapshots {
			left = strings.TrimSpace(names[s.Path] + " " + left)
		}
		if left != want {
			t.Errorf("of %s, %s are left, want %s", taken, left, want)
		}
	}
}

func TestADescriptionWithAVerdictOpens(t *testing.T) {
	t.Parallel()
	const name = "prod-20261231T040000Z-ghijkl.db"
	path := filepath.Join(t.TempDir(), name)
	must(t, os.WriteFile(path, sample(t, "3.7.4"), 0o600))
	must(t, os.WriteFile(path+".json", readFile(t, formats+name+".json"), 0o600))
	s, err := Verify(t.Context(), path, nil)
	must(t, err)
	got := world.Snapshot{Verdict: s.Verdict, Finding: s.Finding, Agreed: s.Agreed, Diverged: s.Diverged, BeforeChange: s.BeforeChange, AutoCompaction: s.AutoCompaction}
	if diff := cmp.Diff(world.Snapshot{
		Verdict: world.SnapshotNotCompared, Finding: "member 8238fb8747162a10 gave no hash: it timed out", BeforeChange: true, AutoCompaction: "1h",
		Agreed: []world.MemberID{0x11, 0x12, 0x13}, Diverged: []world.MemberID{0x23ea4ab19f7e0a41},
	}, got); diff != "" {
		t.Error(diff)
	}
}
