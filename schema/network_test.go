package schema

import (
	"fmt"
	"testing"
)

// networkLine is a member on line 1, and a network on line 2.
func networkLine(store, cidr string, nodePrefix int) string {
	return fmt.Sprintf("%s\nnetwork: {store: %q, ranges: [{cidr: %q, nodePrefix: %d}]}", oneMember, store, cidr, nodePrefix)
}

func TestPins(t *testing.T) {
	network := networkLine("openshift4", "10.128.0.0/14", 23)
	pin := func(name, subnets string) string { return nodeLine(name, name, "subnets: ["+subnets+"]") }
	const first = `"10.129.2.0/23"`
	checkVerdicts(t, []verdict{
		{"neighbours", network + pin("a", first) + pin("b", `"10.129.4.0/23"`), 0, "", ""},
		{"same", network + pin("a", first) + pin("b", first), 4, "invalid-pin", "overlaps the subnet pinned to a (c.cue:3:"},
		{"inside another", network + pin("a", first) + pin("b", `"10.129.3.0/24"`), 4, "invalid-pin", "Pin a /23."},
		{"a retired node's", network + pin("a", first) + pin("b", first) + `, nodes: a: state: "absent"`, 0, "", ""},
		{"out of range", network + pin("a", `"10.132.0.0/23"`), 3, "invalid-pin", "outside every range"},
		{"larger than the range", network + pin("a", `"10.0.0.0/8"`), 3, "invalid-pin", "Pin a /23."},
		{"host bits", network + pin("a", `"10.129.3.0/23"`), 3, "invalid-value", "Did you mean " + first},
		{"two of a family", network + pin("a", first+`, "10.129.4.0/23"`), 3, "invalid-pin", "second IPv4"},
		{"not a list", network + nodeLine("a", "a", "subnets: "+first), 3, "wrong-type", "Put the value in brackets"},
		{"no network", oneMember + pin("a", first), 2, "invalid-pin", "without `network`"},
		{"flannel's first", networkLine("flannel", "10.244.0.0/16", 24) + pin("a", `"10.244.0.0/24"`), 3, "invalid-pin", "does not hand out"},
	})
}

func TestRanges(t *testing.T) {
	twoNodes := networkLine("openshift4", "10.128.0.0/23", 24) + nodeLine("a", "a", "")
	two := func(store, second string) string {
		return fmt.Sprintf("%s\nnetwork: {store: %q, ranges: [{cidr: \"10.128.0.0/24\", nodePrefix: 24},\n{cidr: %q, nodePrefix: 24}]}", oneMember, store, second)
	}
	checkVerdicts(t, []verdict{
		{"exactly full", twoNodes, 0, "", ""},
		{"one too many", twoNodes + nodeLine("b", "b", ""), 2, "range-too-small", "available 2, needed 3"},
		{"nodes that need none", twoNodes + nodeLine("b", "b", "subnets: []") + nodeLine("c", "c", `state: "absent"`), 0, "", ""},
		{"ranges add up", two("openshift4", "10.129.0.0/24") + nodeLine("a", "a", ""), 0, "", ""},
		{"flannel has one fewer", networkLine("flannel", "10.128.0.0/23", 24) + nodeLine("a", "a", ""), 2, "range-too-small", "available 1"},
		{"huge IPv6", networkLine("flannel", "fd00::/8", 120), 0, "", ""},
		{"overlap", two("openshift4", "10.128.0.0/16"), 3, "invalid-range", "overlaps the range 10.128.0.0/24"},
		{"two for flannel", two("flannel", "10.129.0.0/16"), 3, "invalid-range", "second IPv4 range"},
		{"IPv6 in an IPv4 store", networkLine("openshift3", "fd00::/48", 64), 2, "invalid-range", "only IPv4"},
		{"host bits for a prefix", networkLine("openshift3", "10.128.0.0/14", 9), 2, "invalid-range", "from 14 to 30"},
		{"none", oneMember + "\nnetwork: ranges: []", 2, "invalid-value", "from 1 to 256"},
		{"a node inside", networkLine("openshift4", "10.0.0.0/8", 23) + nodeLine("a", "10.0.1.1", ""), 3, "address-in-range", "10.0.0.0/8"},
		{"loopback twice in flannel", networkLine("flannel", "10.244.0.0/16", 24) + nodeLine("a", "127.0.0.1", ""), 3, "duplicate-address", "flannel"},
		{"Quorate's own prefix", twoNodes + "\nnetwork: keyPrefix: \"/quorate/net\"", 4, "invalid-value", "own records"},
	})
}
