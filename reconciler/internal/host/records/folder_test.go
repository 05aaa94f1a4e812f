package records_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/quorate/quorate/reconciler/internal/host/records"
	"github.com/quorate/quorate/reconciler/internal/testing/etcdtest"
	"github.com/quorate/quorate/reconciler/internal/world"
)

var must = etcdtest.Must

func newFolder(t *testing.T) records.Folder {
	t.Helper()
	folder := records.FolderOf(filepath.Join(t.TempDir(), "new", "data") + "/")
	must(t, os.MkdirAll(string(folder), 0o700))
	return folder
}

// Hosts keep these files across upgrades, so version 1 is spelt out here.
var version1 = map[string]string{
	"fence.json":  `{"formatVersion":1,"fence":7}`,
	"marker.json": `{"formatVersion":1,"marker":{"name":"prod","uid":"u1","clusterID":"c1"}}`,
	"config.json": `{"formatVersion":1,"config":{"memberID":"a1","clusterID":"c1","binary":"builtin","name":"cp1",` +
		`"peerURLs":["p"],"clientURLs":["c"],"listenPeerURLs":["lp"],"listenClientURLs":["lc"],"metricsURL":"m","settings":{"k":"v"}}}`,
}

func TestRecordsKeepTheirFormat(t *testing.T) {
	t.Parallel()
	folder := newFolder(t)
	if filepath.Base(string(folder)) != "data.quorate" {
		t.Errorf("the folder is %s", folder)
	}
	want := records.Records{
		Fence:  7,
		Marker: &world.HostMarker{Name: "prod", UID: "u1", Cluster: 0xc1},
		Config: &world.MemberConfig{
			Member: 0xa1, Cluster: 0xc1, Binary: "builtin", Name: "cp1", PeerURLs: []string{"p"}, ClientURLs: []string{"c"},
			ListenPeerURLs: []string{"lp"}, ListenClientURLs: []string{"lc"}, MetricsURL: "m", Settings: map[string]string{"k": "v"},
		},
	}
	for _, file := range []world.File{folder.FenceFile(want.Fence), folder.MarkerFile(want.Marker), folder.ConfigFile(want.Config)} {
		must(t, os.WriteFile(file.Path, file.Content, 0o600))
	}
	for name, text := range version1 {
		written, err := os.ReadFile(filepath.Join(string(folder), name))
		must(t, err)
		if got := strings.Join(strings.Fields(string(written)), ""); got != text {
			t.Errorf("%s is\n%s, want\n%s", name, got, text)
		}
	}
	got, err := folder.Read(os.ReadFile)
	must(t, err)
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("records (-want +got):\n%s", diff)
	}

	for _, file := range []world.File{folder.MarkerFile(nil), folder.ConfigFile(nil)} {
		if file.Content == nil {
			must(t, os.Remove(file.Path))
		}
	}
	if got, err := folder.Read(os.ReadFile); err != nil || got != (records.Records{Fence: 7}) {
		t.Errorf("after removals the records are %+v, %v", got, err)
	}
}

func TestARecordThatIsNotUnderstoodIsNeverTakenAsAbsent(t *testing.T) {
	t.Parallel()
	for name := range version1 {
		folder := newFolder(t)
		path := filepath.Join(string(folder), name)
		for text, want := range map[string]string{
			`{"formatVersion":2,"shape":[]}`: "has format version 2, and this Quorate reads up to 1: a newer Quorate wrote it; use the newer Quorate",
			``:                               "is damaged",
			`{}`:                             "is damaged: it has no valid formatVersion",
			`{"formatVersion":1}`:            "is damaged: it has no",
			`{"formatVersion":1,"fence":"x","marker":1,"config":1}`: "is damaged",
		} {
			must(t, os.WriteFile(path, []byte(text), 0o600))
			if _, err := folder.Read(os.ReadFile); err == nil || !strings.Contains(err.Error(), path+" "+want) {
				t.Errorf("reading %s as %s gives %v, want %q", text, name, err, want)
			}
		}
	}
}
