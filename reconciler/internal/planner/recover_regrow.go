package planner

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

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
	if r.resumed && r.obs.Subnets != nil {
		if r.dropStaleSubnets(); len(r.steps)+len(r.blocked) > 0 {
			res := r.result()
			res.Plan, res.Sources = r.plan(), r.sources
			return res, nil
		}
	}
	obs := *r.obs
	if r.resumed {
		obs.Memory.Operation = nil
	}
	res, err := r.converge(&obs)
	// It ends with the run, which would otherwise take the cluster for one that needs no recovery.
	res.Memory.Recovery, res.Sources = obs.Memory.Recovery, &Sources{Regrowing: true}
	return res, err
}

// dropStaleSubnets must come before any ordinary plan, which would adopt those records. They are not
// disruptive, since each had been given up or replaced already. What replaced it is then restored from memory.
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
	memory := r.obs.Memory.Subnets
	byKey, byCIDR := map[string]string{}, map[netip.Prefix]string{}
	for node, held := range memory.Held {
		byKey[held.Key] = node
		for _, cidr := range held.CIDRs {
			byCIDR[cidr] = node
		}
	}
	for i := range r.obs.Subnets.Records {
		record := &r.obs.Subnets.Records[i]
		// Memory knows nothing of a record that was written after the old cluster was last seen.
		if record.ModRevision > r.record.Seen || record.Malformed != "" {
			continue
		}
		node, why := record.Node, ""
		for _, cidr := range record.CIDRs {
			if freed, ok := memory.Freed[cidr]; ok {
				node, why = freed.Node, fmt.Sprintf("%s was given up", cidr)
			} else if held, ok := memory.Held[byCIDR[cidr]]; ok && (held.Key != record.Key || held.CreateRevision > record.CreateRevision && !slices.Equal(held.Addresses, record.Addresses)) {
				why = fmt.Sprintf("%s went to %s", cidr, byCIDR[cidr])
			}
		}
		if held, ok := memory.Held[byKey[record.Key]]; ok && held.CreateRevision >= record.CreateRevision && !slices.Equal(held.CIDRs, record.CIDRs) {
			node, why = byKey[record.Key], "it was renumbered"
		}
		if why != "" {
			r.steps = append(r.steps, world.Step{
				Action: world.SubnetRelease, Lane: world.LaneSubnets, Node: cmp.Or(node, record.Key), Due: true,
				Reason: "its record came back with the source, and " + why + " since", Subnet: &world.SubnetChange{Old: record},
			})
		}
	}
}
