package salvage

import (
	"crypto/sha256"
	"errors"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/quorate/quorate/reconciler/internal/host/localfs"
	"github.com/quorate/quorate/reconciler/internal/testing/etcdtest"
)

func TestAClusterThatHasYetToAgreeOnItsVersionIsKnown(t *testing.T) {
	must(t, known("db", "3.0.0"))
	wantError(t, known("db", "4.0.0"), "upgrade Quorate")
}

// The test is not parallel, since other tests would replace the file that was vouched for.
func TestAFileThatWasVouchedForIsCheckedAgainOnceItChanges(t *testing.T) {
	f := newForge(t)
	f.database("db", "a b c")
	path := f.path("snap/db")
	content, err := os.ReadFile(path)
	must(t, err)
	wronglySummed := slices.Concat(content, make([]byte, sha256.Size))
	write := func() {
		must(t, os.WriteFile(path, wronglySummed, 0o600))
		etcdtest.Eventually(t, "the file's time to be past", func() bool {
			stamp, err := localfs.StampOf(path)
			return err == nil && stamp.Settled(time.Now())
		})
	}
	wantRefused := func(when string, want bool) {
		t.Helper()
		if _, err := Describe(t.Context(), path, nil); errors.Is(err, ErrDamaged) != want {
			t.Errorf("%s, got %v", when, err)
		}
	}
	write()
	_ = Vouch(path, func() error { return ErrDamaged })
	wantRefused("after a check that has failed", true)
	must(t, Vouch(path, func() error { return nil }))
	wantRefused("after a check that has passed", false)
	write()
	wantRefused("after a change", true)
	must(t, Vouch(path, func() error { write(); return nil }))
	wantRefused("after a change during the check", true)
}
