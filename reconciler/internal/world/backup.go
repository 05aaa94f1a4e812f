package world

import (
	"fmt"
	"path/filepath"
	"time"

	"github.com/quorate/quorate/schema"
)

// The actions of upkeep.
const (
	SnapshotSave Action = "snapshot.save"
	MemberDefrag Action = "member.defrag"
)

// Problems of upkeep.
const (
	SnapshotFailed   Code = "snapshot-failed"
	SnapshotOverdue  Code = "snapshot-overdue"
	SnapshotUnusable Code = "snapshot-unusable"
	SnapshotsUnknown Code = "snapshots-unknown"
	DefragHeld       Code = "defrag-held"
	DataDiverged     Code = "data-diverged"
	DataNotCompared  Code = "data-not-compared"
)

// BackupDir is the folder of the cluster's snapshots.
func BackupDir(cfg *schema.Config, stateDir string) string {
	if cfg.Backup.Dir != "" {
		return cfg.Backup.Dir
	}
	return filepath.Join(stateDir, "snapshots")
}

// Backups is the folder of snapshots, and the record of other upkeep.
type Backups struct {
	Dir string `json:"dir"`
	// Unknown is why it could not be listed.
	Unknown string `json:"unknown,omitempty"`
	// Snapshots are sorted, the newest first. They are all that were taken under the cluster's name, which another cluster may have had too.
	Snapshots []Snapshot `json:"snapshots,omitempty"`
	// Unusable says what is wrong with each file that is left out.
	Unusable []string `json:"unusable,omitempty"`
	// Writing is true while a snapshot is being taken.
	Writing bool `json:"writing,omitempty"`
	// Defrags has each member's last defragmentation from this state folder. DefragsUnknown is why they could not be read.
	Defrags        map[MemberID]Defrag `json:"defrags,omitempty"`
	DefragsUnknown string              `json:"defragsUnknown,omitempty"`
}

// Snapshot is one file, as it was described when it was taken.
type Snapshot struct {
	Path    string    `json:"path"`
	TakenAt time.Time `json:"takenAt"`
	// Cluster and UID are of the cluster that it was taken from, and Version is its member's.
	Cluster  ClusterID `json:"clusterID"`
	UID      string    `json:"uid,omitempty"`
	Version  string    `json:"version,omitempty"`
	Revision int64     `json:"revision"`
	Size     int64     `json:"size"`
}

// Defrag is one defragmentation. It is recorded before it is asked for.
type Defrag struct {
	Began time.Time `json:"began"`
	// Ended is zero unless its end was seen.
	Ended time.Time `json:"ended,omitzero"`
	// Left is the bytes that were still not in use right after it.
	Left int64 `json:"left,omitempty"`
}

// DefragLimit is how long a defragmentation is awaited.
const DefragLimit = 15 * time.Minute

// Upkeep is what a snapshot or a defragmentation works on.
type Upkeep struct {
	// Dir is the folder of the snapshots, or for a defragmentation the state folder.
	Dir string
	// Name is the cluster's.
	Name string
	// Keep is how many of its snapshots are left afterwards. With 0, none is deleted.
	Keep int
	// Members are those to take a snapshot from, the best first, or the one to defragment.
	Members []Witness
}

// Bytes is a size in words, such as "1.5 GiB".
func Bytes(n int64) string {
	size, unit := float64(n), "B"
	for _, next := range []string{"KiB", "MiB", "GiB", "TiB"} {
		if size < 1024 {
			break
		}
		size, unit = size/1024, next
	}
	if unit == "B" || size >= 100 {
		return fmt.Sprintf("%.0f %s", size, unit)
	}
	return fmt.Sprintf("%.1f %s", size, unit)
}
