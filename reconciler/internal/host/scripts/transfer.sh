# Copies a member's files from and to the host. Package datadir says how an install is staged.

# stamps prints a line for each file, which starts with its size and changes if the file does.
stamps() {
	for piece in "$@"; do
		[ -f "$piece" ] || fail "$piece is not a file; check what that path holds, and move it away"
		stat -L -c '%s %i %y %z' -- "$piece"
	done
}

# hash_input prints the SHA-256 of its input, and a space. OpenSSL uses the processor's instructions for that, and is then five times as fast.
hash_input() { if openssl dgst -sha256 -r </dev/null >/dev/null 2>&1; then openssl dgst -sha256 -r; else sha256sum; fi; }

# send FILE prints a file and then its SHA-256, which comes from a second reading of the file.
send() {
	exec 3>&1
	sum=$(
		cat <"$1" >&3 &
		hash_input <"$1" && wait $!
	)
	printf %s "${sum%% *}"
}

# receive PATH stores its input, and prints the SHA-256 of the stored file. It takes no lock, because a dead connection would hold the lock while it
# waits for input. The staging folder belongs to one install alone, and the next install deletes it.
receive() {
	cat >"$1"
	sync -- "$1" &
	sum=$(hash_input <"$1")
	wait $!
	printf %s "${sum%% *}"
}

# owner_of_data is for the external runner, whose etcd is taken to run as the owner of its data dir.
owner_of_data() { if [ -d "$data" ]; then set_owner "$(stat -L -c %u -- "$data")"; fi; }

# drop_leftover MARK STAGED_LOG STAGING takes away the member folder of an install that was interrupted between
# its two renames. It uses one rename, so that no part of that folder is ever there without its mark.
drop_leftover() {
	[ -f "$data/member/$1" ] && [ -d "$2" ] ||
		fail "$data/member has a member whose log is missing; mount the volume of walDir, or move that folder away"
	mv -- "$data/member" "$3"
	sync -- "$data/"
}

# unstage LOG deletes the staging folders of every attempt. LOG is empty unless it is separate.
unstage() { rm -rf -- "$data"/.quorate-install-* ${1:+"$1".quorate-install-*}; }

# make_way removes a member folder that has nothing but empty folders. It can delete no data.
make_way() {
	for folder in "$data/member/snap" "$data/member/wal" "$data/member"; do
		! exists "$folder" || said=$(rmdir -- "$folder" 2>&1) ||
			fail "$folder is in the way (${said##*: }); move it away. If that path is a link or a volume, put the link or the volume at dataDir or above walDir"
	done
}

# room FOLDER MIB fails if the folder has less room. It passes if the file system does not tell.
room() {
	set -- "$1" "$2" $(blocks "$1" 2>/dev/null || true)
	[ "${3:-0}" != 0 ] || return 0
	free=$(($4 * $5 / 1048576))
	[ "$free" -ge "$2" ] || fail "$1 needs $2 MiB, and its disk has $free MiB free; make room on that disk and run the command again"
}

# rooms DATA_MIB FOLDER LOG_MIB checks the room in the data dir, and in the folder that will hold a separate log.
rooms() {
	if [ "$(stat -c %d -- "$data/")" = "$(stat -c %d -- "$2/")" ]; then
		room "$data" $(($1 + $3))
	else
		room "$data" "$1"
		room "$2" "$3"
	fi
}

# hand_over FOLDER gives a staged folder to etcd's user, and syncs it.
hand_over() {
	if [ -n "$owner" ]; then chown -hR -- "$owner:$(id -g -- "$owner" 2>/dev/null || echo "$owner")" "$1"; fi
	sync_tree "$1"
}

# land FOLDER PARENT renames a staged folder into its place, where it may replace an empty one.
land() {
	mv -- "$1" "${2%/}/"
	sync -- "${2%/}/"
}
