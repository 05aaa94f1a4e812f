package subnets

import (
	"fmt"
	"math"
	"math/big"
	"net/netip"

	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

// span is a range of the files, with the limits and order that its store imposes.
type span struct {
	schema.Range
	// first and last are the addresses of the subnets at either end that may be allocated.
	first, last netip.Addr
	// limited means that the stored configuration sets first and last.
	limited bool
	// rotated is how many low bits of a subnet's number are counted last.
	rotated int
}

func spansOf(network schema.Network, config *world.StoredNetwork) []span {
	spans := make([]span, len(network.Ranges))
	for i, r := range network.Ranges {
		s := &spans[i]
		*s = span{Range: r, first: r.CIDR.Addr(), last: subnetAt(lastOf(r.CIDR), r.NodePrefix).Addr()}
		if network.Store == schema.StoreFlannel {
			s.limit(config)
		} else if octet := r.NodePrefix / 8 * 8; r.CIDR.Bits() < octet && network.Store != schema.StoreKubernetes {
			// OpenShift first hands out the subnets that begin on an octet boundary.
			s.rotated = r.NodePrefix - octet
		}
	}
	return spans
}

// limit applies flannel's SubnetMin and SubnetMax. By default it leaves out the first subnet.
func (s *span) limit(config *world.StoredNetwork) {
	s.first = after(subnetAt(s.first, s.NodePrefix))
	if config == nil {
		return
	}
	for _, stored := range config.Ranges {
		if stored.CIDR != s.CIDR || stored.NodePrefix != s.NodePrefix {
			continue
		}
		s.limited = true
		if stored.Min.IsValid() {
			s.first = stored.Min
		}
		if stored.Max.IsValid() {
			s.last = stored.Max
		}
	}
}

func (s span) family() family { return familyOf(s.CIDR.Addr()) }

func (s span) limits() string {
	return fmt.Sprintf("%s to %s", subnetAt(s.first, s.NodePrefix), subnetAt(s.last, s.NodePrefix))
}

// offers reports whether cidr is a subnet that may be allocated.
func (s span) offers(cidr netip.Prefix) bool {
	return cidr.Bits() == s.NodePrefix && s.first.IsValid() && !cidr.Addr().Less(s.first) && !s.last.Less(cidr.Addr())
}

// forbids reports whether the stored configuration rules out a subnet of the range.
func (s span) forbids(cidr netip.Prefix) bool { return s.limited && !s.offers(cidr) }

func (s span) capacity() int64 {
	if !s.first.IsValid() || s.last.Less(s.first) {
		return 0
	}
	if s.first == s.last {
		return 1
	}
	n := new(big.Int).SetBytes(s.last.AsSlice())
	n.Sub(n, new(big.Int).SetBytes(s.first.AsSlice()))
	n.Rsh(n, uint(s.first.BitLen()-s.NodePrefix)).Add(n, big.NewInt(1))
	if !n.IsInt64() {
		return math.MaxInt64
	}
	return n.Int64()
}

// within narrows the span to the subnets that overlap area, which overlaps its range.
func (s span) within(area netip.Prefix) span {
	if first := subnetAt(area.Addr(), s.NodePrefix).Addr(); s.first.IsValid() && s.first.Less(first) {
		s.first = first
	}
	if last := subnetAt(lastOf(area), s.NodePrefix).Addr(); last.Less(s.last) {
		s.last = last
	}
	return s
}

// spanOf finds the range that cidr is one of the subnets of.
func (p *planner) spanOf(cidr netip.Prefix) (span, bool) {
	for _, s := range p.spans {
		if cidr.Bits() == s.NodePrefix && s.CIDR.Contains(cidr.Addr()) {
			return s, true
		}
	}
	return span{}, false
}

// walk yields, in the store's order, the subnets that overlap area and nothing in
// avoid. It steps over each obstacle at once, so a range's size costs nothing.
// It returns false if yield did.
//
// OpenShift's rotation of a subnet's number comes to the same as sweeping the
// range in address order once for each value of the rotated bits.
func (s span) walk(area netip.Prefix, avoid index[netip.Prefix], yield func(netip.Prefix) bool) bool {
	if !s.first.IsValid() || !area.Overlaps(s.CIDR) {
		return true
	}
	s = s.within(area)
	stride := s.NodePrefix - s.rotated
	for sweep := range 1 << s.rotated {
		for at := subnetAt(s.first, stride).Addr(); at.IsValid() && !s.last.Less(at); {
			cidr, passed := subnetAt(s.inSweep(at, sweep), s.NodePrefix), subnetAt(at, stride)
			obstacle, blocked := avoid.first(cidr)
			if blocked && obstacle.Bits() < stride {
				passed = obstacle
			}
			if !blocked && s.offers(cidr) && !yield(cidr) {
				return false
			}
			at = after(passed)
		}
	}
	return true
}

// inSweep sets an address's rotated bits, which are the top of one octet.
func (s span) inSweep(address netip.Addr, sweep int) netip.Addr {
	if sweep == 0 {
		return address
	}
	octets := address.AsSlice()
	octets[s.NodePrefix/8] = byte(sweep << (8 - s.rotated))
	address, _ = netip.AddrFromSlice(octets)
	return address
}

func subnetAt(address netip.Addr, bits int) netip.Prefix {
	return netip.PrefixFrom(address, bits).Masked()
}

func lastOf(cidr netip.Prefix) netip.Addr {
	octets := cidr.Addr().AsSlice()
	for i := cidr.Bits() / 8; i < len(octets); i++ {
		octets[i] |= 0xff >> max(cidr.Bits()-8*i, 0)
	}
	address, _ := netip.AddrFromSlice(octets)
	return address
}

// after is the address that follows cidr. It is invalid at the end of the address space.
func after(cidr netip.Prefix) netip.Addr { return lastOf(cidr).Next() }
