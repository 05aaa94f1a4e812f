package subnets

import (
	"cmp"
	"iter"
	"maps"
	"net/netip"
	"slices"

	"github.com/quorate/quorate/reconciler/internal/world"
)

// pool hands out the free subnets: those never used, then the longest freed.
type pool struct {
	spans []span
	// reserved is what stays in use or is pinned; used is that and all that ever was.
	reserved, used index[netip.Prefix]
	// freed is oldest first.
	freed []netip.Prefix
	// former lists each node's freed subnets, oldest first.
	former map[string][]netip.Prefix
	taken  map[netip.Prefix]bool
	queues map[family]*queue
}

// queue is one family's subnets in order, computed as they are needed.
type queue struct {
	head netip.Prefix
	next func() (netip.Prefix, bool)
	stop func()
}

func (p *planner) newPool(freed map[netip.Prefix]world.FreedSubnet) *pool {
	l := &pool{spans: p.spans, former: map[string][]netip.Prefix{}, taken: map[netip.Prefix]bool{}, queues: map[family]*queue{}}
	l.freed = slices.SortedFunc(maps.Keys(freed), func(a, b netip.Prefix) int {
		return cmp.Or(freed[a].At.Compare(freed[b].At), comparePrefixes(a, b))
	})
	for _, cidr := range l.freed {
		l.former[freed[cidr].Node] = append(l.former[freed[cidr].Node], cidr)
	}
	var reserved []netip.Prefix
	for _, g := range p.claims.groups {
		if slices.ContainsFunc(g.items, func(c claim) bool { return !c.vacated() }) {
			reserved = append(reserved, g.cidr)
		} else {
			l.freed = append(l.freed, g.cidr)
		}
	}
	for _, h := range p.holders {
		if h.wanted() {
			reserved = append(reserved, h.node.Subnets...)
		}
		// A subnet that is remembered but contradicted by the node's record may yet be restored.
		if h.held != nil && !slices.Equal(h.held.CIDRs, p.current(h)) {
			l.freed = append(l.freed, h.held.CIDRs...)
		}
	}
	l.reserved, l.used = newSet(reserved), newSet(slices.Concat(reserved, l.freed))
	for _, f := range p.families() {
		next, stop := iter.Pull(l.inOrder(f))
		l.queues[f] = &queue{next: next, stop: stop}
	}
	return l
}

func (l *pool) close() {
	for _, q := range l.queues {
		q.stop()
	}
}

// inOrder may yield a subnet more than once.
func (l *pool) inOrder(f family) iter.Seq[netip.Prefix] {
	return func(yield func(netip.Prefix) bool) {
		spans := slices.DeleteFunc(slices.Clone(l.spans), func(s span) bool { return s.family() != f })
		for _, s := range spans {
			if !s.walk(s.CIDR, l.used, yield) {
				return
			}
		}
		// What was freed need not be one subnet of today's size.
		for _, area := range l.freed {
			for _, s := range spans {
				if !s.walk(area, l.reserved, yield) {
					return
				}
			}
		}
	}
}

// peek returns the family's next subnet without taking it.
func (l *pool) peek(f family) (netip.Prefix, bool) {
	q := l.queues[f]
	for !q.head.IsValid() || l.taken[q.head] {
		var ok bool
		if q.head, ok = q.next(); !ok {
			return netip.Prefix{}, false
		}
	}
	return q.head, true
}

func (l *pool) take(cidrs ...netip.Prefix) {
	for _, cidr := range cidrs {
		l.taken[cidr] = true
	}
}

// reclaim takes the subnet that the node had last, if it is still free.
func (l *pool) reclaim(node string, f family) (netip.Prefix, bool) {
	for _, cidr := range slices.Backward(l.former[node]) {
		offered := slices.ContainsFunc(l.spans, func(s span) bool { return s.family() == f && s.offers(cidr) })
		if _, reserved := l.reserved.first(cidr); offered && !reserved {
			l.take(cidr)
			return cidr, true
		}
	}
	return netip.Prefix{}, false
}
