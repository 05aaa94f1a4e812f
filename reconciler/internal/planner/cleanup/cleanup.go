// Package cleanup decides which data dirs are set aside, and which hosts are cleared of a removed member.
package cleanup

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/quorate/quorate/reconciler/internal/planner/cluster"
	"github.com/quorate/quorate/reconciler/internal/planner/draft"
	"github.com/quorate/quorate/reconciler/internal/planner/guard"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// DataDirs sets aside what no current member needs. Without a quorum nothing can
// be confirmed as removed, so it then runs only to prepare a bootstrap.
func DataDirs(plan *draft.Plan) {
	founding := plan.Identity == nil || plan.Operation.Is(world.Bootstrapping)
	if !plan.Writable() && !founding {
		return
	}
	for _, p := range plan.DataDirs {
		x := plan.Resident(p)
		if x != nil && x.Condition != cluster.Fresh || guard.Forbids("a member's data is not set aside", slices.ContainsFunc(plan.Members, func(o *cluster.Member) bool { return neededBy(plan.Cluster, p, o) })) {
			continue
		}
		// The files that another program's join has made so far belong to that program.
		if p.Wanted.JoinsExternally() && (x != nil && plan.Content(p) == cluster.HalfInitialised || p.Host.Process.Running && p.Host.Disk.Cluster == 0 && !plan.Owed(p)) {
			continue
		}
		switch plan.Content(p) {
		case cluster.Removed:
			if plan.Quorum {
				// A member of a replaced cluster may take writes that nobody else sees, so a watcher stops it without waiting for policy.repairAfter.
				if x == nil && p.Owner() != plan.Identity.ID {
					delete(plan.Broken, p.Node)
				}
				setAsideRemoved(plan, p)
			}
		case cluster.Foreign:
			if guard.Requires("another cluster's data is not set aside", p.IsReleased()) {
				Quarantine(plan, p, plan.DescribeDataDir(p)+", which quarantineCluster names")
			}
		case cluster.HalfInitialised:
			if p.Wanted != nil || plan.Owed(p) {
				Quarantine(plan, p, plan.DescribeDataDir(p))
			}
		case cluster.Empty:
			before := len(plan.Steps)
			if clearIfStale(plan, p, x); len(plan.Steps) == before && x == nil {
				moveOut(plan, p)
			}
		case cluster.Current, cluster.Corrupt, cluster.Unreadable, cluster.NotMounted, cluster.Unknown:
		}
	}
	if plan.Quorum {
		explainPredecessors(plan)
	}
}

// explainPredecessors reports an old member that answers from a host on which Quorate cannot stop it.
func explainPredecessors(plan *draft.Plan) {
	for _, p := range world.Filter(plan.DataDirs, func(p *cluster.DataDir) bool { return plan.Content(p) == cluster.Unknown && p.Record != nil }) {
		at := slices.Concat(p.Record.ClientURLs, p.Record.PeerURLs)
		for _, s := range plan.ClusterAnswers() {
			if s.Cluster != plan.Identity.ID && plan.Identity.Owns(s.Cluster) && slices.Contains(at, s.URL) {
				plan.Block(world.PredecessorRunning, p.Node, fmt.Sprintf("a member of the old cluster %s, which this cluster has replaced, still answers at %s, and clients may be using it", s.Cluster, s.URL),
					fmt.Sprintf("Stop that etcd by hand. Or restore Quorate's access to the host of %s and run %s, which stops that etcd and quarantines its data.", p.Node, plan.Command("apply")))
				break
			}
		}
	}
}

// neededBy reports whether a cleanup of the data dir would take something from the member, wherever the member's data is. It could take the
// member's etcd, which goes on voting after a wipe, or the only lasting sign that a voter has run. The memory replaces that sign once a quorum
// has confirmed that the voter announced itself.
func neededBy(cl *cluster.Cluster, p *cluster.DataDir, x *cluster.Member) bool {
	remembered := cl.Quorum && x.Started()
	return p.Runs(x) || cl.ShowsLaunch(p, x) && !x.Learner && x.Condition != cluster.Fresh && !remembered
}

