package schema

import (
	"testing"
	"time"
)

var defaultBackup = Backup{Keep: 24, Retain: Retain{Changes: 72 * time.Hour}, VerifyEvery: 24 * time.Hour}

func TestUpkeepAndItsDefaults(t *testing.T) {
	plain := mustLoad(t, oneMember)
	defaults := defaultBackup
	expectEqual(t, plain.Backup, defaults)
	defaults.Dir, defaults.Every, defaults.Keep = "/var/backups/etcd", time.Hour, 3
	expectEqual(t, plain.Defrag, nil)
	expectEqual(t, mustLoad(t, oneMember+"defrag: {}").Defrag, &Defrag{MinWastePercent: 45, MinSize: 100 << 20})
	expectEqual(t, mustLoad(t, oneMember+`backup: {dir: "/var/backups/etcd/", every: "1h", keep: 3}`).Backup, defaults)
	for text, want := range map[string]int64{`"1.5Gi"`: 3 << 29, `"100 MB"`: 1e8, `"2KiB"`: 2048, `"512"`: 512, "100Mi": 100 << 20} {
		expectEqual(t, mustLoad(t, oneMember+"defrag: minSize: "+text).Defrag.MinSize, want)
	}
}

func TestMistakesInUpkeep(t *testing.T) {
	checkVerdicts(t, []verdict{
		{"a flooding schedule", oneMember + `backup: every: "1ms"`, 1, "invalid-value", `at least "1s"`},
		{"days", oneMember + `backup: every: "1d"`, 1, "invalid-value", `"24h" for a day`},
		{"keeping none", oneMember + `backup: keep: 0`, 1, "invalid-value", "from 1 to"},
		{"snapshots in a data dir", oneMember + `etcd: dataDir: "/data/etcd", backup: dir: "/data/etcd/member/s"`, 1, "overlapping-dirs", "outside dataDir"},
		{"a size in millibytes", oneMember + `defrag: minSize: "100m"`, 1, "invalid-value", `"100Mi"`},
		{"a size beyond counting", oneMember + `defrag: minSize: "999999999999999Ti"`, 1, "invalid-value", "not a size"},
		{"a threshold in the wrong place", oneMember + `policy: minSize: "1Gi"`, 1, "unknown-field", "under `defrag`"},
	})
}
