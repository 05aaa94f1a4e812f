package planner

import (
	"maps"
	"slices"

	"github.com/quorate/quorate/reconciler/internal/planner/cluster"
	"github.com/quorate/quorate/reconciler/internal/planner/draft"
	"github.com/quorate/quorate/reconciler/internal/planner/rollout"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

// afterInstalling puts the declared release on the hosts that lack it before a recovery's first step, since new hosts have no etcd at all.
// The recovery is planned as if that were done, so that a person sees the whole plan. Once it regrows the cluster, Converge does the installs.
func afterInstalling(recovery draft.Goal) draft.Goal {
	return func(cfg *schema.Config, obs *world.Observed, opts cluster.Options) (draft.Result, error) {
		if !slices.ContainsFunc(slices.Collect(maps.Values(obs.Binaries)), func(b world.Binary) bool { return b.Missing }) {
			return recovery(cfg, obs, opts)
		}
		plan := draft.New(cfg, obs, opts)
		rollout.Install(plan)
		installed := *obs
		installed.Binaries = maps.Clone(obs.Binaries)
		for _, step := range plan.Steps {
			installed.Binaries[step.Host().HostSpec.Key()] = world.Binary{Version: world.PayloadOf[world.Installation](step).Release.Version}
		}
		res, err := recovery(cfg, &installed, opts)
		switch {
		case err != nil || res.Sources == nil:
		case res.Sources.Regrowing:
			return recovery(cfg, obs, opts)
		case len(res.Steps) == 0 && len(res.Blocked) > 0:
			// An install that has failed may be why no host can found the new cluster.
			res.Blocked = append(res.Blocked, world.Filter(plan.Blocked, func(p world.Problem) bool { return p.Code == world.StepFailed && !slices.Contains(res.Blocked, p) })...)
		case len(res.Steps) > 0 && len(plan.Steps) > 0:
			for i := range res.Steps {
				res.Steps[i].Due = false
			}
			res.Steps = slices.Concat(plan.Steps, res.Steps)
		}
		return res, err
	}
}
