// Package cluster derives the facts from the files and one observation: which cluster this is, which member is which
// node, and the state of each. It has no access to the plan, so its questions can record no step and no problem.
package cluster

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

// Cluster is the facts as observed, and then as predicted. It shares no mutable value with its inputs.
type Cluster struct {
	Config   *schema.Config
	Observed *world.Observed
	Options  Options

	// Identity is nil when there is no cluster.
	Identity *world.Identity
	// Doubts are the reasons to doubt that this is the remembered cluster. While there is any, nothing is changed.
	Doubts []world.Problem
	// Fell is set once the cluster's revision has been seen to fall, by this observation or an earlier one.
	Fell      *world.Fall
	Operation *world.Operation
	// Quorum is true when a voter served a read, so that Members is current.
	Quorum bool
	Alarms []string
	// OwnCertificate is Quorate's own certificate, if it has one.
	OwnCertificate *world.Certificate
	// plainEnds is true once the members may give up plain http. PlainWait is what their restarts for that wait for, or "".
	plainEnds bool
	PlainWait string
	// TurnedAway is true if a member turned Quorate away, so that there may be a quorum that it cannot see.
	TurnedAway bool

	// served is the last result of ServedBy, which is asked for all the time.
	served        []world.ClientAnswer
	servedCluster world.ClusterID
	// leader is 0 unless the forecast has moved the leadership.
	leader world.MemberID

	Specs    []*Spec
	DataDirs []*DataDir
	Members  []*Member
	Clients  []*Client

	// Maintenance is this cluster's latest `quorate maintain`, or nil. Worked is the node that is in maintenance for that alone, or "".
	Maintenance *world.Maintenance
	Worked      string

	// InMaintenance and Broken are the nodes that are left alone, the latter until policy.repairAfter has passed.
	InMaintenance  map[string]bool
	Broken         map[string]world.Problem
	Concerns       map[Concern]time.Time
	PendingRecords map[world.MemberID]world.PendingRecord
	Wake           time.Time
}

// New derives the facts.
func New(cfg *schema.Config, obs *world.Observed, opts Options) *Cluster {
	cl := &Cluster{
		Config: cfg, Observed: obs, Options: opts, Operation: obs.Memory.Operation, Fell: obs.Memory.Watermarks.Fell, OwnCertificate: obs.Certificates.Client,
		InMaintenance: map[string]bool{}, Broken: map[string]world.Problem{}, Concerns: map[Concern]time.Time{},
	}
	for i := range cfg.Nodes {
		if n := &cfg.Nodes[i]; n.State == schema.StateMaintenance {
			cl.InMaintenance[n.Name] = true
		}
	}
	cl.listDataDirs()
	cl.listClients()
	cl.noteRejoins()
	cl.identify()
	cl.addCompaction()
	cl.noteMaintain()
	if cl.Identity != nil {
		cl.listMembers()
		cl.assess(cl.Members)
		cl.stageTLS()
		cl.judgePendingConfigs()
	}
	return cl
}

// assess matches the members that have no spec yet to nodes, and diagnoses the given members.
func (cl *Cluster) assess(members []*Member) {
	cl.match()
	cl.decideFates()
	for _, x := range members {
		cl.diagnose(x)
	}
	slices.SortStableFunc(cl.Members, func(a, b *Member) int { return cmp.Or(cmp.Compare(a.Node, b.Node), cmp.Compare(a.ID, b.ID)) })
}

