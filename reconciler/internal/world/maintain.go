package world

import (
	"fmt"
	"time"
)

// Problems of `quorate maintain`.
const (
	MaintainFailed     Code = "maintain-failed"
	MaintainUnfinished Code = "maintain-unfinished"
)

// CommandNotBegun is the failure of a wait for a command that the host knows nothing of.
const CommandNotBegun = "the host has no record that the command was begun"

// MaintainResumable is how long the hosts that an unfinished `quorate maintain` has done are skipped by the same command.
// After that time the command is taken for a new job, so that next month's reboot leaves no host out.
const MaintainResumable = 24 * time.Hour

// Maintenance is how far the latest `quorate maintain` has come. Its JSON is a stored format.
type Maintenance struct {
	Cluster ClusterID `json:"clusterID"`
	// Job is a digest of the command and the nodes. The command itself is not stored, since its arguments may hold a secret.
	Job string `json:"job"`
	// Run identifies the latest run that worked on the job, and By is the user@host who ran it.
	Run string `json:"run"`
	By  string `json:"by"`
	// Done are the nodes whose members have proved themselves after the command.
	Done []string `json:"done,omitempty"`
	// Node is the node whose turn it is, or was last. Phase is empty between two turns, and Since is when the phase began.
	Node   string           `json:"node,omitempty"`
	Member MemberID         `json:"memberID,omitempty"`
	Phase  MaintenancePhase `json:"phase,omitempty"`
	Since  time.Time        `json:"since"`
	// Attempt names this turn on the node's host, which runs the command only once for each name.
	Attempt string `json:"attempt,omitempty"`
	// Inherited is true if an earlier job began this turn. The member is then brought back, and the turn counts for nothing.
	Inherited bool `json:"inherited,omitempty"`
	// Failure is why this turn has failed. The member is brought back all the same.
	Failure string `json:"failure,omitempty"`
	// PID is the member's process, and Ready is from when that has served and reached its peers without a break.
	PID   int       `json:"pid,omitempty"`
	Ready time.Time `json:"ready,omitzero"`
}

// MaintenancePhase is a part of one node's turn.
type MaintenancePhase string

// The phases of a turn, in order, and the end of the whole job.
const (
	MaintainStopping  MaintenancePhase = "stopping"
	MaintainRunning   MaintenancePhase = "running"
	MaintainReturning MaintenancePhase = "returning"
	MaintainEnded     MaintenancePhase = "ended"
)

// Holds reports whether everything else must leave the node alone. Once the command is over, anyone may start the member.
func (m *Maintenance) Holds() bool {
	return m != nil && (m.Phase == MaintainStopping || m.Phase == MaintainRunning)
}

// InTurn reports whether some node's turn has begun and not ended.
func (m *Maintenance) InTurn() bool { return m.Holds() || m != nil && m.Phase == MaintainReturning }

// Unfinished reports whether the same command would go on with this job.
func (m *Maintenance) Unfinished(now time.Time) bool {
	return m.InTurn() || m != nil && m.Phase != MaintainEnded && now.Sub(m.Since) < MaintainResumable
}

// MaintenanceJob returns the Job of a command on those nodes.
func MaintenanceJob(command, nodes []string) string {
	return digest(fmt.Sprintf("%q %q", command, nodes))
}

// HostWork is a step of one node's turn.
type HostWork struct {
	Host    *HostChange
	Attempt string
	Command []string
	// Comeback is the start that will follow, which a stop rehearses first.
	Comeback *Launch
	// Memory is what is remembered once the step is done. It is nil for a stop, whose effect can be observed.
	Memory *Memory
}

func (*HostWork) isPayload() {}
