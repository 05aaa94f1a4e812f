// This lab runs three members on this machine. Each member has its own loopback address, and etcd's usual ports.
// Linux answers on all of 127.0.0.0/8. On macOS, use `quorate init --local`, which varies the ports instead.
package cluster

cluster: {name: "lab", stateDir: ".quorate"}

etcd: {
	access: "local"
	runner: "process"
	settings: {"auto-compaction-retention": "1h", "quota-backend-bytes": 512Mi}
}

network: {
	store: "flannel"
	ranges: [{cidr: "10.244.0.0/16", nodePrefix: 24}]
}

nodes: {
	cp1: {address: "127.0.1.1", role: "etcd"}
	cp2: {address: "127.0.1.2", role: "etcd"}
	cp3: {address: "127.0.1.3", role: "etcd"}

	w1: {address: "192.0.2.1"}
	w2: {address: "192.0.2.2", subnets: ["10.244.42.0/24"]}
	gateway: {address: "192.0.2.254", subnets: []}
}
