package subnet_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

const (
	os4, os3, flannel = schema.StoreOpenShift4, schema.StoreOpenShift3, schema.StoreFlannel

	ciphertext = "k8s:enc:aescbc:v1:key1:\x8f\x00\x17"
)

// checkCause wants a cause that says want, or none if want is empty.
func checkCause(t *testing.T, got, want string) {
	t.Helper()
	if (got == "") != (want == "") || !strings.Contains(got, want) {
		t.Errorf("the cause is %q, want %q", got, want)
	}
}

func TestRecords(t *testing.T) {
	const both, subnetOnly, addressOnly, nothing = "[192.0.2.1] [10.0.1.0/24]", "[] [10.0.1.0/24]", "[192.0.2.1] []", "[] []"
	const lease = `{"PublicIP":"192.0.2.1","PublicIPv6":null,"BackendType":"host-gw"}`
	inJSON, inProto := jsonRecord(group, "a", "192.0.2.1", "10.0.1.0/24"), protoRecord(group, "a", "192.0.2.1", "10.0.1.0/24")
	edit := func(from, to string) string { return strings.Replace(inJSON, from, to, 1) }
	conn := startEtcd(t)
	for _, c := range []struct {
		name                    string
		store                   schema.Store
		key, value, want, cause string
	}{
		{"JSON", os4, "a", inJSON, both, ""},
		{"JSON in 3", os3, "a", edit(group, "v1"), both, ""},
		{"protobuf", os3, "a", inProto, both, ""},
		{"legacy protobuf", os3, "a", protoRecord("v1", "a", "192.0.2.1", "10.0.1.0/24"), both, ""},
		{"the last protobuf field counts", os3, "a", stored(group, "HostSubnet", text(4, "x"), text(2, "a"), text(3, "192.0.2.1"), text(4, "10.0.1.0/24")), both, ""},
		{"protobuf in 4", os4, "a", inProto, both, "the value is protobuf"},
		{"cut protobuf", os3, "a", inProto[:len(inProto)-1], subnetOnly, "damaged protobuf"},
		{"metadata that is a number", os3, "a", stored(group, "HostSubnet", number(1, 7), text(4, "10.0.1.0/24")), subnetOnly, "damaged protobuf"},
		{"damaged annotation", os3, "a", stored(group, "HostSubnet", text(1, text(12, "\xff")), text(2, "a"), text(3, "192.0.2.1"), text(4, "10.0.1.0/24")), both, "damaged protobuf"},
		{"cut JSON", os4, "a", inJSON[:len(inJSON)-1], subnetOnly, "not JSON"},
		{"empty", os4, "a", "", nothing, "not JSON"},
		{"null", os4, "a", "null", nothing, "not a JSON object"},
		{"list", os4, "a", "[]", nothing, "not a JSON object"},
		{"metadata that is a list", os4, "a", edit(`{"name":"a"}`, "[]"), subnetOnly, "metadata: not a JSON object"},
		{"address that is a number", os4, "a", edit(`"192.0.2.1"`, "7"), subnetOnly, "hostIP is not a string"},
		{"field in the wrong case", os4, "a", edit("hostIP", "hostip"), subnetOnly, `hostIP "" is not an IPv4 address`},
		{"IPv6 address", os4, "a", edit("192.0.2.1", "::ffff:192.0.2.1"), subnetOnly, "not an IPv4 address"},
		{"IPv6 subnet", os4, "a", edit("10.0.1.0/24", "fd00::/64"), addressOnly, "not an IPv4 CIDR"},
		{"host bits", os4, "a", edit("10.0.1.0", "10.0.1.9"), both, "has host bits set"},
		{"other kind", os4, "a", edit("HostSubnet", "Node"), both, `its kind is "Node"`},
		{"other version", os4, "a", edit(group, "v2"), both, `its apiVersion is "v2"`},
		{"other name", os4, "b", inJSON, both, `metadata.name "a" differs from the key`},
		{"other host", os4, "a", edit(`"host":"a"`, `"host":"b"`), both, `host "b" differs from the key`},
		{"key without a name", os4, "", `{"hostIP":"192.0.2.1","subnet":"10.0.1.0/24"}`, both, "differs from the key"},
		{"encrypted in 4", os4, "a", ciphertext, nothing, "encrypted at rest"},
		{"encrypted in 3", os3, "a", ciphertext, nothing, "encrypted at rest"},

		{"lease", flannel, "10.0.1.0-24", lease, both, ""},
		{"dual stack", flannel, "10.0.1.0-24&fd00:0:0:1::-64", `{"PublicIP":"192.0.2.1","PublicIPv6":"2001:db8::1"}`, "[192.0.2.1 2001:db8::1] [10.0.1.0/24 fd00:0:0:1::/64]", ""},
		{"IPv6 only", flannel, "0.0.0.0-0&fd00:0:0:1::-64", `{"PublicIP":"0.0.0.0","PublicIPv6":"2001:db8::1"}`, "[2001:db8::1] [fd00:0:0:1::/64]", ""},
		{"key that is a name", flannel, "a", lease, addressOnly, "the key does not name a subnet"},
		{"key of no subnet", flannel, "0.0.0.0-0", lease, addressOnly, "the key does not name a subnet"},
		{"key with a slash", flannel, "10.0.1.0/24", lease, both, "the key does not name a subnet"},
		{"key with host bits", flannel, "10.0.1.9-24", lease, both, "the key does not name a subnet"},
		{"key with a bad second half", flannel, "10.0.1.0-24&x", lease, both, "the key does not name a subnet"},
		{"cut lease", flannel, "10.0.1.0-24", lease[:20], subnetOnly, "not JSON"},
		{"lease that is a list", flannel, "10.0.1.0-24", "[]", subnetOnly, "not a JSON object"},
		{"no address", flannel, "10.0.1.0-24", `{"PublicIP":"0.0.0.0"}`, subnetOnly, "the record has no PublicIP"},
		{"bad address", flannel, "10.0.1.0-24", `{"PublicIP":"a"}`, subnetOnly, `"a" is not an IPv4 address`},
		{"numeric address", flannel, "10.0.1.0-24", `{"PublicIP":7}`, subnetOnly, "PublicIP cannot be a JSON number"},
	} {
		t.Run(c.name, func(t *testing.T) {
			r := newRig(t, conn, c.store)
			r.put(r.records+c.key, c.value)
			revision := r.put(r.records+c.key, c.value)
			records := r.read().Records
			if len(records) != 1 {
				t.Fatalf("read %+v", records)
			}
			got, node := records[0], c.key
			if c.store == flannel {
				node = ""
			}
			checkCause(t, got.Malformed, c.cause)
			if describe(got) != c.want || got.Node != node || got.Encrypted != (c.value == ciphertext) {
				t.Errorf("got %s of %q, encrypted %t; want %s of %q", describe(got), got.Node, got.Encrypted, c.want, node)
			}
			if got.Key != r.records+c.key || string(got.Value) != c.value || got.ModRevision != revision || got.CreateRevision != revision-1 {
				t.Errorf("got %+v, written at revisions %d and %d", got, revision-1, revision)
			}
		})
	}
}

