package world

// Step is one idempotent change, with everything that carrying it out needs. What all steps of its Action have in common is in Traits.
type Step struct {
	Action Action
	Node   string
	Reason string
	// Cluster and Member are the step's target. Member is 0 for a member that has no ID yet.
	Cluster ClusterID
	Member  MemberID
	// Payload has the particulars of the change. It is nil if the action needs only its target.
	Payload Payload

	// NeedsConsent decides for an action that needs consent only sometimes. Callers ask Disruptive.
	NeedsConsent bool
	// Downtime is true when the cluster stops serving during the step.
	Downtime bool
	// Join is true for the steps that bring in a learner. If such a step fails, the learner is removed again.
	Join bool
	// Rollback is true for the steps that take a member back to its former configuration, or that repeat its start before that. They wait for no other change.
	Rollback bool

	// Due is true when the step rests on what was observed, not on the predicted effect of another step.
	Due bool
	// Waiting is what a due step must wait for. Progress grows while that comes nearer.
	Waiting  string
	Progress uint64

	// Grant is set for a step that has passed the gate.
	Grant Grant
	// Proof, if set, must hold at the moment of the step.
	Proof *Proof
	// RewriteAt is set if the voters' records must be written again first. It has the client URL of the leader, and then that of the member
	// whose database must have the records.
	RewriteAt []string
}

// Lane returns the sequence that the step belongs to.
func (s Step) Lane() Lane { return s.Action.Traits().Lane }

// Disruptive reports whether the step takes something away, and so needs consent.
func (s Step) Disruptive() bool {
	consent := s.Action.Traits().Consent
	return consent == ConsentAlways || consent == ConsentSometimes && s.NeedsConsent
}

// Long reports whether an interrupt may cut the step short. See Traits.Long.
func (s Step) Long() bool { return s.Action.Traits().Long }

// Grant is the gate's permission for a disruptive step. Package planner/budget accepts only its own.
type Grant interface {
	Covers(Step) bool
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
	// Need of the Witnesses must serve a linearizable read. The first witness is the best to take over as leader. For a step with a Grant, the
	// gate is asked in place of Need.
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

// Plan is steps in order, with what stands in the way of the rest.
type Plan struct {
	Steps    []Step
	Blocked  []Problem
	Warnings []Problem
}
