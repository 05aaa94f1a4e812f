package world

// Host is what inspecting one data dir found.
type Host struct {
	// Unreachable is why the host could not be inspected. If it is set, no other field is, except Remedy.
	Unreachable string `json:"unreachable,omitempty"`
	// Remedy, if set, is a sentence that says what ends Unreachable or Process.Unknown.
	Remedy string `json:"remedy,omitempty"`
	// Machine is equal for two data dirs in one observation exactly if they are on one machine, by whatever names the machine was reached. It is
	// empty when that is not known.
	Machine string `json:"machine,omitempty"`
	// ChangeCount counts the changes that Quorate has made here. A writer that saw an older count is refused.
	ChangeCount uint64 `json:"fence,omitempty"`
	// Marker is nil when no cluster has claimed the data dir.
	Marker *HostMarker `json:"marker,omitempty"`
	// Control is nil unless a pause or a stop has been recorded here.
	Control *Control `json:"control,omitempty"`
	Disk    Disk     `json:"disk"`
	Process Process  `json:"process"`
	// Config is what Quorate last started etcd with. It is nil if Quorate has not started etcd here, or has cleared the host since.
	Config *MemberConfig `json:"config,omitempty"`
	// FormerSecrets are the values that are hidden in the settings of Config's Pending.
	FormerSecrets map[string]string `json:"-"`
	// Quarantined lists the absolute paths of the data that was set aside here, sorted.
	Quarantined []string `json:"quarantined,omitempty"`
	// Setup is how etcd runs here, or would run if its unit or manifest were started, whoever wrote that. It is nil when there is no etcd, or when
	// that cannot be told.
	Setup *Setup `json:"setup,omitempty"`
	// Edited names the flags in which the unit or manifest differs from the running etcd, sorted. ProgramEdited may follow them.
	Edited []string `json:"edited,omitempty"`
	// UnitFiles is nil unless the member's unit has files that someone else wrote to configure etcd.
	UnitFiles *UnitFiles `json:"unitFiles,omitempty"`
	// Volumes are where the data was when Quorate last marked the host. They are zero if it was on the root file system.
	Volumes Volumes `json:"volumes,omitzero"`
	// Space has the volume of the data dir, and that of the log if it is another.
	Space []Space `json:"space,omitempty"`
	// Incoming is how many bytes the running etcd has so far of a database that the leader is sending to it. It is 0 outside such a transfer.
	Incoming int64 `json:"incoming,omitempty"`
	// Next is nil unless the data dir has a unit or a manifest whose next start can be judged.
	Next *NextStart `json:"next,omitempty"`
	// Unstartable is set if the host is known to have something that would make a start by Quorate fail.
	Unstartable *Obstacle `json:"unstartable,omitempty"`
	// CommandLog is set while the command of a `quorate maintain` runs here. It is the path of that command's output.
	CommandLog string `json:"commandLog,omitempty"`
	// Deleted is set if the running etcd has data that is no longer in its data dir.
	Deleted *OpenFiles `json:"deleted,omitempty"`
	// Armed is true when the data dir's own unit or manifest has etcd settings that Session.Clear would put out of use.
	Armed bool `json:"armed,omitempty"`
	// MayBoot is true if the data dir has a systemd unit, and nothing is known to keep that from starting at the next boot.
	MayBoot bool `json:"mayBoot,omitempty"`
	// TLSFiles has an entry for each path in the data dir's TLS.
	TLSFiles map[string]TLSFile `json:"tlsFiles,omitempty"`
	// Unproven has, in PEM, each former and new certificate of a replacement that has been neither proved nor taken back.
	Unproven []byte `json:"-"`
}

