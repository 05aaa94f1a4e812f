// OpenShift 3.11 as openshift-ansible installs it. Its etcd 3.2 has no learners, so Ansible's
// scale-up playbook adds members. Quorate watches them, removes the retired ones, cleans their
// hosts, and keeps each node's HostSubnet.
package cluster

cluster: name: "ocp311"

ssh: {user: "ops", sudo: true}

etcd: {
	runner:     "external"
	dataDir:    "/var/lib/etcd"
	metricsURL: ""

	// What Ansible writes to /etc/etcd/etcd.conf. With this runner they only document the hosts.
	settings: {
		"heartbeat-interval":  500
		"election-timeout":    2500
		"quota-backend-bytes": 4Gi
	}

	// Done on a host when its member retires. The originals are kept.
	cleanup: {
		// On a master, etcd is a static pod, which stops when its manifest is gone.
		paths: ["/etc/origin/node/pods/etcd.yaml"]
		envKeys: "/etc/etcd/etcd.conf": ["ETCD_INITIAL_CLUSTER", "ETCD_INITIAL_CLUSTER_STATE", "ETCD_INITIAL_CLUSTER_TOKEN"]
	}

	tls: {
		server: {caFile: "/etc/etcd/ca.crt", certFile: "/etc/etcd/server.crt", keyFile: "/etc/etcd/server.key"}
		peer: {caFile: "/etc/etcd/ca.crt", certFile: "/etc/etcd/peer.crt", keyFile: "/etc/etcd/peer.key"}

		// Copies, on the management host, of these files in a master's /etc/origin/master.
		client: {
			caFile:   "/etc/quorate/master.etcd-ca.crt"
			certFile: "/etc/quorate/master.etcd-client.crt"
			keyFile:  "/etc/quorate/master.etcd-client.key"
		}
	}
}

// osm_cluster_network_cidr, with osm_host_subnet_length=9 host bits, which leaves a /23.
network: {
	store:     "openshift3"
	keyPrefix: "/openshift.io"
	ranges: [{cidr: "10.128.0.0/14", nodePrefix: 23}]
}

// Use the names that `oc get nodes` prints: members and HostSubnets are named after the hosts.
nodes: {
	"master1.example.com": {address: "192.0.2.11", role: "etcd"}
	"master2.example.com": {address: "192.0.2.12", role: "etcd"}

	// On a host that is no master, etcd is a unit. This one is no node either, and has no subnet.
	"etcd3.example.com": {
		address: "192.0.2.13"
		role:    "etcd"
		subnets: []
		etcd: cleanup: {stopUnits: ["etcd.service"], paths: []}
	}

	"infra1.example.com": address: "192.0.2.21"
	"node1.example.com": address:  "192.0.2.31"
	"node2.example.com": {address: "192.0.2.32", subnets: ["10.129.2.0/23"]}
}
