package subnets

import (
	"math"

	"github.com/quorate/quorate/reconciler/internal/world"
)

// use counts the store as observed. A subnet that is only remembered is in use too.
func (p *planner) use() world.SubnetUse {
	var use world.SubnetUse
	for _, h := range p.holders {
		if h.wanted() {
			use.Wanted++
			if h.record != nil {
				use.Present++
			}
		}
	}
	for i, f := range p.families() {
		var used, capacity int64
		for _, s := range p.spans {
			if s.family() != f {
				continue
			}
			capacity += min(s.capacity(), math.MaxInt64-capacity)
			for _, g := range p.claims.groups {
				if g.parent < 0 && s.CIDR.Overlaps(g.cidr) {
					used += min(s.within(g.cidr).capacity(), math.MaxInt64-used)
				}
			}
		}
		if i == 0 || capacity-used < use.Capacity-use.Used {
			use.Used, use.Capacity = min(used, capacity), capacity
		}
	}
	return use
}
