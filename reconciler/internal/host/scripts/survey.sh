# Gathers facts, and changes nothing. The output is a series of parts, each with a kind and a
# subject. They are set apart by a random token, so a part can hold any bytes. A later part
# replaces an earlier one, and an "error" part says why there is no other about its subject.

part() { printf '\0%s\0%s\0%s\0' "$token" "$1" "$2"; }

failed() {
	part error "$1"
	printf %s "$2"
}

for tool in awk grep sed stat; do
	has $tool || fail "$tool is not installed"
done
[ -r /proc/locks ] && [ -r /proc/self/mountinfo ] || fail "/proc is not that of Linux, so etcd's process cannot be found"

# missing PATH reports why there is nothing at the path. gone is the last
# folder that was found missing, whose content needs no second check.
gone=/nonexistent/quorate
missing() {
	case $1/ in
	"$gone"/*) why=': No such file or directory' ;;
	*) if absent "$1"; then gone=$1; fi ;;
	esac
	failed "$1" "${why:-: No such file or directory}"
}

# show KIND PATH COMMAND... has the command print a regular file, which it gets as its last argument.
show() {
	kind=$1 file=$2
	shift 2
	if [ -f "$file" ]; then
		part "$kind" "$file"
		"$@" "$file" 2>/dev/null || failed "$file" "$(head -c 1 -- "$file" 2>&1 >/dev/null)"
	elif [ -e "$file" ]; then
		failed "$file" ': not a regular file'
	else
		missing "$file"
	fi
}

file() { show file "$1" cat --; }

# certificates FILE sends the CERTIFICATE blocks of a file and nothing else, even if a block lacks its end and a key follows.
certificates() {
	show certificates "$1" awk '
		/^-----BEGIN CERTIFICATE-----/ { block = $0; next }
		/^-----END CERTIFICATE-----/ && block != "" { print block "\n" $0 }
		/-----/ { block = "" }
		block != "" { block = block "\n" $0 }'
}

certificates_unless() { [ -e "$1" ] || certificates "$2"; }

key() { show certificates "$1" test -r; }

# public_key KEY CERTIFICATE prints only the public half of a key, and nothing if it cannot be derived. It adds the part no-key if
# the file has no key that etcd could load. The word of openssl counts only if openssl knows the kind of key that the certificate has.
public_key() {
	[ -f "$1" ] && [ -r "$1" ] || return 0
	if ! awk '/^-----BEGIN .*PRIVATE KEY-----/ { begun = 1 } begun && /^-----END .*PRIVATE KEY-----/ { whole = 1 } END { exit !whole }' <"$1"; then
		part no-key "$1"
	elif has openssl; then
		part public-key "$1"
		if ! openssl pkey -in "$1" -passin pass: -pubout </dev/null 2>/dev/null && openssl x509 -in "$2" -noout -pubkey 2>/dev/null | grep -q 'BEGIN PUBLIC KEY'; then
			part no-key "$1"
		fi
	fi
}

# resolve follows the links in a path whose last parts need not exist, and sets resolved.
resolve() {
	at=$1 rest= resolved= top= target=
	while ! [ -e "$at" ]; do
		if [ -L "$at" ]; then
			target=$(readlink -- "$at" && echo .)
			target=${target%??}
			case $target in /*) ;; *) target=${at%/*}/$target ;; esac
			part dangling "$1"
			printf '%s\0%s' "$at" "$target"
			return
		fi
		top=$at rest=/${at##*/}$rest
		parent_of "$at"
		at=$parent
	done
	if [ -n "$top" ] && [ "$top" != "$gone" ]; then
		if absent "$top"; then
			gone=$top
		elif [ -n "$why" ]; then
			failed "$1" "$why"
			return
		fi
	fi
	if ! [ -d "$at" ]; then
		resolved=$1
	elif cd -P -- "$at" 2>/dev/null; then
		resolved=${PWD%/}$rest
		resolved=${resolved:-/}
		cd /
	else
		failed "$1" ': Permission denied'
		return
	fi
	part resolved "$1"
	printf %s "$resolved"
}

list() {
	if [ -L "$1" ]; then part link "$1"; fi
	if ! [ -e "$1" ]; then
		missing "$1"
		return
	fi
	part list "$1"
	none=1
	for entry in "$1"/* "$1"/.[!.]* "$1"/..?*; do
		if [ -d "$entry" ] && ! [ -L "$entry" ]; then
			printf 'd%s\0' "${entry##*/}"
		elif exists "$entry"; then
			printf 'f%s\0' "${entry##*/}"
		else
			continue
		fi
		none=
	done
	# A pattern also matches nothing in a folder that cannot be read.
	if [ -n "$none" ] && ! why=$(ls -A -- "$1/." 2>&1 >/dev/null); then failed "$1" "$why"; fi
}

heads() {
	list "$1"
	for segment in "$1"/????????????????-????????????????.wal; do
		if exists "$segment"; then show head "$segment" head -c "$head_size" --; fi
	done
}

