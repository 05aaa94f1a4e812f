package subnets

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/quorate/quorate/reconciler/internal/world"
)

// claim is one reason why a subnet is not free.
type claim struct {
	cidr   netip.Prefix
	holder *holder
	// record is nil when the subnet is only remembered.
	record *world.SubnetRecord
}

func claimed(c claim) netip.Prefix { return c.cidr }

func (p *planner) indexClaims() {
	claims := make([]claim, 0, len(p.Store.Records))
	add := func(h *holder, record *world.SubnetRecord, cidrs []netip.Prefix) {
		for _, cidr := range cidrs {
			claims = append(claims, claim{cidr: cidr, holder: h, record: record})
		}
	}
	for _, h := range p.holders {
		for _, record := range slices.Concat(h.extras, h.malformed) {
			add(h, record, record.CIDRs)
		}
		add(h, h.record, p.current(h))
	}
	p.claims = newIndex(claims, claimed)
}

func (c claim) malformed() bool { return c.record != nil && c.record.Malformed != "" }

// released reports whether this plan ends the claim by a release.
func (c claim) released() bool { return c.holder.leaving && !c.malformed() }

// vacated reports whether this plan ends the claim, by a release or by a pin.
// Either happens before any record is created.
func (c claim) vacated() bool {
	h := c.holder
	return c.released() || h.target != nil && c.record == h.record && !slices.Contains(h.target, c.cidr)
}

// rival finds a claim that outlasts this plan and keeps the node from having cidrs. A record outranks the memory, and the memory outranks a
// pin.
func (p *planner) rival(h *holder, cidrs []netip.Prefix) (netip.Prefix, claim, bool) {
	for _, cidr := range cidrs {
		own := slices.Contains(p.current(h), cidr)
		c, found := p.claims.find(cidr, func(c claim) bool {
			if c.holder == h && c.record == h.record || c.vacated() {
				return false
			}
			return c.record != nil || !own || h.record == nil && bySeniority(c.holder, h) < 0
		})
		if found {
			return cidr, c, true
		}
	}
	return netip.Prefix{}, claim{}, false
}

// blockIfTaken reports whether a rival has any of cidrs, and says so in the plan.
func (p *planner) blockIfTaken(h *holder, cidrs []netip.Prefix) bool {
	cidr, c, taken := p.rival(h, cidrs)
	if !taken {
		return false
	}
	what := "the node's subnet"
	if slices.Contains(h.node.Subnets, cidr) {
		what = "the node's pin"
	} else if h.record == nil {
		what = "the node's lost subnet"
	}
	state := "has"
	if c.record == nil {
		state = "is remembered to have"
	}
	message := fmt.Sprintf("%s %s is taken: %s %s %s", what, cidr, c.holder.name, state, c.cidr)
	remedy := fmt.Sprintf("Pin a free subnet in %s, or %s.", field(h, "subnets"), p.eviction(c))
	p.block(world.SubnetTaken, h.name, message, remedy)
	return true
}

// eviction says how to end a claim for good.
func (p *planner) eviction(c claim) string {
	switch h := c.holder; {
	case c.record != nil && (c.record != h.record || h.node == nil && h.held == nil):
		return "delete the record of " + h.name + " with " + p.deleteCommand(c.record)
	case h.wanted() && p.onNodes() && h.record != nil:
		return fmt.Sprintf("move %s: pin a free subnet in %s, %s", h.name, field(h, "subnets"), p.registerAgain(h))
	case h.wanted():
		return fmt.Sprintf("move %s by pinning a free subnet in %s", h.name, field(h, "subnets"))
	case h.node == nil:
		return fmt.Sprintf("release the subnet of %s: %s", h.name, p.howToRelease(h))
	case !p.mismatched:
		return fmt.Sprintf("release the subnet of %s: resolve the problem that is reported for that node", h.name)
	default:
		// Nothing else keeps a retired node's subnet.
		return fmt.Sprintf("release the subnet of %s: %s", h.name, endMismatch)
	}
}

// overlapped reports whether the node's record overlaps another, as observed.
func (p *planner) overlapped(h *holder) bool {
	return slices.ContainsFunc(h.record.CIDRs, func(cidr netip.Prefix) bool {
		_, found := p.claims.find(cidr, func(c claim) bool { return c.record != nil && c.record != h.record })
		return found
	})
}

// checkOverlaps reports each record that still overlaps another after this plan.
func (p *planner) checkOverlaps() {
	for _, h := range p.holders {
		if h.record == nil {
			continue
		}
		for _, cidr := range h.record.CIDRs {
			own := claim{cidr: cidr, holder: h, record: h.record}
			if own.vacated() {
				continue
			}
			if _, other, found := p.rival(h, []netip.Prefix{cidr}); found {
				p.block(world.SubnetOverlap, h.name,
					fmt.Sprintf("the node's subnet %s overlaps %s of %s", cidr, other.cidr, other.holder.name),
					sentence(p.eviction(weaker(own, other))))
				break
			}
		}
	}
}

// weaker picks which of two overlapping records should give way, whichever is named first.
func weaker(a, b claim) claim {
	switch sa, sb := a.strength(), b.strength(); {
	case sa < sb:
		return a
	case sa > sb:
		return b
	case a.record.CreateRevision > b.record.CreateRevision,
		a.record.CreateRevision == b.record.CreateRevision && a.record.Key > b.record.Key:
		return a
	default:
		return b
	}
}

func (c claim) strength() int {
	switch h := c.holder; {
	case c.record != h.record:
		return 0
	case !h.wanted():
		return 1
	case slices.Contains(h.node.Subnets, c.cidr):
		return 4
	case h.held != nil && slices.Contains(h.held.CIDRs, c.cidr):
		return 3
	default:
		return 2
	}
}
