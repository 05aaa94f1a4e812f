package cluster

import (
	"time"

	"github.com/quorate/quorate/reconciler/internal/world"
)

// Health is the verdict on a machine. Scripts match on these values.
type Health string

// The verdicts. Only Unhealthy ever costs a machine its power.
const (
	Healthy       Health = "healthy"
	Unhealthy     Health = "unhealthy"
	HealthUnknown Health = "unknown"
)

// MachinesView is the machines as they were observed.
type MachinesView struct {
	Healthy, Unhealthy, Unknown, MaxUnhealthy int
	// Notable are those that are not healthy, or have a remediation.
	Notable []MachineView
}

// MachineView is one machine.
type MachineView struct {
	Node, Detail string
	Health       Health
	Power        world.Power
	Remediation  world.Remediation
	// Deadline is zero unless a phase is under way.
	Deadline time.Time
}

// View is the cluster as it was observed, before any step.
type View struct {
	// Cluster is 0 when there is none.
	Cluster world.ClusterID
	Quorum  bool
	// Declared counts the wanted members, and Serving the voters that served a read.
	Declared, Voters, Serving, Tolerance int
	Members                              []MemberView
	DataDirs                             []DataDirView
	// Subnets is nil when they are not managed or could not be read.
	Subnets *world.SubnetUse
	// Machines is nil when the files have no remediation.
	Machines *MachinesView
	// Snapshots are this cluster's, the newest first.
	Snapshots []world.Snapshot
	// Certificates are those in use, and Etcdctl is for the commands of remedies.
	Certificates []CertificateView
	Etcdctl      world.Etcdctl
}

// MemberView is one member.
type MemberView struct {
	world.Member
	Node, State            string
	Alive, Serving, Leader bool
	Maintenance            bool
}

// DataDirView is one data dir.
type DataDirView struct {
	Node, Path, Detail string
	Content            Content
	Member             world.MemberID
	Cluster            world.ClusterID
	Running, Owed      bool
	Quarantined        []string
}
