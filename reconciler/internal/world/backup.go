package world

import (
	"fmt"
	"path/filepath"
	"time"

	"github.com/quorate/quorate/schema"
)

// Problems of upkeep.
const (
	SnapshotFailed   Code = "snapshot-failed"
	SnapshotOverdue  Code = "snapshot-overdue"
	SnapshotUnusable Code = "snapshot-unusable"
	SnapshotInDoubt  Code = "snapshot-suspect"
	SnapshotsUnknown Code = "snapshots-unknown"
	DefragHeld       Code = "defrag-held"
	DataDiverged     Code = "data-diverged"
	DataNotCompared  Code = "data-not-compared"
	BackupsExist     Code = "backups-exist"
	SuccessorUnknown Code = "successor-unknown"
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
	// Unknown is why the folder could not be listed.
	Unknown string `json:"unknown,omitempty"`
	// Bucket is set only if the bucket was looked at too, which is where no cluster serves or the cluster is to end. BucketUnknown is why that failed.
	Bucket        string `json:"bucket,omitempty"`
	BucketUnknown string `json:"bucketUnknown,omitempty"`
	// Snapshots are sorted, the newest first. They are all the snapshots under the cluster's name, which another cluster may have had too.
	Snapshots []Snapshot `json:"snapshots,omitempty"`
	// Unusable says what is wrong with each file that is left out.
	Unusable []string `json:"unusable,omitempty"`
	// Standing are the paths of the snapshots, usable or not, whose cluster has not been ended with `quorate destroy`.
	Standing []string `json:"standing,omitempty"`
	// Writing is true while a snapshot is being taken.
	Writing bool `json:"writing,omitempty"`
	// Defrags has each member's last defragmentation from this state folder. DefragsUnknown is why they could not be read.
	Defrags        map[MemberID]Defrag `json:"defrags,omitempty"`
	DefragsUnknown string              `json:"defragsUnknown,omitempty"`
}

// Unlisted returns a store that could not be listed, and the cause. Both are empty if every store was listed.
func (b *Backups) Unlisted() (location, cause string) {
	switch {
	case b == nil || b.Unknown+b.BucketUnknown == "":
		return "", ""
	case b.Unknown != "":
		return b.Dir, b.Unknown
	}
	return b.Bucket, b.BucketUnknown
}

// StoresOf names the stores that the snapshots at those locations are in.
func (b *Backups) StoresOf(locations []string) string {
	switch remote := len(Filter(locations, InBucket)); remote {
	case 0:
		return b.Dir
	case len(locations):
		return b.Bucket
	}
	return b.Dir + " with " + b.Bucket
}

// Places names the folder, and the bucket if that was looked at too.
func (b *Backups) Places() string {
	if b.Bucket == "" {
		return b.Dir
	}
	return b.Dir + " and " + b.Bucket
}

// Snapshot is one file, as it was described when it was taken. In a recovery it may also be a moment in a change log.
type Snapshot struct {
	Path    string    `json:"path"`
	TakenAt time.Time `json:"takenAt"`
	// Cluster and UID identify the cluster that the snapshot was taken from, and Version is the etcd version of the member that sent it.
	Cluster  ClusterID `json:"clusterID"`
	UID      string    `json:"uid,omitempty"`
	Version  string    `json:"version,omitempty"`
	Revision int64     `json:"revision"`
	Size     int64     `json:"size"`
	// Index is the last raft entry, which is known without reading the data only for the end of a change log.
	Index uint64 `json:"index,omitempty"`
	// AuthRevision rises with each change to etcd's users and roles.
	AuthRevision uint64 `json:"authRevision,omitempty"`
	// Verdict is the result of comparing the snapshot's keys with the voters' keys, and Finding says why if that is not SnapshotAgreed.
	Verdict Verdict `json:"verdict,omitempty"`
	Finding string  `json:"finding,omitempty"`
	// Agreed are the voters that had the majority's hash, and Diverged those that had another.
	Agreed   []MemberID `json:"agreed,omitempty"`
	Diverged []MemberID `json:"diverged,omitempty"`
	// AutoCompaction is that of the Identity inside the snapshot.
	AutoCompaction string `json:"autoCompaction,omitempty"`
	// V2Data is what was known of the cluster's v2 store, which the snapshot does not hold.
	V2Data V2Data `json:"v2Data,omitempty"`
	// BeforeChange is true if it was taken ahead of a removal or an upgrade, and false if it was scheduled or requested.
	BeforeChange bool `json:"beforeChange,omitempty"`
}

// Verdict says how a snapshot's keys compare with those of the cluster's voters. Its values are stored.
// It is empty for a snapshot that has no description, or whose description has no verdict.
type Verdict string

// The verdicts.
const (
	// SnapshotAgreed has the same hash as a majority of the voters.
	SnapshotAgreed Verdict = "agreed"
	// SnapshotNotCompared was given too few hashes to compare with, and nothing speaks against it.
	SnapshotNotCompared Verdict = "not-compared"
	// SnapshotSuspect has no majority on its side, and another voter's hash or a CORRUPT alarm speaks against it.
	SnapshotSuspect Verdict = "suspect"
)

// Trust is higher for a better verdict. A snapshot without a verdict ranks as one that was not compared.
func (v Verdict) Trust() int {
	return map[Verdict]int{SnapshotAgreed: 1, SnapshotSuspect: -1}[v]
}

// Replaces reports whether this snapshot counts against backup.keep for an older snapshot. A snapshot never pushes out a more trustworthy
// snapshot. If it was taken before a change, it pushes out only others that were.
func (s Snapshot) Replaces(older Snapshot) bool {
	return s.Verdict.Trust() >= older.Verdict.Trust() && (!s.BeforeChange || older.BeforeChange)
}

// Defrag is one defragmentation. It is recorded before it is asked for.
type Defrag struct {
	Began time.Time `json:"began"`
	// Ended is zero unless Quorate saw the defragmentation end.
	Ended time.Time `json:"ended,omitzero"`
	// Left is the bytes that were still not in use right after the defragmentation.
	Left int64 `json:"left,omitempty"`
}

// DefragLimit is how long a defragmentation is awaited.
const DefragLimit = 15 * time.Minute

// SnapshotRequest is what a snapshot is taken from, and where it goes.
type SnapshotRequest struct {
	// Keep is how many newer snapshots must replace an older one before that is deleted. With 0, none is deleted.
	Keep int
	// BeforeChange and V2Data are as in Snapshot.
	BeforeChange bool
	V2Data       V2Data
	// Poll has the members to take the snapshot from, the best first. The comparison of their hashes overrules that order.
	Poll Poll
}

// Dismissal names the snapshots of a destroyed cluster.
type Dismissal struct {
	Paths []string
}

// Defragmentation names the member to defragment.
type Defragmentation struct {
	Member Witness
	// StateDir is where the defragmentation is recorded.
	StateDir string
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
