package world

import (
	"crypto/sha1"
	"encoding/binary"
	"path/filepath"
	"slices"
	"strings"
	"time"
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
	LossUnaccepted     Code = "recovery-loss-unaccepted"
	RecoveryShrinks    Code = "recovery-loses-members"
	DataDirFull        Code = "datadir-full"
	V2NotSaved         Code = "v2-data-not-saved"
)

// Recovering is the operation that lasts from before the first old member is stopped until the new cluster serves.
const Recovering OperationKind = "recover"

// RecoverCommand is the Command of a recovery's locks and of its hold on the watchers.
const RecoverCommand = "recover"

// Recovery is a recovery that has not ended. It outlasts its Operation, until all declared members have joined.
type Recovery struct {
	// From is the cluster that is recovered.
	From ClusterID `json:"from"`
	// Roster is the membership of that cluster, if that was known.
	Roster []Member `json:"roster,omitempty"`
	// Fenced are the nodes whose etcd a person has declared to be down or cut off.
	Fenced []string `json:"fenced,omitempty"`
	// AcceptedLoss has the nodes whose unusable data a person has given up, and LossOfV2 or LossOfBackups if those are given up too.
	AcceptedLoss []string `json:"acceptedLoss,omitempty"`
	// Snapshot is the file that a person has named, if one has.
	Snapshot string `json:"snapshot,omitempty"`
	// Bump is how far the revision is raised.
	Bump int64 `json:"bump"`
	// Bumped is the Bump that the new cluster was prepared with. It is 0 until a cluster has been prepared from Source.
	Bumped int64 `json:"bumped,omitempty"`
	// Seen is the highest revision that From was seen at, and Floor the highest that its clients may have seen.
	Seen  int64 `json:"seen,omitempty"`
	Floor int64 `json:"floor,omitempty"`
	// Source is nil until the data has been taken from it.
	Source *Origin `json:"source,omitempty"`
}

// LossOfV2 is the name by which a person gives up the content of the v2 store.
const LossOfV2 = "v2-data"

// LossOfBackups is the name by which a person gives up the backups that cannot be listed or read.
const LossOfBackups = "backups"

// Remains is what can still be read of a damaged data dir.
type Remains struct {
	// Term and LastIndex are the end of the raft log. Both are 0 if that end cannot be read.
	Term      uint64 `json:"term,omitempty"`
	LastIndex uint64 `json:"lastIndex,omitempty"`
	// LogAfter is the entry after which the log is whole. Only a database that has that entry
	// can be brought to the log's end. With 0 the log has the whole history, and needs no database.
	LogAfter uint64 `json:"logAfter,omitempty"`
	// Applied is the last entry that the member's own database has, or 0 if that is broken or missing.
	Applied uint64 `json:"applied,omitempty"`
}

// Base is another member's data dir, or a snapshot, that can stand in for the database beside a log.
type Base struct {
	// Host is nil for a snapshot.
	Host *HostChange
	Path string
}

// Origin is a data dir or a snapshot that a cluster can be recovered from.
type Origin struct {
	// Node and Member are set only for a data dir.
	Node    string    `json:"node,omitempty"`
	Member  MemberID  `json:"memberID,omitempty"`
	Cluster ClusterID `json:"clusterID,omitempty"`
	Path    string    `json:"path"`
	// Term and Index are where its raft log ends. Each is 0 if it is not known.
	Term  uint64 `json:"term,omitempty"`
	Index uint64 `json:"index,omitempty"`
	// Version is the version of etcd that the data was written for.
	Version string `json:"version,omitempty"`
	// Revision and TakenAt are set only for a snapshot.
	Revision int64     `json:"revision,omitempty"`
	TakenAt  time.Time `json:"takenAt,omitzero"`
}

// IsSnapshot reports whether the origin is a snapshot.
func (o Origin) IsSnapshot() bool { return o.Member == 0 }

