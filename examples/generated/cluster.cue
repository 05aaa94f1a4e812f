// The members of a lab, and the subnets of the racks in racks.cue.
package cluster

cluster: {name: "generated", stateDir: ".quorate"}

etcd: {access: "local", runner: "process"}

network: ranges: [{cidr: "10.128.0.0/14", nodePrefix: 23}]

nodes: {
	for i in [1, 2, 3] {
		"cp\(i)": {address: "127.0.2.\(i)", role: "etcd", subnets: []}
	}
}

// A rack that is made smaller by mistake loses no subnet: more than this many are held.
policy: {prune: true, maxPrune: {members: 0, subnets: 4}}
