package world

import (
	"slices"
	"time"
)

// Observed is everything that the planner may know, the clock included.
type Observed struct {
	At       time.Time `json:"observedAt"`
	StateDir string    `json:"stateDir"`
	// Memory is the newer of the state folder's copy and etcd's.
	Memory Memory `json:"memory"`
	// Control is the latest of all the copies that were seen.
	Control Control `json:"control,omitzero"`
	// Clients and Peers have one entry for each URL that was asked, sorted by URL.
	Clients []ClientAnswer      `json:"clients"`
	Peers   []PeerAnswer        `json:"peers"`
	Hosts   map[DataDirKey]Host `json:"hosts"`
	// Binaries are the etcd programs that the wanted members would be started with.
	Binaries map[DataDirKey]Binary `json:"binaries"`
	Auth     Auth                  `json:"auth,omitzero"`
	// Heard are the members that did not answer Quorate, and that the leader hears from.
	Heard        []MemberID   `json:"heard,omitempty"`
	Certificates Certificates `json:"certificates,omitzero"`
	// EtcdctlVariables are the names of the variables in Quorate's environment that etcdctl would take for flags.
	EtcdctlVariables []string `json:"etcdctlVariables,omitempty"`
	// V2Data describes the v2 store of the serving cluster or, in a recovery, of the freshest data dir.
	V2Data V2Data `json:"v2Data,omitempty"`
	// Capacities is nil unless the observation is a recovery's.
	Capacities map[DataDirKey]Capacity `json:"capacities,omitempty"`
	// Subnets is nil when they are not managed, or when no member served a read.
	Subnets *SubnetStore `json:"subnets,omitempty"`
	// Backups is nil when the snapshots were not looked for.
	Backups *Backups `json:"backups,omitempty"`
	// Machines is nil when the files have no remediation.
	Machines *Machines `json:"machines,omitempty"`
	// Connections is nil when they were not read. ClientFolders has an entry for each declared client.
	Connections   *Connections                  `json:"connections,omitempty"`
	ClientFolders map[ClientDirKey]ClientFolder `json:"clientFolders,omitempty"`
	// Resolved has the nodes' host names, where subnet records need their addresses.
	Resolved map[string]Resolution `json:"resolved,omitempty"`
}

// Member is one entry of the membership.
type Member struct {
	ID       MemberID `json:"id"`
	Name     string   `json:"name,omitempty"`
	PeerURLs []string `json:"peerURLs"`
	// ClientURLs are empty until the member has run and announced itself.
	ClientURLs []string `json:"clientURLs,omitempty"`
	// AdvertisesLocally is true if the member advertises only client URLs that make sense on its own host, such as
	// localhost. ClientURLs then have the address of that host instead.
	AdvertisesLocally bool `json:"advertisesLocally,omitempty"`
	Learner           bool `json:"learner,omitempty"`
	// Version is known only in memory, where it is the last one that the member reported.
	Version string `json:"version,omitempty"`
	// Proven is known only in memory too. It is the start time of the last configuration with which the member has proved to work.
	Proven time.Time `json:"proven,omitzero"`
}

// Started reports whether the member has ever run. It does not say whether the member runs now.
func (m Member) Started() bool { return len(m.ClientURLs) > 0 }

