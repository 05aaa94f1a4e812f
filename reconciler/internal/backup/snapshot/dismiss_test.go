package snapshot

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/quorate/quorate/reconciler/internal/backup/store"
)

func TestASnapshotStandsUntilItIsDismissed(t *testing.T) {
	f := Folder{Dir: t.TempDir(), Name: "prod"}
	// The names are a stored format.
	for _, name := range []string{
		"prod-20260101T000000Z-aaaaaa.db", "prod-20260101T000000Z-aaaaaa.db.destroyed",
		"prod-20260102T000000Z-bbbbbb.db", "prod-20260103T000000Z-cccccc.db",
		"prod-20260104T000000Z-dddddd.db.json", "prod-20260105T000000Z-eeeeee.db.01234567.partial", "prod-2-20260106T000000Z-ffffff.db",
	} {
		if err := os.WriteFile(filepath.Join(f.Dir, name), nil, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	want := []string{filepath.Join(f.Dir, "prod-20260102T000000Z-bbbbbb.db"), filepath.Join(f.Dir, "prod-20260103T000000Z-cccccc.db")}
	if got := f.List().Standing; !slices.Equal(got, want) {
		t.Fatalf("got %q", got)
	}
	if err := Dismiss(t.Context(), store.Dir{Path: f.Dir}, want[:1]); err != nil {
		t.Fatal(err)
	}
	if got := f.List().Standing; !slices.Equal(got, want[1:]) {
		t.Fatalf("after the first was dismissed, got %q", got)
	}
	if _, err := os.Stat(want[0]); err != nil {
		t.Fatal(err)
	}
}
