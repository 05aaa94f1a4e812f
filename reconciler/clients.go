package reconciler

import (
	"context"

	"github.com/quorate/quorate/reconciler/internal/planner/clients"
	"github.com/quorate/quorate/reconciler/report"
)

// AcceptLostClients lets Apply or a watcher remove or move a node's member, although clients may have no other endpoint.
// With "plain-http" or "old-authority" in place of a node, it lets the members give that up, although clients may still depend on it.
func (r *Reconciler) AcceptLostClients(ctx context.Context, node string, opts RunOptions) (report.Outcome, error) {
	return r.run(ctx, r.job("accept", clients.AcceptLoss(node), opts))
}
