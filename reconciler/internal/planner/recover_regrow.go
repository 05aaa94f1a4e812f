package planner

import (
	"fmt"

	"github.com/quorate/quorate/reconciler/internal/planner/subnets"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// forecast adds what the ordinary planner will do once the first member serves.
func (r *recovery) forecast(founding *model, source *Candidate) error {
	if len(r.steps) == 0 {
		return nil
	}
	memory, x := founding.obs.Memory, founding.members[0]
	memory.Operation, memory.Recovery = nil, nil
	obs := founding.foresee(memory)
	entry, id := x.Member, founding.identity.ID
	entry.ClientURLs, obs.Control = x.seat.Etcd.ClientURLs, world.Control{}
	obs.Clients = []world.ClientAnswer{{
		URL: entry.ClientURLs[0], Member: x.ID, Cluster: id, Leader: x.ID, Members: []world.Member{entry}, Serving: true, Version: x.Version,
	}}
	if x.Version == "" {
		// An image's name may not tell, and only a version without learners would change the forecast.
		obs.Clients[0].Version = fmt.Sprintf("3.%d.0", newestMinor)
	}
	obs.Peers = []world.PeerAnswer{{URL: x.PeerURLs[0], Cluster: id, Members: []world.Member{entry}}}
	if network := r.cfg.Network; network != nil {
		store := subnets.Remembered(*network, memory.Subnets)
		store.Records = filter(store.Records, func(s world.SubnetRecord) bool { return !source.Snapshot || s.CreateRevision <= source.Revision })
		obs.Subnets = &store
	}
	res, err := r.converge(obs)
	for _, s := range res.Steps {
		s.Due = false
		r.steps = append(r.steps, s)
	}
	r.blocked, r.warnings = res.Blocked, append(r.warnings, res.Warnings...)
	return err
}

func (r *recovery) converge(obs *world.Observed) (Result, error) {
	opts := r.opts
	opts.recovering = true
	return Converge(r.cfg, obs, opts)
}

// regrow is an apply, once the subnet records that the source brought back from the past are gone.
func (r *recovery) regrow() (Result, error) {
	throughAPI := world.SubnetsThroughAPI(r.cfg)
	if r.resumed && r.obs.Subnets != nil && !throughAPI {
		if r.dropStaleSubnets(); len(r.steps)+len(r.blocked) > 0 {
			res := r.result()
			res.Plan, res.Sources = r.plan(), r.sources
			return res, nil
		}
	}
	obs := *r.obs
	if r.resumed {
		obs.Memory.Operation = nil
		// The members must not wait for an API server, so stale records are left to whichever plan first reads them.
		if throughAPI {
			obs.Memory.Subnets.Recovered = r.record.Seen
		}
	}
	res, err := r.converge(&obs)
	if stored := obs.Memory.Recovery; stored != nil && r.req.Bump > stored.Bump {
		res.Warnings = append(res.Warnings, world.Problem{
			Code: world.RevisionUnknown, Message: fmt.Sprintf("--bump-revision has no effect: the new cluster has served, with its revision raised by %d", stored.Bump),
			Remedy: fmt.Sprintf("To raise it further, stop the clients, run %s, and recover from that file with the flag.", r.command("snapshot")),
		})
	}
	// It ends with the run, which would otherwise take the cluster for one that needs no recovery.
	res.Memory.Recovery, res.Sources = obs.Memory.Recovery, &Sources{Regrowing: true}
	return res, err
}

// dropStaleSubnets must come before any ordinary plan, which would adopt those records.
func (r *recovery) dropStaleSubnets() {
	if why := r.obs.Subnets.Unknown; why != "" {
		r.block(world.SubnetsUnknown, "", "the recovered subnet records cannot be compared with those remembered: "+why,
			fmt.Sprintf("Let Quorate read the keys under %s, then run %s again.", r.cfg.Network.KeyPrefix, r.command("recover")))
		return
	}
	if f := r.failure(func(s world.Step) bool { return s.Lane == world.LaneSubnets }); f != nil {
		r.report(r.failed(f))
		return
	}
	r.steps = append(r.steps, subnets.DropStale(*r.obs.Subnets, r.obs.Memory.Subnets, r.record.Seen)...)
}
