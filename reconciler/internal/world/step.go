package world

// Action is a kind of step, named subject.verb. Scripts match on these values, so they never change.
type Action string

// The actions.
const (
	ClusterBootstrap  Action = "cluster.bootstrap"
	ClusterAccept     Action = "cluster.accept"
	CommitAccept      Action = "commit.accept"
	ClusterForget     Action = "cluster.forget"
	NodeForget        Action = "node.forget"
	MemberAdd         Action = "member.add"
	MemberAwait       Action = "member.await"
	MemberPromote     Action = "member.promote"
	MemberUpdate      Action = "member.update"
	MemberRemove      Action = "member.remove"
	EtcdStart         Action = "etcd.start"
	EtcdRestart       Action = "etcd.restart"
	EtcdStop          Action = "etcd.stop"
	EtcdClear         Action = "etcd.clear"
	DataDirQuarantine Action = "datadir.quarantine"
	CertificateIssue  Action = "certificate.issue"
	QuarantinePurge   Action = "quarantine.purge"
	SubnetAllocate    Action = "subnet.allocate"
	SubnetRestore     Action = "subnet.restore"
	SubnetUpdate      Action = "subnet.update"
	SubnetRenumber    Action = "subnet.renumber"
	SubnetRelease     Action = "subnet.release"
)

// Lane is a sequence of steps that runs independently of the others.
type Lane string

// The lanes. Each host has a cleanup lane of its own, which also carries its certificates.
const (
	LaneMembership Lane = "membership"
	LaneCleanup    Lane = "cleanup"
	LaneSubnets    Lane = "subnets"
	LaneBackup     Lane = "backup"
)

// Step is one idempotent change, with everything that carrying it out needs.
type Step struct {
	Action Action
	Lane   Lane
	Node   string
	Reason string
	// Disruptive steps take something away, so each needs consent.
	Disruptive bool
	// Downtime is true when the cluster stops serving during the step.
	Downtime bool
	// Join is true for the steps that bring in a learner. If one fails, the learner is withdrawn.
	Join bool
	// Long steps take as long as the data is large, and leave no harm if they are cut short. So an interrupt does not wait for one.
	Long bool

	// Due is true when the step rests on what was observed, not on the predicted effect of another.
	Due bool
	// Waiting is what a due step must wait for. Progress changes while that comes nearer.
	Waiting  string
	Progress uint64

	// Cluster and Member are the step's target. Member is 0 for one that has no ID yet.
	Cluster  ClusterID
	Member   MemberID
	PeerURLs []string
	// Proof, if set, must hold at the moment of the step.
	Proof *Proof
	Host  *HostChange
	// Memory is what is remembered after a step that changes nothing else, or only the work folder of its Salvage.
	Memory  *Memory
	Salvage *Salvage
	Subnet  *SubnetChange
	Upkeep  *Upkeep
	Machine *MachineChange
	// Orders are the certificates to issue, for Host or, without one, for the management host.
	Orders []Order
}

// StepKey identifies a step from one plan to the next.
type StepKey struct {
	Action Action
	Node   string
	Member MemberID
}

// Key returns the step's identity.
func (s Step) Key() StepKey { return StepKey{s.Action, s.Node, s.Member} }

// Proof is the part of the observation that a step's safety rests on.
type Proof struct {
	Cluster ClusterID
	// Members is the whole membership, sorted.
	Members []MemberID
	// Need of the Witnesses must serve a linearizable read. The first is the best one to lead.
	Witnesses []Witness
	Need      int
	// Target is the client URL of the step's member, if it answered there.
	Target string
}

// Witness is a voter and the client URL at which it served.
type Witness struct {
	ID  MemberID
	URL string
}

// HostChange is what a step does to one site.
type HostChange struct {
	Site  Site
	Fence uint64
	// Holds is what the data dir must still hold, once the site is locked.
	Holds Disk
	// Marker is the one that the site has afterwards.
	Marker *HostMarker
	Launch *Launch
	// Former is what a restarted member ran with, to go back to if it does not start.
	Former *MemberConfig
	// Paths are the quarantined data to delete.
	Paths []string
}

// Plan is steps in order, with what stands in the way of the rest.
type Plan struct {
	Steps    []Step
	Blocked  []Problem
	Warnings []Problem
}