// listDataDirs builds the member specs and the data dirs, and links them.
func (cl *Cluster) listDataDirs() {
	memberSpecs := world.MemberSpecs(cl.Config, cl.Observed.Memory, cl.Observed.StateDir)
	hostSpecs := world.HostSpecs(memberSpecs, cl.Observed)
	keys := SortedKeys(hostSpecs)
	cl.DataDirs, cl.Specs = make([]*DataDir, 0, len(keys)), make([]*Spec, 0, len(memberSpecs))
	for _, key := range keys {
		host, inspected := cl.Observed.Hosts[key]
		if !inspected {
			host.Unreachable = "the host was not inspected"
		}
		p := &DataDir{HostSpec: hostSpecs[key], Host: host, Certificates: cl.Observed.Certificates.Members[key]}
		if r, ok := cl.Observed.Memory.DataDirs[key]; ok {
			p.Record, p.Node = new(r), r.Node
		}
		cl.DataDirs = append(cl.DataDirs, p)
	}
	for _, ws := range memberSpecs {
		key := ws.HostSpec.Key()
		s := &Spec{MemberSpec: ws, Binary: cl.Observed.Binaries[key]}
		s.judgeRelease()
		if alike := world.Find(cl.Specs, func(o *Spec) bool { return o.Binary == s.Binary && o.HostSpec.Runner == s.HostSpec.Runner }); alike != nil {
			s.KnownFlags = alike.KnownFlags
		} else {
			s.KnownFlags = &Vocabulary{}
		}
		cl.Specs = append(cl.Specs, s)
		if i, found := slices.BinarySearch(keys, key); found {
			p := cl.DataDirs[i]
			if s.DataDir = p; s.Wanted {
				p.Wanted = s
				p.locateConfig()
			}
			if s.Wanted || p.Node == "" {
				p.Node = s.Node
			}
			if id := world.ClusterID(s.Etcd.QuarantineCluster); id != 0 {
				p.released = append(p.released, id)
			}
		}
	}
	cl.mergeAliases()
	slices.SortStableFunc(cl.DataDirs, func(a, b *DataDir) int { return cmp.Compare(a.Node, b.Node) })
}

// ServedBy is Observed.Serving. The result is shared.
func (cl *Cluster) ServedBy(id world.ClusterID) []world.ClientAnswer {
	if cl.servedCluster != id {
		cl.served, cl.servedCluster = cl.Observed.Serving(id), id
	}
	return cl.served
}

// Wanted returns the specs of the nodes that should have a member.
func (cl *Cluster) Wanted() []*Spec {
	return world.Filter(cl.Specs, func(s *Spec) bool { return s.Wanted })
}

// Voters returns the members that are no learners.
func (cl *Cluster) Voters() []*Member {
	return world.Filter(cl.Members, func(x *Member) bool { return !x.Learner })
}

// ServingVoters returns the voters that have served a linearizable read.
func (cl *Cluster) ServingVoters() []*Member {
	return world.Filter(cl.Members, func(x *Member) bool { return x.Serving })
}

// MemberByID returns nil if the cluster has no such member.
func (cl *Cluster) MemberByID(id world.MemberID) *Member {
	return world.Find(cl.Members, func(x *Member) bool { return x.ID == id })
}

// Writable reports whether the cluster accepts writes.
func (cl *Cluster) Writable() bool { return cl.Quorum && len(cl.Alarms) == 0 && !cl.TakesNoWrites() }

// Prune reports whether what is missing from the files may be removed.
func (cl *Cluster) Prune() bool { return cl.Options.Prune || cl.Config.Policy.Prune }

// Failure returns the first failure in this run whose step matches, or nil.
func (cl *Cluster) Failure(is func(world.Step) bool) *Failure {
	if i := slices.IndexFunc(cl.Options.Failed, func(f Failure) bool { return is(f.Step) }); i >= 0 {
		return &cl.Options.Failed[i]
	}
	return nil
}

// FailureProblem describes a step that has failed, and when it is tried again.
func (cl *Cluster) FailureProblem(f *Failure) world.Problem {
	remedy := "Fix the cause, then run the command again."
	if f.Step.Action == world.MemberAwait {
		remedy = fmt.Sprintf("Join %s with the tool that manages it, such as `kubeadm join`. If the node has joined before, run `kubeadm reset` first. Then run %s, which adopts the member.", f.Step.Node, cl.Command("apply"))
	}
	if !f.Retry.IsZero() {
		cl.WakeAt(f.Retry)
		remedy = fmt.Sprintf("Fix the cause. The watcher tries again at %s, or as soon as the files change.", Clock(f.Retry))
	}
	return world.Problem{Code: world.StepFailed, Node: f.Step.Node, Message: fmt.Sprintf("%s failed: %s", f.Step.Action, f.Cause), Remedy: remedy}
}

// SortedKeys returns the keys of a map in order, so that a plan does not depend on the order of a map.
func SortedKeys[K cmp.Ordered, V any](entries map[K]V) []K {
	keys := make([]K, 0, len(entries))
	for key := range entries {
		keys = append(keys, key)
	}
	slices.Sort(keys)
	return keys
}
