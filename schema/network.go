package schema

import (
	"cmp"
	"fmt"
	"math"
	"net/netip"
	"slices"
	"strings"

	"github.com/quorate/quorate/schema/internal/eval"
)

var defaultKeyPrefixes = map[Store]string{
	StoreOpenShift4: "/kubernetes.io",
	StoreOpenShift3: "/openshift.io",
	StoreFlannel:    "/coreos.com/network",
}

// network is a Network with the place that it came from.
type network struct {
	Network
	field
	// complete is set when the store and all ranges were understood.
	complete bool
}

func family(p netip.Prefix) string {
	if p.Addr().Is4() {
		return "IPv4"
	}
	return "IPv6"
}

func (d *decoder) network(f field) *network {
	if !f.set() {
		return nil
	}
	n := &network{Network: Network{Store: Store(f.get("store").text())}, field: f}
	n.KeyPrefix = cmp.Or(strings.TrimSuffix(f.get("keyPrefix").text(), "/"), defaultKeyPrefixes[n.Store])
	items := f.get("ranges").items()
	for _, item := range items {
		if r, ok := d.addressRange(item); ok && d.fits(n, r, item.get("cidr").at) {
			n.Ranges = append(n.Ranges, r)
		}
	}
	n.complete = len(items) > 0 && n.Store != "" && len(n.Ranges) == len(items)
	return n
}

// checkStore checks that the kubernetes store has an API server, and no key prefix.
func (d *decoder) checkStore(root field, n *network) {
	if n.Store != StoreKubernetes {
		return
	}
	if !root.get("kubernetes").set() && !d.partial {
		d.fail(n.get("store").at, "missing-field", "this store is reached through the API server, and the files name no API server",
			"Add `kubernetes: kubeconfig: \"/etc/quorate/kubeconfig\"` at the top level.")
	}
	if prefix := n.get("keyPrefix"); prefix.ok() {
		d.fail(prefix.at, "conflicting-fields", "the kubernetes store has no keys of its own in etcd", "Remove keyPrefix.")
	}
}

func (d *decoder) addressRange(f field) (Range, bool) {
	cidr, ok := parse(d, f.get("cidr"), parseCIDR)
	if !ok || !f.get("nodePrefix").ok() {
		return Range{}, false
	}
	bits := f.get("nodePrefix").integer()
	// The smallest useful subnet has a network address, a gateway, a pod and a broadcast address.
	longest := cidr.Addr().BitLen() - 2
	if cidr.Bits() > longest {
		d.fail(f.get("cidr").at, "invalid-range", fmt.Sprintf("%s is too small for a single subnet", cidr), "Use a larger network.")
		return Range{}, false
	}
	if bits < cidr.Bits() || bits > longest {
		d.fail(f.get("nodePrefix").at, "invalid-range", fmt.Sprintf("must be from %d to %d for %s, not %d", cidr.Bits(), longest, cidr, bits),
			"Give the prefix length of each node's subnet, such as 24 for a /24, not its number of host bits.")
		return Range{}, false
	}
	return Range{CIDR: cidr, NodePrefix: bits}, true
}

// fits reports whether the store can take r beside the ranges before it.
func (d *decoder) fits(n *network, r Range, at *eval.Value) bool {
	if !r.CIDR.Addr().Is4() && (n.Store == StoreOpenShift4 || n.Store == StoreOpenShift3) {
		d.fail(at, "invalid-range", fmt.Sprintf("%s is IPv6, and the %s store has only IPv4", r.CIDR, n.Store), "Remove this range.")
		return false
	}
	for _, other := range n.Ranges {
		if other.CIDR.Overlaps(r.CIDR) {
			d.fail(at, "invalid-range", fmt.Sprintf("%s overlaps the range %s", r.CIDR, other.CIDR), "Use ranges that share no address.")
			return false
		}
		if n.Store == StoreFlannel && family(other.CIDR) == family(r.CIDR) {
			d.fail(at, "invalid-range", fmt.Sprintf("%s is a second %s range, and flannel has one per address family", r.CIDR, family(r.CIDR)),
				"Use one larger range.")
			return false
		}
	}
	return true
}

