package schema

import (
	"cmp"
	"fmt"

	"github.com/quorate/quorate/schema/internal/eval"
)

// checkMembers checks that the members can run, and run side by side.
func (d *decoder) checkMembers(root field, nodes []*node) {
	var members, hosts []*node
	for _, n := range nodes {
		if n.member != nil && !n.unsure {
			hosts = append(hosts, n)
		}
		if n.isMember() {
			members = append(members, n)
		}
	}
	d.checkCount(cmp.Or(root.get("nodes").at, root.at), len(members))
	d.checkRunnerFields(root.get("etcd"), hosts)
	if !root.get("clients").set() {
		d.checkSSHUsed(root.get("ssh").at, hosts)
	}
	d.checkNames(members)
	for _, neighbours := range byMachine(hosts) {
		d.checkDirs(neighbours)
		d.checkRunnerFiles(neighbours)
	}
	sockets := newSocketTable()
	for _, n := range members {
		if n.member.skipURLs {
			continue
		}
		d.checkCredentials(n)
		d.checkPlainText(n)
		d.checkProbe(n)
		d.checkAdvertised(n, len(members))
		if !n.member.machineUnknown {
			d.checkSockets(n, sockets)
		}
	}
}

func byMachine(hosts []*node) map[machine][]*node {
	groups := map[machine][]*node{}
	for _, n := range hosts {
		if !n.member.machineUnknown {
			groups[n.member.machine] = append(groups[n.member.machine], n)
		}
	}
	return groups
}

func (d *decoder) checkCount(at *eval.Value, members int) {
	switch {
	case d.partial:
	case members == 0:
		d.fail(at, "no-members", "no present node has `role: \"etcd\"`, and the last member is never removed",
			"Declare at least one member. To take a cluster down, keep its members in the files and run `quorate destroy .` in the configuration's folder.")
	case members%2 == 0:
		d.warn(at, "even-members", fmt.Sprintf("the number of members is even, and %d members tolerate no more failures than %d would", members, members-1),
			"Declare an odd number of members.")
	}
}

func (d *decoder) checkNames(members []*node) {
	owners := map[string]*node{}
	for _, n := range members {
		name := n.Etcd.Name
		if other := owners[name]; other != nil && name != "" {
			d.fail(n.placeOf("name"), "duplicate-name", fmt.Sprintf("%s has the member name %q too (%s)", other.Name, name, other.placeOf("name").Pos),
				"Give each member its own etcd.name.")
		}
		owners[name] = n
	}
}

// checkSSHUsed warns of ssh settings that no member uses. Whoever wrote them
// may not expect Quorate to act on the management host.
func (d *decoder) checkSSHUsed(shared *eval.Value, hosts []*node) {
	const remedy = "Remove `ssh`, or set `etcd: access: \"ssh\"`."
	used := len(hosts) == 0
	for _, n := range hosts {
		used = used || n.Etcd.SSH != nil
		if own := n.at.Field("ssh"); own != nil && n.Etcd.SSH == nil {
			d.warn(own, "unused-ssh", `this node's access is "local", so its member is on the management host`, remedy)
		}
	}
	if shared != nil && !used {
		d.warn(shared, "unused-ssh", `every member's access is "local", so all members are on the management host`, remedy)
	}
}
