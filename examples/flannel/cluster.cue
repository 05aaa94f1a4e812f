// This etcd cluster holds flannel's subnets, and has certificates from your own authority.
// flanneld must be v0.18 or later, which uses etcd's v3 API, and must run without --kube-subnet-mgr.
package cluster

cluster: name: "overlay"

ssh: {user: "ops", sudo: true, identityFile: "~/.ssh/id_ed25519"}

etcd: {
	// The hosts have the binary from etcd's release archive. If a host has no etcd.service, Quorate writes that unit.
	binary: "/usr/local/bin/etcd"

	// Nothing else compacts this cluster, and every renewal of a lease adds a revision.
	settings: "auto-compaction-retention": "24h"

	tls: {
		server: {caFile: "/etc/etcd/ssl/ca.pem", certFile: "/etc/etcd/ssl/server.pem", keyFile: "/etc/etcd/ssl/server-key.pem"}
		peer: {caFile: "/etc/etcd/ssl/ca.pem", certFile: "/etc/etcd/ssl/peer.pem", keyFile: "/etc/etcd/ssl/peer-key.pem"}

		// These files are on the management host. flanneld needs similar files, in --etcd-cafile, --etcd-certfile and --etcd-keyfile.
		client: {caFile: "/etc/quorate/ca.pem", certFile: "/etc/quorate/client.pem", keyFile: "/etc/quorate/client-key.pem"}
	}
}

// Quorate does not write flannel's own configuration. Put the same range there:
//
//	etcdctl put /coreos.com/network/config '{"Network": "10.244.0.0/16", "SubnetLen": 24, "Backend": {"Type": "vxlan"}}'
network: {
	store:     "flannel"
	keyPrefix: "/coreos.com/network" // flanneld's --etcd-prefix
	ranges: [{cidr: "10.244.0.0/16", nodePrefix: 24}]
}

nodes: {
	// The members run no containers.
	etcd1: {address: "192.0.2.11", role: "etcd", subnets: []}
	etcd2: {address: "192.0.2.12", role: "etcd", subnets: []}
	etcd3: {address: "192.0.2.13", role: "etcd", subnets: []}

	// A flannel record has no node name, so each node's address must be the address that flanneld announces (--public-ip).
	app1: address: "192.0.2.21"
	app2: address: "192.0.2.22"

	// This subnet is pinned, because a firewall rule names it.
	db1: {address: "192.0.2.31", subnets: ["10.244.100.0/24"]}
}
