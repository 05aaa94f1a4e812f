package cluster

import "list"

_racks: {
	a: {network: "192.0.2", machines: 40}
	b: {network: "198.51.100", machines: 24}
}

nodes: {
	for name, rack in _racks for i in list.Range(1, rack.machines+1, 1) {
		"rack-\(name)-\(i)": address: "\(rack.network).\(i)"
	}

	// One machine is out for repair, so Quorate releases its subnet.
	"rack-a-17": state: "absent"
}
