package schema

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/quorate/quorate/schema/internal/eval"
)

// checkMembers checks that the members can run, and run side by side.
func (d *decoder) checkMembers(root *eval.Value, nodes []*node) {
	var members, hosts []*node
	for _, n := range nodes {
		if n.block != nil && !n.unsure {
			hosts = append(hosts, n)
		}
		if n.isMember() {
			members = append(members, n)
		}
	}
	d.checkCount(cmp.Or(root.Field("nodes"), root), len(members))
	d.checkSupport(root, hosts)
	d.checkNames(members)
	d.checkDirs(hosts)
	sockets := socketTable{byHost: map[endpoint]socket{}, listeners: map[int]socket{}, wildcards: map[int]socket{}}
	for _, n := range members {
		if n.Address != "" && !n.block.faulty {
			d.checkInsecure(n)
			d.checkSockets(n, sockets)
		}
	}
}

func (d *decoder) checkCount(at *eval.Value, members int) {
	switch {
	case d.partial:
	case members == 0:
		d.fail(at, "no-members", "no present node has `role: \"etcd\"`, and the last member is never removed",
			"Declare at least one. To take a cluster down, keep its members in the files and run `quorate destroy`.")
	case members%2 == 0:
		d.warn(at, "even-members", fmt.Sprintf("%d members tolerate no more failures than %d would", members, members-1),
			"Declare an odd number of members.")
	}
}

// checkSupport reports, once each, the defaults that this version cannot act on.
func (d *decoder) checkSupport(root *eval.Value, hosts []*node) {
	report := func(field, fallback, supported string, isSet func(*etcdBlock) bool) {
		i := slices.IndexFunc(hosts, func(n *node) bool { return !isSet(n.block) && !n.block.faulty })
		if i >= 0 {
			d.fail(cmp.Or(hosts[i].block.at, root.Field("etcd"), hosts[i].at), "unsupported",
				fmt.Sprintf("etcd.%s is left at its default, %q, which this version of Quorate does not support", field, fallback),
				fmt.Sprintf("Set `etcd: %s: %q` at the top level.", field, supported))
		}
	}
	report("access", "ssh", string(AccessLocal), func(b *etcdBlock) bool { return b.access.at != nil })
	report("runner", "systemd", string(RunnerProcess), func(b *etcdBlock) bool { return b.runner.at != nil })
}

func (d *decoder) checkNames(members []*node) {
	owners := map[string]*node{}
	for _, n := range members {
		name := n.block.name
		if other := owners[name.value]; other != nil && name.value != "" {
			d.fail(name.at, "duplicate-name", fmt.Sprintf("%s has the member name %q too (%s)", other.Name, name.value, other.block.name.at.Pos),
				"Give each member its own etcd.name.")
		}
		owners[name.value] = n
	}
}

// socket is one use of a host and port by a member.
type socket struct {
	placed[endpoint]
	node    string
	purpose string
	listens bool
}

func socketsOf(n *node) []socket {
	var sockets []socket
	add := func(urls []placed[endpoint], purpose string, listens bool) {
		for _, url := range urls {
			sockets = append(sockets, socket{url, n.Name, purpose, listens})
		}
	}
	add(n.block.clientURLs, "client", false)
	add(n.block.peerURLs, "peer", false)
	add(n.block.listenClientURLs, "client", true)
	add(n.block.listenPeerURLs, "peer", true)
	add(n.block.metricsURLs(n.Address), "metrics", true)
	return sockets
}

func (d *decoder) checkInsecure(n *node) {
	if insecure := n.block.insecure; insecure.value || insecure.at != nil && insecure.at.Kind != eval.Bool {
		return
	}
	exposed := placed[endpoint]{endpoint{host: n.Address}, n.at.Field("address")}
	for _, s := range socketsOf(n) {
		if isLoopback(exposed.value.host) {
			exposed = s.placed
		}
	}
	if !isLoopback(exposed.value.host) {
		d.fail(exposed.at, "insecure", exposed.value.host+" is not a loopback address, and without TLS anyone who reaches it can read and change all data",
			"Use a loopback address, or accept the risk with `etcd: insecure: true`.")
	}
}