// clearIfStale handles an empty data dir whose host is still set up for a member.
func clearIfStale(plan *draft.Plan, p *cluster.DataDir, resident *cluster.Member) {
	config, marker := p.Host.Config, p.Host.Marker
	switch ours := config != nil && plan.Identity.Owns(config.Cluster); {
	case ours && resident != nil && p.ConfiguredFor(resident):
		// The host of a founder that never wrote a log is cleared, so that the founder is not later taken for a member that was wiped.
		if !resident.Learner {
			ClearHost(plan, p, "the member's first start failed before it wrote any data")
		}
	case ours && plan.MemberByID(config.Member) != nil && config.Cluster == plan.Identity.ID:
		ClearHost(plan, p, fmt.Sprintf("the data of member %s is no longer in %s", config.Member, p.HostSpec.DataDir))
	case ours && plan.Quorum:
		ClearHost(plan, p, fmt.Sprintf("the host is still set up for removed member %s", config.Member))
	case plan.Quorum && plan.Owed(p) && plan.StillSetUp(p):
		ClearHost(plan, p, "the host is still set up for a member that was removed")
	case config == nil && marker != nil && plan.Identity.Owns(marker.Cluster) && p.Wanted == nil && resident == nil:
		ClearHost(plan, p, "the host is still marked as this cluster's")
	}
}

// Quarantine adds the step that sets the data aside, or only clears the host if there is no data.
func Quarantine(plan *draft.Plan, p *cluster.DataDir, reason string) {
	if p.Host.Disk.State == world.DiskEmpty {
		ClearHost(plan, p, reason)
		return
	}
	clean(plan, p, world.Step{Action: world.DataDirQuarantine, Reason: reason, Member: p.Host.Disk.Member})
}

// ClearHost adds the step that stops and disables the etcd of a data dir that has no data.
func ClearHost(plan *draft.Plan, p *cluster.DataDir, reason string) {
	clean(plan, p, world.Step{Action: world.EtcdClear, Reason: reason})
}

func clean(plan *draft.Plan, p *cluster.DataDir, step world.Step) {
	step.Node, step.Payload = p.Node, p.Change()
	step.Host().HostSpec = withoutShared(plan.Cluster, p)
	if c := step.Host().HostSpec.Cleanup; c != nil {
		step.NeedsConsent, step.Reason = true, step.Reason+describeCleanup(c)
	}
	if plan.Quorum {
		step.Proof = plan.Proof(nil, 1)
	}
	if !plan.Add(step) {
		return
	}
	issued := step.Host().HostSpec.TLS.Issued
	if p.PredictCleaned(issued); issued {
		p.BusyRound = plan.Round
	}
}

// withoutShared returns what the cleanup may touch. It leaves out the node's own cleanup and its certificates if a current member on the same
// machine depends on them, as it does after its data dir was moved.
func withoutShared(cl *cluster.Cluster, p *cluster.DataDir) world.HostSpec {
	hostSpec := p.HostSpec
	for _, x := range cl.Members {
		home := x.DataDir
		if home == nil || home == p || home.HostSpec.SSH.Host != hostSpec.SSH.Host && (p.Host.Machine == "" || home.Host.Machine != p.Host.Machine) {
			continue
		}
		if hostSpec.Cleanup != nil && (x.Node == p.Node || runsIn(home, hostSpec.Cleanup.StopUnits)) {
			hostSpec.Cleanup = nil
		}
		if world.Overlap(keysOf(home.HostSpec.TLS), keysOf(hostSpec.TLS)) {
			hostSpec.TLS.Issued = false
		}
	}
	return hostSpec
}

func runsIn(p *cluster.DataDir, units []string) bool {
	own := cmp.Or(p.Host.Process.Unit, p.HostSpec.Unit)
	return slices.ContainsFunc(units, func(unit string) bool { return unit == own || unit+".service" == own })
}

func keysOf(tls world.TLS) []string {
	return world.Filter([]string{tls.Server.KeyFile, tls.Peer.KeyFile}, func(path string) bool { return path != "" })
}

func describeCleanup(c *world.Cleanup) string {
	var text strings.Builder
	if len(c.StopUnits) > 0 {
		text.WriteString("; stops " + strings.Join(c.StopUnits, ", "))
	}
	if len(c.Paths) > 0 {
		text.WriteString("; sets aside " + strings.Join(c.Paths, ", "))
	}
	for _, file := range slices.Sorted(maps.Keys(c.EnvKeys)) {
		fmt.Fprintf(&text, "; blanks %s in %s", strings.Join(c.EnvKeys[file], ", "), file)
	}
	return text.String()
}
