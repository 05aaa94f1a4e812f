package subnets

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/quorate/quorate/reconciler/internal/planner/guard"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// request is a node that has no subnet.
type request struct {
	holder  *holder
	address netip.Addr
	// chosen are the subnets that it does not need from the pool's queues.
	chosen []netip.Prefix
}

// allocate returns the steps for nodes that have neither record nor memory, or that need more than is remembered.
func (p *planner) allocate(freed map[netip.Prefix]world.FreedSubnet) (pinned, unpinned []world.Step) {
	families := p.families()
	requests := p.requests(families[0])
	if len(requests) == 0 {
		return nil, nil
	}
	pool := p.newPool(freed)
	defer pool.close()

	// Returning nodes choose first, or a newcomer with an earlier name could take their subnets.
	for i := range requests {
		r := &requests[i]
		for _, f := range families {
			cidr, ok := f.among(slices.Concat(r.holder.node.Subnets, p.current(r.holder)))
			if !ok {
				cidr, ok = pool.reclaim(r.holder.name, f)
			}
			if ok {
				r.chosen = append(r.chosen, cidr)
			}
		}
	}
	for _, r := range requests {
		cidrs, ok := p.fill(r, pool, families)
		if !ok {
			continue
		}
		pool.take(cidrs...)
		change := world.SubnetChange{Address: r.address, CIDRs: cidrs}
		reason := list(cidrs) + " for " + r.address.String()
		if p.onNodes() {
			reason = list(cidrs) + " for the node's podCIDRs"
		}
		if len(r.holder.node.Subnets) > 0 {
			pinned = append(pinned, newStep(world.SubnetAllocate, r.holder, reason+", as pinned", change))
			continue
		}
		if len(r.chosen) == len(cidrs) {
			reason += ", which the node had before"
		}
		unpinned = append(unpinned, newStep(world.SubnetAllocate, r.holder, reason, change))
	}
	return pinned, unpinned
}

// requests needs an address of the first family, since that is what a node finds its record by.
func (p *planner) requests(first family) []request {
	if !p.mayAssign() {
		return nil
	}
	var requests []request
	for _, h := range p.holders {
		if !h.fillable() || guard.Forbids("a lost subnet is not allocated anew", len(p.current(h)) > 0 && !p.incomplete(h)) {
			continue
		}
		if p.blockIfOffLimits(h) || guard.Forbids("a pin takes no other node's subnet", p.blockIfTaken(h, slices.Concat(h.node.Subnets, p.current(h)))) || p.withholds(world.SubnetAllocate, h) {
			continue
		}
		if address, ok := p.addressIn(h, first); ok {
			requests = append(requests, request{holder: h, address: address})
		} else {
			p.plan.Blocked = append(p.plan.Blocked, p.addressProblem(h, first))
		}
	}
	return requests
}

// fill finds a subnet of every family, or none at all.
func (p *planner) fill(r request, pool *pool, families []family) ([]netip.Prefix, bool) {
	cidrs := make([]netip.Prefix, 0, len(families))
	for _, f := range families {
		cidr, ok := f.among(r.chosen)
		if !ok {
			cidr, ok = pool.peek(f)
		}
		if !ok {
			p.blockExhausted(r.holder, f)
			return nil, false
		}
		cidrs = append(cidrs, cidr)
	}
	return cidrs, true
}

func (p *planner) blockExhausted(h *holder, f family) {
	var ranges []netip.Prefix
	for _, s := range p.spans {
		if s.family() == f {
			ranges = append(ranges, s.CIDR)
		}
	}
	grow := "Add a range to network.ranges"
	if p.flannel() {
		grow = "Widen the range in network.ranges"
	}
	if p.Store.Config != nil {
		grow += " and in " + p.Store.Config.Key
	}
	p.block(world.SubnetExhausted, h.name,
		fmt.Sprintf("every subnet of %s is in use, held or pinned", list(ranges)),
		grow+", or free a subnet: set `state: \"absent\"` on a node, or release the held subnets with "+p.apply("--prune")+".")
}
