package host_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/quorate/quorate/reconciler/internal/etcdtest"
	"github.com/quorate/quorate/reconciler/internal/host"
	"github.com/quorate/quorate/reconciler/internal/world"
)

var must = etcdtest.Must

func newFolder(t *testing.T) (host.Folder, *host.Lock) {
	t.Helper()
	folder := host.FolderOf(filepath.Join(t.TempDir(), "new", "data") + "/")
	lock, err := folder.Lock(t.Context())
	must(t, err)
	t.Cleanup(func() { must(t, lock.Release()) })
	return folder, lock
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
	folder, lock := newFolder(t)
	if filepath.Base(string(folder)) != "data.quorate" {
		t.Errorf("the folder is %s", folder)
	}
	want := host.Records{
		Fence:  7,
		Marker: &world.HostMarker{Name: "prod", UID: "u1", Cluster: 0xc1},
		Config: &world.MemberConfig{
			Member: 0xa1, Cluster: 0xc1, Binary: "builtin", Name: "cp1", PeerURLs: []string{"p"}, ClientURLs: []string{"c"},
			ListenPeerURLs: []string{"lp"}, ListenClientURLs: []string{"lc"}, MetricsURL: "m", Settings: map[string]string{"k": "v"},
		},
	}
	must(t, errors.Join(lock.SetFence(want.Fence), lock.SetMarker(want.Marker), lock.SetConfig(want.Config)))
	for name, text := range version1 {
		written, err := os.ReadFile(filepath.Join(string(folder), name))
		must(t, err)
		if got := strings.Join(strings.Fields(string(written)), ""); got != text {
			t.Errorf("%s is\n%s, want\n%s", name, got, text)
		}
	}
	got, err := folder.Read()
	must(t, err)
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("records (-want +got):\n%s", diff)
	}

	must(t, errors.Join(lock.SetMarker(nil), lock.SetConfig(nil), lock.SetConfig(nil)))
	if got, err := folder.Read(); err != nil || got != (host.Records{Fence: 7}) {
		t.Errorf("after removals the records are %+v, %v", got, err)
	}
}

func TestARecordThatIsNotUnderstoodIsNeverTakenAsAbsent(t *testing.T) {
	t.Parallel()
	for name := range version1 {
		folder, _ := newFolder(t)
		path := filepath.Join(string(folder), name)
		for text, want := range map[string]string{
			`{"formatVersion":2,"shape":[]}`: "has format version 2, and this Quorate knows only 1; use the newer Quorate",
			``:                               "is damaged",
			`{}`:                             "is damaged: it has no valid formatVersion",
			`{"formatVersion":1}`:            "is damaged: it has no",
			`{"formatVersion":1,"fence":"x","marker":1,"config":1}`: "is damaged",
		} {
			must(t, os.WriteFile(path, []byte(text), 0o600))
			if _, err := folder.Read(); err == nil || !strings.Contains(err.Error(), path+" "+want) {
				t.Errorf("reading %s as %s gives %v, want %q", text, name, err, want)
			}
		}
	}
}

func TestLockHasOneHolder(t *testing.T) {
	t.Parallel()
	folder, first := newFolder(t)
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if _, err := folder.Lock(ctx); !errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("a second lock gives %v", err)
	}
	must(t, first.Release())
	second, err := folder.Lock(t.Context())
	must(t, err)
	if first.Held() || !second.Held() {
		t.Errorf("the first is held: %t; the second: %t", first.Held(), second.Held())
	}
	must(t, second.Release())
}
