package world

// Host is what inspecting one site found.
type Host struct {
	// Unreachable is why the site could not be inspected. If it is set, nothing else is but Remedy.
	Unreachable string `json:"unreachable,omitempty"`
	// Remedy, if set, is a sentence that says what ends Unreachable or Process.Unknown.
	Remedy string `json:"remedy,omitempty"`
	// Machine is equal for two sites that are inspected at one time exactly if they are on one
	// machine, by whatever names it was reached. It is empty when that is not known.
	Machine string `json:"machine,omitempty"`
	// Fence counts the changes made to the site. A writer that saw an older count is refused.
	Fence uint64 `json:"fence,omitempty"`
	// Marker is nil when no cluster has claimed the site.
	Marker *HostMarker `json:"marker,omitempty"`
	// Control is nil unless a pause or a stop has been recorded here.
	Control *Control `json:"control,omitempty"`
	Disk    Disk     `json:"disk"`
	Process Process  `json:"process"`
	// Config is what Quorate last started etcd with, and nil when it has not or has cleared that.
	Config *MemberConfig `json:"config,omitempty"`
	// FormerSecrets are the values that are hidden in the settings of Config's Trial.
	FormerSecrets map[string]string `json:"-"`
	// Quarantined lists the absolute paths of the data that was set aside here, sorted.
	Quarantined []string `json:"quarantined,omitempty"`
	// Setup is how the site's etcd runs, or would if its unit or manifest were
	// started, whoever wrote that. It is nil when there is none, or it cannot be told.
	Setup *Setup `json:"setup,omitempty"`
	// Edited names the flags that the unit or manifest would start etcd with otherwise than it runs now, sorted.
	Edited []string `json:"edited,omitempty"`
	// Armed is true when the site's own unit or manifest has etcd settings that Session.Clear would put out of use.
	Armed bool `json:"armed,omitempty"`
	// TLSFiles has an entry for each path in the site's TLS.
	TLSFiles map[string]TLSFile `json:"tlsFiles,omitempty"`
}

// Setup is an etcd's configuration, merged from its flags, its ETCD_ variables and its configuration file as etcd would.
type Setup struct {
	// Binary is the program's path on the host, and Image is a pod's.
	Binary string `json:"binary,omitempty"`
	Image  string `json:"image,omitempty"`
	// Flags maps the name of each flag that is set, without dashes, to its value. Paths are the host's, not a container's.
	Flags map[string]string `json:"flags,omitempty"`
	// Probe is a pod's liveness probe, if it has one.
	Probe *FoundProbe `json:"probe,omitempty"`
}

// Probe is schema.Probe as it is stored.
type Probe struct {
	TimeoutSeconds   int `json:"timeoutSeconds"`
	FailureThreshold int `json:"failureThreshold"`
}

// FoundProbe is a liveness probe in a manifest.
type FoundProbe struct {
	Probe
	// MemberOnly is true if it passes while the member lives, whatever its peers do.
	MemberOnly bool `json:"memberOnly"`
	// Asks says what it requests or runs, such as "GET /health on port 2381".
	Asks string `json:"asks"`
}

// TLSFile is a file of certificates, or a key, of which only the presence is known.
type TLSFile struct {
	// Missing is true if there is no such file, and Unreadable is any other reason why it could not be read.
	Missing    bool   `json:"missing,omitempty"`
	Unreadable string `json:"unreadable,omitempty"`
	// PEM has the file's CERTIFICATE blocks and nothing else. No key ever leaves its host.
	PEM []byte `json:"-"`
}

// File is one to put on a host.
type File struct {
	Path    string
	Content []byte
	// Secret files can be read only by the user that etcd runs as.
	Secret bool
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
	// Version is the cluster's, such as "3.4.0", if a stopped member's database was read and has one.
	Version string `json:"version,omitempty"`
	// Unscanned is true if the log of a stopped member was not read to its end, so that those two are not known.
	Unscanned bool `json:"unscanned,omitempty"`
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
	// Running is also true while systemd or the kubelet has yet to act on an order to start it.
	Running bool `json:"running"`
	// Returning is true if none runs now, and systemd or the kubelet would start one by itself.
	Returning bool `json:"returning,omitempty"`
	// PID is 0 when the process could not be identified.
	PID int `json:"pid,omitempty"`
	// Unit is the systemd unit in which an external etcd runs, if it does in one.
	Unit string `json:"unit,omitempty"`
	// Managed is true when Quorate started it.
	Managed bool `json:"managed,omitempty"`
	// Frozen is true when it is suspended by a signal.
	Frozen bool `json:"frozen,omitempty"`
	// Log is the path of etcd's log on its host, or a command there that prints it.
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
	TLS              TLS               `json:"tls,omitzero"`
	Image            string            `json:"image,omitempty"`
	Probe            *Probe            `json:"probe,omitempty"`
	// FirstStart is true while a manifest has what only a first start may have. A pod
	// cannot be given that apart from its configuration, so it takes a restart to be rid of it.
	FirstStart bool `json:"firstStart,omitempty"`
	// Version is what the program said of itself, and Authorities a digest of the CA files, at the start. Either may be unknown.
	Version     string `json:"version,omitempty"`
	Authorities string `json:"authorities,omitempty"`
	// Trial is set if this took the place of a configuration that worked, and Setback if it was put back after one that did not.
	Trial   *Trial   `json:"trial,omitempty"`
	Setback *Setback `json:"setback,omitempty"`
}

// Launch is one start of etcd. Only Config outlasts it.
type Launch struct {
	Config MemberConfig
	// Peers is the whole membership, this member included, for a first start on an empty
	// data dir. Without it, etcd is started so that it exits if its data is gone.
	Peers []Peer
	// Token is set when the member founds a new cluster rather than joins one.
	Token string
	// Version is etcd's, as far as it is known. It decides what a liveness probe can ask.
	Version string
}

// Peer is one entry of etcd's initial cluster.
type Peer struct {
	Name string
	URLs []string
}

// Binary is what asking an etcd program for its version gave.
type Binary struct {
	// Unusable is why it cannot be run. If it is set, nothing else is but Remedy, a sentence that may say what ends that.
	Unusable string `json:"unusable,omitempty"`
	Remedy   string `json:"remedy,omitempty"`
	// Version is such as "3.6.17", and empty for an image whose name does not tell.
	Version string `json:"version,omitempty"`
	// Flags are the names in its help, with spaces between, which keeps an observation short. It is empty if they are not known.
	Flags string `json:"flags,omitempty"`
}