func describeRanges(ranges []world.StoredRange) string {
	var parts []string
	for _, r := range ranges {
		part := fmt.Sprint(r.CIDR, ":", r.NodePrefix)
		if r.Min.IsValid() {
			part += " from " + r.Min.String()
		}
		if r.Max.IsValid() {
			part += " to " + r.Max.String()
		}
		parts = append(parts, part)
	}
	return strings.Join(parts, ", ")
}

func TestStoredNetwork(t *testing.T) {
	network := func(fields ...string) string {
		return stored(group, "ClusterNetwork", text(1, text(1, "default")), text(2, "10.1.0.0/16"), number(3, 9), strings.Join(fields, ""))
	}
	conn := startEtcd(t)
	for _, c := range []struct {
		name               string
		store              schema.Store
		value, want, cause string
	}{
		{"one network", os4, `{"network":"10.1.0.0/16","hostsubnetlength":9,"mtu":1450}`, "10.1.0.0/16:23", ""},
		{"the list wins", os4, `{"network":"10.1.0.0/16","hostsubnetlength":9,"clusterNetworks":[{"CIDR":"10.2.0.0/16","hostSubnetLength":8},{"CIDR":"10.3.0.0/16","hostSubnetLength":6}]}`, "10.2.0.0/16:24, 10.3.0.0/16:26", ""},
		{"JSON in 3", os3, `{"network":"10.1.0.0/16","hostsubnetlength":8}`, "10.1.0.0/16:24", ""},
		{"protobuf", os3, network(number(7, 4789)), "10.1.0.0/16:23", ""},
		{"protobuf list", os3, network(text(6, text(1, "10.2.0.0/16"), number(2, 8)), text(6, text(1, "10.3.0.0/16"), number(2, 6))), "10.2.0.0/16:24, 10.3.0.0/16:26", ""},
		{"damaged list", os3, network(text(6, "\xff")), "", "damaged protobuf"},
		{"protobuf in 4", os4, network(), "", "the value is protobuf"},
		{"encrypted", os4, ciphertext, "", "encrypted at rest"},
		{"no network", os4, `{}`, "", `the network "" is not an IPv4 CIDR`},
		{"no length", os4, `{"network":"10.1.0.0/16"}`, "", "cannot be cut into subnets of /32"},
		{"subnets larger than the network", os4, `{"network":"10.1.0.0/16","hostsubnetlength":17}`, "", "cannot be cut into subnets of /15"},
		{"length in quotes", os4, `{"network":"10.1.0.0/16","hostsubnetlength":"9"}`, "", "hostsubnetlength cannot be a JSON string"},

		{"defaults", flannel, `{"Network":"10.1.0.0/16","Backend":{"Type":"vxlan"}}`, "10.1.0.0/16:24", ""},
		{"smallest network of 24s", flannel, `{"Network":"10.1.0.0/22"}`, "10.1.0.0/22:24", ""},
		{"small network", flannel, `{"Network":"10.1.0.0/23"}`, "10.1.0.0/23:25", ""},
		{"host bits", flannel, `{"Network":"10.1.2.3/16"}`, "10.1.0.0/16:24", ""},
		{"limits", flannel, `{"Network":"10.1.0.0/16","SubnetLen":20,"SubnetMin":"10.1.32.0","SubnetMax":"10.1.64.0"}`, "10.1.0.0/16:20 from 10.1.32.0 to 10.1.64.0", ""},
		{"zero limit", flannel, `{"Network":"10.1.0.0/16","SubnetMin":"0.0.0.0"}`, "10.1.0.0/16:24", ""},
		{"dual stack", flannel, `{"Network":"10.1.0.0/16","EnableIPv6":true,"IPv6Network":"fd00::/48"}`, "10.1.0.0/16:24, fd00::/48:64", ""},
		{"IPv6 not enabled", flannel, `{"Network":"10.1.0.0/16","IPv6Network":"fd00::/48"}`, "10.1.0.0/16:24", ""},
		{"IPv6 only", flannel, `{"EnableIPv4":false,"EnableIPv6":true,"IPv6Network":"fd00::/48","IPv6SubnetLen":56,"IPv6SubnetMax":"fd00:0:0:900::"}`, "fd00::/48:56 to fd00:0:0:900::", ""},
		{"no family", flannel, `{"EnableIPv4":false}`, "", "neither IPv4 nor IPv6"},
		{"no IPv6 network", flannel, `{"Network":"10.1.0.0/16","EnableIPv6":true}`, "", "not an IPv6 CIDR"},
		{"tiny subnets", flannel, `{"Network":"10.1.0.0/16","SubnetLen":31}`, "", "cannot be cut into subnets of /31"},
		{"limit outside", flannel, `{"Network":"10.1.0.0/16","SubnetMax":"10.2.0.0"}`, "", "does not begin a /24 of 10.1.0.0/16"},
		{"limit inside a subnet", flannel, `{"Network":"10.1.0.0/16","SubnetMin":"10.1.0.9"}`, "", "does not begin a /24 of 10.1.0.0/16"},
		{"not JSON", flannel, `{`, "", "not JSON"},
	} {
		t.Run(c.name, func(t *testing.T) {
			r := newRig(t, conn, c.store)
			r.put(r.configKey, c.value)
			got := r.read().Config
			if got == nil {
				t.Fatal("no configuration was read")
			}
			checkCause(t, got.Malformed, c.cause)
			if got.Key != r.configKey || describeRanges(got.Ranges) != c.want || got.Encrypted != (c.value == ciphertext) {
				t.Errorf("got %q in %s, encrypted %t; want %q", describeRanges(got.Ranges), got.Key, got.Encrypted, c.want)
			}
		})
	}
}
