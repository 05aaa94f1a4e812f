package world

// Problem is a blocker or a warning: why Quorate stands still or is uneasy, and what ends that.
type Problem struct {
	Code    Code
	Node    string
	Message string
	Remedy  string
	// Brief stands for the message in a headline, if the message is too long for that.
	Brief string
}

// Code names a kind of problem. Scripts match on these values, so they never change.
type Code string

// Subnet problems.
const (
	SubnetHeld       Code = "subnet-held"
	SubnetOverlap    Code = "subnet-overlap"
	SubnetMalformed  Code = "subnet-malformed"
	SubnetEncrypted  Code = "subnet-encrypted"
	SubnetExhausted  Code = "subnet-exhausted"
	SubnetTaken      Code = "subnet-taken"
	SubnetDuplicate  Code = "subnet-duplicate"
	SubnetOutOfRange Code = "subnet-out-of-range"
	SubnetsUnknown   Code = "subnets-unknown"
	AddressUnknown   Code = "address-unknown"
	NetworkMismatch  Code = "network-mismatch"
	PruneLimit       Code = "prune-limit"
)

// Problems of the cluster as a whole.
const (
	ClusterChanged    Code = "cluster-changed"
	ClusterSplit      Code = "cluster-split"
	ClusterAmbiguous  Code = "cluster-ambiguous"
	ClusterRenamed    Code = "cluster-renamed"
	ClusterUnclaimed  Code = "cluster-unclaimed"
	RevisionRegressed Code = "revision-regressed"
	ClusterMissing    Code = "cluster-missing"
	BootstrapChanged  Code = "bootstrap-changed"
	DestroyUnfinished Code = "destroy-unfinished"
	QuorumLost        Code = "quorum-lost"
	QuorumAtRisk      Code = "quorum-at-risk"
	Alarm             Code = "alarm"
)

// Problems of one member.
const (
	MemberHeld         Code = "member-held"
	MemberAmbiguous    Code = "member-ambiguous"
	MemberNotServing   Code = "member-not-serving"
	AddressTaken       Code = "address-taken"
	LastMember         Code = "last-member"
	JoinRefused        Code = "join-refused"
	ReplacementPending Code = "replacement-pending"
	BinaryUnusable     Code = "binary-unusable"
	SettingsChanged    Code = "settings-changed"
	PeerUnreachable    Code = "peer-unreachable"
	ExternallyRun      Code = "externally-run"
	NoLearners         Code = "no-learners"
	ProbeClusterWide   Code = "probe-cluster-wide"
	UnsafeRestart      Code = "unsafe-restart"
	StepFailed         Code = "step-failed"
	TimedOut           Code = "timed-out"
	StepPending        Code = "step-pending"
)

// Problems of one host or its data dir.
const (
	HostUnreachable   Code = "host-unreachable"
	ProcessUnknown    Code = "process-unknown"
	CleanupOwed       Code = "cleanup-owed"
	DataDirForeign    Code = "datadir-foreign"
	DataDirCorrupt    Code = "datadir-corrupt"
	DataDirUnreadable Code = "datadir-unreadable"
	DataDirNotMounted Code = "datadir-not-mounted"
	DataDirMismatch   Code = "datadir-mismatch"
	DataDirChanged    Code = "datadir-changed"
	RunnerChanged     Code = "runner-changed"
	DataDirCopy       Code = "datadir-copy"
)

// NewProblem is for functions that return a problem or nil.
func NewProblem(code Code, node, message, remedy string) *Problem {
	return &Problem{Code: code, Node: node, Message: message, Remedy: remedy}
}
