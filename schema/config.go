package schema

import (
	"net/netip"
	"time"
)

// Config is the desired state: the files, checked, with every default filled in.
type Config struct {
	// Files are the files that this configuration was loaded from.
	Files   Files
	Cluster Cluster
	// Client has the credentials that Quorate shows to the members.
	Client Client
	// Network is nil when subnets are not managed.
	Network *Network
	// Nodes are sorted by name.
	Nodes  []Node
	Policy Policy
	Limits Limits
	Backup Backup
	// Defrag is nil when no defragmentation is planned.
	Defrag *Defrag
	// Kubernetes is nil when no API server is used.
	Kubernetes *Kubernetes
	// Remediation is nil when no machine's power is touched.
	Remediation *Remediation
	// Clients are sorted by name.
	Clients []DeclaredClient
	// Warnings are findings that do not stop the configuration from being used.
	Warnings []Problem
	// LocalFiles are sorted by Path.
	LocalFiles []LocalFile
}

// Files is a configuration folder as it was at one moment.
type Files struct {
	// Dir is the absolute folder that relative paths in the files start from.
	Dir string
	// Content maps each slash-separated path below Dir to the file's bytes.
	Content map[string][]byte
	// Copies is nil unless the files were read from a commit. It maps the Path of each public [LocalFile]
	// that the commit has to a copy of that file, which the configuration then names instead.
	Copies map[string]string
}

// Cluster names the cluster and says where Quorate keeps what it remembers.
type Cluster struct {
	Name string
	// StateDir is absolute, or empty when the files do not set it.
	StateDir string
}

// Role says whether a node runs an etcd member.
type Role string

// The roles. Only an explicit "worker" retires a member, so a role that was
// left out is kept apart from it.
const (
	RoleUnset  Role = ""
	RoleWorker Role = "worker"
	RoleEtcd   Role = "etcd"
)

// State says whether a node should exist.
type State string

// The states of a node.
const (
	StatePresent State = "present"
	StateAbsent  State = "absent"
	// StateMaintenance is a node that should exist, and is observed but never touched.
	StateMaintenance State = "maintenance"
)

// Node is one machine.
type Node struct {
	Name string
	// Address is an IP address in canonical form, or a host name in lower case.
	Address string
	Role    Role
	State   State
	// Zone is empty if the files give the node none.
	Zone string
	// Subnets are the pinned subnets, at most one per address family, IPv4 first.
	Subnets []netip.Prefix
	// NoSubnet is true when the node says `subnets: []`.
	NoSubnet bool
	// Etcd describes the member that the node runs or, if it is being retired,
	// would have run. It is nil for a node whose role is unset, unless the node is absent.
	Etcd *Etcd
	// BMC is nil when the machine's power cannot be switched.
	BMC *BMC
}

// Access is the way to a member's host.
type Access string

// The ways to a host. AccessLocal is the management host itself.
const (
	AccessLocal Access = "local"
	AccessSSH   Access = "ssh"
)

// Runner is what keeps a member's etcd running.
type Runner string

// The runners.
const (
	// RunnerProcess runs etcd as a detached process.
	RunnerProcess   Runner = "process"
	RunnerSystemd   Runner = "systemd"
	RunnerStaticPod Runner = "staticPod"
	// RunnerExternal is another program's etcd, which Quorate never starts or configures.
	RunnerExternal Runner = "external"
)

// Join says who brings a new member in.
type Join string

// The ways to join.
const (
	// JoinLearner has Quorate add a learner, and promote it.
	JoinLearner Join = "learner"
	// JoinExternal has Quorate wait for something else to add and start the member.
	JoinExternal Join = "external"
)

// BuiltinBinary is the value of Etcd.Binary that selects the etcd inside Quorate.
const BuiltinBinary = "builtin"

