package world

import "time"

// Backups is the folder of snapshots.
type Backups struct {
	Dir string `json:"dir"`
	// Unknown is why it could not be listed.
	Unknown string `json:"unknown,omitempty"`
	// Snapshots are sorted, the newest first.
	Snapshots []Snapshot `json:"snapshots,omitempty"`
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

// Upkeep is what a snapshot or a defragmentation works on.
type Upkeep struct{}
