// This file describes OpenShift 3.11 as openshift-ansible installs it. That cluster runs etcd 3.2, which has
// no learners, so Ansible's scale-up playbook adds members. Quorate observes the members, removes retired
// members, cleans their hosts, and keeps each node's HostSubnet.
package cluster

cluster: name: "ocp311"

ssh: {user: "ops", sudo: true}

etcd: {
	runner:     "external"
	dataDir:    "/var/lib/etcd"
	metricsURL: ""

	// Ansible writes these settings to /etc/etcd/etcd.conf. With the runner "external", Quorate does not apply them.
	settings: {
		"heartbeat-interval":  500
		"election-timeout":    2500
		"quota-backend-bytes": 4Gi
	}

	// Quorate does this cleanup on a host when the host's member retires, and keeps the original files.
	cleanup: {
		// On a master, etcd is a static pod, which stops when its manifest is gone.
		paths: ["/etc/origin/node/pods/etcd.yaml"]
		envKeys: "/etc/etcd/etcd.conf": ["ETCD_INITIAL_CLUSTER", "ETCD_INITIAL_CLUSTER_STATE", "ETCD_INITIAL_CLUSTER_TOKEN"]
	}

	tls: {
		server: {caFile: "/etc/etcd/ca.crt", certFile: "/etc/etcd/server.crt", keyFile: "/etc/etcd/server.key"}
		peer: {caFile: "/etc/etcd/ca.crt", certFile: "/etc/etcd/peer.crt", keyFile: "/etc/etcd/peer.key"}

		// Copy these files from /etc/origin/master on a master to the management host.
		client: {
			caFile:   "/etc/quorate/master.etcd-ca.crt"
			certFile: "/etc/quorate/master.etcd-client.crt"
			keyFile:  "/etc/quorate/master.etcd-client.key"
		}
	}
}

// The range is the inventory's osm_cluster_network_cidr. osm_host_subnet_length=9 means 9 host bits, so each node gets a /23.
network: {
	store:     "openshift3"
	keyPrefix: "/openshift.io"
	ranges: [{cidr: "10.128.0.0/14", nodePrefix: 23}]
}

// Use the names that `oc get nodes` prints: members and HostSubnets are named after the hosts.
nodes: {
	"master1.example.com": {address: "192.0.2.11", role: "etcd"}
	"master2.example.com": {address: "192.0.2.12", role: "etcd"}

	// This host is not a master, so its etcd is a systemd unit. The host is not an OpenShift node either, so it has no subnet.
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
