# shellcheck shell=bash
# Makes a host a Kubernetes node with no API server: containerd, a kubelet for static pods, and kubeadm.

# host_kubelet NAME: NAME is what the etcd image is loaded as.
host_kubelet() {
	local root=$HOST/root etcd=$BIN/etcd-3.6
	[[ -d $KUBERNETES ]] || die "there is no kubelet; run $SELF setup"
	[[ -x $etcd ]] || die "there is no $etcd; run make older-etcds"
	install "$KUBERNETES"/{kubelet,kubeadm} "$root/usr/bin/"
	install -D "$HERE/kubelet/runc-rootless" "$root/usr/local/bin/runc-rootless"
	install -D -m 644 "$HERE/kubelet/containerd.toml" "$root/etc/containerd/config.toml"
	install -D -m 644 "$HERE/kubelet/kubelet.yaml" "$root/var/lib/kubelet/config.yaml"
	install -D -m 644 "$HERE/kubelet/kubelet.service" "$root/etc/systemd/system/kubelet.service"
	mkdir -p "$root"/etc/kubernetes/manifests "$root/var/lib/kubelet/sysctls"
	# The values that a kubelet insists on. Its unit shows it these in place of the machine's.
	echo 10 >"$root/var/lib/kubelet/sysctls/panic"
	echo 1 >"$root/var/lib/kubelet/sysctls/panic_on_oops"
	echo 1 >"$root/var/lib/kubelet/sysctls/overcommit_memory"
	echo 0 >"$root/var/lib/kubelet/sysctls/panic_on_oom"
	echo 1000000 >"$root/var/lib/kubelet/sysctls/root_maxkeys"
	echo 25000000 >"$root/var/lib/kubelet/sysctls/root_maxbytes"
	echo "KUBELET_EXTRA_ARGS=--node-ip=$(<"$HOST/address")" >"$root/etc/default/kubelet"
	(host_run sh -ec 'systemctl daemon-reload; systemctl --quiet enable --now containerd')

	local files=$HOST/layer libraries
	install -D "$IMAGE/bin/busybox" "$files/bin/sleep"
	load_image registry.example/pause:1 "$files" '"Entrypoint": ["/bin/sleep", "2147483647"]'
	# Like the official image, it has etcdctl and a shell, which older manifests' probes use.
	install -D "$IMAGE/bin/busybox" "$files/bin/sh"
	install -D "$etcd" "$files/usr/local/bin/etcd"
	install "$IMAGE/usr/bin/etcdctl" "$files/usr/local/bin/"
	libraries=$(chroot "$IMAGE" ldd /usr/bin/getent | grep -o '/[^ ]*')
	# shellcheck disable=SC2086 # a list of plain paths
	chroot "$IMAGE" tar --create --dereference --absolute-names $libraries | tar --extract --directory "$files" 2>/dev/null
	load_image "$1" "$files" '"Cmd": ["etcd"]'

	(host_run systemctl --quiet enable --now kubelet)
	await 90 kubelet_healthy || die "the kubelet did not start: $(host_run journalctl --unit kubelet --lines 20)"
}

kubelet_healthy() { (host_run busybox wget -q -O /dev/null http://127.0.0.1:10248/healthz) 2>/dev/null; }

# load_image NAME DIR SETTINGS: makes DIR an image of one layer in the host's containerd, and removes DIR.
load_image() {
	local archive=$HOST/archive digest
	mkdir "$archive"
	tar --create --file "$archive/layer.tar" --directory "$2" .
	digest=$(sha256sum <"$archive/layer.tar")
	cat >"$archive/config.json" <<-END
		{
			"architecture": "$(chroot "$IMAGE" dpkg --print-architecture)", "os": "linux",
			"config": {"Env": ["PATH=/usr/local/bin:/bin"], $3},
			"rootfs": {"type": "layers", "diff_ids": ["sha256:${digest%% *}"]}
		}
	END
	echo "[{\"Config\": \"config.json\", \"RepoTags\": [\"$1\"], \"Layers\": [\"layer.tar\"]}]" >"$archive/manifest.json"
	tar --create --directory "$archive" manifest.json config.json layer.tar |
		host_run ctr --namespace k8s.io images import --snapshotter native - >/dev/null
	rm -r "$archive" "$2"
}
