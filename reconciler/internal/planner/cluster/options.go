package cluster

import (
	"time"

	"github.com/quorate/quorate/reconciler/internal/world"
)

// Try is this run's work on a machine's step.
type Try struct {
	Step  world.Step
	Began time.Time
	// Running is true while a lane is at work on it, and Done once it has succeeded.
	Running, Done bool
	// Cause is what it waits for, and Refused when it last failed outright.
	Cause   string
	Refused time.Time
	// Found is the Node that a machine.record has read.
	Found *world.KubeNode
}

// Options are the inputs that come from the run, not from the world.
type Options struct {
	Prune bool
	// Nonce and Token are random. Nonce becomes the UID of a cluster that has none, and Token the secret that a new cluster is founded with.
	Nonce, Token string
	// Target is the shell words that name this cluster in the commands of a remedy.
	Target string
	// Failed are the steps that failed earlier in this run. They are not tried again.
	Failed []Failure
	// Tries are this run's work on remediations, by node.
	Tries map[string]Try
	// Began is when this run began, or when a watcher last had nothing to do. It is zero if the plan is only printed.
	Began time.Time
	// MayDefrag, if set, limits the members that are defragmented.
	MayDefrag func(world.MemberID) bool
	// Unasked is true if no person will be asked whether the cluster was recovered on a host that cannot be read.
	// NoSuccessor are the nodes of which a person has said that it was not.
	Unasked     bool
	NoSuccessor []string
	// Unattended is nil unless the run is a watcher.
	Unattended *Unattended
	// KeepsConfigs has a stopped member started as it ran before, even if the files have changed since.
	KeepsConfigs bool
	// Recovering keeps remediations out of a plan in which a person looks only for a recovery. Members are then started with TLS at once.
	Recovering bool
}

// Failure is a step and why it failed.
type Failure struct {
	Step  world.Step
	Cause string
	// Retry is when a watcher will try the step again.
	Retry time.Time
}

// Unattended is what a watcher knows of the past. Since nobody confirms its plan, a watcher takes some steps only after a wait, and leaves
// others to a person.
type Unattended struct {
	// Since says from when each concern has been seen without a break. A concern that is missing from it is new.
	Since map[Concern]time.Time
	// Undone are the repairs that something keeps undoing, and that are not made again for now.
	Undone map[Repair]Undoing
	// Doubtful is true while there are newer files that cannot be used. The files in force may then be only the first half of an edit.
	Doubtful bool
}

// Concern is a state that a watcher acts on only once it has lasted.
type Concern struct {
	Kind    ConcernKind
	Subject string
}

// ConcernKind says what is the matter with a Concern's subject.
type ConcernKind int

// The kinds. The subject is a member's ID for the first two, a node for the next two, and empty for the last.
const (
	MemberMissing ConcernKind = iota
	MemberUnreached
	SubnetMissing
	NodeBroken
	AllStopped
)

// Repair is a kind of step on one node. All steps on the node's subnet are one kind, which has no action.
type Repair struct {
	Action world.Action
	Node   string
}

// RepairOf returns the step's kind.
func RepairOf(s world.Step) Repair {
	if s.Lane() == world.LaneSubnets {
		return Repair{Node: s.Node}
	}
	return Repair{s.Action, s.Node}
}

// Undoing is how often in a row a repair was made, and until when it is not made again.
type Undoing struct {
	Times int
	Until time.Time
}