// checkSubnets checks that every present node can have the subnet that it asks for.
func (d *decoder) checkSubnets(nodes []*node, network *network) {
	wanted := 0
	owners := map[netip.Prefix]*node{}
	for _, n := range nodes {
		switch {
		case !n.present():
		case network == nil:
			if len(n.pins) > 0 && !d.partial {
				d.fail(n.pins[0].at, "invalid-pin", "a subnet is pinned, but without `network` subnets are not managed", "Add `network`, or remove the pin.")
			}
		case network.complete:
			d.checkOutsideRanges(n, network)
			for _, pin := range n.pins {
				d.checkPin(n, pin, network, owners)
			}
			if n.wantsSubnet() {
				wanted++
			}
		}
	}
	if wanted > 0 {
		d.checkCapacity(network, wanted)
	}
}

func (d *decoder) checkOutsideRanges(n *node, network *network) {
	ip, err := netip.ParseAddr(n.Address)
	if err != nil {
		return
	}
	for _, r := range network.Ranges {
		if r.CIDR.Contains(ip) {
			d.fail(n.at.Field("address"), "address-in-range", fmt.Sprintf("%s is inside the range %s, whose addresses go to pods", ip, r.CIDR),
				"Use a range that holds no node's address.")
		}
	}
}

// checkPin compares pins for equality. That finds every overlap, since the ranges are disjoint and the pins of one range have one length.
func (d *decoder) checkPin(n *node, pin placed[netip.Prefix], network *network, owners map[netip.Prefix]*node) {
	subnet := pin.value
	i := slices.IndexFunc(network.Ranges, func(r Range) bool { return r.CIDR.Overlaps(subnet) })
	if i < 0 {
		d.fail(pin.at, "invalid-pin", fmt.Sprintf("%s is outside every range in network.ranges", subnet),
			"Pin a subnet inside a range, or add a range that holds it.")
		return
	}
	switch r, other := network.Ranges[i], owners[subnet]; {
	case subnet.Bits() != r.NodePrefix:
		d.fail(pin.at, "invalid-pin", fmt.Sprintf("%s is a /%d, and the range %s is cut into /%d subnets", subnet, subnet.Bits(), r.CIDR, r.NodePrefix),
			fmt.Sprintf("Pin a /%d.", r.NodePrefix))
	case network.Store == StoreFlannel && subnet.Addr() == r.CIDR.Addr():
		d.fail(pin.at, "invalid-pin", fmt.Sprintf("%s is the first subnet of %s, which flannel does not hand out", subnet, r.CIDR), "Pin a later subnet.")
	case other != nil:
		d.fail(pin.at, "invalid-pin", fmt.Sprintf("%s overlaps the subnet pinned to %s (%s)", subnet, other.Name, other.at.Field("subnets").Pos),
			"Pin each subnet to one node.")
	default:
		owners[subnet] = n
	}
}

// checkCapacity counts each address family by itself, since a node gets a subnet of each.
func (d *decoder) checkCapacity(network *network, wanted int) {
	capacity := map[string]float64{}
	for _, r := range network.Ranges {
		capacity[family(r.CIDR)] += math.Exp2(float64(r.NodePrefix - r.CIDR.Bits()))
	}
	for name, room := range capacity {
		note := ""
		if network.Store == StoreFlannel {
			room, note = room-1, " (flannel does not hand out the first subnet)"
		}
		if room < float64(wanted) {
			d.fail(network.at.Field("ranges"), "range-too-small",
				fmt.Sprintf("the %s ranges are too small: subnets available %.0f%s, needed %d", name, room, note, wanted),
				"Use a larger range or a longer nodePrefix, or set `subnets: []` on nodes that need no subnet.")
		}
	}
}
