package world

import "github.com/quorate/quorate/schema"

// Site is where one member lives: a data dir on a host.
type Site struct {
	Access  schema.Access `json:"access"`
	Runner  schema.Runner `json:"runner"`
	DataDir string        `json:"dataDir"`
	// WALDir is empty when the log is kept in DataDir.
	WALDir string `json:"walDir,omitempty"`
}

// SiteKey identifies a site. Node names change and move; the place on disk does not.
type SiteKey string

// Key returns the site's identity.
func (s Site) Key() SiteKey { return SiteKey(string(s.Access) + ":" + s.DataDir) }

// Host is what inspecting one site found.
type Host struct {
	// Unreachable is why the site could not be inspected. If it is set, nothing else is.
	Unreachable string `json:"unreachable,omitempty"`
	// Fence counts the changes made to the site. A writer that saw an older count is refused.
	Fence uint64 `json:"fence,omitempty"`
	// Marker is nil when no cluster has claimed the site.
	Marker  *HostMarker `json:"marker,omitempty"`
	Disk    Disk        `json:"disk"`
	Process Process     `json:"process"`
	// Config is what Quorate last started etcd with, and nil when it has not or has cleared that.
	Config *MemberConfig `json:"config,omitempty"`
	// Quarantined lists the absolute paths of the data that was set aside here, sorted.
	Quarantined []string `json:"quarantined,omitempty"`
}

// HostMarker is kept outside the data dir, so that a wiped host still says whose it was.
type HostMarker struct {
	Name    string    `json:"name"`
	UID     string    `json:"uid"`
	Cluster ClusterID `json:"clusterID"`
}

// Disk is what a data dir holds, judged without knowing the cluster.
type Disk struct {
	State DiskState `json:"state"`
	// Detail says what is wrong, and with which file, for the states that are a fault.
	Detail string `json:"detail,omitempty"`
	// Member and Cluster are known for DiskIntact and DiskDamaged.
	Member  MemberID  `json:"memberID,omitempty"`
	Cluster ClusterID `json:"clusterID,omitempty"`
	// Term and LastIndex are the end of the raft log, for DiskIntact. LastIndex is 0 for a log with no entries.
	Term      uint64 `json:"term,omitempty"`
	LastIndex uint64 `json:"lastIndex,omitempty"`
	// Mount is the mount point of the data dir or, if that does not exist, of its nearest
	// parent. WALMount is the same for a separate WAL folder. Empty means unknown.
	Mount    string `json:"mount,omitempty"`
	WALMount string `json:"walMount,omitempty"`
}

// DiskState is the kind of thing in a data dir.
type DiskState string

// The states of a data dir.
const (
	// DiskEmpty has nothing of etcd's, though it may have quarantined data.
	DiskEmpty DiskState = "empty"
	// DiskPartial has what a failed first start leaves: no log, and no keys.
	DiskPartial DiskState = "half-initialised"
	// DiskIntact has a log that etcd can start from.
	DiskIntact DiskState = "intact"
	// DiskDamaged says whose it is, but etcd cannot start from it.
	DiskDamaged DiskState = "damaged"
	// DiskCorrupt has data that does not say whose it is.
	DiskCorrupt DiskState = "corrupt"
	// DiskUnreadable could not be looked at.
	DiskUnreadable DiskState = "unreadable"
	// DiskNotMounted is a link to a place that is not there.
	DiskNotMounted DiskState = "not-mounted"
)

// Process is the etcd that uses a site, whoever started it.
type Process struct {
	// Unknown is why it could not be told whether one runs. If it is set, nothing else is.
	Unknown string `json:"unknown,omitempty"`
	Running bool   `json:"running"`
	// PID is 0 when the process could not be identified.
	PID int `json:"pid,omitempty"`
	// Managed is true when Quorate started it.
	Managed bool `json:"managed,omitempty"`
	// Frozen is true when it is suspended by a signal.
	Frozen bool `json:"frozen,omitempty"`
	// Log is the path of the log of an etcd that Quorate started.
	Log string `json:"log,omitempty"`
	// LastWords are the telling lines of that log, if etcd is no longer running and reported a fault.
	LastWords string `json:"lastWords,omitempty"`
}

// MemberConfig is what a host keeps about how its member runs. It never says "new cluster".
type MemberConfig struct {
	Member           MemberID          `json:"memberID"`
	Cluster          ClusterID         `json:"clusterID"`
	Binary           string            `json:"binary"`
	Name             string            `json:"name"`
	PeerURLs         []string          `json:"peerURLs"`
	ClientURLs       []string          `json:"clientURLs"`
	ListenPeerURLs   []string          `json:"listenPeerURLs"`
	ListenClientURLs []string          `json:"listenClientURLs"`
	MetricsURL       string            `json:"metricsURL,omitempty"`
	Settings         map[string]string `json:"settings,omitempty"`
}

// Launch is one start of etcd. Only Config outlasts it.
type Launch struct {
	Config MemberConfig
	// Peers is the whole membership, this member included, for a first start on an empty
	// data dir. Without it, etcd is started so that it exits if its data is gone.
	Peers []Peer
	// Token is set when the member founds a new cluster rather than joins one.
	Token string
}

// Peer is one entry of etcd's initial cluster.
type Peer struct {
	Name string
	URLs []string
}

// Binary is what asking an etcd program for its version gave.
type Binary struct {
	// Unusable is why it cannot be run. If it is set, nothing else is.
	Unusable string `json:"unusable,omitempty"`
	// Version is such as "3.6.17".
	Version string `json:"version,omitempty"`
}
