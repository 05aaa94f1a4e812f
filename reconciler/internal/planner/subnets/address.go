package subnets

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

// family is an address family.
type family string

const (
	ipv4 family = "IPv4"
	ipv6 family = "IPv6"
)

func familyOf(address netip.Addr) family {
	if address.Is4() {
		return ipv4
	}
	return ipv6
}

// among finds the family's subnet.
func (f family) among(cidrs []netip.Prefix) (netip.Prefix, bool) {
	for _, cidr := range cidrs {
		if familyOf(cidr.Addr()) == f {
			return cidr, true
		}
	}
	return netip.Prefix{}, false
}

// families lists those that the files have a range for, IPv4 first.
func (p *planner) families() []family {
	var found []family
	for _, s := range p.spans {
		found = append(found, s.family())
	}
	slices.Sort(found)
	return slices.Compact(found)
}

// resolve sorts a name's addresses, so that the order of a DNS answer changes no plan.
func (p *planner) resolve(node *schema.Node) []netip.Addr {
	if address, err := netip.ParseAddr(node.Address); err == nil {
		return []netip.Addr{address.Unmap().WithZone("")}
	}
	var addresses []netip.Addr
	for _, address := range p.Resolved[node.Address].Addresses {
		addresses = append(addresses, address.Unmap().WithZone(""))
	}
	slices.SortFunc(addresses, netip.Addr.Compare)
	return slices.Compact(addresses)
}

// addressIn picks the node's address of one family, keeping the recorded one if it still applies.
// It picks none, and succeeds, in a store that records none.
func (p *planner) addressIn(h *holder, f family) (netip.Addr, bool) {
	if p.onNodes() {
		return netip.Addr{}, true
	}
	var recorded []netip.Addr
	if h.record != nil {
		recorded = h.record.Addresses
	} else if h.held != nil {
		recorded = h.held.Addresses
	}
	var first netip.Addr
	for _, address := range h.addresses {
		if familyOf(address) != f || len(p.owners[address]) > 1 || p.refuses(address) {
			continue
		}
		if slices.Contains(recorded, address) {
			return address, true
		}
		if !first.IsValid() {
			first = address
		}
	}
	return first, first.IsValid()
}

// refuses reports whether OpenShift would refuse the address for a node. A store without OpenShift's own configuration, such as a lab's, takes any.
func (p *planner) refuses(address netip.Addr) bool {
	config := p.Store.Config
	return config != nil && config.Services.IsValid() && (config.Services.Contains(address) || address == netip.AddrFrom4([4]byte{127, 0, 0, 1}))
}

// addressFor picks the address to record with cidrs.
func (p *planner) addressFor(h *holder, cidrs []netip.Prefix) (netip.Addr, bool) {
	for _, cidr := range cidrs {
		if address, ok := p.addressIn(h, familyOf(cidr.Addr())); ok {
			return address, true
		}
	}
	return netip.Addr{}, false
}

// lastAddress is the address of a lost record, unless it has passed to another node.
func (p *planner) lastAddress(h *holder) (netip.Addr, bool) {
	if len(h.held.Addresses) == 0 {
		return netip.Addr{}, false
	}
	address, owner := h.held.Addresses[0], p.owner(h.held.Addresses)
	return address, (owner == nil || owner == h) && (p.flannel() || address.Is4())
}

// addressProblem explains why the node has no usable address of the family.
func (p *planner) addressProblem(h *holder, f family) world.Problem {
	problem := world.Problem{
		Code:    world.AddressUnknown,
		Node:    h.name,
		Message: fmt.Sprintf("the node's %s subnet needs an %s address, but %s gives no such address", f, f, h.node.Address),
		Remedy:  fmt.Sprintf("Set %s to an %s address, or set %s to [].", field(h, "address"), f, field(h, "subnets")),
	}
	if len(h.addresses) == 0 {
		cause := cmp.Or(p.Resolved[h.node.Address].Unknown, "the name has no address")
		problem.Message = fmt.Sprintf("%s did not resolve: %s", h.node.Address, cause)
		problem.Remedy = fmt.Sprintf("Make %s resolve on the management host, or set %s to an %s address.", h.node.Address, field(h, "address"), f)
	}
	if i := slices.IndexFunc(h.addresses, p.refuses); i >= 0 {
		problem.Message = fmt.Sprintf("OpenShift refuses %s as a node's address, because OpenShift allows neither 127.0.0.1 nor an address in its service network %s", h.addresses[i], p.Store.Config.Services)
		problem.Remedy = fmt.Sprintf("Set %s to the address at which the other nodes reach this node.", field(h, "address"))
	}
	for _, address := range h.addresses {
		owners := p.owners[address]
		if familyOf(address) != f || len(owners) < 2 {
			continue
		}
		other := owners[0]
		if other == h {
			other = owners[1]
		}
		problem.Code = world.SubnetDuplicate
		problem.Message = fmt.Sprintf("the node shares the address %s with %s, and flannel knows a node only by its address", address, other.name)
		problem.Remedy = fmt.Sprintf("Set %s to an address that no other node has, or set %s to [].", field(h, "address"), field(h, "subnets"))
		break
	}
	return problem
}
