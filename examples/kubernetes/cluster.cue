// This file describes a dual-stack Kubernetes cluster on bare metal. Quorate manages the cluster's etcd,
// gives each Node its podCIDRs, and power-cycles a worker that stops reporting.
package cluster

cluster: name: "metal"

ssh: {user: "ops", sudo: true}

etcd: {
	runner: "systemd"
	tls: {
		server: {caFile: "/etc/etcd/ca.crt", certFile: "/etc/etcd/server.crt", keyFile: "/etc/etcd/server.key"}
		peer: {caFile: "/etc/etcd/ca.crt", certFile: "/etc/etcd/peer.crt", keyFile: "/etc/etcd/peer.key"}
		client: {caFile: "/etc/quorate/ca.crt", certFile: "/etc/quorate/client.crt", keyFile: "/etc/quorate/client.key"}
	}
}

// The kubeconfig's user needs the rights that rbac.yaml grants.
kubernetes: kubeconfig: "/etc/quorate/kubeconfig"

// Run kube-controller-manager with --allocate-node-cidrs=false, so that only Quorate allocates subnets.
network: {
	store: "kubernetes"
	ranges: [{cidr: "10.244.0.0/16", nodePrefix: 24}, {cidr: "fd00:244::/56", nodePrefix: 64}]
}

remediation: {maxUnhealthy: 1, unhealthyFor: "5m", release: "taint"}

_login: {user: "quorate", passwordFile: "/etc/quorate/bmc-password"}

// Use the names that `kubectl get nodes` prints. A machine without `bmc` is never power-cycled.
nodes: {
	cp1: {address: "192.0.2.11", role: "etcd"}
	cp2: {address: "192.0.2.12", role: "etcd"}
	cp3: {address: "192.0.2.13", role: "etcd"}

	w1: {address: "192.0.2.21", bmc: _login & {address: "redfish://192.0.2.121/redfish/v1/Systems/1"}}
	w2: {address: "192.0.2.22", bmc: _login & {address: "ipmi://192.0.2.122"}}
	w3: {address: "192.0.2.23", subnets: ["10.244.30.0/24", "fd00:244:0:30::/64"]}
}
