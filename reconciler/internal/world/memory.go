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
	Roster    []Member               `json:"roster,omitempty"`
	Sites     map[SiteKey]SiteRecord `json:"sites,omitempty"`
	Operation *Operation             `json:"operation,omitempty"`
	Subnets   SubnetMemory           `json:"subnets"`
	// Machines has the remediations, by node.
	Machines map[string]Remediation `json:"machines,omitempty"`
	// Marks are not mirrored, since writing them to etcd would raise them for ever.
	Marks Marks `json:"marks"`
	// Recovery is not mirrored either: it goes with the work folder.
	Recovery *Recovery `json:"recovery,omitempty"`
}

// Identity says which cluster this is. It is also the marker stored in the cluster.
type Identity struct {
	Name string `json:"name"`
	// UID is random, and survives a restore, which the ID may not.
	UID string    `json:"uid"`
	ID  ClusterID `json:"clusterID"`
	// Predecessors are the IDs that this cluster had before, and those that lost to it in a split.
	Predecessors []ClusterID `json:"predecessors,omitempty"`
}

// Owns reports whether data with that cluster ID is this cluster's to set aside.
func (i *Identity) Owns(id ClusterID) bool {
	return i != nil && id != 0 && (id == i.ID || slices.Contains(i.Predecessors, id))
}

// HostMarker is the marker that this cluster leaves on its hosts.
func (i *Identity) HostMarker() *HostMarker {
	return &HostMarker{Name: i.Name, UID: i.UID, Cluster: i.ID}
}

// Marks are high-water marks. What falls below one has lost writes.
type Marks struct {
	Revision int64               `json:"revision,omitempty"`
	Applied  map[MemberID]uint64 `json:"applied,omitempty"`
	// Fell is set once the revision was seen below its mark. Clients' writes soon hide that, so it stays until a person accepts it.
	Fell *Fall `json:"fell,omitempty"`
	// Silent are the machines whose port this management host has tried in vain, by node. They are here since they move as often.
	Silent map[string]Silence `json:"silent,omitempty"`
	// Rested are the machines that it has seen switched off by someone else, not present, or down with too many others, and not healthy since.
	Rested map[string]Rest `json:"rested,omitempty"`
	// BlindSince is from when the Nodes could not be listed, and zero while they can. Sighted is when the last long such spell ended.
	BlindSince time.Time `json:"blindSince,omitzero"`
	Sighted    time.Time `json:"sighted,omitzero"`
}

// Fall is a revision that was below its mark, and when that was first seen.
type Fall struct {
	To int64     `json:"to"`
	At time.Time `json:"at"`
}

// SiteRecord remembers a site that has or had a member, even after its node has left the files.
type SiteRecord struct {
	Site Site   `json:"site"`
	Node string `json:"node"`
	// Default is true when Quorate, not the files, chose the data dir.
	Default bool `json:"default,omitempty"`
	// Member is whose data is here. Cleanup is owed while that is a removed member; 0 means cleaned.
	Member MemberID `json:"memberID,omitempty"`
	// Name is the member name that the files gave when they last agreed with the member, or adopted it.
	Name     string   `json:"name,omitempty"`
	PeerURLs []string `json:"peerURLs,omitempty"`
	// ClientURLs are the files', as Name is.
	ClientURLs []string `json:"clientURLs,omitempty"`
	// Mount and WALMount are where the data was last seen to be.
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

// Is reports whether an operation of that kind is in flight.
func (o *Operation) Is(kind OperationKind) bool { return o != nil && o.Kind == kind }
