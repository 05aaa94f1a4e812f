package world

import (
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// The actions of a recovery.
const (
	ClusterRecover  Action = "cluster.recover"
	SnapshotVerify  Action = "snapshot.verify"
	RecoverySalvage Action = "recovery.salvage"
	RecoveryPrepare Action = "recovery.prepare"
	DataDirInstall  Action = "datadir.install"
)

// Problems of a recovery.
const (
	RecoveryUnfinished Code = "recovery-unfinished"
	RecoveryUnneeded   Code = "recovery-unneeded"
	QuorumAlive        Code = "quorum-alive"
	FenceNeeded        Code = "fence-needed"
	FenceBroken        Code = "fence-broken"
	NothingToRecover   Code = "nothing-to-recover"
	RecoveryUnusable   Code = "recovery-source-unusable"
	FounderMissing     Code = "founder-missing"
	WorkFolderFull     Code = "work-folder-full"
	RevisionUnknown    Code = "revision-unknown"
	PredecessorRunning Code = "predecessor-running"
	DataOnlyInMemory   Code = "data-only-in-memory"
	SourceOutdone      Code = "recovery-source-outdone"
)

// Recovering is in flight from before the first old member is stopped until the new cluster serves.
const Recovering OperationKind = "recover"

// RecoverCommand is the Command of a recovery's locks and of its hold on the watchers.
const RecoverCommand = "recover"

// Recovery is a recovery that has not ended. It outlasts its Operation, until the members have regrown.
type Recovery struct {
	// From is the cluster that is recovered.
	From ClusterID `json:"from"`
	// Roster is its membership, if that was known.
	Roster []Member `json:"roster,omitempty"`
	// Fenced are the nodes that a person has vouched for.
	Fenced []string `json:"fenced,omitempty"`
	// Snapshot is the file that a person has named, if one has.
	Snapshot string `json:"snapshot,omitempty"`
	Bump     int64  `json:"bump"`
	// Bumped is the Bump that the new cluster was prepared with, or 0.
	Bumped int64 `json:"bumped,omitempty"`
	// Seen is the highest revision that From was seen at, and Floor the highest that its clients may have seen.
	Seen  int64 `json:"seen,omitempty"`
	Floor int64 `json:"floor,omitempty"`
	// Source is nil until the data has been taken from it.
	Source *Origin `json:"source,omitempty"`
}

// Origin is a data dir or a snapshot that a cluster can be recovered from.
type Origin struct {
	// Node and Member are a data dir's.
	Node    string    `json:"node,omitempty"`
	Member  MemberID  `json:"memberID,omitempty"`
	Cluster ClusterID `json:"clusterID,omitempty"`
	Path    string    `json:"path"`
	// Term and Index are where its raft log ends. Each is 0 if it is not known.
	Term  uint64 `json:"term,omitempty"`
	Index uint64 `json:"index,omitempty"`
	// Version is that of the etcd that its data is for.
	Version string `json:"version,omitempty"`
	// Revision and TakenAt are a snapshot's.
	Revision int64     `json:"revision,omitempty"`
	TakenAt  time.Time `json:"takenAt,omitzero"`
}

// IsSnapshot reports whether it is one.
func (o Origin) IsSnapshot() bool { return o.Member == 0 }

// Salvage is what a step of a recovery works on.
type Salvage struct {
	Work WorkFolder
	// Snapshot is the file to prepare the member from. Without one, that is the work folder's database.
	Snapshot string
	// Name and Token found the new cluster, with the step's PeerURLs.
	Name, Token string
	// The new revision is Bump above the source's, or above Floor if that is higher.
	Floor, Bump int64
}

// WorkFolder is where a recovery keeps its copies, on the management host.
type WorkFolder string

// WorkFolderOf returns that of a state folder.
func WorkFolderOf(stateDir string) WorkFolder { return WorkFolder(filepath.Join(stateDir, "recovery")) }

// Scratch holds what is unfinished. All else in the folder is whole, since it is renamed into place.
func (w WorkFolder) Scratch() string { return filepath.Join(string(w), "scratch") }

// Database is what was salvaged from a data dir.
func (w WorkFolder) Database() string { return filepath.Join(string(w), "salvaged.db") }

// Suspect is a snapshot of what was salvaged from a member that etcd had found corrupt.
func (w WorkFolder) Suspect(id MemberID) string {
	return filepath.Join(string(w), "suspect-"+id.String())
}

// Member is the data dir that was prepared for the first member of that cluster.
func (w WorkFolder) Member(id ClusterID) string {
	return filepath.Join(string(w), "member-"+id.String())
}

// Owns reports whether the entry at that path is one of those.
func (w WorkFolder) Owns(path string) bool {
	var id ClusterID
	_, hex, _ := strings.Cut(filepath.Base(path), "-")
	return path == w.Scratch() || path == w.Database() || id.UnmarshalText([]byte(hex)) == nil && (path == w.Member(id) || path == w.Suspect(MemberID(id)))
}

// Succeeds reports whether this marker, found in the cluster with that ID, is of one that has taken the other's place.
// Only Quorate writes such a marker: a copy that came with a snapshot has the ID of the cluster that it was taken from.
func (i *Identity) Succeeds(old *Identity, foundIn ClusterID) bool {
	return i != nil && old != nil && i.ID == foundIn && i.UID == old.UID && i.Name == old.Name &&
		slices.Contains(i.Predecessors, old.ID) && !old.Owns(i.ID)
}
