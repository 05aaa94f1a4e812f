# Works on a declared client's folder. Go sets the variable file to the path of the endpoints file there.
# The marker owed exists from before the file changes until a reload has succeeded, so no crash can lose a reload.
# The marker is empty unless a reload has failed.

folder=${file%/*}/
owed=$folder.${file##*/}.reload-owed
reloaded=$folder.${file##*/}.reloaded
output=$folder.${file##*/}.reload-log
# The record pair exists from before Quorate first writes certificate files here. It has a checksum of the last key and certificate that were both written.
pair=$folder.${file##*/}.pair

modified() { date -r "$1" +%s 2>/dev/null || echo 0; }

# read_client prints the line "EXISTS OWED FAILED WRITTEN RELOADED NOW MACHINE", and then the start of the file.
read_client() {
	there=1 due=0 tried=0
	if absent "$file"; then there=0; elif ! [ -f "$file" ]; then fail "${why:-$file is not a regular file}"; fi
	if [ -e "$owed" ]; then due=1; fi
	if [ -s "$owed" ]; then tried=1; fi
	echo "$there $due $tried $(modified "$file") $(modified "$reloaded") $(date +%s) $(cat /proc/sys/kernel/random/boot_id 2>/dev/null)"
	[ $there = 0 ] || head -c 65536 -- "$file"
}

pair_sum() { cat -- "${folder}client.key" "${folder}client.crt" 2>/dev/null | cksum; }

# find_foreign sets foreign to the name of a certificate file that Quorate did not write, or to nothing.
find_foreign() {
	foreign=
	[ ! -e "$pair" ] || return 0
	for name in ca.crt client.crt client.key; do
		if exists "$folder$name"; then foreign=$name; fi
	done
}

# read_keys USER GROUP prints the line "NO-OWNER INTACT PRIVATE FOREIGN", the authorities and the certificate. A line "#" follows each.
read_keys() {
	unknown=0 intact=0 private=0 group=$2
	if [ -n "$1" ]; then set -- -user "$1"; else set --; fi
	if [ -n "$group" ]; then set -- "$@" -group "$group"; fi
	find / -prune "$@" >/dev/null 2>&1 || unknown=1
	find_foreign
	if [ -e "${folder}client.key" ] && [ -z "$foreign" ]; then
		[ -r "${folder}client.key" ] || fail "${folder}client.key: Permission denied"
		if [ "$(pair_sum)" = "$(cat -- "$pair")" ]; then intact=1; fi
		if [ -n "$(find "${folder}client.key" -perm 600 "$@" 2>/dev/null)" ]; then private=1; fi
	fi
	printf '%s\n#\n' "$unknown $intact $private $foreign"
	for name in ca.crt client.crt; do
		[ -n "$foreign" ] || awk '/^-----BEGIN CERTIFICATE-----/, /^-----END/ { if ($0 !~ /#/) print }' "$folder$name" 2>/dev/null
		echo '#'
	done
}

# claim_keys also keeps the key out of any git repository that the folder is in.
claim_keys() {
	find_foreign
	[ -z "$foreign" ] || fail "$folder$foreign was written by something else just now; run the command again"
	grep -qsx /client.key "$folder.gitignore" || (umask 022 && printf '\n/client.key\n/.*.quorate-new\n/.%s.*\n' "${file##*/}" >>"$folder.gitignore")
	: >>"$pair"
	sync -- "$folder"
}

# stage_half PATH MODE [OWNER] prepares the key or the certificate, with what the function content prints.
stage_half() {
	! [ -d "$1" ] || fail "$1 is a folder, and has to be a file; move the folder away"
	stage "$1"
	trap 'rm -f -- "$folder".client.key.quorate-new "$folder".client.crt.quorate-new' EXIT
	fill
	chmod "$2" "$staged"
	if [ -n "${3-}" ]; then chown -- "$3" "$staged"; fi
	sync -- "$staged"
}

# seal_keys puts the two in place with nothing between the renames, since a program that reads them meanwhile gets a pair that does not match.
seal_keys() {
	mv -f -- "$folder".client.key.quorate-new "${folder}client.key"
	mv -f -- "$folder".client.crt.quorate-new "${folder}client.crt"
	content() { pair_sum; }
	write "$pair" 600
}

# lock_client SECONDS waits for a reload that another run has begun, which goes on even if that run is killed.
lock_client() {
	has flock || fail "flock is not installed; install util-linux"
	parent_of "$file"
	make_dir "$parent" 755
	exec 9>>"$folder.${file##*/}.lock"
	deadline "$1"
	until flock -n 9; do
		in_time || fail "the reload that an earlier run began has not ended; let that reload finish"
	done
}

owe_reload() {
	: >"$owed"
	sync -- "$folder"
}

# reload_client DIGEST SECONDS SCRIPT runs the script, unless another run has done that meanwhile.
# The output goes to a file, because a daemon that the script starts would keep a pipe open.
reload_client() {
	[ -e "$owed" ] || return 0
	unchanged "$file" "$1"
	seconds=$2 status=0
	set -- /bin/sh -ec "$3"
	if has timeout; then set -- timeout -k 5 "$seconds" "$@"; fi
	rm -f -- "$output"
	deadline "$seconds"
	(
		trap - HUP PIPE
		umask 022
		unset LC_ALL
		cd -- "$folder" && exec "$@"
	) </dev/null >"$output" 2>&1 9>&- || status=$?
	if [ $status != 0 ]; then
		read_clock
		outcome="exited with status $status"
		if [ $status -ge 124 ] && [ "$clock" -ge "$limit" ]; then outcome="did not end within $seconds s (reloadTimeout)"; fi
		echo "$outcome" >"$owed" || true
		said=$(tail -n 5 "$output" | tail -c 1000)
		fail "its reload command $outcome${said:+: $said}"
	fi
	touch -- "$owed"
	mv -f -- "$owed" "$reloaded"
	sync -- "$folder"
}
