package maintain

import (
	"fmt"
	"slices"
	"strings"

	"github.com/quorate/quorate/reconciler/internal/planner/budget"
	"github.com/quorate/quorate/reconciler/internal/planner/cluster"
	"github.com/quorate/quorate/reconciler/internal/planner/draft"
	"github.com/quorate/quorate/reconciler/internal/planner/preflight"
	"github.com/quorate/quorate/reconciler/internal/planner/rollout"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

// Find returns the named nodes of the files.
func Find(cfg *schema.Config, names []string) (nodes []*schema.Node, err error) {
	for _, name := range names {
		i := slices.IndexFunc(cfg.Nodes, func(n schema.Node) bool { return n.Name == name })
		if i < 0 {
			return nil, fmt.Errorf("the files have no node named %q; the nodes with a member are: %s. Give a name as it is written under `nodes`", name, strings.Join(memberNodes(cfg), ", "))
		}
		nodes = append(nodes, &cfg.Nodes[i])
	}
	return nodes, nil
}

func memberNodes(cfg *schema.Config) (names []string) {
	for i := range cfg.Nodes {
		if n := &cfg.Nodes[i]; n.Role == schema.RoleEtcd && n.State != schema.StateAbsent {
			names = append(names, n.Name)
		}
	}
	return names
}

// disruption describes to the gate that the nodes' hosts go down together.
func disruption(cl *cluster.Cluster, nodes ...*schema.Node) budget.Disruption {
	d := budget.Disruption{Kind: budget.Maintain, Node: nodes[0].Name}
	for _, n := range nodes {
		for _, x := range cl.OnHostOf(n) {
			if d.Members = append(d.Members, x.ID); d.NoComeback == nil {
				d.NoComeback = bootProblem(cl, x)
			}
		}
	}
	if d.NoComeback == nil && len(d.Members) > 0 {
		d.NoComeback = certificateProblem(cl)
	}
	return d
}

// certificateProblem returns what is wrong with the certificates that any running member uses, or nil. Open connections hide such a fault.
// A member that comes back must load its own files, and must make a new connection to every other member.
func certificateProblem(cl *cluster.Cluster) *world.Problem {
	for _, x := range cl.Voters() {
		if x.Fate != cluster.Kept || x.DataDir != x.Spec.DataDir || !x.DataDir.Host.Process.Running {
			continue
		}
		if slices.ContainsFunc(preflight.CertificateUses(x.Spec), func(u preflight.CertificateUse) bool { return u.Certificate.Unreadable }) {
			continue
		}
		// Files that the member is yet to be restarted with do not count, since it comes back as it ran before.
		if now, _ := cl.Current(x); now.TLS.Peer == x.Spec.HostSpec.TLS.Peer && now.TLS.Server == x.Spec.HostSpec.TLS.Server {
			if problem := preflight.CertificateProblem(cl, x.Spec); problem != nil {
				problem.Message = fmt.Sprintf("a stopped member could not rejoin, because the certificates of %s have a fault: %s", x.Node, problem.Message)
				return problem
			}
		}
	}
	return nil
}

// bootProblem returns what the member would lose or destroy if its host rebooted, or nil.
func bootProblem(cl *cluster.Cluster, x *cluster.Member) *world.Problem {
	if x.OpenFiles() != nil {
		return new(preflight.OpenDataProblem(cl, x))
	}
	if next := x.NextStart(); next != nil && len(next.ForcedByOwn)+len(next.ForcedByOthers) > 0 {
		return world.NewProblem(world.UnsafeRestart, x.Node,
			fmt.Sprintf("after a reboot this member would found a cluster of its own, since force-new-cluster is set in %s", strings.Join(slices.Concat(next.ForcedByOwn, next.ForcedByOthers), " and ")),
			fmt.Sprintf("Follow the remedy that %s gives for force-new-cluster.", cl.Command("status")))
	}
	return nil
}

// Check blocks unless the cluster can spare the nodes' hosts now, all at once. It adds no step.
func Check(plan *draft.Plan, nodes []*schema.Node) {
	d := disruption(plan.Cluster, nodes...)
	// Without a quorum the list of members may be incomplete, so the files have a say too.
	if len(d.Members) == 0 && (plan.Quorum || !slices.ContainsFunc(nodes, func(n *schema.Node) bool { return n.Role == schema.RoleEtcd })) {
		return
	}
	if m := plan.Maintenance; m.InTurn() {
		plan.Block(world.MaintainUnfinished, m.Node, fmt.Sprintf("the maintain run that %s began is working on this node", m.By), plan.ResumeMaintain())
	}
	if plan.Check(quorumProblem(plan.Cluster)) {
		switch c, allowed := plan.ClearFor(d); {
		case !allowed:
		case c.Waiting != "":
			plan.Block(world.StepPending, d.Node, c.Waiting, fmt.Sprintf("Run this check again when that change has finished. If no watcher or apply is at work, run %s.", plan.Command("apply")))
		case c.Downtime():
			plan.Block(world.QuorumAtRisk, d.Node, "the quorum needs this member"+draft.DowntimeNote(plan.Cluster), "Grow the cluster to three voters first, or choose a time when the cluster may be down.")
		}
	}
}

func quorumProblem(cl *cluster.Cluster) *world.Problem {
	if cl.Quorum {
		return nil
	}
	return world.NewProblem(world.QuorumLost, "", "no host can be spared, since no quorum is confirmed", fmt.Sprintf("Fix the problems that %s reports.", cl.Command("status")))
}

// clusterProblem returns why no node's turn can begin, or nil.
func clusterProblem(cl *cluster.Cluster) *world.Problem {
	if problem := quorumProblem(cl); problem != nil {
		return problem
	}
	if !cl.Writable() {
		return world.NewProblem(world.Alarm, "", "no host is worked on while etcd accepts no writes, since Quorate could not tell the watchers to leave the host alone", fmt.Sprintf("Fix the problems that %s reports.", cl.Command("status")))
	}
	// This run would keep the lock from the watcher that has yet to switch the machine on again.
	for _, node := range cluster.SortedKeys(cl.Observed.Memory.Machines) {
		if cl.Observed.Memory.Machines[node].Phase.UnderWay() {
			return world.NewProblem(world.RemediationHeld, node, "no host is worked on while this machine is being remediated", fmt.Sprintf("Let a watcher or %s finish the remediation of %s.", cl.Command("apply"), node))
		}
	}
	return nil
}

// memberProblem returns why Quorate could not stop the node's member and start it again, or nil. x is nil if the node has no member.
func memberProblem(plan *draft.Plan, node string, x *cluster.Member) *world.Problem {
	switch {
	case x == nil || x.Learner || x.Fate != cluster.Kept || x.Moved():
		return world.NewProblem(world.StepPending, node, "this node has no voting member that matches the files", fmt.Sprintf("Run %s first.", plan.Command("apply")))
	case x.Problem != nil:
		return x.Problem
	case x.DataDir.RunExternally():
		return world.NewProblem(world.ExternallyRun, node, "another program runs this etcd, so Quorate does not stop or start it",
			fmt.Sprintf("Work on the host of %s yourself, once %s passes.", node, plan.Command("maintain", "--check", "--node", world.ShellWord(node))))
	case x.Condition != cluster.Running && x.Condition != cluster.Stopped:
		return world.NewProblem(world.MemberNotServing, node, "the member is "+plan.DescribeState(x), fmt.Sprintf("Run %s first, which repairs %s.", plan.Command("apply"), node))
	case len(rollout.UntriedConfigs(plan, x)) == 0:
		if problem := preflight.LaunchProblem(plan.Cluster, x.Spec); problem != nil {
			return problem
		}
		return world.NewProblem(world.MemberUnstartable, node, "the member has failed to start in this run", fmt.Sprintf("Find the cause in the log of %s (%s).", node, x.Log()))
	}
	return plan.Withheld(world.EtcdStop, node)
}
