package schema

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/quorate/quorate/schema/etcdurl"
	"github.com/quorate/quorate/schema/internal/eval"
)

// node is a Node with the places that its values came from.
type node struct {
	Node
	field
	// unsure is set when a mistake hides the node's role or state.
	unsure bool
	pins   []placed[netip.Prefix]
	// member is set for a node that has the role "etcd", or that is being retired and has an `etcd` of its own.
	// It is nil for a plain worker, which no check of etcd concerns.
	member *member
}

// member is a node's Etcd with the places that its values came from.
type member struct {
	*profile
	urls    urlSet
	machine machine
	// machineUnknown is set if a mistake hides which machine the member is on.
	machineUnknown bool
	// skipURLs is set when checking the URLs would only repeat another mistake.
	skipURLs bool
}

// present is also true for a node in maintenance, which keeps its address, its member and its subnet.
func (n *node) present() bool { return n.State != StateAbsent && !n.unsure }

func (n *node) isMember() bool { return n.present() && n.Role == RoleEtcd }

func (n *node) wantsSubnet() bool { return n.present() && !n.NoSubnet }

// nodes returns the nodes in the order of the files, so that of two that
// collide the later one is blamed.
func (d *decoder) nodes(root field) []*node {
	all := root.get("nodes")
	items := all.items()
	if len(items) > d.maxNodes {
		all.at.Pos = items[d.maxNodes].at.Pos
		d.reject(all.at, "too-large", fmt.Sprintf("there are more than %d nodes, which is the limit", d.maxNodes),
			"Declare fewer nodes. Absent nodes count too, and you can delete them from the files once their cleanup is done.")
	}
	if all.mistaken() {
		d.partial = true
		return nil
	}
	nodes := make([]*node, 0, len(items))
	byName := make(map[string]*node, len(items))
	for _, item := range items {
		n := d.node(item, root)
		key := strings.ToLower(n.Name)
		if other := byName[key]; other != nil {
			d.fail(n.at, "duplicate-name", fmt.Sprintf("this name differs only by case from %s (%s)", other.Name, other.at.Pos),
				"If both names mean one node, spell the names alike. Otherwise rename one of the nodes.")
		}
		byName[key] = n
		d.partial = d.partial || n.unsure
		nodes = append(nodes, n)
	}
	return nodes
}

func (d *decoder) node(f, root field) *node {
	role, state, own := f.get("role"), f.get("state"), f.get("etcd")
	n := &node{Node: Node{Name: f.at.Name, Role: Role(role.text()), State: State(state.text())}, field: f, unsure: role.mistaken() || state.mistaken()}
	n.Address, _ = parse(d, f.get("address"), parseAddress)
	n.Zone = f.get("zone").text()
	d.pins(n, f.get("subnets"))
	n.BMC = d.bmc(f.get("bmc"))
	d.checkEtcd(own)
	sshHost, _ := parse(d, f.get("ssh").get("host"), parseSSHHost)
	if n.Role != RoleUnset || n.State == StateAbsent {
		d.resolve(n, cmp.Or(sshHost, n.Address), root)
	} else if own.ok() && !n.unsure {
		d.fail(own.at, "etcd-without-role", "this node has etcd settings but no role, so it would run no member",
			"Add `role: \"etcd\"` to run a member, or `role: \"worker\"` to retire the node's member. Otherwise remove `etcd`.")
		d.partial = true
	}
	return n
}

// resolve gives a node its Etcd, from its own `etcd` and `ssh` and the top-level ones.
func (d *decoder) resolve(n *node, sshHost string, root field) {
	own, ssh, p := n.get("etcd"), n.get("ssh").over(root.get("ssh")), d.sharedProfile
	if own.set() || p == nil {
		p = d.profile(own.over(root.get("etcd")))
	}
	if !own.set() {
		d.sharedProfile = p
	}
	n.Etcd = new(p.etcd)
	if n.Etcd.Name = n.Name; own.get("name").set() {
		n.Etcd.Name = own.get("name").text()
	}
	if n.Etcd.Access == AccessSSH {
		n.Etcd.SSH = d.ssh(ssh, sshHost)
	}
	urls := p.urlsOf(n)
	urls.fill(n.Etcd, n.Address)
	if n.Role == RoleEtcd || own.set() {
		n.member = &member{
			profile: p, urls: urls, machine: machineOf(n.Etcd.SSH), skipURLs: p.urlsUnknown || n.Address == "",
			machineUnknown: p.runnerUnknown || n.Etcd.SSH != nil && (sshHost == "" || ssh.holdsMistake()),
		}
	}
}

// placeOf returns where a field of the member's `etcd` is written. A default is blamed on the node.
func (n *node) placeOf(name string) *eval.Value { return cmp.Or(n.member.block.get(name).at, n.at) }

func (d *decoder) pins(n *node, subnets field) {
	n.NoSubnet = subnets.ok() && len(subnets.at.Children) == 0
	for _, pin := range parseEach(d, subnets, parseCIDR) {
		if slices.ContainsFunc(n.Subnets, func(p netip.Prefix) bool { return family(p) == family(pin.value) }) {
			d.fail(pin.at, "invalid-pin", fmt.Sprintf("%s is this node's second %s subnet", pin.value, family(pin.value)), "Pin at most one subnet per address family.")
			continue
		}
		n.Subnets, n.pins = append(n.Subnets, pin.value), append(n.pins, pin)
	}
	slices.SortFunc(n.Subnets, netip.Prefix.Compare)
}

// checkAddresses lets nodes share only a loopback address, where ports tell members apart.
func (d *decoder) checkAddresses(nodes []*node, network *network) {
	// A flannel record has no node name: the address is all that identifies it.
	byAddress := network != nil && network.Store == StoreFlannel
	owners := make(map[string]*node, len(nodes))
	for _, n := range nodes {
		loopback := etcdurl.IsLoopback(n.Address)
		if !n.present() || n.Address == "" || loopback && (!byAddress || !n.wantsSubnet()) {
			continue
		}
		other := owners[sameHost(n.Address)]
		if other == nil {
			owners[sameHost(n.Address)] = n
			continue
		}
		message := fmt.Sprintf("%s is also the address of %s (%s)", n.Address, other.Name, other.at.Field("address").Pos)
		remedy := "Give each node its own address. If this node replaces the other node, set `state: \"absent\"` on the other node."
		if loopback {
			message += ", and flannel tells nodes apart by address"
			remedy = "Give each node its own address, such as 127.0.0.2, or set `subnets: []`."
		}
		d.fail(n.at.Field("address"), "duplicate-address", message, remedy)
		// The node's URLs and folders collide too, and reporting those would only repeat this error.
		if n.member != nil {
			n.member.skipURLs, n.member.machineUnknown = true, true
		}
	}
}
