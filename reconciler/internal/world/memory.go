package world

import (
	"slices"
	"time"
)

// Memory is what observation cannot give back. Its JSON is a stored format.
type Memory struct {
	// Generation rises with each change, so that the newer of two copies can be told.
	Generation uint64 `json:"generation"`
	// Cluster is nil before a bootstrap or an adoption, and after a destroy.
	Cluster *Identity `json:"cluster,omitempty"`
	// Roster is the last membership that a quorum confirmed, sorted by ID.
	Roster    []Member                     `json:"roster,omitempty"`
	DataDirs  map[DataDirKey]DataDirRecord `json:"sites,omitempty"`
	Operation *Operation                   `json:"operation,omitempty"`
	Subnets   SubnetMemory                 `json:"subnets"`
	// Machines has the remediations, by node.
	Machines map[string]Remediation `json:"machines,omitempty"`
	// Maintenance is nil unless `quorate maintain` has run.
	Maintenance *Maintenance `json:"maintenance,omitempty"`
	// Fenced are the members that a recovery could not stop, for as long as they may hold writes that nobody knows of.
	Fenced []FencedMember `json:"fenced,omitempty"`
	// Clients has what decides whether a member may leave while clients are connected to it.
	Clients ClientMemory `json:"clients,omitzero"`
	// Watermarks are not copied to etcd, since each such write would raise the revision again.
	Watermarks Watermarks `json:"marks"`
	// Recovery is not copied to etcd either, since it is of no use without this state folder's work folder.
	Recovery *Recovery `json:"recovery,omitempty"`
}

// Identity says which cluster this is. It is also the marker stored in the cluster.
type Identity struct {
	Name string `json:"name"`
	// UID is random, and survives a restore, which the ID may not.
	UID string    `json:"uid"`
	ID  ClusterID `json:"clusterID"`
	// Predecessors are the IDs that this cluster had before, and the IDs of the clusters that lost to it in a split.
	Predecessors []ClusterID `json:"predecessors,omitempty"`
	// AutoCompaction is the auto-compaction-retention that the members get unless the files say otherwise.
	// It is set only when Quorate founds a cluster, so that no existing one is restarted for it.
	AutoCompaction string `json:"autoCompaction,omitempty"`
}

// Owns reports whether data with that cluster ID is this cluster's to set aside.
func (i *Identity) Owns(id ClusterID) bool {
	return i != nil && id != 0 && (id == i.ID || slices.Contains(i.Predecessors, id))
}

// HostMarker is the marker that this cluster leaves on its hosts.
func (i *Identity) HostMarker() *HostMarker {
	return &HostMarker{Name: i.Name, UID: i.UID, Cluster: i.ID, AutoCompaction: i.AutoCompaction}
}

// Watermarks are the highest values that were seen, and other facts that change in every round. A revision or log position below its watermark
// means that writes were lost.
type Watermarks struct {
	Revision int64               `json:"revision,omitempty"`
	Applied  map[MemberID]uint64 `json:"applied,omitempty"`
	// V2Data is what was last known of the v2 store, for when no member is left to ask.
	V2Data V2Data `json:"v2Data,omitempty"`
	// Pending follows the members whose configuration has changed lately.
	Pending map[MemberID]PendingRecord `json:"trials,omitempty"`
	// Fell is set once the revision was seen below its watermark. Clients' writes soon hide that, so it stays until a person accepts it.
	Fell *Fall `json:"fell,omitempty"`
	// Silent are the machines whose port has accepted no connection from this management host, by node.
	Silent map[string]Silence `json:"silent,omitempty"`
	// Rested are the machines that were meant to be down and have not been healthy since: switched off by someone else, not present in the files,
	// or down with too many others.
	Rested map[string]Rest `json:"rested,omitempty"`
	// NodesUnknownSince is from when the Nodes could not be listed, and zero while they can be.
	// NodesKnownAgain is when they could first be listed again after the last long gap.
	NodesUnknownSince time.Time `json:"blindSince,omitzero"`
	NodesKnownAgain   time.Time `json:"sighted,omitzero"`
}

// Fall is a revision that was below its watermark, and when that was first seen.
type Fall struct {
	To int64     `json:"to"`
	At time.Time `json:"at"`
}

// DataDirRecord remembers a data dir that has or had a member, even after its node has left the files.
type DataDirRecord struct {
	HostSpec HostSpec `json:"site"`
	Node     string   `json:"node"`
	// Default is true when Quorate, not the files, chose the data dir.
	Default bool `json:"default,omitempty"`
	// Member is the member whose data is here, or 0 once the data dir is cleaned. Cleanup is owed while it names a removed member.
	Member MemberID `json:"memberID,omitempty"`
	// Name is the member name that the files gave when they last agreed with the member, or adopted it.
	Name     string   `json:"name,omitempty"`
	PeerURLs []string `json:"peerURLs,omitempty"`
	// ClientURLs are the client URLs that the files gave at that time.
	ClientURLs []string `json:"clientURLs,omitempty"`
	// Rejoin is true from a recovery until the node has a voter again, if its join is "external". See cluster.Spec.JoinsExternally.
	Rejoin bool `json:"rejoin,omitempty"`
	// Mount and WALMount are the mount points on which the data was last seen.
	Mount    string `json:"mount,omitempty"`
	WALMount string `json:"walMount,omitempty"`
}

// Operation is work that takes several steps, recorded first so that another run can finish it.
type Operation struct {
	Kind OperationKind `json:"kind"`
	// Token and Founders are what every founding member must be started with.
	Token    string   `json:"token,omitempty"`
	Founders []Member `json:"founders,omitempty"`
	// PeerURLs identify the learner of a join, which has no ID until it is added.
	PeerURLs []string `json:"peerURLs,omitempty"`
}

// OperationKind names an Operation.
type OperationKind string

// The operations.
const (
	Bootstrapping OperationKind = "bootstrap"
	Joining       OperationKind = "join"
	Destroying    OperationKind = "destroy"
)

// Is reports whether an operation of that kind is under way.
func (o *Operation) Is(kind OperationKind) bool { return o != nil && o.Kind == kind }
