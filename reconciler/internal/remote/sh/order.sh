# Carries out orders. A script outlives a broken connection, so it ignores the signals that
# come with one, prints nothing until it fails, and holds the site's lock until it ends.

trap '' HUP PIPE
set -eu
umask 077

try() { said=$("$@" 2>&1 9>&-) || fail "$* failed: $said"; }

# make_dir PATH MODE also makes the missing parents, which anyone may enter.
make_dir() {
	[ -d "$1" ] && return
	parent_of "$1"
	set -- "$1" "$2" "$parent"
	make_dir "$3" 755
	mkdir -m "$2" -- "$1" 2>/dev/null || [ -d "$1" ] || mkdir -m "$2" -- "$1"
	sync -- "$3"
}

# lock FENCE PATIENCE refuses, with status 75, a writer that another has overtaken.
lock() {
	has flock || fail "flock is not installed; install util-linux"
	make_dir "$records" 700
	exec 9>>"$records/lock"
	deadline "$2"
	until flock -n 9; do
		in_time || fail "gave up waiting for $records/lock; let the run that holds it finish"
	done
	fence=0
	if exists "$records/fence.json"; then
		fence=$(tr -d ' \t\r\n' <"$records/fence.json" | sed -n 's/.*"fence":\([0-9]*\).*/\1/p')
	fi
	if [ "$fence" != "$1" ]; then
		printf 'its fence is %s, not %s' "${fence:-damaged}" "$1" >&2
		exit 75
	fi
}

# Waits go by the time since boot, which nobody sets.
deadline() {
	read -r clock _ </proc/uptime
	limit=$((${clock%.*} + $1))
}

in_time() {
	nap
	read -r clock _ </proc/uptime
	[ "${clock%.*}" -le "$limit" ]
}

# stage sets staged to a temporary name beside a path. Its dot hides it from a kubelet.
stage() {
	staged=${1%/*}/.${1##*/}.quorate-new
	rm -f -- "$staged"
	trap 'rm -f -- "$staged"' EXIT
}

commit() {
	! [ -d "$1" ] || fail "$1 is a folder, and has to be a file; move it away"
	sync -- "$staged"
	mv -f -- "$staged" "$1"
	sync -- "${1%/*}/"
}

# write PATH MODE [OWNER] replaces a file with standard input.
write() {
	parent_of "$1"
	make_dir "$parent" 755
	stage "$1"
	cat >"$staged"
	chmod "$2" "$staged"
	if [ -n "${3-}" ]; then chown -- "$3" "$staged"; fi
	commit "$1"
}

# edit is write for someone's file: it keeps its owner and mode, and a link stays one.
edit() {
	real=$(readlink -f -- "$1")
	stage "$real"
	cp -a -- "$real" "$staged"
	chmod u+w "$staged"
	cat >"$staged"
	chmod "$(stat -c %a -- "$real")" "$staged"
	commit "$real"
}

remove() {
	exists "$1" || return 0
	rm -f -- "$1"
	sync -- "${1%/*}/"
}

digest() {
	sum=absent
	if [ -e "$1" ]; then
		sum=$(sha256sum <"$1")
		sum=${sum%% *}
	fi
}

unchanged() {
	digest "$1"
	[ "$sum" = "$2" ] || fail "$1 was changed by something else just now; run again"
}

copy() {
	make_dir "${2%/*}" 700
	stage "$2"
	cp -pL -- "$1" "$staged"
	commit "$2"
}

# keep PATH COPY never replaces the copy.
keep() { if [ -e "$1" ] && ! [ -e "$2" ]; then copy "$1" "$2"; fi; }

# keep_unless PATH COPY DIGEST keeps a file that is about to get other content.
keep_unless() {
	digest "$1"
	[ "$sum" = "$3" ] || keep "$1" "$2"
}

# take PATH COPY moves a file, across file systems too.
take() {
	if [ -e "$1" ]; then copy "$1" "$2"; fi
	remove "$1"
}

# vacant DB LOG is the last look before a change. Go has already looked for the process.
vacant() {
	find_newest "$2"
	deadline 1
	while locks "$1" "$newest" | grep -q ' 1$'; do
		in_time || fail "a process has locked the data in ${1%/member/*}; stop it first"
	done
}

# may TEST PATH is false only if the owner is known to fail the test.
may() {
	[ -n "$owner" ] && has su || return 0
	verdict=$(what=$1 where=$2 su -s /bin/sh -c 'test "$what" "$where" || echo no' "$owner" 2>/dev/null 9>&-) || return 0
	[ "${verdict##*"$newline"}" != no ]
}

# reachable makes a folder for files that etcd must read.
reachable() {
	make_dir "$1" 755
	may -x "$1" || fail "etcd runs as $owner, who may not enter $1; let it, with chmod or chown on that folder and those above"
}

# owner is who must own etcd's files. It is empty for the user of this script.
owner=
set_owner() {
	owner=$1
	if [ -z "$1" ] || [ "$(id -u -- "$1" 2>/dev/null || echo "$1")" = "$(id -u)" ]; then owner=; fi
}

owner_of_process() { set_owner "$(stat -c %u "/proc/$1" 2>/dev/null || true)"; }

write_secret() { write "$1" 600 "$owner"; }

# write_like PATH MODEL gives a new file the mode of another.
write_like() { write "$1" "$(stat -c %a -- "$2")"; }
