package cluster

cluster: name: "prod"

ssh: {
	user: "ops"
	sudo: true
}

etcd: {
	binary:  "/usr/bin/etcd"
	envFile: "/etc/default/etcd"
	dataDir: "/var/lib/etcd/default"
	tls: {
		client: {
			caFile:   "/q/ca"
			certFile: "/q/crt"
			keyFile:  "/q/key"
		}
		server: {
			caFile:   "/p/ca"
			certFile: "/p/s"
			keyFile:  "/p/sk"
		}
		peer: {
			caFile:   "/p/ca"
			certFile: "/p/p"
			keyFile:  "/p/pk"
		}
	}
	settings: {
		"heartbeat-interval": 250
	}
}

network: {
	store: "openshift3"
	ranges: [{cidr: "10.128.0.0/14", nodePrefix: 23}]
}

nodes: {
	e1: {
		address: "198.51.100.1"
		role:    "etcd"
		ssh: {
			host: "192.0.2.1"
		}
		etcd: {
			metricsURL: ""
			peerURLs: ["https://192.0.2.1:2380"]
			clientURLs: ["https://192.0.2.1:2379"]
		}
	}
	e3: {
		address: "192.0.2.3"
		role:    "etcd"
		subnets: []
		etcd: {
			listenClientURLs: ["https://0.0.0.0:2379"]
		}
	}
	"m2.example": {
		address: "192.0.2.2"
		role:    "etcd"
		etcd: {
			name:        "e2"
			metricsPort: 9
			settings: {
				"log-level": "warn"
				"pre-vote":  true
			}
		}
	}

	"for": {address: "192.0.2.9"}
	w1: {address: "192.0.2.8"}
}
