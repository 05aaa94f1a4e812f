package subnets

import (
	"cmp"
	"iter"
	"net/netip"
	"slices"
)

// index finds what overlaps a subnet in logarithmic time. It relies on two
// prefixes being either nested or disjoint.
type index[T any] struct {
	// groups are sorted by address, an enclosing prefix before those inside it.
	groups []group[T]
}

type group[T any] struct {
	cidr  netip.Prefix
	items []T
	// parent is the position of the nearest enclosing group, or -1.
	parent int
}

func comparePrefixes(a, b netip.Prefix) int {
	return cmp.Or(a.Addr().Compare(b.Addr()), cmp.Compare(a.Bits(), b.Bits()))
}

// newIndex takes over items. Those with the same subnet keep their order.
func newIndex[T any](items []T, cidrOf func(T) netip.Prefix) index[T] {
	order := make([]int, len(items))
	for i := range order {
		order[i] = i
	}
	slices.SortFunc(order, func(a, b int) int {
		return cmp.Or(comparePrefixes(cidrOf(items[a]), cidrOf(items[b])), cmp.Compare(a, b))
	})
	x := index[T]{groups: make([]group[T], 0, len(items))}
	for _, i := range order {
		cidr, last := cidrOf(items[i]), len(x.groups)-1
		if last >= 0 && x.groups[last].cidr == cidr {
			x.groups[last].items = append(x.groups[last].items, items[i])
			continue
		}
		x.groups = append(x.groups, group[T]{cidr: cidr, items: items[i : i+1 : i+1], parent: x.enclosing(last, cidr)})
	}
	return x
}

func newSet(cidrs []netip.Prefix) index[netip.Prefix] {
	return newIndex(cidrs, func(cidr netip.Prefix) netip.Prefix { return cidr })
}

// enclosing climbs from position i to the first group that contains cidr.
func (x index[T]) enclosing(i int, cidr netip.Prefix) int {
	for i >= 0 && !x.groups[i].cidr.Contains(cidr.Addr()) {
		i = x.groups[i].parent
	}
	return i
}

// overlapping yields the items that enclose cidr, then those equal to it or inside it.
func (x index[T]) overlapping(cidr netip.Prefix) iter.Seq[T] {
	return func(yield func(T) bool) {
		start, _ := slices.BinarySearchFunc(x.groups, cidr, func(g group[T], cidr netip.Prefix) int {
			return comparePrefixes(g.cidr, cidr)
		})
		for i := x.enclosing(start-1, cidr); i >= 0; i = x.groups[i].parent {
			if !x.groups[i].each(yield) {
				return
			}
		}
		for i := start; i < len(x.groups) && cidr.Contains(x.groups[i].cidr.Addr()); i++ {
			if !x.groups[i].each(yield) {
				return
			}
		}
	}
}

func (g *group[T]) each(yield func(T) bool) bool {
	for _, item := range g.items {
		if !yield(item) {
			return false
		}
	}
	return true
}

// find returns the first item that overlaps cidr and matches.
func (x index[T]) find(cidr netip.Prefix, match func(T) bool) (found T, ok bool) {
	for item := range x.overlapping(cidr) {
		if match(item) {
			return item, true
		}
	}
	return found, false
}

// first returns the first item that overlaps cidr.
func (x index[T]) first(cidr netip.Prefix) (T, bool) {
	return x.find(cidr, func(T) bool { return true })
}
