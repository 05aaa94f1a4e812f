package planner

import (
	"github.com/quorate/quorate/reconciler/internal/planner/subnets"
	"github.com/quorate/quorate/reconciler/internal/world"
)

func (m *model) planSubnets(res *Result) *world.Plan {
	if m.cfg.Network == nil {
		return &world.Plan{}
	}
	in := subnets.Input{
		Network: *m.cfg.Network, Nodes: m.cfg.Nodes, Memory: m.obs.Memory.Subnets, Resolved: m.obs.Resolved,
		Prune: m.prune(), MaxPrune: m.cfg.Policy.MaxPrune.Subnets, Now: m.obs.At, Target: m.opts.Target,
		Withheld: withheldSubnets(m.cfg, m.opts.Unattended, m.obs.At),
		PruneAt: func(node string) string {
			return m.pruneAt(Concern{SubnetMissing, node})
		},
	}
	seen := !m.predicted && m.obs.Subnets != nil
	if seen {
		in.Store = *m.obs.Subnets
	} else {
		in.Store = subnets.Remembered(in.Network, in.Memory)
	}
	out := subnets.Plan(in)
	m.wakeForSubnets(out.Plan.Blocked)
	if seen {
		res.Memory.Subnets = out.Memory
		res.View.Subnets = &out.Use
	} else if neverServed := m.op.Is(world.Bootstrapping) && m.obs.Memory.Marks.Revision == 0; !neverServed {
		m.warn(world.SubnetsUnknown, "", "the subnet records cannot be read until the cluster serves, so their steps are planned from memory",
			"Nothing: they are read and planned again once it does.")
	}
	for _, s := range out.Plan.Steps {
		// Records are written in batches, so one failure stands for the rest of the lane.
		if f := m.failure(func(f world.Step) bool { return f.Lane == world.LaneSubnets }); f != nil {
			out.Plan.Blocked = append(out.Plan.Blocked, m.failed(f))
			break
		}
		s.Due = seen
		m.steps = append(m.steps, s)
	}
	return &out.Plan
}
