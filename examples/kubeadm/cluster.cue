// This file describes the stacked etcd of a kubeadm control plane, with the values of kubeadm 1.34.
// For a cluster that already runs, `quorate import` prints that cluster's own values.
package cluster

cluster: name: "kubeadm"

ssh: {user: "ops", sudo: true}

_pki: "/etc/kubernetes/pki/etcd"

etcd: {
	// This runner has kubeadm's defaults. The manifest is /etc/kubernetes/manifests/etcd.yaml, the data is in
	// /var/lib/etcd, clients are served on 127.0.0.1 too, and metrics are served on http://127.0.0.1:2381.
	// Without `image`, the version is left to `kubeadm upgrade`.
	runner: "staticPod"

	// `kubeadm join --control-plane` adds and starts a new member. Quorate waits, and then adopts the member.
	join: "external"

	// This liveness probe checks only the pod's own member, so the kubelet restarts nothing when the quorum is lost.
	probe: {timeoutSeconds: 15, failureThreshold: 8}

	// kubeadm also writes these flags. They vary with the versions of kubeadm and etcd.
	settings: {
		"feature-gates":                  "InitialCorruptCheck=true"
		"snapshot-count":                 10000
		"watch-progress-notify-interval": "5s"
	}

	tls: {
		server: {caFile: "\(_pki)/ca.crt", certFile: "\(_pki)/server.crt", keyFile: "\(_pki)/server.key"}
		peer: {caFile: "\(_pki)/ca.crt", certFile: "\(_pki)/peer.crt", keyFile: "\(_pki)/peer.key"}

		// Copy these files from /etc/kubernetes/pki/etcd on a control-plane host to the management host.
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
