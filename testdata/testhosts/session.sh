# shellcheck shell=bash
# A session is one exec: network, mount and pid namespaces that hold a program and all
# its hosts. However it ends, the kernel takes their processes, links, mounts and disks.
# Only cgroups have no such lifetime, so a watcher outside the session removes them.

session() {
	[[ -d $IMAGE ]] || die "there is no image for the hosts; run $SELF setup"
	# A session within a session would hide the hosts that are up.
	[[ -d $STATE ]] && exec "$@"

	local name parents parent stale guard held status=0 cgroups=()
	# It is the same in each hierarchy, since systemd-nspawn copies paths from one to the other.
	name=quorate-testhosts.$(</proc/sys/kernel/random/uuid)
	mapfile -t parents < <(own_cgroups)
	((${#parents[@]})) || die "found no cgroup hierarchy for systemd"
	for parent in "${parents[@]}"; do
		# A session locks its cgroups for life. The guard keeps others away between mkdir and that lock.
		exec {guard}<"$parent"
		flock "$guard"
		for stale in "$parent"/quorate-testhosts.*; do
			if [[ -d $stale ]]; then (flock --nonblock 9 && remove_cgroup "$stale") 2>/dev/null 9<"$stale" || true; fi
		done
		cgroups+=("$parent/$name")
		mkdir -m 755 "${cgroups[-1]}"
		exec {held}<"${cgroups[-1]}"
		flock "$held"
		exec {guard}<&-
		locks+=("$held")
	done
	(close_locks && exec setsid --fork "$SELF" sweep "${cgroups[@]}") </dev/null >/dev/null 2>&1

	(
		close_locks
		QUORATE_TEST_HOSTS_CGROUPS=${cgroups[*]} exec setpriv --pdeathsig KILL \
			unshare --net --mount --pid --mount-proc --fork --kill-child "$SELF" init "$@"
	) || status=$?
	sweep "${cgroups[@]}"
	exit "$status"
}

locks=()
close_locks() {
	local lock
	for lock in "${locks[@]}"; do exec {lock}<&-; done
}

# Process 1 of the session. It stays, to reap the hosts' processes.
session_init() {
	(($$ == 1)) || usage
	# systemd-nspawn keeps state in /run, by machine name.
	mount -t tmpfs -o mode=755 tmpfs /run
	mkdir -m 755 "$STATE" /run/sshd
	mount_scratch "$STATE" 64G
	start_network
	"$@"
	exit
}

need_session() {
	[[ -d $STATE ]] || die "not on a management network; run the tests with: go test -exec '$SELF exec'"
}

# mount_scratch DIR SIZE: mounts an empty file system that vanishes with its last mount.
# It lives in a sparse file with no name. Flushes stop at the machine's page cache,
# so that a slow shared disk does not cost etcd its leader.
mount_scratch() {
	local file disk
	file=$(mktemp "$CACHE/scratch.XXXXXXXX")
	exec {disk}<>"$file"
	rm "$file"
	truncate --size "$2" "/proc/self/fd/$disk"
	mkfs.ext4 -q -F -m 0 -O ^has_journal,^resize_inode,sparse_super2 -E nodiscard,num_backup_sb=0 "/proc/self/fd/$disk"
	mount --no-canonicalize -t ext4 -o loop,nobarrier,noinit_itable,discard "/proc/self/fd/$disk" "$1"
	exec {disk}<&-
}

# Prints this process's cgroup in each hierarchy that systemd tracks processes with.
own_cgroups() {
	local v1 v2
	v1=$(sed -n 's/^[0-9]*:name=systemd://p' /proc/self/cgroup)
	v2=$(sed -n 's/^0:://p' /proc/self/cgroup)
	awk -v v1="${v1%/}" -v v2="${v2%/}" '
		$3 == "cgroup" && $4 ~ /name=systemd/ && !seen[$3]++ { print $2 v1 }
		$3 == "cgroup2" && !seen[$3]++ { print $2 v2 }' /proc/self/mounts
}

# This fails while a process is left in the cgroup.
remove_cgroup() {
	find "$1" -depth -type d -delete 2>/dev/null || [[ ! -d $1 ]]
}

sweep() {
	local cgroup
	for cgroup; do await 60 remove_cgroup "$cgroup" || die "cannot remove $cgroup"; done
}

sweep_when_ended() {
	local cgroup
	for cgroup; do [[ $cgroup == */quorate-testhosts.* ]] || usage; done
	cd /
	flock 9 9<"$1" || true
	sweep "$@"
}
