package cluster

import (
	"fmt"
	"slices"

	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

// HowToResume is the remedy for a suspended member.
func (x *Member) HowToResume() string {
	return fmt.Sprintf("To resume the etcd of %s, %srun `kill -CONT %d`.", x.Node, x.DataDir.There(), x.DataDir.Host.Process.PID)
}

// RunExternally reports whether another program runs the etcd of this data dir. The data dir may be nil.
func (p *DataDir) RunExternally() bool { return p != nil && p.HostSpec.Runner == schema.RunnerExternal }

// Joining reports whether another program is in the middle of bringing the member in. Quorate must not disturb that.
func (cl *Cluster) Joining(x *Member) bool {
	return x.Fate == Kept && x.Spec.JoinsExternally() && (x.Learner || !x.Started())
}

// OwnCertificates returns the server and peer certificates that the host has.
func (p *DataDir) OwnCertificates() []*world.Certificate {
	return world.Filter([]*world.Certificate{p.Certificates.Server, p.Certificates.Peer}, func(c *world.Certificate) bool { return c != nil })
}

// HasUnprovenCertificate reports whether the replacement of one of the host's certificates was cut short. The data dir may be nil.
func (p *DataDir) HasUnprovenCertificate() bool {
	return p != nil && slices.ContainsFunc(p.OwnCertificates(), func(c *world.Certificate) bool { return c.Unproven })
}

// Spec is what the files say of one node's member, with the data dir and the member that were matched to it.
type Spec struct {
	world.MemberSpec
	// DataDir is nil only for a member spec that is not wanted.
	DataDir *DataDir
	Member  *Member
	// Disputed is true when a member may belong to this node or to another. A join would settle that by accident.
	Disputed bool
	Binary   world.Binary
	// Uninstalled is true while the host lacks the node's release, and installing once the forecast has a step for that.
	Uninstalled, installing bool
	// KnownFlags and digest keep the results of preflight.Vocabulary and declaredDigest, which are asked for all the time.
	// The specs that have the same program share one KnownFlags, which is zero until it is first asked for.
	KnownFlags *Vocabulary
	digest     string
	owedRejoin bool
	// final is the spec in the files while MemberSpec is an earlier stage of a change of TLS, and otherwise nil.
	final *world.MemberSpec
}

// Member is a member of the cluster, with what is known of it.
type Member struct {
	world.Member
	// Node is what the member is called in steps and problems.
	Node string
	// Alive is true if the member answered on any port. Answer is what it said on its client port.
	Alive   bool
	Answer  *world.ClientAnswer
	Serving bool
	// Refusal is why the member turns Quorate away at RefusedAt. Heard is true if it is silent to Quorate, but not to the leader.
	Refusal   *world.Refusal
	RefusedAt string
	Heard     bool
	// Foreseen is true once the forecast has started the member, so that what was observed of its ports is out of date.
	Foreseen bool
	// Defragmented is true once the forecast has defragmented the member.
	Defragmented bool
	Pending      PendingVerdict
	// drift is the last result of TuningDrift.
	drift *Differences
	Spec  *Spec
	// DataDir is where the member's data is, or should be. It is nil when that is not known.
	DataDir   *DataDir
	Fate      fate
	Condition Condition
	// Trouble says why the member is Lost or Stuck. Problem is set if it is Stuck.
	Trouble string
	Problem *world.Problem
	// StopAdvice is the part of the Problem's remedy that has a person stop the member. It is given only if the gate allows the stop.
	StopAdvice string
}

// fate is what the files mean for a member.
type fate int

// A member is Held if the files do not say whether it should stay.
const (
	Held fate = iota
	Kept
	Retired
)
