package subnet

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"time"

	"github.com/quorate/quorate/reconciler/internal/world"
)

// flannel keeps the subnets in the key, and the node's address in the value.
type flannel struct{}

// noIPv4 stands in the key of an IPv6-only record. Such records are read so that their subnets stay reserved.
const noIPv4 = "0.0.0.0-0"

func (flannel) name(_ string, cidrs []netip.Prefix) string {
	v4, v6 := noIPv4, ""
	for _, cidr := range cidrs {
		if part := strings.Replace(cidr.String(), "/", "-", 1); cidr.Addr().Is4() {
			v4 = part
		} else {
			v6 = "&" + part
		}
	}
	return v4 + v6
}

func (flannel) decode(name string, record *world.SubnetRecord) {
	var keyErr, valueErr error
	record.CIDRs, keyErr = flannelSubnets(name)
	record.Addresses, valueErr = flannelAddresses(record.Value)
	err := cmp.Or(keyErr, valueErr)
	if err == nil {
		record.Lasting, err = withoutBackend(record.Value)
	}
	if err != nil {
		record.Malformed = err.Error()
		return
	}
	var backend struct{ BackendType string }
	record.Unclaimed = decodeJSON(record.Value, &backend) == nil && backend.BackendType == ""
}

// flannelSubnets returns what it can read of a key, even with an error.
func flannelSubnets(name string) (cidrs []netip.Prefix, err error) {
	add := func(part string, is4 bool) {
		cidr, bad := parseSubnet(strings.Replace(part, "-", "/", 1), is4)
		if cidr.IsValid() {
			cidrs = append(cidrs, cidr)
		}
		if bad != nil || strings.Contains(part, "/") {
			err = errors.New("the key does not name a subnet")
		}
	}
	v4, v6, dual := strings.Cut(name, "&")
	if v4 != noIPv4 {
		add(v4, true)
	}
	if dual || v4 == noIPv4 {
		add(v6, false)
	}
	return cidrs, err
}

func flannelAddresses(value []byte) ([]netip.Addr, error) {
	var lease struct{ PublicIP, PublicIPv6 string }
	if err := decodeJSON(value, &lease); err != nil {
		return nil, err
	}
	var addresses []netip.Addr
	for i, text := range []string{lease.PublicIP, lease.PublicIPv6} {
		if text == "" {
			continue
		}
		address, err := parseAddress(text, i == 0)
		if err != nil {
			return addresses, fmt.Errorf("its address %w", err)
		}
		if !address.IsUnspecified() {
			addresses = append(addresses, address)
		}
	}
	if len(addresses) == 0 {
		return nil, errors.New("the record has no PublicIP")
	}
	return addresses, nil
}

// withoutBackend drops the fields that describe the node's current device. Its
// MAC address changes at every boot, and peers would route to a restored one.
func withoutBackend(value []byte) ([]byte, error) {
	object, err := parseObject(value)
	if err != nil {
		return nil, err
	}
	for _, key := range []string{"BackendType", "BackendData", "BackendV6Data"} {
		object.deleteFold(key)
	}
	return json.Marshal(object)
}

func (flannel) blank(world.SubnetStore) []byte {
	return []byte(`{"PublicIP":"0.0.0.0","PublicIPv6":null}`)
}

func (f flannel) create(base []byte, _ string, change *world.SubnetChange, _ time.Time) ([]byte, error) {
	base, err := withoutBackend(base)
	if err != nil {
		return nil, err
	}
	return f.readdress(base, change.Address)
}

func (flannel) readdress(value []byte, address netip.Addr) ([]byte, error) {
	object, err := parseObject(value)
	if err != nil {
		return nil, err
	}
	key := "PublicIPv6"
	if address.Is4() {
		key = "PublicIP"
	}
	object.deleteFold(key)
	object.setString(key, address.String())
	return json.Marshal(object)
}

func (flannel) decodeConfig(value []byte) (*world.StoredNetwork, error) {
	config := struct {
		EnableIPv4, EnableIPv6                    bool
		Network, SubnetMin, SubnetMax             string
		IPv6Network, IPv6SubnetMin, IPv6SubnetMax string
		SubnetLen, IPv6SubnetLen                  int
	}{EnableIPv4: true}
	if err := decodeJSON(value, &config); err != nil {
		return nil, err
	}
	var ranges []world.StoredRange
	if config.EnableIPv4 {
		r, err := flannelRange(true, config.Network, config.SubnetLen, config.SubnetMin, config.SubnetMax)
		if err != nil {
			return nil, err
		}
		ranges = append(ranges, r)
	}
	if config.EnableIPv6 {
		r, err := flannelRange(false, config.IPv6Network, config.IPv6SubnetLen, config.IPv6SubnetMin, config.IPv6SubnetMax)
		if err != nil {
			return nil, err
		}
		ranges = append(ranges, r)
	}
	if len(ranges) == 0 {
		return nil, errors.New("the configuration enables neither IPv4 nor IPv6")
	}
	return &world.StoredNetwork{Ranges: ranges}, nil
}

// flannelRange leaves Min and Max unset if the configuration sets no such limit.
func flannelRange(is4 bool, network string, length int, low, high string) (world.StoredRange, error) {
	// flannel masks the network itself, so host bits are no mistake here.
	cidr, err := parseSubnet(network, is4)
	if !cidr.IsValid() {
		return world.StoredRange{}, fmt.Errorf("the network %w", err)
	}
	if length == 0 {
		usual := 64
		if is4 {
			usual = 24
		}
		length = max(usual, cidr.Bits()+2)
	}
	r, err := storedRange(cidr, length)
	if err != nil {
		return r, err
	}
	if r.Min, err = flannelLimit(r, low); err != nil {
		return r, err
	}
	r.Max, err = flannelLimit(r, high)
	return r, err
}

func flannelLimit(r world.StoredRange, text string) (netip.Addr, error) {
	address, err := netip.ParseAddr(text)
	if text == "" || err == nil && address.IsUnspecified() {
		return netip.Addr{}, nil
	}
	if err != nil || !r.CIDR.Contains(address) || netip.PrefixFrom(address, r.NodePrefix).Masked().Addr() != address {
		return netip.Addr{}, fmt.Errorf("the limit %.60q does not begin a /%d of %s", text, r.NodePrefix, r.CIDR)
	}
	return address, nil
}