// Setup is an etcd's configuration, merged from its flags, its ETCD_ variables and its configuration file as etcd would.
type Setup struct {
	// Binary is the program's path on the host, and Image is the image of a static pod.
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

// TLSFile is a file of certificates, or a key, of which only the public half is known.
type TLSFile struct {
	// Missing is true if there is no such file, and Unreadable is any other reason why it could not be read.
	Missing    bool   `json:"missing,omitempty"`
	Unreadable string `json:"unreadable,omitempty"`
	// PEM has the file's CERTIFICATE blocks and nothing else. No key ever leaves its host.
	PEM []byte `json:"-"`
	// Retired is like PEM. For a Missing file, it has the certificates of the copy that a cleanup has kept.
	Retired []byte `json:"-"`
	// PublicKey belongs to the private key in the file, and is in PKIX form. It is nil if that cannot be told.
	PublicKey []byte `json:"-"`
	// NoKey is true if the file is known to have no private key that etcd could load.
	NoKey bool `json:"-"`
}

// File is a file to put on a host.
type File struct {
	Path    string
	Content []byte
	// Secret files can be read only by the user that etcd runs as.
	Secret bool
}

// HostMarker is kept outside the data dir, so that a host whose data was wiped still says which cluster it belonged to.
type HostMarker struct {
	Name    string    `json:"name"`
	UID     string    `json:"uid"`
	Cluster ClusterID `json:"clusterID"`
	// AutoCompaction is as in Identity.
	AutoCompaction string `json:"autoCompaction,omitempty"`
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
	// Remains is set for DiskDamaged.
	Remains Remains `json:"remains,omitzero"`
	// Version is the cluster's, such as "3.4.0", if a stopped member's database was read and has one.
	Version string `json:"version,omitempty"`
	// Writes sums up the clients' writes in a log that was read. It is nil if there are none.
	Writes *LogWrites `json:"writes,omitempty"`
	// Unscanned is true if the log of a stopped member was not read to its end, so that Term and LastIndex are not known.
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
	// DiskDamaged has data that names its member and cluster, but that etcd cannot start from.
	DiskDamaged DiskState = "damaged"
	// DiskCorrupt has data from which the member and the cluster cannot be read.
	DiskCorrupt DiskState = "corrupt"
	// DiskUnreadable could not be looked at.
	DiskUnreadable DiskState = "unreadable"
	// DiskNotMounted is a link whose target is not there.
	DiskNotMounted DiskState = "not-mounted"
)

// Process is the etcd that uses a data dir, whoever started it.
type Process struct {
	// Unknown is why it could not be told whether an etcd runs. If it is set, no other field is.
	Unknown string `json:"unknown,omitempty"`
	// Running is also true while systemd or the kubelet has been told to start etcd, and has yet to do so.
	Running bool `json:"running"`
	// Returning is true if no etcd runs now, and systemd or the kubelet would start it by itself.
	Returning bool `json:"returning,omitempty"`
	// Restarts is how often etcd has been started again after it ended, since a person or Quorate last started its unit or pod.
	Restarts int `json:"restarts,omitempty"`
	// PID is 0 when the process could not be identified.
	PID int `json:"pid,omitempty"`
	// Unit is the systemd unit in which an external etcd runs, if there is such a unit.
	Unit string `json:"unit,omitempty"`
	// Managed is true when Quorate started it.
	Managed bool `json:"managed,omitempty"`
	// Suspended is true when it is suspended by a signal.
	Suspended bool `json:"frozen,omitempty"`
	// Log is the path of etcd's log on its host, or a command there that prints it.
	Log string `json:"log,omitempty"`
	// LastWords are the lines of that log that report a fault, if etcd is no longer running.
	LastWords string `json:"lastWords,omitempty"`
}

// MemberConfig is what a host keeps about how its member runs. It has no flag that would make etcd found a new cluster.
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
	// AdvertisedClientURLs is as in schema.Etcd.
	AdvertisedClientURLs []string `json:"advertisedClientURLs,omitempty"`
	// FirstStart is true while a manifest has the flags that only a first start may have. A pod cannot be given those apart from its
	// configuration, so it takes a restart to remove them.
	FirstStart bool `json:"firstStart,omitempty"`
	// Version is what the program said of itself, and Authorities a digest of the CA files, at the start. Either may be unknown.
	Version     string `json:"version,omitempty"`
	Authorities string `json:"authorities,omitempty"`
	// Pending is set if this configuration replaced a configuration that worked. Rollback is set if it was put back after a configuration that
	// failed.
	Pending  *PendingConfig `json:"trial,omitempty"`
	Rollback *Rollback      `json:"setback,omitempty"`
}

// Advertised returns the client URLs that etcd is told to advertise.
func (c MemberConfig) Advertised() []string {
	if c.AdvertisedClientURLs != nil {
		return c.AdvertisedClientURLs
	}
	return c.ClientURLs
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
	// Unusable is why the program cannot be run. If it is set, no other field is, except Remedy, Missing and ArchiveFault.
	Unusable string `json:"unusable,omitempty"`
	Remedy   string `json:"remedy,omitempty"`
	// Missing is true if the host has answered that there is no such program.
	Missing bool `json:"missing,omitempty"`
	// ArchiveFault is why a missing program cannot be installed from the etcd.release.file of the management host.
	ArchiveFault string `json:"archiveFault,omitempty"`
	// Archive is the SHA-256 of the archive that the program came from, if Quorate has installed it.
	Archive string `json:"archive,omitempty"`
	// Version has the form "3.6.17". It is empty for an image whose name has no version.
	Version string `json:"version,omitempty"`
	// Flags has the flag names from `etcd --help`, or is empty if they are not known. It is one string with spaces, to keep an observation short.
	Flags string `json:"flags,omitempty"`
}
