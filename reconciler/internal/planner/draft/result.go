package draft

import (
	"maps"
	"slices"
	"time"

	"github.com/quorate/quorate/reconciler/internal/planner/cluster"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

// Result is a plan, and what must be written down before any of its steps.
type Result struct {
	world.Plan
	View cluster.View
	// Memory is what to remember of the observation.
	Memory world.Memory
	// Unmarked are the members' data dirs that lack the cluster's marker.
	Unmarked []world.HostChange
	// LookAgain is true if there is no step, and Memory gives a node another data dir than the observation looked at.
	LookAgain bool
	// NodeHosts are the data dirs at which a watcher might start a member.
	NodeHosts []NodeHost
	// Adopts is true when the cluster is not yet remembered.
	Adopts bool
	// Writable is true when the cluster is the right one and accepts writes, so that a lease can be had.
	Writable bool
	// Unsettled says which member runs but does not serve. That often passes in seconds.
	Unsettled string
	// Expired are the steps of remediations whose deadline this plan is the first to find passed.
	Expired []cluster.Failure
	// Pending has the voters whose new configuration has not proved itself, or has failed.
	Pending map[world.MemberID]cluster.PendingVerdict
	// WriteTests are the members that the next observation should make a test write to.
	WriteTests []world.MemberID
	// Sources is set in the plan of a recovery.
	Sources *Sources
	// InDoubt is true when it is not certain that this is the cluster remembered, so that nothing may be written to it.
	InDoubt bool
	// Concerns become the next Unattended.Since. Wake, unless it is zero, is when time alone changes the plan.
	Concerns map[cluster.Concern]time.Time
	Wake     time.Time
}

// NodeHost is a node's data dir.
type NodeHost struct {
	Node     string
	HostSpec world.HostSpec
}

// Goal plans one command.
type Goal func(cfg *schema.Config, obs *world.Observed, opts cluster.Options) (Result, error)

// NewResult is the outcome of a goal that remembers nothing new.
func (plan *Plan) NewResult() Result {
	res := Result{View: plan.view(), Memory: plan.Observed.Memory, InDoubt: len(plan.Doubts) > 0}
	res.Writable, res.Memory.Watermarks.Fell = !res.InDoubt && plan.Writable(), plan.Fell
	res.NodeHosts = slices.Grow(res.NodeHosts, len(plan.DataDirs))
	for _, p := range plan.DataDirs {
		if plan.Identity != nil && !plan.InMaintenance[p.Node] && (p.Wanted != nil || plan.Resident(p) != nil) {
			res.NodeHosts = append(res.NodeHosts, NodeHost{p.Node, p.HostSpec})
		}
	}
	return res
}

// Proving says what a serving member has yet to show of its new configuration, or is "" if no configuration is pending.
func (r Result) Proving() string {
	for _, id := range slices.Sorted(maps.Keys(r.Pending)) {
		if pending := r.Pending[id]; pending.State == cluster.PendingUnproven && pending.Serving {
			return pending.Detail
		}
	}
	return ""
}

func (plan *Plan) view() cluster.View {
	v := cluster.View{Quorum: plan.Quorum, Declared: len(plan.Wanted()), Voters: len(plan.Voters()), Serving: len(plan.ServingVoters()), Tolerance: plan.observedBudget.Tolerance()}
	v.Snapshots = plan.OwnSnapshots()
	v.Certificates, v.Etcdctl = plan.CertificateViews(), plan.Etcdctl()
	v.Members, v.DataDirs = slices.Grow(v.Members, len(plan.Members)), slices.Grow(v.DataDirs, len(plan.DataDirs))
	var leader world.MemberID
	if plan.Identity != nil {
		v.Cluster = plan.Identity.ID
		// A leader that has lost its quorum claims the title for a while, so only a serving member is believed.
		if serving := plan.ServedBy(v.Cluster); len(serving) > 0 {
			leader = serving[0].Leader
		}
	}
	for _, x := range plan.Members {
		state := plan.DescribeState(x)
		if plan.InMaintenance[x.Node] {
			state = "in maintenance: " + state
		}
		v.Members = append(v.Members, cluster.MemberView{
			Member: x.Member, Node: x.Node, State: state, Alive: x.Alive, Serving: x.Serving, Leader: x.ID == leader,
			Maintenance: plan.InMaintenance[x.Node],
		})
	}
	for _, p := range plan.DataDirs {
		content := plan.Content(p)
		if content == cluster.Current && p.Host.Disk.State == world.DiskDamaged {
			content = cluster.Corrupt
		}
		v.DataDirs = append(v.DataDirs, cluster.DataDirView{
			Node: p.Node, Path: p.HostSpec.DataDir, Detail: plan.DescribeDataDir(p), Content: content,
			Member: p.Host.Disk.Member, Cluster: p.Host.Disk.Cluster,
			Running: p.Host.Process.Running, Owed: plan.Owed(p), Quarantined: p.Host.Quarantined,
		})
	}
	return v
}
