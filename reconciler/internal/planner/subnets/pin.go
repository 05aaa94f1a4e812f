package subnets

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/quorate/quorate/reconciler/internal/world"
)

// decidePins sets the target of each node that a pin moves. It starts from all
// of them moving, which lets nodes swap subnets, and withdraws those that cannot.
func (p *planner) decidePins() {
	if !p.mayAssign() {
		return
	}
	var moving []*holder
	var targets []claim
	for _, h := range p.holders {
		if h.target = p.pinTarget(h); h.target == nil {
			continue
		}
		moving = append(moving, h)
		for _, cidr := range h.target {
			targets = append(targets, claim{cidr: cidr, holder: h})
		}
	}
	wantedBy := newIndex(targets, claimed)
	for len(moving) > 0 {
		h := moving[0]
		moving = moving[1:]
		if h.target == nil || !p.blockIfTaken(h, h.target) {
			continue
		}
		// The node stays where it is, so whoever counted on its leaving is in doubt again.
		h.target = nil
		for _, cidr := range p.current(h) {
			for c := range wantedBy.overlapping(cidr) {
				moving = append(moving, c.holder)
			}
		}
	}
}

// pinTarget is the node's subnets with its pins laid over them, or nil if it is not to move.
func (p *planner) pinTarget(h *holder) []netip.Prefix {
	if !h.wanted() || len(h.node.Subnets) == 0 || h.record == nil && !h.fillable() {
		return nil
	}
	current := p.current(h)
	if len(current) == 0 || h.pinnedTo(current) || p.blockIfOffLimits(h) || p.withholds(world.SubnetRenumber, h) || p.blockIfFixed(world.SubnetRenumber, h) {
		return nil
	}
	var target []netip.Prefix
	for _, f := range []family{ipv4, ipv6} {
		if cidr, ok := f.among(slices.Concat(h.node.Subnets, current)); ok {
			target = append(target, cidr)
		}
	}
	if _, ok := p.addressFor(h, target); !ok {
		p.plan.Blocked = append(p.plan.Blocked, p.addressProblem(h, familyOf(target[0].Addr())))
		return nil
	}
	return target
}

// blockIfOffLimits refuses a pin whose record flanneld would delete on sight.
func (p *planner) blockIfOffLimits(h *holder) bool {
	for _, pin := range h.node.Subnets {
		if s, ok := p.spanOf(pin); ok && s.forbids(pin) && !slices.Contains(p.current(h), pin) {
			p.block(world.NetworkMismatch, h.name,
				fmt.Sprintf("the node's pin %s is outside the subnets that %s allows, %s", pin, p.Store.Config.Key, s.limits()),
				fmt.Sprintf("Pin a free subnet from %s in %s, or remove the pin.", s.limits(), field(h, "subnets")))
			return true
		}
	}
	return false
}

// renumber also finishes a move that was cut off after the old record was
// deleted: memory then stands in for that record.
func (p *planner) renumber() {
	for _, h := range p.holders {
		if h.target == nil {
			continue
		}
		address, _ := p.addressFor(h, h.target)
		p.add(world.SubnetRenumber, h,
			fmt.Sprintf("from %s to %s, as pinned", list(p.current(h)), list(h.target)),
			world.SubnetChange{Old: h.record, Address: address, CIDRs: h.target, Template: p.template(h)})
	}
}
