package subnets

import (
	"fmt"
	"slices"

	"github.com/quorate/quorate/reconciler/internal/planner/guard"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// restore puts lost records back. It gives no node a subnet that it did not
// have, so neither the network configuration nor a failed look-up stops it.
func (p *planner) restore() {
	for _, h := range p.holders {
		if !h.fillable() || h.target != nil || p.incomplete(h) {
			continue
		}
		cidrs := p.current(h)
		if len(cidrs) == 0 || guard.Forbids("a subnet is not restored over another", p.blockIfTaken(h, cidrs)) || p.withholds(world.SubnetRestore, h) {
			continue
		}
		address, ok := p.addressFor(h, cidrs)
		if !ok {
			problem := p.addressProblem(h, familyOf(cidrs[0].Addr()))
			if address, ok = p.lastAddress(h); !ok {
				p.plan.Blocked = append(p.plan.Blocked, problem)
				continue
			}
			p.plan.Warnings = append(p.plan.Warnings, problem)
		}
		reason := list(cidrs) + " was deleted from etcd"
		if p.onNodes() {
			reason = list(cidrs) + " was the node's subnet, and its Node has no podCIDRs"
		}
		if !inStore(p.Network, h.held) {
			reason = fmt.Sprintf("%s is carried over from %s", list(cidrs), h.held.Key)
		}
		p.add(world.SubnetRestore, h, reason, world.SubnetChange{Address: address, CIDRs: cidrs, Template: p.template(h)})
	}
}

// update makes records follow their nodes' addresses.
func (p *planner) update() {
	if p.onNodes() {
		return
	}
	for _, h := range p.holders {
		if !h.wanted() || h.record == nil || h.target != nil {
			continue
		}
		cidrs := h.record.CIDRs
		address, ok := p.addressFor(h, cidrs)
		if !ok {
			p.plan.Warnings = append(p.plan.Warnings, p.addressProblem(h, familyOf(cidrs[0].Addr())))
		} else if !slices.Contains(h.record.Addresses, address) && !p.withholds(world.SubnetUpdate, h) {
			p.add(world.SubnetUpdate, h,
				fmt.Sprintf("%s follows the node from %s to %s", list(cidrs), list(h.record.Addresses), address),
				world.SubnetChange{Old: h.record, Address: address, CIDRs: cidrs})
		}
	}
}
