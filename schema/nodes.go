package schema

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/quorate/quorate/schema/internal/eval"
)

// node is a Node with the places that its values came from.
type node struct {
	Node
	at *eval.Value
	// unsure is set when a mistake hides the node's role or state.
	unsure bool
	pins   []placed[netip.Prefix]
	// block is the resolved etcd of a node that is or, by its own word, was a
	// member. It is nil for a plain worker, which no check of etcd concerns.
	block *etcdBlock
}

func (n *node) present() bool { return n.State == StatePresent && !n.unsure }

func (n *node) isMember() bool { return n.present() && n.Role == RoleEtcd }

func (n *node) wantsSubnet() bool { return n.present() && !n.NoSubnet }

// nodes returns the nodes in the order of the files, so that of two that
// collide the later one is blamed.
func (d *decoder) nodes(root *eval.Value, shared etcdBlock) []*node {
	v := root.Field("nodes")
	if !d.is(v, eval.Struct, `a struct of nodes by name, such as {cp1: {address: "10.0.0.11"}}`) {
		d.partial = d.partial || v != nil || misspelt(root, "nodes")
		return nil
	}
	if len(v.Children) > eval.MaxNodes {
		d.errors = append(d.errors, Problem(eval.TooMany(v.Children[eval.MaxNodes].Pos, "nodes")))
		d.partial = true
		return nil
	}
	shared.faulty = shared.faulty || misspelt(root, "etcd")
	nodes := make([]*node, 0, len(v.Children))
	byName := make(map[string]*eval.Value, len(v.Children))
	for _, child := range v.Children {
		if _, bad := parseName(child.Name); bad != nil {
			d.fail(child, bad.code, quote(child.Name)+" "+bad.predicate, bad.remedy)
		}
		key := strings.ToLower(child.Name)
		if other := byName[key]; other != nil {
			d.fail(child, "duplicate-name", fmt.Sprintf("this name differs only by case from %s (%s)", other.Name, other.Pos),
				"Spell them alike if they are one node. Otherwise rename one.")
		}
		byName[key] = child
		n := d.node(child, shared)
		d.partial = d.partial || n.unsure
		nodes = append(nodes, n)
	}
	return nodes
}

func (d *decoder) node(v *eval.Value, shared etcdBlock) *node {
	n := &node{Node: Node{Name: v.Name, State: StatePresent}, at: v}
	if !d.object(v, nodeFields) {
		n.unsure = true
		return n
	}
	n.Address, _ = parse(d, d.require(v, "address", `"10.0.0.11"`), parseAddress)
	choose := func(name string, values vocabulary) string {
		value, ok := d.choice(v.Field(name), values)
		n.unsure = n.unsure || !ok && (v.Field(name) != nil || hasTypoFor(v, name))
		return value
	}
	n.Role = Role(choose("role", roleValues))
	if state := choose("state", stateValues); state != "" {
		n.State = State(state)
	}
	d.pins(n, v.Field("subnets"))

	own := d.etcd(v.Field("etcd"), nodeEtcdFields)
	own.faulty = own.faulty || hasTypoFor(v, "etcd")
	if n.Role == RoleUnset && n.State == StatePresent {
		if own.at != nil && !n.unsure {
			d.fail(own.at, "etcd-without-role", "this node has etcd settings but no role, so it would run no member",
				"Add `role: \"etcd\"` to run one, or `role: \"worker\"` to retire one. Otherwise remove `etcd`.")
			d.partial = true
		}
		return n
	}
	block := own.over(shared, n)
	n.Etcd = block.public(n.Address)
	if n.Role == RoleEtcd || own.at != nil {
		kept := block
		n.block = &kept
	}
	return n
}

// hasTypoFor is misspelt for nodes, and costs nothing when every field is known.
func hasTypoFor(v *eval.Value, name string) bool {
	return slices.ContainsFunc(v.Children, func(field *eval.Value) bool {
		return !slices.Contains(nodeFields.known, field.Name) && nearest(field.Name, []string{name}) != ""
	})
}

func (d *decoder) pins(n *node, v *eval.Value) {
	items, ok := d.list(v)
	n.NoSubnet = ok && len(items) == 0
	for _, item := range items {
		pin, ok := parse(d, item, parseCIDR)
		if !ok {
			continue
		}
		if slices.ContainsFunc(n.Subnets, func(p netip.Prefix) bool { return p.Addr().Is4() == pin.Addr().Is4() }) {
			d.fail(item, "invalid-pin", fmt.Sprintf("%s is this node's second %s subnet", pin, family(pin)), "Pin at most one per address family.")
			continue
		}
		n.Subnets = append(n.Subnets, pin)
		n.pins = append(n.pins, placed[netip.Prefix]{pin, item})
	}
	slices.SortFunc(n.Subnets, func(a, b netip.Prefix) int { return a.Addr().Compare(b.Addr()) })
}

// checkAddresses lets nodes share only a loopback address, where ports tell members apart.
func (d *decoder) checkAddresses(nodes []*node, network *network) {
	// A flannel record has no node name: the address is all that identifies it.
	byAddress := network != nil && network.Store == StoreFlannel
	owners := make(map[string]*node, len(nodes))
	for _, n := range nodes {
		loopback := isLoopback(n.Address)
		if !n.present() || n.Address == "" || loopback && (!byAddress || !n.wantsSubnet()) {
			continue
		}
		other := owners[sameHost(n.Address)]
		if other == nil {
			owners[sameHost(n.Address)] = n
			continue
		}
		message := fmt.Sprintf("%s is also the address of %s (%s)", n.Address, other.Name, other.at.Field("address").Pos)
		remedy := "Give each node its own address. If this one replaces the other, set `state: \"absent\"` on that."
		if loopback {
			message += ", and flannel tells nodes apart by address"
			remedy = "Give each node its own, such as 127.0.0.2, or set `subnets: []`."
		}
		d.fail(n.at.Field("address"), "duplicate-address", message, remedy)
		// Its URLs collide too, which would only repeat this.
		if n.block != nil {
			n.block.faulty = true
		}
	}
}
