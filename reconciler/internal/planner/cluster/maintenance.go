package cluster

import (
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/quorate/quorate/reconciler/internal/planner/budget"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
	"github.com/quorate/quorate/schema/etcdurl"
)

// noteMaintain puts the node that `quorate maintain` works on in maintenance. A record counts only for the cluster that it was made for,
// and holds a node only while the files want its member, so that neither a recovery nor a retirement has to cancel it first.
func (cl *Cluster) noteMaintain() {
	record := cl.Observed.Memory.Maintenance
	if record == nil || cl.Identity == nil || record.Cluster != cl.Identity.ID {
		return
	}
	cl.Maintenance = record
	if s := world.Find(cl.Wanted(), func(s *Spec) bool { return s.Node == record.Node }); s != nil && record.Holds() && !s.Maintenance {
		cl.Worked, s.Maintenance, cl.InMaintenance[s.Node] = s.Node, true, true
	}
}

// ReleaseWorked lets `quorate maintain` itself act on the node that it holds.
func (cl *Cluster) ReleaseWorked() {
	delete(cl.InMaintenance, cl.Worked)
	cl.Worked = ""
}

// EndMaintenance says how the node's maintenance is ended.
func (cl *Cluster) EndMaintenance(node string) string {
	if node == cl.Worked {
		return cl.ResumeMaintain()
	}
	return budget.EndMaintenance
}

// ResumeMaintain is the remedy for a `quorate maintain` that is not finished.
func (cl *Cluster) ResumeMaintain() string {
	return fmt.Sprintf("If that maintain run is no longer active, run the same maintain command again; it continues where the run stopped. To cancel the run, run %s.", cl.Command("maintain", "--cancel"))
}

// strayCommand reports the command of a cancelled `quorate maintain` that still runs on the node's host, or returns nil. The host refuses to start etcd meanwhile.
func (cl *Cluster) strayCommand(node string) *world.Problem {
	p := world.Find(cl.DataDirs, func(p *DataDir) bool { return p.Node == node && p.Host.CommandLog != "" })
	if p == nil || cl.Maintenance.InTurn() && cl.Maintenance.Node == node {
		return nil
	}
	return world.NewProblem(world.MemberUnstartable, node, fmt.Sprintf("a command that a cancelled maintenance began still runs on the host of %s, so etcd is not started there", node),
		fmt.Sprintf("Let the command finish, or end it on the host. Its output is in %s. A watcher or %s then starts the member.", p.HostSpec.Path(p.Host.CommandLog), cl.Command("apply")))
}

// OnHostOf returns the members that go down with the node's machine. The members of a lab, which are local processes, count as hosts of their own.
func (cl *Cluster) OnHostOf(n *schema.Node) []*Member {
	machine := ""
	if own := world.Find(cl.Members, func(x *Member) bool { return x.Node == n.Name }); own != nil && own.DataDir != nil {
		if at := own.DataDir.HostSpec; at.Access != schema.AccessLocal || at.Runner != schema.RunnerProcess {
			machine = own.DataDir.Host.Machine
		}
	}
	here := func(peerURL string) bool {
		u, err := url.Parse(peerURL)
		return err == nil && strings.EqualFold(u.Hostname(), n.Address) && !etcdurl.IsLoopback(n.Address)
	}
	return world.Filter(cl.Members, func(x *Member) bool {
		return x.Node == n.Name || slices.ContainsFunc(x.PeerURLs, here) || machine != "" && x.DataDir != nil && x.DataDir.Host.Machine == machine
	})
}

// PredictLeader makes the member the leader.
func (cl *Cluster) PredictLeader(x *Member) { cl.leader = x.ID }

// PredictStopped ends the member's etcd, and with it the quorum if too few voters are left.
func (cl *Cluster) PredictStopped(x *Member) {
	x.Condition, x.Alive, x.Serving, x.Answer, x.Foreseen = Stopped, false, false, nil, true
	x.DataDir.Host.Process = world.Process{}
	cl.Quorum = len(cl.ServingVoters()) >= world.Quorum(len(cl.Voters()))
}

// PredictProved makes the member serve again after the work on its host.
func (cl *Cluster) PredictProved(x *Member) {
	x.PredictPromoted()
	cl.Quorum = true
}
