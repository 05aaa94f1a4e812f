package schema

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"

	"github.com/quorate/quorate/schema/internal/eval"
)

// node is a Node with the places that its values came from.
type node struct {
	Node
	at *eval.Value
	// unsure is set when a mistake hides the node's role or state.
	unsure bool
	pins   []placed[netip.Prefix]
	// member is set for a node that is or, by its own word, was a member.
	// It is nil for a plain worker, which no check of etcd concerns.
	member *member
}

// member is a node's Etcd with the places that its values came from.
type member struct {
	*profile
	name placed[string]
	urls urlSet
	// machine is meaningless if lost is set, which a mistake in the files does.
	machine machine
	lost    bool
	// muddled is set when checking the URLs would only repeat another mistake.
	muddled bool
}

// shared is what every node inherits from the top level.
type shared struct {
	ssh  sshBlock
	etcd *etcdBlock
	// profile is resolved at first use, since a block that every node overrides need not stand alone.
	profile func() *profile
}

func (d *decoder) shared(root *eval.Value) *shared {
	etcd := cmp.Or(d.etcd(root.Field("etcd"), sharedEtcdFields), &etcdBlock{})
	if misspelt(root, "etcd") {
		etcd.faulty, etcd.adrift = true, true
	}
	return &shared{d.ssh(root.Field("ssh"), sharedSSHFields), etcd, sync.OnceValue(func() *profile { return d.profile(*etcd) })}
}

// present includes a node in maintenance, which keeps its address, its member and its subnet.
func (n *node) present() bool { return n.State != StateAbsent && !n.unsure }

func (n *node) isMember() bool { return n.present() && n.Role == RoleEtcd }

func (n *node) wantsSubnet() bool { return n.present() && !n.NoSubnet }

// nodes returns the nodes in the order of the files, so that of two that
// collide the later one is blamed.
func (d *decoder) nodes(root *eval.Value, shared *shared) []*node {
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

func (d *decoder) node(v *eval.Value, shared *shared) *node {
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
	n.BMC = d.bmc(v.Field("bmc"))

	ssh, own := d.ssh(v.Field("ssh"), nodeSSHFields), d.etcd(v.Field("etcd"), nodeEtcdFields)
	if n.Role != RoleUnset || n.State == StateAbsent {
		d.resolve(n, ssh, own, shared)
	} else if own != nil && !n.unsure {
		d.fail(own.at, "etcd-without-role", "this node has etcd settings but no role, so it would run no member",
			"Add `role: \"etcd\"` to run one, or `role: \"worker\"` to retire one. Otherwise remove `etcd`.")
		d.partial = true
	}
	return n
}

// resolve gives a node its Etcd, from its own blocks and the shared ones.
func (d *decoder) resolve(n *node, ssh sshBlock, own *etcdBlock, shared *shared) {
	if hasTypoFor(n.at, "etcd") {
		own = &etcdBlock{faulty: true, adrift: true}
	}
	var p *profile
	if own == nil {
		p = shared.profile()
	} else {
		p = d.profile(own.over(shared.etcd))
	}
	name, urls := p.name.or(placed[string]{n.Name, n.at}), p.urls.withDefaults(n, p)
	n.Etcd = new(p.etcd)
	n.Etcd.Name = name.value
	urls.fill(n.Etcd)
	if n.Etcd.Access == AccessSSH {
		n.Etcd.SSH = ssh.over(shared.ssh, n.Address)
	}
	if n.Role == RoleEtcd || own != nil {
		lost := p.adrift || n.Etcd.SSH != nil && (n.Etcd.SSH.Host == "" || ssh.faulty || shared.ssh.faulty || hasTypoFor(n.at, "ssh"))
		n.member = &member{profile: p, name: name, urls: urls, machine: machineOf(n.Etcd.SSH), lost: lost, muddled: p.faulty || n.Address == ""}
	}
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
		// Its URLs and folders collide too, which would only repeat this.
		if n.member != nil {
			n.member.muddled, n.member.lost = true, true
		}
	}
}
