package reconciler

import (
	"context"
	"strconv"

	"github.com/quorate/quorate/reconciler/internal/backup/snapshot"
	"github.com/quorate/quorate/reconciler/internal/planner"
	"github.com/quorate/quorate/reconciler/internal/planner/upkeep"
	"github.com/quorate/quorate/reconciler/report"
)

// DeepStatus is Status, with the members' hashes compared at one revision. Each member
// reads its whole database for that, so it takes as long as the data is large.
func (r *Reconciler) DeepStatus(ctx context.Context) (report.Status, error) {
	observer, disconnect, err := r.connect()
	if err != nil {
		return report.Status{}, err
	}
	defer disconnect()
	obs, err := r.observeWith(ctx, observer, statusBudget)
	if err != nil {
		return report.Status{}, err
	}
	res, err := planner.Converge(r.config, &obs.Observed, r.plannerOptions(false))
	if err != nil {
		return report.Status{}, err
	}
	status := r.statusWithWatchers(ctx, obs, res)
	r.readStores(ctx)(&status, obs)
	hashes := snapshot.Hashes(ctx, observer.Etcd, obs.Serving(res.View.Cluster))
	if ctx.Err() != nil {
		return report.Status{}, context.Cause(ctx)
	}
	c := upkeep.Compare(res.View, hashes, r.target)
	status.Comparison = &report.Comparison{Revision: c.Revision, Agree: c.Agree, Members: convert(c.Members, memberHashOf)}
	if status.Problems = append(status.Problems, convert(c.Problems, problemOf)...); len(c.Problems) > 0 && status.Health == report.Healthy {
		status.Health = report.Degraded
	}
	return status, nil
}

func memberHashOf(x *upkeep.Compared) report.MemberHash {
	hash := report.MemberHash{Node: x.Node, ID: x.ID.String(), Detail: x.Detail}
	if x.Hash != nil {
		hash.Hash, hash.CompactRevision = strconv.FormatUint(uint64(x.Hash.Hash), 10), x.Hash.Compacted
	}
	return hash
}