// Etcd is one member: the top-level `etcd` settings with the node's own laid over them.
// Members may share the values behind its pointers and maps, so a caller must not change those. URLs are canonical (lower case,
// with a port, without a path) and sorted.
type Etcd struct {
	Access Access
	Runner Runner
	Join   Join
	// SSH is nil unless Access is AccessSSH.
	SSH *SSH
	// Binary is BuiltinBinary, an absolute path, or a bare name to look up in the host's PATH.
	// It is empty for RunnerStaticPod and RunnerExternal, and if Release is set.
	Binary string
	// Release is nil unless Quorate installs etcd.
	Release *EtcdRelease
	// Unit and EnvFile are set only for RunnerSystemd.
	Unit, EnvFile string
	// Manifest, Image and Probe are set only for RunnerStaticPod. If Image is empty or Probe is nil, the manifest keeps the image or
	// probe that it has.
	Manifest, Image string
	Probe           *Probe
	// Cleanup is nil when there is nothing else to clean up.
	Cleanup *Cleanup
	// TLS is nil when the files have no etcd.tls.
	TLS *MemberTLS
	// Name is the member's name in etcd.
	Name string
	// DataDir is absolute, or empty for a local process's own folder in the state folder.
	DataDir string
	// WALDir is absolute, or empty when the log is kept in DataDir.
	WALDir   string
	PeerURLs []string
	// ClientURLs are where others reach the member. AdvertisedClientURLs is what the member advertises instead, and
	// is nil unless some of that makes sense only on the member's own host, as "localhost" and "0.0.0.0" do.
	ClientURLs, AdvertisedClientURLs []string
	ListenPeerURLs, ListenClientURLs []string
	// MetricsURL is empty when the member has no listener for metrics. Several URLs are sorted, with spaces between.
	MetricsURL string
	// QuarantineCluster is the ID of another cluster whose data may be set aside, or 0.
	QuarantineCluster uint64
	// Settings maps etcd's flags, without the dashes, to their values.
	Settings map[string]string
}

// Store is the format and place of the subnet records in etcd.
type Store string

// The subnet stores.
const (
	StoreOpenShift4 Store = "openshift4"
	StoreOpenShift3 Store = "openshift3"
	StoreFlannel    Store = "flannel"
	// StoreKubernetes is the podCIDRs of the Nodes, which are reached through the API server alone.
	StoreKubernetes Store = "kubernetes"
)

// Network says which subnets the nodes get and where they are recorded.
type Network struct {
	Store Store
	// Ranges are filled in order.
	Ranges []Range
	// KeyPrefix begins with a slash and does not end with one. It is empty for StoreKubernetes.
	KeyPrefix string
}

// Range is a network that is cut into subnets of NodePrefix bits.
type Range struct {
	CIDR       netip.Prefix
	NodePrefix int
}

// Policy limits what Quorate does unasked.
type Policy struct {
	Prune       bool
	MaxPrune    MaxPrune
	JoinTimeout time.Duration
	// MinReady is how long the first member of a change must serve before the next is touched.
	MinReady time.Duration
	// Interval is the longest that a watcher goes without observing everything.
	Interval time.Duration
	// PruneAfter and RepairAfter are how long a watcher sees something missing from the files, or a member broken, before it acts.
	PruneAfter, RepairAfter time.Duration
}

// MaxPrune is the most that may be missing from the files and still be pruned.
type MaxPrune struct {
	Members int
	Subnets int
}

// Defrag says when a member's database is defragmented: once it has reached both limits.
type Defrag struct {
	// MinWastePercent is the share of the database that is not in use.
	MinWastePercent int
	// MinSize is the size of the whole database, in bytes.
	MinSize int64
}

// Problem is one mistake in the files, or one warning about them.
type Problem struct { //nolint:errname // The name is documented, and a Problem may be a warning.
	// Code is a stable name for the kind of problem.
	Code string
	// File is relative to the configuration folder. Line and Column count from 1,
	// and are 0 when the problem has no one place.
	File   string
	Line   int
	Column int
	// Field is the path of the value, such as "nodes.cp1.address", if there is one.
	Field   string
	Message string
	Remedy  string
}