// Salvage is what a step of a recovery works on.
type Salvage struct {
	// Host has the data dir that is copied or installed. It is nil while the new member is prepared.
	Host *HostChange
	// Memory is what is remembered after a step that changes only the work folder.
	Memory *Memory
	Work   WorkFolder
	// Snapshot is the file to prepare the member from. If it is empty, the work folder's database is used.
	Snapshot string
	// Name, Token and PeerURLs are what the new cluster's first member is started with.
	Name, Token string
	PeerURLs    []string
	// The new revision is Bump above the source's, or above Floor if that is higher.
	Floor, Bump int64
	// Bases are tried in order, if the log that is salvaged needs a database and its own will not do.
	Bases []Base
	// Least, if it is not 0, is a revision that the log is known to reach. A replay that ends below it has missed keys.
	Least int64
	// Version is that of the etcd that wrote the log or, when the member is prepared, of the one that will run it.
	Version string
	// Quota is the smallest backend quota among the members of the new cluster, or 0 if that is not known.
	Quota int64
	// V2 says what becomes of the v2 store.
	V2 V2Plan
}

// V2Plan is what a recovery does with the v2 store.
type V2Plan struct {
	// MayLose is true if the store is known to be empty, or a person has accepted its loss.
	MayLose bool
	// Refused is true if a member of the new cluster has an etcd that does not start with v2 data.
	Refused bool
}

// WithHeadroom adds to the size of a recovered database what the new cluster's own first writes take.
func WithHeadroom(size int64) int64 { return size + size/100 + 256<<10 }

// WorkFolder is where a recovery keeps its copies, on the management host.
type WorkFolder string

// WorkFolderOf returns the work folder of a state folder.
func WorkFolderOf(stateDir string) WorkFolder { return WorkFolder(filepath.Join(stateDir, "recovery")) }

// Scratch is the folder of unfinished files. Everything else in the work folder is complete, since it is renamed into place.
func (w WorkFolder) Scratch() string { return filepath.Join(string(w), "scratch") }

// Database is the path of the database that was salvaged from a data dir.
func (w WorkFolder) Database() string { return filepath.Join(string(w), "salvaged.db") }

// Suspect is the path of a snapshot of what was salvaged from a member that etcd had found corrupt.
func (w WorkFolder) Suspect(id MemberID) string {
	return filepath.Join(string(w), "suspect-"+id.String())
}

// Plain is the path at which the backup at that location can be read. That is a copy in the work folder, unless the backup is a plain file itself.
func (w WorkFolder) Plain(location string) string {
	if IsPlainSnapshot(location) {
		return location
	}
	sum := sha1.Sum([]byte(location)) //nolint:gosec // It only shortens a name.
	return filepath.Join(string(w), fetchedPrefix+MemberID(binary.BigEndian.Uint64(sum[:])).String())
}

const fetchedPrefix = "fetched-"

// Member is the data dir that was prepared for the first member of that cluster.
func (w WorkFolder) Member(id ClusterID) string {
	return filepath.Join(string(w), "member-"+id.String())
}

// Owns reports whether the entry at that path is among those that a recovery makes.
func (w WorkFolder) Owns(path string) bool {
	var id ClusterID
	_, hex, _ := strings.Cut(filepath.Base(path), "-")
	return path == w.Scratch() || path == w.Database() || strings.HasPrefix(filepath.Base(path), fetchedPrefix) ||
		id.UnmarshalText([]byte(hex)) == nil && (path == w.Member(id) || path == w.Suspect(MemberID(id)))
}

// Succeeds reports whether this marker, found in the cluster with that ID, shows that its cluster has replaced the other cluster. Only Quorate
// writes such a marker: a marker that came with a snapshot has the ID of the cluster that the snapshot was taken from.
func (i *Identity) Succeeds(old *Identity, foundIn ClusterID) bool {
	return i != nil && old != nil && i.ID == foundIn && i.UID == old.UID && i.Name == old.Name &&
		slices.Contains(i.Predecessors, old.ID) && !old.Owns(i.ID)
}
