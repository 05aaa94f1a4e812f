# shellcheck shell=bash
# The Debian system that every host boots from. The cache names it after this
# file's checksum, so a change here builds a new one and disturbs no running test.

build_image() {
	local root=$1 mirror packages=(
		systemd systemd-sysv libpam-systemd dbus openssh-server sudo nftables iproute2 procps
		etcd-server etcd-client containerd runc busybox-static
		# The image brings its own systemd-nspawn: installing that on the machine would upgrade its systemd.
		systemd-container
	)
	# shellcheck disable=SC2016 # apt expands it
	mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' 'Identifier: Packages' | sed -n 1p)
	[[ $mirror ]] || die "apt knows no Debian mirror; run apt-get update"
	# Its mounts, and any daemon that a package starts, end with these namespaces.
	unshare --mount --pid --fork --kill-child debootstrap --variant=minbase \
		--include="$(IFS=, && echo "${packages[*]}")" bookworm "$root" "$mirror" >"$CACHE/debootstrap.log" 2>&1 ||
		die "debootstrap failed: $(tail -n 5 "$CACHE/debootstrap.log")"

	chroot "$root" useradd --create-home --shell /bin/bash --password '*' ops
	install -m 440 /dev/stdin "$root/etc/sudoers.d/ops" <<<'ops ALL=(ALL) NOPASSWD: ALL'
	# Left enabled, etcd would boot as a cluster of one on every host.
	chroot "$root" systemctl --quiet disable etcd.service containerd.service
	chroot "$root" systemctl --quiet enable systemd-networkd.service
	rm -f "$root"/etc/systemd/system/timers.target.wants/* "$root"/etc/ssh/ssh_host_* "$root"/var/cache/apt/archives/*.deb
	: >"$root/etc/resolv.conf"
}
