package subnets

import (
	"fmt"
	"slices"

	"github.com/quorate/quorate/reconciler/internal/planner/guard"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

const endMismatch = "resolve the problem that is reported for the stored network configuration"

// decideReleases marks the nodes whose subnets are released. A node that is only missing from the files keeps its subnet until it is pruned.
func (p *planner) decideReleases() {
	var missing []*holder
	for _, h := range p.holders {
		switch {
		case h.wanted(), h.record == nil && h.held == nil:
		case h.node != nil:
			h.leaving = !p.mismatched && p.mayRelease(h)
		default:
			missing = append(missing, h)
		}
	}
	if len(missing) == 0 {
		return
	}
	prune := "run " + p.apply("--prune")
	tooMany := guard.Forbids("few subnets are pruned at once", len(missing) > p.MaxPrune)
	if tooMany {
		prune = fmt.Sprintf("set policy.maxPrune.subnets to %d and %s", len(missing), prune)
	}
	if tooMany && p.Prune {
		p.block(world.PruneLimit, "",
			fmt.Sprintf("the files lack %s with a subnet, and policy.maxPrune.subnets is only %d, so no subnet is pruned", world.Count(len(missing), "node"), p.MaxPrune),
			fmt.Sprintf("Put the nodes back in the files, or %s.", prune))
	}
	if p.mismatched {
		prune = endMismatch + ", then " + prune
	}
	p.howToPrune = prune
	unplaced := p.unplaced()
	for _, h := range missing {
		switch {
		case unplaced != nil && h.held == nil:
			p.block(world.SubnetHeld, h.name,
				fmt.Sprintf("the record for %s matches no node in the files, but may belong to %s, whose address is in doubt", list(h.record.CIDRs), unplaced.name),
				p.addressProblem(unplaced, p.families()[0]).Remedy)
		case p.onNodes() && h.record != nil:
			// No prune deletes a Node.
			p.hold(h, "")
		case guard.Requires("a missing node keeps its subnet", p.Prune) && !tooMany && !p.mismatched:
			if when := p.pruneAt(h); when != "" {
				p.hold(h, "; "+when)
			} else {
				h.leaving = p.mayRelease(h)
			}
		default:
			p.hold(h, "")
		}
	}
}

func (p *planner) mayRelease(h *holder) bool {
	return !p.withholds(world.SubnetRelease, h) && !p.blockIfFixed(world.SubnetRelease, h)
}

// unplaced finds a node whose flannel record, if it has one, cannot be recognised.
func (p *planner) unplaced() *holder {
	if !p.flannel() {
		return nil
	}
	first := p.families()[0]
	i := slices.IndexFunc(p.holders, func(h *holder) bool {
		_, known := p.addressIn(h, first)
		return !known && h.recordless() && h.held == nil
	})
	if i < 0 {
		return nil
	}
	return p.holders[i]
}

func (p *planner) pruneAt(h *holder) string {
	if p.PruneAt == nil {
		return ""
	}
	return p.PruneAt(h.name)
}

func (p *planner) hold(h *holder, until string) {
	var message string
	if h.record != nil {
		message = fmt.Sprintf("the node is not in the files, so its subnet %s is held", list(h.record.CIDRs))
	} else {
		message = fmt.Sprintf("the node is not in the files and has no valid record, but its subnet %s stays reserved", list(h.held.CIDRs))
	}
	p.block(world.SubnetHeld, h.name, message+until,
		fmt.Sprintf("To keep the subnet, add the node to the files. To release the subnet, %s.", p.howToRelease(h)))
}

// howToRelease is for a node that is missing from the files.
func (p *planner) howToRelease(h *holder) string {
	switch {
	case !p.onNodes() || h.record == nil:
		return p.howToPrune
	case h.held == nil:
		return "delete its Node with " + p.deleteCommand(h.record)
	}
	return fmt.Sprintf("delete its Node with %s, then %s", p.deleteCommand(h.record), p.howToPrune)
}

func (p *planner) release() {
	for _, h := range p.holders {
		if !h.leaving {
			continue
		}
		why := "the node says `subnets: []`"
		if h.node == nil {
			why = "the node is not in the files, and is pruned"
		} else if h.node.State == schema.StateAbsent {
			why = "the node is retired"
		}
		for _, record := range h.validRecords() {
			p.add(world.SubnetRelease, h, fmt.Sprintf("frees %s: %s", list(record.CIDRs), why), world.SubnetChange{Old: record})
		}
	}
}
