# Sets things aside, so that whenever it is interrupted each file is whole in at least one place.

# mount_of and mounts_in take a path without links.
mount_of() {
	place=$1/ awk "$unescape"'
		index(ENVIRON["place"], unescape($5) "/") == 1 && length($5) >= length(best) { best = $5 }
		END { print best }' /proc/self/mountinfo
}

mounts_in() {
	place=$1/ awk "$unescape"'index(unescape($5) "/", ENVIRON["place"]) == 1 { print unescape($5); exit }' /proc/self/mountinfo
}

# physical sets real to a path with the links above its last part followed.
physical() {
	cd -P -- "${1%/*}/"
	real=${PWD%/}/${1##*/}
	cd /
}

# renames FROM TO is true if mv would not copy, which it does without syncing.
renames() {
	physical "$1"
	set -- "$real" "$2"
	physical "$2"
	[ "$(mount_of "$1")" = "$(mount_of "$real")" ] &&
		[ "$(stat -c %d -- "${1%/*}/")" = "$(stat -c %d -- "${real%/*}/")" ]
}

# A deletion would reach into a volume.
no_mounts_in() {
	physical "$1"
	mounted=$(mounts_in "$real")
	[ -z "$mounted" ] || fail "a volume is mounted at $mounted; unmount it"
}

sync_tree() { find "$1" \( -type f -o -type d \) -exec sync -- {} +; }

# claim ROOT NAME sets folder to an empty one, which a crash before the move may have left.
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

# move FROM AS NAME... moves a folder into the claimed one, or failing that, its named entries.
move() {
	if renames "$1" "$folder/$2"; then
		mv -- "$1" "$folder/$2"
		sync -- "$folder" "${1%/*}/"
	else
		move_by_copy "$@"
	fi
}

move_by_copy() {
	from=$1 to=$folder/$2
	shift 2
	for name in "$@"; do no_mounts_in "$from/$name"; done
	mkdir -- "$to.unfinished"
	for name in "$@"; do
		if ! cp -a -- "$from/$name" "$to.unfinished/"; then
			# A full disk is the likely cause, and the next try needs the room.
			rm -rf -- "$to.unfinished"
			exit 1
		fi
	done
	sync_tree "$to.unfinished"
	mv -- "$to.unfinished" "$to"
	sync -- "$folder"
	for name in "$@"; do rm -rf -- "${from:?}/$name"; done
	sync -- "$from"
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
}

unlisted() {
	! [ -L "$1" ] && absent "$1" ||
		fail "$1 is not readable data that was set aside from $data; look at it, and delete it by hand"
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

# tidy PATH ASIDE moves a path to the same place under ASIDE. A folder that has something
# to spare in it, or is a mount point, stays, and its other entries go.
tidy() {
	exists "$1" || absent "$1" || fail "$why"
	exists "$1" || return 0
	[ "$1" -ef "$data" ] && return
	stays=
	for spared in "$data/member" "$data/quarantine" "$records" ${wal:+"$wal" "$log.tmp" "$log.quarantine"}; do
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
	if renames "$1" "$to"; then
		mv -- "$1" "$to"
	else
		rm -rf -- "$to.unfinished"
		cp -a -- "$1" "$to.unfinished" || {
			rm -rf -- "$to.unfinished"
			exit 1
		}
		sync_tree "$to.unfinished"
		mv -- "$to.unfinished" "$to"
		sync -- "${to%/*}"
		rm -rf -- "$1"
	fi
	sync -- "${to%/*}" "${1%/*}/"
}