quarantine() {
	list "$1"
	for kept in "$1"/* "$1"/.[!.]*; do
		if [ -d "$kept" ]; then list "$kept"; fi
	done
}

ancestors() {
	above=$1
	while [ -n "$above" ]; do
		resolve "$above"
		places=$places$newline$resolved/
		above=${above%/*}
	done
}

# find_log sets log to the log's folder. While etcd replaces that folder, a link to it leads nowhere for a moment.
find_log() {
	resolve "${wal:-$data/member/wal}"
	log=${resolved:-${target:-${wal:-$data/member/wal}}}
	if [ -n "$target" ]; then
		list "$log"
		list "$log.tmp"
	fi
}

# stamps prints a text that changes whenever the db, a raft snapshot or a log segment does.
stamps() {
	part stamps ''
	stat -L -c '%d %i %s %y %z' -- "${db%/*}" "$db" "$log"/*.wal 2>/dev/null
}

# db_start sends the first 256 KiB of the db, which is the whole of a db that was never used.
db_start() {
	show size "$db" stat -L -c %s --
	show head "$db" head -c 262144 --
}

disk() {
	places=
	ancestors "$db"
	ancestors "${wal:-$data/member/wal}"
	list "$data/member"
	list "${db%/*}"
	find_log
	find_newest "$log"
	# The db is read before the log is listed. etcd creates its log before it writes any key, so keys are then never seen without their log.
	[ -n "$newest" ] || db_start
	list "$log.tmp"
	gone=/nonexistent/quorate
	heads "$log"
	find_newest "$log"
	stamps
	quarantine "$data/quarantine"
	quarantine "$data.quarantine"
	if [ -L "$data" ]; then
		part link "$data"
		quarantine "$kept_in"
	fi
	if [ -n "$wal" ]; then
		if [ -L "$wal" ]; then part link "$wal"; fi
		heads "$data/member/wal"
		quarantine "$log.quarantine"
	fi
	part mounts ''
	places=$places awk "$unescape"'
		!/ - autofs / && index(ENVIRON["places"], "\n" unescape($5) "/") { print $5 }' /proc/self/mountinfo
	part volumes ''
	awk '$1 !~ /^#/ && $2 ~ /^\/./ { print $2 }' /etc/fstab 2>/dev/null
	for mount in /etc/systemd/system/*.mount /run/systemd/system/*.mount; do
		if [ -f "$mount" ]; then sed -n 's/^[[:space:]]*Where[[:space:]]*=[[:space:]]*//p' "$mount"; fi
	done
}

# folders FOLDER... says whether each folder can be written to, and how much
# room it has. A missing folder is judged by its nearest parent.
folders() {
	for folder in "$@"; do
		shift
		while ! [ -e "$folder" ] && [ "$folder" != / ]; do
			parent_of "$folder"
			folder=$parent
		done
		if ! [ -w "$folder" ]; then part read-only "$folder"; fi
		set -- "$@" "$folder"
	done
	part room ''
	stat -f -c '%b %f %S %n' -- "$@" 2>/dev/null
}

# free_space FOLDER... prints the blocks and the inodes of each folder's file system: all of them, and those that are free.
free_space() {
	for folder in "$@"; do
		part free-space "$folder"
		stat -f -c '%b %a %S %c %d' -- "$folder/" 2>/dev/null || true
	done
}

# incoming prints the time of the last write, and the size, of each file in which etcd receives a database from the leader.
incoming() {
	for received in "$data"/member/snap/tmp*; do
		if [ -f "$received" ]; then
			part incoming "$received"
			stat -c '%Y %s' -- "$received" 2>/dev/null || true
		fi
	done
}

machine() {
	part machine ''
	read -r boot </proc/sys/kernel/random/boot_id && printf %s "$boot"
	part now ''
	date +%s
	if [ -r "$records/maintain.lock" ] && command_runs; then part command ''; fi
}

# contents sends the given segments, and the db unless that is large.
contents() {
	has gzip && pack='gzip -1 -c' kind_sent=packed || pack=cat kind_sent=file
	for wanted in "$@"; do show $kind_sent "$wanted" $pack --; done
	if [ -f "$db" ] && [ "$(stat -L -c %s -- "$db")" -le 67108864 ]; then
		show $kind_sent "$db" $pack --
	else
		db_start
	fi
	find_log
	stamps
}

version() {
	program=$(command -v -- "$1") && [ -f "$program" ] && [ -x "$program" ] || return 0
	part program ''
	printf %s "$program"
	part archive ''
	head -c 64 -- "${program%/*}/$2" 2>/dev/null
	part version ''
	if has timeout; then set -- timeout 15; else set --; fi
	"$@" env -i PATH="$PATH" ETCD_UNSUPPORTED_ARCH="${ETCD_UNSUPPORTED_ARCH-}" "$program" --version 2>&1 | head -c 4096
	part help ''
	"$@" env -i PATH="$PATH" ETCD_UNSUPPORTED_ARCH="${ETCD_UNSUPPORTED_ARCH-}" "$program" --version --help 2>&1 |
		awk '$1 ~ /^--/ { print " " $1 }'
}

addresses() {
	part own ''
	awk '/32 host LOCAL/ { print last } { last = $2 }' /proc/net/fib_trie 2>/dev/null
	awk '{ gsub(/..../, "&:", $1); print substr($1, 1, 39) }' /proc/net/if_inet6 2>/dev/null
	for name in "$@"; do
		part addresses "$name"
		if has getent; then
			getent ahosts "$name" | awk '{ print $1 }'
		else
			name=$name awk '{ sub(/#.*/, ""); for (i = 2; i <= NF; i++) if ($i == ENVIRON["name"]) print $1 }' /etc/hosts
		fi
	done
}
