package consent

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/quorate/quorate/reconciler/internal/state/versioned"
	"github.com/quorate/quorate/reconciler/internal/testing/etcdtest"
	"github.com/quorate/quorate/schema"
)

// released has every field of format 1, and is never edited.
const released = "../../../../testdata/formats/1"

var must = etcdtest.Must

func fails(t *testing.T, err error, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Fatalf("want an error with %q, got: %v", want, err)
		}
	}
}

func releasedPlan(t *testing.T) *Plan {
	t.Helper()
	p, err := Load(released + "/plan.json")
	must(t, err)
	return p
}

func TestTheReleasedFilesOpenWhole(t *testing.T) {
	p, again := releasedPlan(t), filepath.Join(t.TempDir(), "again.json")
	must(t, p.Save(again))
	etcdtest.SameJSON(t, released+"/plan.json", etcdtest.ReadFile(t, released+"/plan.json"), etcdtest.ReadFile(t, again))

	j, err := openJournal(released, p.ID)
	must(t, err)
	path := j.path
	j.path = again
	must(t, j.save())
	etcdtest.SameJSON(t, path, etcdtest.ReadFile(t, path), etcdtest.ReadFile(t, again))
}

func TestNewerFilesAreNeitherReadNorOverwritten(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "plans", "a.json")
	must(t, os.Mkdir(filepath.Dir(path), 0o700))
	must(t, os.WriteFile(path, []byte(`{"formatVersion": 2, "steps": "of another type"}`), 0o600))
	_, loadErr := Load(path)
	_, journalErr := openJournal(dir, "a")
	if !errors.Is(loadErr, versioned.ErrNewer) || !errors.Is(journalErr, versioned.ErrNewer) {
		t.Errorf("got %v and %v", loadErr, journalErr)
	}
	fails(t, releasedPlan(t).Save(path), "not a saved plan that this Quorate can read")
}

func TestAnIDCannotNameAnotherFile(t *testing.T) {
	p, path := releasedPlan(t), filepath.Join(t.TempDir(), "plan.json")
	p.ID = "../memory"
	must(t, p.Save(path))
	_, err := Load(path)
	fails(t, err, "its id")
}

func TestOtherFilesAreNamed(t *testing.T) {
	config := func(dir string, content map[string][]byte) *schema.Config {
		return &schema.Config{Files: schema.Files{Dir: dir, Content: content}}
	}
	was := map[string][]byte{"a.cue": []byte("a"), "b.cue": []byte("b"), "c.cue": nil}
	p := &Plan{Files: digests(config("/ci", was).Files)}
	must(t, p.CheckFiles(config("/srv", was)))
	err := p.CheckFiles(config("/srv", map[string][]byte{"a.cue": []byte("a"), "b.cue": []byte("B"), "d.cue": nil}))
	fails(t, err, `/srv: "b.cue" has changed, "c.cue" is gone, "d.cue" is new`)
}
