package world

// Action is a kind of step, named subject.verb. Scripts match on these values, so they never change.
type Action string

// The actions.
const (
	ClusterBootstrap  Action = "cluster.bootstrap"
	ClusterAccept     Action = "cluster.accept"
	ClusterForget     Action = "cluster.forget"
	NodeForget        Action = "node.forget"
	MemberAdd         Action = "member.add"
	MemberPromote     Action = "member.promote"
	MemberUpdate      Action = "member.update"
	MemberRemove      Action = "member.remove"
	EtcdStart         Action = "etcd.start"
	EtcdRestart       Action = "etcd.restart"
	EtcdStop          Action = "etcd.stop"
	EtcdClear         Action = "etcd.clear"
	DataDirQuarantine Action = "datadir.quarantine"
	QuarantinePurge   Action = "quarantine.purge"
	SubnetAllocate    Action = "subnet.allocate"
	SubnetRestore     Action = "subnet.restore"
	SubnetUpdate      Action = "subnet.update"
	SubnetRenumber    Action = "subnet.renumber"
	SubnetRelease     Action = "subnet.release"
)

// Lane is a sequence of steps that runs independently of the others.
type Lane string

// The lanes. There is one cleanup lane per host.
const (
	LaneMembership Lane = "membership"
	LaneCleanup    Lane = "cleanup"
	LaneSubnets    Lane = "subnets"
)

// Step is one idempotent change, with everything that carrying it out needs.
type Step struct {
	Action Action
	Lane   Lane
	Node   string
	Reason string
	// Disruptive steps take something away, so each needs consent.
	Disruptive bool

	Subnet *SubnetChange
}

// Plan is steps in order, with what stands in the way of the rest.
type Plan struct {
	Steps    []Step
	Blocked  []Problem
	Warnings []Problem
}
