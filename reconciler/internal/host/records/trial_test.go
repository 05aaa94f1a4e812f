package records

import (
	"bytes"
	"encoding/json"
	"errors"
	"os"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/quorate/quorate/reconciler/internal/world"
)

func releasedConfig(t *testing.T, folder Folder) *world.MemberConfig {
	t.Helper()
	r, err := folder.Read(os.ReadFile)
	if err != nil {
		t.Fatal(err)
	}
	again := folder.ConfigFile(r.Config)
	stored, err := os.ReadFile(again.Path)
	var want, got any
	if err := errors.Join(err, json.Unmarshal(stored, &want), json.Unmarshal(again.Content, &got)); err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-released +now):\n%s", again.Path, diff)
	}
	return r.Config
}

func TestTheRecordsOfARollOpenWhole(t *testing.T) {
	tried, setBack := releasedConfig(t, "../../../../testdata/formats/1/trial"), releasedConfig(t, "../../../../testdata/formats/1/setback")
	if digest := tried.Digest(); digest != setBack.Rollback.From {
		t.Errorf("the configuration that failed as %s is now %s, so the roll would not stay stopped", setBack.Rollback.From, digest)
	}
	if repeated := releasedConfig(t, "../../../../testdata/formats/1/repeated"); repeated.Pending.Repeats != 1 {
		t.Errorf("the start was repeated %d times", repeated.Pending.Repeats)
	}
	seen := world.Host{}.WithConfig(tried)
	if observation, err := json.Marshal(seen); err != nil || bytes.Contains(observation, []byte("not a real one")) {
		t.Errorf("an observation has the former secret (%v): %s", err, observation)
	}
	if got := seen.Former().Settings["vendor-password"]; got != "not a real one" {
		t.Errorf("the member would be set back to %q", got)
	}
}
