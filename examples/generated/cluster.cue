// This file declares the members of a lab. racks.cue declares the racks' machines, which get subnets.
package cluster

cluster: {name: "generated", stateDir: ".quorate"}

etcd: {access: "local", runner: "process"}

network: ranges: [{cidr: "10.128.0.0/14", nodePrefix: 23}]

nodes: {
	for i in [1, 2, 3] {
		"cp\(i)": {address: "127.0.2.\(i)", role: "etcd", subnets: []}
	}
}

// If more than four subnets go missing from the files, as when a rack is shrunk by mistake, Quorate keeps all those subnets.
policy: {prune: true, maxPrune: {members: 0, subnets: 4}}