// socketTable holds the sockets seen so far. Every member runs on the
// management host, so a wildcard listener takes its port from all of them.
type socketTable struct {
	byHost               map[endpoint]socket
	listeners, wildcards map[int]socket
}

// claim records s, and returns a socket that it cannot exist beside.
func (t socketTable) claim(s socket) (socket, bool) {
	key := endpoint{sameHost(s.value.host), s.value.port}
	if other, taken := t.byHost[key]; taken && (other.node != s.node || other.purpose != s.purpose) {
		return other, true
	}
	t.byHost[key] = s
	if !s.listens {
		return socket{}, false
	}
	rivals := t.wildcards
	if s.value.isWildcard() {
		rivals = t.listeners
	}
	if other, taken := rivals[key.port]; taken && other.value != s.value {
		return other, true
	}
	t.listeners[key.port] = s
	if s.value.isWildcard() {
		t.wildcards[key.port] = s
	}
	return socket{}, false
}

func (d *decoder) checkSockets(n *node, table socketTable) {
	reported := map[*eval.Value]bool{}
	for _, s := range socketsOf(n) {
		other, collides := table.claim(s)
		if !collides || reported[s.at] {
			continue
		}
		reported[s.at] = true
		d.fail(s.at, "duplicate-url",
			fmt.Sprintf("%s's %s URL %s collides with %s's %s URL %s (%s)", s.node, s.purpose, s.value, other.node, other.purpose, other.value, other.at.Pos),
			"Give each member its own address, or its own clientPort, peerPort and metricsPort under its `etcd`.")
	}
}

// folder is one that a member's etcd, or Quorate on its behalf, has to itself.
type folder struct {
	placed[string]
	node *node
	kind string
}

// checkDirs keeps the folders apart, since each is emptied or set aside whole.
func (d *decoder) checkDirs(hosts []*node) {
	var folders []folder
	for _, n := range hosts {
		data, wal := n.block.dataDir, n.block.walDir
		if data.value != "" {
			folders = append(folders, folder{data, n, "dataDir"}, folder{placed[string]{data.value + recordsSuffix, data.at}, n, "records"})
		}
		if wal.value != "" {
			folders = append(folders, folder{wal, n, "walDir"})
		}
	}
	byPath := map[string][]folder{}
	for _, f := range folders {
		byPath[f.value] = append(byPath[f.value], f)
	}
	for _, f := range folders {
		if outer, found := enclosing(f, byPath); found && f.kind != "records" {
			relation := "is inside"
			if outer.value == f.value {
				relation = "is also"
			}
			d.fail(f.at, "overlapping-dirs",
				fmt.Sprintf("%s's %s %s %s %s's %s %s (%s)", f.node.Name, f.kind, f.value, relation, outer.node.Name, outer.kind, outer.value, outer.at.Pos),
				"Give each its own folder, side by side, under the node's own `etcd`. All members run on this host.")
		}
	}
}

// enclosing finds a folder that f must not be in: one above it, or an equal one declared before it.
func enclosing(f folder, byPath map[string][]folder) (folder, bool) {
	for path := f.value; path != "/"; path = filepath.Dir(path) {
		for _, outer := range byPath[path] {
			if outer == f {
				break
			}
			if !mayHold(outer, f) {
				return outer, true
			}
		}
	}
	return folder{}, false
}

func mayHold(outer, inner folder) bool {
	switch {
	case outer.node == inner.node:
		// etcd keeps member/ in its data dir, and Quorate keeps quarantine/ there.
		first, _, _ := strings.Cut(strings.TrimPrefix(inner.value, outer.value+"/"), "/")
		return outer.kind == "dataDir" && inner.value != outer.value && first != "member" && first != "quarantine"
	case outer.node.isMember() && inner.node.isMember():
		return false
	case !outer.node.isMember() && !inner.node.isMember():
		return true
	}
	// A retired node's folders may be reused, each for what it was.
	if outer.value == inner.value {
		return outer.kind == inner.kind
	}
	return outer.kind == "dataDir" && inner.kind == "walDir" && outer.value == inner.node.block.dataDir.value
}
