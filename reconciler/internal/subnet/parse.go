package subnet

import (
	"fmt"
	"net/netip"

	"github.com/quorate/quorate/reconciler/internal/world"
)

func familyName(is4 bool) string {
	if is4 {
		return "IPv4"
	}
	return "IPv6"
}

// parseSubnet returns the enclosing subnet together with the error if only the
// host bits are wrong, so that it can stay reserved.
func parseSubnet(text string, is4 bool) (netip.Prefix, error) {
	cidr, err := netip.ParsePrefix(text)
	if err != nil || cidr.Addr().Is4() != is4 || cidr.Addr().Is4In6() {
		return netip.Prefix{}, fmt.Errorf("%.60q is not an %s CIDR", text, familyName(is4))
	}
	if cidr != cidr.Masked() {
		return cidr.Masked(), fmt.Errorf("%q has host bits set", text)
	}
	return cidr, nil
}

func parseAddress(text string, is4 bool) (netip.Addr, error) {
	address, err := netip.ParseAddr(text)
	if err != nil || address.Is4() != is4 || address.Is4In6() || address.Zone() != "" {
		return netip.Addr{}, fmt.Errorf("%.60q is not an %s address", text, familyName(is4))
	}
	return address, nil
}

// storedRange refuses subnets of fewer than four addresses, as the stores' owners
// and the schema do, so that no remedy asks for a range that the files cannot have.
func storedRange(cidr netip.Prefix, nodePrefix int) (world.StoredRange, error) {
	if nodePrefix < cidr.Bits() || nodePrefix > cidr.Addr().BitLen()-2 {
		return world.StoredRange{}, fmt.Errorf("%s cannot be cut into subnets of /%d", cidr, nodePrefix)
	}
	return world.StoredRange{CIDR: cidr, NodePrefix: nodePrefix}, nil
}
