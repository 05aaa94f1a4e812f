package explain

import (
	"fmt"
	"slices"
	"time"

	"github.com/quorate/quorate/reconciler/internal/planner/cluster"
	"github.com/quorate/quorate/reconciler/internal/planner/draft"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// redialTime is how long a watcher gives the peers to connect to a member, which serves a moment before all of them have.
const redialTime = 3 * time.Second

// Links reports each serving voter that a peer cannot dial. Such a voter serves only through the connections that it makes itself.
func Links(plan *draft.Plan) {
	var reported []*cluster.Member
	for _, l := range plan.BrokenLinks(plan.ServingVoters()) {
		if slices.Contains(reported, l.To) {
			continue
		}
		reported = append(reported, l.To)
		if !plan.WaitFor(cluster.Concern{Kind: cluster.MemberUnreached, Subject: l.To.ID.String()}, redialTime).IsZero() {
			continue
		}
		plan.Block(world.PeerUnreachable, l.To.Node, l.String()+", so only one of these two members counts towards the fault tolerance",
			fmt.Sprintf("Open the peer port between the two hosts, or correct the peer URL of %s. The log of %s (%s) says why the connection fails. "+
				"If the connection works, etcd's report is stale, and a restart of %[2]s clears the report: run %[4]s.",
				l.To.Node, l.From.Node, l.From.Log(), plan.Command("maintain", "--node", world.ShellWord(l.From.Node), "--", "true")))
	}
}
