// Every field, set to something other than its default.
package cluster

cluster: {
	name:     "prod"
	stateDir: ".quorate"
	ignore: ["drafts/*.cue"]
}

etcd: {
	access:      "local"
	runner:      "process"
	binary:      "bin/etcd"
	clientPort:  12379
	peerPort:    12380
	metricsPort: 12381
	insecure:    true
	settings: {"heartbeat-interval": 250, "election-timeout": 2500}
}

network: {
	store: "flannel"
	ranges: [{cidr: "10.128.0.0/14", nodePrefix: 23}, {cidr: "fd00:10::/48", nodePrefix: 64}]
	keyPrefix: "/flannel/network/"
}

nodes: {
	cp1: {
		address: "10.0.0.11"
		role:    "etcd"
		etcd: {
			name:    "etcd-1"
			binary:  "etcd-3.5"
			dataDir: "/data/etcd"
			walDir:  "wal/cp1"
			peerURLs: ["http://e1.peer.example.com:2380"]
			clientURLs: ["http://e1.example.com:2379"]
			listenPeerURLs: ["http://10.1.0.11:2380"]
			listenClientURLs: ["http://127.0.0.1:2379", "http://10.0.0.11:2379"]
			quarantineCluster: "7f3a91c2e0b45d18"
			settings: {"heartbeat-interval": 100, "pre-vote": true}
		}
	}
	cp2: {address: "10.0.0.12", role: "etcd", state: "absent"}
	w1: {address: "10.0.1.1", subnets: ["fd00:10:0:7::/64", "10.129.2.0/23"]}
	w2: {address: "10.0.1.2", subnets: []}
}

policy: {
	prune: true
	maxPrune: {members: 0, subnets: 25}
	joinTimeout: "90s"
}
