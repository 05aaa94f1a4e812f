package audit

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/quorate/quorate/reconciler/internal/etcdtest"
)

func write(t *testing.T, log *Log, node string) {
	t.Helper()
	log.Add(record(node))
	must(t, log.Flush())
}

func TestNothingIsCreatedBeforeTheFirstRecord(t *testing.T) {
	t.Parallel()
	dir := filepath.Join(t.TempDir(), "state")
	log := Open(dir)
	must(t, log.Flush())
	equal(t, read(t, dir, Query{}), nil)
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		t.Fatalf("the state folder: %v", err)
	}
	write(t, log, "a")
	must(t, log.Flush())
	equal(t, read(t, dir, Query{}), []string{"a"})
}

func TestATornLineDoesNotDamageTheNext(t *testing.T) {
	t.Parallel()
	dir := folderWith(t, line("a")+line("b")[:20])
	write(t, Open(dir), "c")
	equal(t, read(t, dir, Query{}), []string{"a", "!2", "c"})
}

func TestARotationIsFollowed(t *testing.T) {
	t.Parallel()
	dir, old := t.TempDir(), t.TempDir()
	log := Open(dir)
	write(t, log, "a")
	must(t, os.Rename(Path(dir), Path(old)))
	write(t, log, "b")
	equal(t, read(t, old, Query{}), []string{"a"})
	equal(t, read(t, dir, Query{}), []string{"b"})
}

func TestAFrozenWriterHoldsNoOther(t *testing.T) {
	t.Parallel()
	dir := folderWith(t, line("a"))
	frozen, err := os.Open(Path(dir))
	must(t, err)
	defer func() { _ = frozen.Close() }()
	equal(t, lock(frozen), true)
	write(t, Open(dir), "b")
	equal(t, read(t, dir, Query{}), []string{"a", "b"})
}

// Each flush opens the file anew, so two logs are as far apart as two processes.
func TestWritersLoseAndRepeatNothing(t *testing.T) {
	t.Parallel()
	const writers, each = 6, 2000
	dir := t.TempDir()
	logs := []*Log{Open(dir), Open(dir), Open(dir)}
	var wg sync.WaitGroup
	for w := range writers {
		wg.Go(func() {
			for i := range each {
				log := logs[w%len(logs)]
				if log.Add(record(fmt.Sprint(w, "-", i))); (i+1)%250 == 0 {
					if err := log.Flush(); err != nil {
						t.Error(err)
					}
				}
			}
		})
	}
	wg.Wait()
	next := map[string]int{}
	for _, node := range read(t, dir, Query{}) {
		writer, i, _ := strings.Cut(node, "-")
		equal(t, i, strconv.Itoa(next[writer]))
		next[writer]++
	}
	for w := range writers {
		equal(t, next[strconv.Itoa(w)], each)
	}
}

func TestAFullDiskKeepsWhatFitsAndCountsTheRest(t *testing.T) {
	t.Parallel()
	etcdtest.WithMounts(t, func() {
		dir := t.TempDir()
		etcdtest.Mount(t, dir)
		log := Open(dir)
		log.room = 64 << 10
		write(t, log, "0")
		ballast := filepath.Join(dir, "ballast")
		equal(t, errors.Is(os.WriteFile(ballast, make([]byte, 32<<20), 0o600), syscall.ENOSPC), true)
		const total = 1000
		for i := 1; i < total; i++ {
			if log.Add(record(strconv.Itoa(i))); i%100 == 0 {
				equal(t, errors.Is(log.Flush(), syscall.ENOSPC), true)
			}
		}
		must(t, os.Remove(ballast))
		must(t, log.Flush())
		write(t, log, "after")

		got := read(t, dir, Query{})
		kept := slices.Index(got, "")
		for i, node := range got[:kept] {
			equal(t, node, strconv.Itoa(i))
		}
		last, err := Tail(dir, 2)
		must(t, err)
		if last[0].Action != "audit.drop" || !strings.Contains(last[0].Message, fmt.Sprintf(": %d, from", total-kept)) || last[1].Node != "after" {
			t.Errorf("with %d kept, the log ends with %v", kept, last)
		}
	})
}
