// This file describes three bare-metal Debian hosts with the etcd-server package. Quorate issues the certificates.
// On empty hosts, one `quorate apply` creates the cluster.
package cluster

cluster: name: "metal"

// The key, known_hosts and any jump host come from your OpenSSH configuration.
ssh: {user: "ops", sudo: true}

etcd: {
	// Access over SSH and the runner "systemd" are the defaults. The paths below are the ones that Debian's package uses.
	unit:    "etcd.service"
	envFile: "/etc/default/etcd"
	binary:  "/usr/bin/etcd"
	dataDir: "/var/lib/etcd/default"

	settings: {
		"auto-compaction-retention": "1h"
		"quota-backend-bytes":       8Gi
	}

	// The issuer is an authority on the management host, such as the authority that `quorate init` creates.
	// Keep the issuer's key out of git. The members' certificates go to /etc/etcd/pki.
	tls: issuer: {certFile: "/etc/quorate/pki/ca.crt", keyFile: "/etc/quorate/pki/ca.key"}
}

// `quorate watch` takes the snapshots, on the management host.
backup: {dir: "/var/backups/etcd", every: "1h", keep: 24}
defrag: {minWastePercent: 45, minSize: "100Mi"}

nodes: {
	etcd1: {address: "192.0.2.11", role: "etcd"}
	etcd2: {address: "192.0.2.12", role: "etcd"}

	// Quorate reaches this host over another network. The member keeps its write-ahead log on a separate disk.
	etcd3: {
		address: "192.0.2.13"
		role:    "etcd"
		ssh: {host: "etcd3.mgmt.example.com", proxyJump: "bastion.example.com"}
		etcd: walDir: "/mnt/nvme/etcd-wal"
	}

	// To replace a machine, add `state: "absent"` to its node and declare the new node, in one commit.
}
