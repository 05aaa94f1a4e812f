package planner

import (
	"fmt"
	"strings"

	"github.com/quorate/quorate/reconciler/internal/world"
)

func (m *model) explainNoQuorum() {
	voters := m.voters()
	// Members that turn Quorate away may well have a quorum. Their refusals are what there is to report.
	if m.refused && len(filter(voters, func(x *member) bool { return x.alive })) >= world.Quorum(len(voters)) {
		return
	}
	if m.op.Is(world.Bootstrapping) && !m.foundersAsDeclared() {
		m.block(world.BootstrapChanged, "", "the members in the files are no longer those of the bootstrap that was begun, and too few of those can start",
			fmt.Sprintf("Put the nodes back as they were until the cluster has formed, or start over with %s.", m.command("destroy")))
		return
	}
	startOver := fmt.Sprintf("To give up its data and start over, run %s, then apply.", m.command("destroy"))
	if len(voters) == 0 {
		m.block(world.QuorumLost, "", fmt.Sprintf("the hosts are marked as cluster %s, but none has its data", m.identity.ID),
			fmt.Sprintf("Put the data dirs back, or go back to a snapshot with %s. %s", m.command("recover"), startOver))
		return
	}
	states := make([]string, len(voters))
	for i, x := range voters {
		states[i] = fmt.Sprintf("%s is %s", x.node, m.state(x))
	}
	remedy := fmt.Sprintf("Clear what keeps those members down or apart; apply then starts the rest. If they will not return, or all have new addresses, run %s.", m.command("recover"))
	if gone := filter(voters, func(x *member) bool { return x.condition == lost }); len(voters)-len(gone) < world.Quorum(len(voters)) {
		remedy = fmt.Sprintf("Put back the data dirs of %s as they last were. Failing that, run %s, which rebuilds the cluster from the freshest data dir or snapshot, and keeps the writes that --force-new-cluster would drop. %s",
			nodes(gone), m.command("recover"), startOver)
		// If only some were rolled back, starting them would have them forget what they told the others.
		if len(filter(gone, func(x *member) bool { return m.holds(x.home, x) && x.home.host.Disk.State == world.DiskIntact })) == len(voters) {
			remedy = fmt.Sprintf("If all the data dirs were put back to one older copy on purpose, run %s, then apply, and restart the clients. If not: %s", m.acceptCommand(m.identity.ID), remedy)
		}
	}
	m.block(world.QuorumLost, "", fmt.Sprintf("there is no quorum, which takes %d of %s: %s",
		world.Quorum(len(voters)), world.Count(len(voters), "voter"), strings.Join(states, "; ")), remedy)
}
