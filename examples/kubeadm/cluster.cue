// The stacked etcd of a kubeadm control plane. The values are those of kubeadm 1.34; for a
// running cluster, `quorate import` prints its own.
package cluster

cluster: name: "kubeadm"

ssh: {user: "ops", sudo: true}

_pki: "/etc/kubernetes/pki/etcd"

etcd: {
	// The defaults are kubeadm's: the manifest /etc/kubernetes/manifests/etcd.yaml, the data in
	// /var/lib/etcd, clients on 127.0.0.1 too, and metrics on http://127.0.0.1:2381.
	// Without `image`, the version is left to `kubeadm upgrade`.
	runner: "staticPod"

	// `kubeadm join --control-plane` adds and starts a new member. Quorate waits, and adopts it.
	join: "external"

	// A liveness probe of the member alone, so that a loss of quorum restarts nothing.
	probe: {timeoutSeconds: 15, failureThreshold: 8}

	// The other flags that kubeadm writes. They vary with its version and etcd's.
	settings: {
		"feature-gates":                  "InitialCorruptCheck=true"
		"snapshot-count":                 10000
		"watch-progress-notify-interval": "5s"
	}

	tls: {
		server: {caFile: "\(_pki)/ca.crt", certFile: "\(_pki)/server.crt", keyFile: "\(_pki)/server.key"}
		peer: {caFile: "\(_pki)/ca.crt", certFile: "\(_pki)/peer.crt", keyFile: "\(_pki)/peer.key"}

		// Copies, on the management host, of these files in that folder.
		client: {
			caFile:   "/etc/quorate/ca.crt"
			certFile: "/etc/quorate/healthcheck-client.crt"
			keyFile:  "/etc/quorate/healthcheck-client.key"
		}
	}
}

// kubeadm names each member after its Kubernetes node. There is no `network`, because
// kube-controller-manager hands out the pod subnets.
nodes: {
	cp1: {address: "192.0.2.11", role: "etcd"}
	cp2: {address: "192.0.2.12", role: "etcd"}
	cp3: {address: "192.0.2.13", role: "etcd"}
}
