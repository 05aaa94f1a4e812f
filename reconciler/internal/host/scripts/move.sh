# Moves data aside. Wherever a script is interrupted, each file is whole in at least one folder.

# mount_of PATH prints the mount point that holds the path, and mounts_in PATH prints one at or below it. The path must have no links.
mount_of() {
	export mount_path="$1/"
	awk_mounts "$unescape"'
		index(ENVIRON["mount_path"], unescape($5) "/") == 1 && length($5) >= length(best) { best = $5 }
		END { print best }'
}

mounts_in() {
	export mount_path="$1/"
	awk_mounts "$unescape"'index(unescape($5) "/", ENVIRON["mount_path"]) == 1 { print unescape($5); exit }'
}

# physical sets real to a path with the links above its last part followed.
physical() {
	cd -P -- "${1%/*}/"
	real=${PWD%/}/${1##*/}
	cd /
}

# renames FROM TO is true if mv would not copy, which it does without syncing. Both paths must be under the same mount points and on the same device.
renames() {
	physical "$1"
	set -- "$real" "$2"
	physical "$2"
	export mount_path="$1/" other_mount_path="$real/"
	awk_mounts "$unescape"'
		{ point = unescape($5) "/" }
		(index(ENVIRON["mount_path"], point) == 1) != (index(ENVIRON["other_mount_path"], point) == 1) { exit 1 }' || return 1
	set -- $(stat -c %d -- "${1%/*}/" "${real%/*}/")
	[ $# = 2 ] && [ "$1" = "$2" ]
}

# no_mounts_in PATH fails if a volume is mounted at or below the path, because deleting the path would empty that volume.
no_mounts_in() {
	physical "$1"
	mounted=$(mounts_in "$real")
	[ -z "$mounted" ] || fail "a volume is mounted at $mounted; unmount that volume"
}

# claim ROOT NAME sets folder to an empty folder in ROOT, adding a number to NAME
# if that is taken. It reuses an empty folder that a crash has left.
claim() {
	! [ -L "$1" ] || fail "$1 is a link, which purge would not follow, and has to be a folder"
	make_dir "$1" 700
	folder=$1/$2 count=1
	while exists "$folder"; do
		if [ -d "$folder" ] && ! [ -L "$folder" ] && inside=$(ls -A -- "$folder") && [ -z "$inside" ]; then return; fi
		count=$((count + 1))
		folder=$1/$2-$count
	done
	make_dir "$folder" 700
}

# fits TO PATH... fails unless a copy of the paths leaves a tenth of the disk free, or 2 GiB if that is less, since a kubelet evicts pods from
# a disk that is nearly full. It adds up the sizes of the files, because a copy may take more blocks than a compressed original.
# TO is where the copy would go. If that is an empty folder, a failure removes it, so that it is not listed as quarantined data.
fits() {
	copy_to=$1
	shift
	need=$(find "$@" -type f -exec sh -c 'for file do wc -c <"$file"; done' sh {} + | awk '{ sum += $1 + 4096 } END { printf "%.0f", sum }')
	set -- "$1" $(blocks "${copy_to%/*}" 2>/dev/null || true)
	[ "${2:-0}" != 0 ] || return 0
	free=$(($3 * $4)) spare=$(($2 * $4 / 10))
	[ "$spare" -le 2147483648 ] || spare=2147483648
	[ "$free" -lt $((need + spare)) ] || return 0
	rmdir -- "$copy_to" 2>/dev/null || true
	fail "the copy in ${copy_to%/*} needs $((need / 1048576 + 1)) MiB and must leave $((spare / 1048576)) MiB free, but that disk has $((free / 1048576)) MiB free;" \
		"$1 was left as it is; make room on that disk, or mount a larger volume at ${copy_to%/*}, and run the command again"
}

# same ORIGINAL COPY is true if the copy has each folder, link and byte of the original. The copy must have been synced.
same() {
	if [ -L "$1" ]; then
		[ -L "$2" ] && [ "$(readlink -- "$1")" = "$(readlink -- "$2")" ]
	elif [ -d "$1" ]; then
		[ -d "$2" ] || return 1
		for inner in "$1"/* "$1"/.[!.]* "$1"/..?*; do
			if exists "$inner"; then same "$inner" "$2/${inner##*/}" || return 1; fi
		done
	elif [ -f "$1" ]; then
		# GNU dd drops the file from the page cache, so that the copy is read back from the disk.
		dd if="$2" iflag=nocache count=0 >/dev/null 2>&1 || true
		sum=$(sha256sum <"$1") && [ "$sum" = "$(sha256sum <"$2")" ]
	else
		exists "$2"
	fi
}

# copy_whole FROM TO UNFINISHED copies a path, syncs the copy and compares it with the original. If any of that fails,
# it deletes UNFINISHED, which is or holds TO. A full disk is the likely cause, and the next try needs the room.
copy_whole() {
	if cp -a -- "$1" "$2" && sync_tree "$3"; then
		same "$1" "$2" && return
		echo "the copy of $1 in ${3%/*} differs from the original, which was left as it is; check both disks and run the command again" >&2
	fi
	rm -rf -- "$3"
	exit 1
}

# carry FROM TO moves a path to one that does not exist. Across file systems, the original is deleted only once its copy is whole on the disk.
carry() {
	if renames "$1" "$2"; then
		mv -- "$1" "$2"
	else
		no_mounts_in "$1"
		rm -rf -- "$2.unfinished"
		fits "$2" "$1"
		copy_whole "$1" "$2.unfinished" "$2.unfinished"
		mv -- "$2.unfinished" "$2"
		sync -- "${2%/*}/"
		rm -rf -- "$1"
	fi
	sync -- "${2%/*}/" "${1%/*}/"
}

# move FROM AS NAME... renames FROM to AS in the claimed folder. If that would cross file systems, it copies
# the named entries and deletes them. FROM is then removed too, unless it is a mount point or holds anything else.
move() {
	if [ -L "$1" ] || renames "$1" "$folder/$2"; then
		carry "$1" "$folder/$2"
	else
		move_by_copy "$@"
		drop_if_empty "$1"
	fi
}

move_by_copy() {
	from=$1 to=$folder/$2
	shift 2
	for name do
		no_mounts_in "$from/$name"
		shift
		set -- "$@" "$from/$name"
	done
	fits "$folder" "$@"
	mkdir -- "$to.unfinished"
	for original do copy_whole "$original" "$to.unfinished/${original##*/}" "$to.unfinished"; done
	mv -- "$to.unfinished" "$to"
	sync -- "$folder"
	for original do rm -rf -- "$original"; done
	sync -- "$from"
}

# move_out FOLDER moves data that an earlier Quorate quarantined inside the data dir to the quarantine beside it.
move_out() {
	claim "$kept_in" "${1##*/}"
	rmdir -- "$folder"
	carry "$1" "$folder"
	drop_if_empty "${1%/*}"
}

drop_if_empty() { if rmdir -- "$1" 2>/dev/null; then sync -- "${1%/*}/"; fi; }

# drop_remains takes out of a data dir without data what an interrupted quarantine or install has left, since `kubeadm join` wants it empty.
drop_remains() {
	for remains in "$data/member/wal" "$data/member/snap" "$data/member" "$data/quarantine"; do
		if [ -d "$remains" ]; then drop_if_empty "$remains"; fi
	done
	for remains in "$data"/.quorate-install-*; do
		if [ -d "$remains" ]; then purge "$remains"; fi
	done
}

# unneeded fails if deleting the folder would reach into a volume, or data that a link has put back in use.
unneeded() {
	no_mounts_in "$1"
	for live in "$db" "$data/member/wal" "$wal"; do
		if [ -e "$live" ]; then
			case $(readlink -f -- "$live")/ in
			"$real"/*) fail "$live is a link into $1; stop etcd, and put the data in the place of the link" ;;
			esac
		fi
	done
}

purge() {
	rm -rf -- "$1"
	sync -- "${1%/*}/"
	if [ "${1%/*}" = "$data/quarantine" ]; then drop_if_empty "${1%/*}"; fi
}

unlisted() {
	! [ -L "$1" ] && absent "$1" ||
		fail "$1 is not readable data that was set aside from $data; check what that path holds, and delete it by hand"
}

# contains is true if the second path is the first or lies under it, as it is written or where it leads.
contains() {
	for step in "$2" "$(readlink -f -- "$2" 2>/dev/null)"; do
		while [ -n "$step" ]; do
			if [ "$step" -ef "$1" ]; then return 0; fi
			step=${step%/*}
		done
	done
	return 1
}

# tidy PATH ASIDE moves a path to the same path under ASIDE. A folder stays if it is a mount point, or
# holds etcd's data or Quorate's records. Its other entries are then moved one by one.
tidy() {
	exists "$1" || absent "$1" || fail "$why"
	exists "$1" || return 0
	[ "$1" -ef "$data" ] && return
	stays=
	for spared in "$data/member" "$kept_in" "$data.quarantine" "$data/quarantine" "$records" ${wal:+"$wal" "$log.tmp" "$log.quarantine"}; do
		if contains "$spared" "$1"; then return; fi
		if contains "$1" "$spared"; then stays=1; fi
	done
	for spared in "$db" "$data/member/wal"; do
		if contains "$1" "$spared"; then stays=1; fi
	done
	[ "$1" -ef "$db" ] || [ "$1" -ef "$data/member/wal" ] && return
	physical "$1"
	if [ -d "$1" ] && [ -n "$stays$(mounts_in "$real")" ]; then
		[ -n "$stays" ] || [ "$(mount_of "$real")" = "$(mounts_in "$real")" ] || no_mounts_in "$1"
		for entry in "$1"/* "$1"/.[!.]* "$1"/..?*; do
			if exists "$entry" && [ "${entry##*/}" != lost+found ]; then tidy "$entry" "$2"; fi
		done
		return
	fi
	no_mounts_in "$1"
	to=$2$1 count=1
	while exists "$to"; do
		count=$((count + 1))
		to=$2$1-$count
	done
	make_dir "${to%/*}" 700
	carry "$1" "$to"
}