// ClientAnswer is what the etcd behind one client URL said of itself.
type ClientAnswer struct {
	URL string `json:"url"`
	// Silent is why the member did not say who it is. If it is set, only Present and Refusal can be set too.
	Silent string `json:"silent,omitempty"`
	// Present is true if the member is Silent, and yet some program answers at the URL.
	Present bool `json:"present,omitempty"`
	// Refusal is set if a certificate or a login is why the member is silent, or serves no read.
	Refusal *Refusal  `json:"refusal,omitempty"`
	Member  MemberID  `json:"memberID,omitempty"`
	Cluster ClusterID `json:"clusterID,omitempty"`
	Leader  MemberID  `json:"leader,omitempty"`
	Version string    `json:"version,omitempty"`
	Applied uint64    `json:"appliedIndex,omitempty"`
	Alarms  []string  `json:"alarms,omitempty"`
	// ClusterVersion is asked of the leader alone. Storage is the version of the member's data, and Downgrade is the version that the cluster is
	// being taken back to. etcd tells the last two from 3.6 on.
	ClusterVersion string `json:"clusterVersion,omitempty"`
	Storage        string `json:"storageVersion,omitempty"`
	Downgrade      string `json:"downgradeTo,omitempty"`
	// DBSize is the size of the member's database file, in bytes, and DBInUse the part that a defragmentation keeps. Quota is 0 before etcd 3.6.
	DBSize  int64 `json:"dbSize,omitempty"`
	DBInUse int64 `json:"dbInUse,omitempty"`
	Quota   int64 `json:"quota,omitempty"`
	// Members is the membership as this member knows it. It is current only if the member serves.
	Members []Member `json:"members,omitempty"`
	// Serving is true after a linearizable read: the one proof that a voter is part of a quorum.
	Serving    bool   `json:"serving"`
	NotServing string `json:"notServing,omitempty"`
	// Revision and Marker come from that read.
	Revision int64     `json:"revision,omitempty"`
	Marker   *Identity `json:"marker,omitempty"`
	// Links is nil if the member's client port gives no metrics, or if those say nothing of its peers.
	Links *Links `json:"links,omitempty"`
	// Write is nil unless a test write was made to the member.
	Write *TestWrite `json:"write,omitempty"`
}

// Links is what a member reports of its connections to its peers.
type Links struct {
	// Unreached are the peers that it has no working connection to, sorted.
	Unreached []MemberID `json:"unreached,omitempty"`
	// Unknown is why the member has not reported its links this time.
	Unknown string `json:"unknown,omitempty"`
}

// TestWrite is the outcome of a write that is as large as any of Quorate's, and changes nothing.
type TestWrite struct {
	// Detail is why it failed, and empty if it worked. Refused is true if trying again would not help.
	Detail  string `json:"detail,omitempty"`
	Refused bool   `json:"refused,omitempty"`
}

// Agrees reports whether two serving members describe the same cluster.
func (a ClientAnswer) Agrees(b ClientAnswer) bool {
	return slices.Equal(IDs(a.Members), IDs(b.Members)) && (a.Marker == nil) == (b.Marker == nil) &&
		(a.Marker == nil || a.Marker.UID == b.Marker.UID)
}

// PeerAnswer is what one peer URL said. A member answers there even when it has never found a quorum.
type PeerAnswer struct {
	URL    string `json:"url"`
	Silent string `json:"silent,omitempty"`
	// Present is true if the port shook hands and then turned Quorate away, as it does if the peers have an authority of their own.
	Present bool `json:"present,omitempty"`
	// Stranger is true if some other HTTP server answers there.
	Stranger bool      `json:"stranger,omitempty"`
	Cluster  ClusterID `json:"clusterID,omitempty"`
	Members  []Member  `json:"members,omitempty"`
}

// NestsTransactions reports whether every member of the cluster can apply a transaction within a transaction, which etcd 3.2 cannot.
// Members differ by one minor version at most, so a member that serves with 3.4 or later vouches for the members that are silent.
func (o *Observed) NestsTransactions(cluster ClusterID) bool {
	serving := o.Serving(cluster)
	return len(serving) > 0 && !slices.ContainsFunc(serving, func(a ClientAnswer) bool { return Minor(a.Version) < 4 })
}

// Serving returns the answers of the cluster's members that served a read, the leader's first.
func (o *Observed) Serving(cluster ClusterID) []ClientAnswer {
	var answers []ClientAnswer
	for i := range o.Clients {
		switch a := &o.Clients[i]; {
		case !a.Serving || a.Cluster != cluster:
		case answers == nil:
			answers = append(make([]ClientAnswer, 0, len(o.Clients)-i), *a)
		case a.Member == a.Leader:
			answers = slices.Insert(answers, 0, *a)
		default:
			answers = append(answers, *a)
		}
	}
	return answers
}

// IDs returns the members' IDs, sorted.
func IDs(members []Member) []MemberID {
	ids := make([]MemberID, len(members))
	for i, m := range members {
		ids[i] = m.ID
	}
	slices.Sort(ids)
	return ids
}

// Quorum is how many of that many voters must agree.
func Quorum(voters int) int { return voters/2 + 1 }

// ServedRevision returns the revision that the cluster served when it was observed, or 0.
func (o *Observed) ServedRevision(id ClusterID) (revision int64) {
	for _, a := range o.Serving(id) {
		revision = max(revision, a.Revision)
	}
	return revision
}
