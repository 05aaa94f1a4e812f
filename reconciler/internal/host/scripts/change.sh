# The basics of every script that changes a host. A script may outlive its connection. So it ignores the signals
# of a broken connection, prints nothing until it fails, and holds the host's lock until it ends.

trap '' HUP PIPE
set -eu
umask 077

# A rehearsal runs the commands of a start while etcd may still be running. It only makes the checks and stages the files.
rehearsal=
for_real() { if [ -z "$rehearsal" ]; then "$@"; fi; }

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

# lock FENCE SECONDS waits for the host's lock. It exits with status 75 if another run has raised the fence.
lock() {
	has flock || fail "flock is not installed; install util-linux"
	make_dir "$records" 700
	exec 9>>"$records/lock"
	deadline "$2"
	until flock -n 9; do
		in_time || fail "gave up waiting for $records/lock; let the run that holds that lock finish"
	done
	number=0
	if exists "$records/fence.json"; then read_number "$records/fence.json" fence; fi
	if [ "$number" != "$1" ]; then
		printf 'its fence is %s, not %s' "${number:-damaged}" "$1" >&2
		exit 75
	fi
}

# read_number FILE FIELD sets number to the value of a field in a record, or to nothing. It starts no program, as every script calls it.
read_number() {
	number=
	while read -r line || [ -n "$line" ]; do
		case $line in *\""$2"\"*)
			line=${line#*\""$2"\"}
			line=${line#"${line%%[0-9]*}"}
			number=${line%%[!0-9]*}
			return
			;;
		esac
	done <"$1"
}

# known_format VERSION RECORD... fails if one of the records has another format version.
known_format() {
	version=$1
	shift
	for record in "$@"; do
		[ -f "$record" ] || continue
		read_number "$record" formatVersion
		[ "$number" = "$version" ] || fail "$record is damaged or has a newer format; restore the file, or use the newer Quorate that wrote it"
	done
}

# deadline SECONDS begins a wait, in which in_time is called between the tries.
deadline() {
	read_clock
	limit=$((clock + $1)) naps=0
}

# in_time sleeps, and is false once the deadline has passed. Most waits are short, so the first sleeps are too.
in_time() {
	naps=$((naps + 1))
	if [ $naps -le 2 ]; then nap=0.003; elif [ $naps -le 12 ]; then nap=0.01; else nap=0.05; fi
	sleep $nap 2>/dev/null || sleep 1
	read_clock
	[ "$clock" -le "$limit" ]
}

# stage PATH sets staged to a temporary name beside the path. The name begins with a dot, so that a kubelet ignores the file.
stage() {
	staged=${1%/*}/.${1##*/}.quorate-new
	if exists "$staged"; then rm -f -- "$staged"; fi
	trap 'rm -f -- "$staged"' EXIT
}

# fill writes the staged file with what the function content prints. Go defines that function before each write.
# A shell's own printf does not say why it failed, so a failure is repeated through cat, which does.
fill() { content 2>/dev/null >"$staged" || content | cat >"$staged"; }

# commit PATH syncs the staged file and renames it. A rehearsal leaves the staged file, which holds the room that the real start needs.
commit() {
	! [ -d "$1" ] || fail "$1 is a folder, and has to be a file; move the folder away"
	sync -- "$staged"
	for_real mv -f -- "$staged" "$1"
	trap - EXIT
	for_real sync -- "${1%/*}/"
}

# write PATH MODE [OWNER] replaces a file with what the function content prints.
write() {
	parent_of "$1"
	make_dir "$parent" 755
	stage "$1"
	fill
	[ "$2" = 600 ] || chmod "$2" "$staged"
	if [ -n "${3-}" ]; then chown -- "$3" "$staged"; fi
	commit "$1"
}

# edit PATH is write for a file that Quorate does not own. The file keeps its owner and mode, and a link to it stays a link.
edit() {
	real=$(readlink -f -- "$1")
	stage "$real"
	cp -a -- "$real" "$staged"
	chmod u+w "$staged"
	fill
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
	[ "$sum" = "$2" ] || fail "$1 was changed by something else just now; run the command again"
}

copy() {
	make_dir "${2%/*}" 700
	stage "$2"
	cp -pL -- "$1" "$staged"
	commit "$2"
}

# copy_if RECORD FROM TO copies only while the record exists.
copy_if() { if [ -e "$1" ]; then copy "$2" "$3"; fi; }

# keep PATH COPY copies a file, unless the copy exists already.
keep() { if [ -e "$1" ] && ! [ -e "$2" ]; then copy "$1" "$2"; fi; }

# keep_unless PATH COPY DIGEST is keep, unless the file has that digest and so is not about to change.
keep_unless() {
	digest "$1"
	[ "$sum" = "$3" ] || keep "$1" "$2"
}

# take PATH COPY moves a file, across file systems too.
take() {
	if [ -e "$1" ]; then copy "$1" "$2"; fi
	remove "$1"
}

# vacant DB LOG fails if a process has the data locked. The survey found none, and this is the last check before the change.
vacant() {
	find_newest "$2"
	[ -e "$1" ] || [ -n "$newest" ] || return 0
	deadline 1
	while is_locked "$1" "$newest"; do
		in_time || fail "a process has locked the data in ${1%/member/*}; stop it first"
	done
}

# may TEST PATH runs test as etcd's user. It is false only if that user is known to fail the test.
may() {
	[ -n "$owner" ] && has su || return 0
	verdict=$(what=$1 where=$2 su -s /bin/sh -c 'test "$what" "$where" || echo no' "$owner" 2>/dev/null 9>&-) || return 0
	[ "${verdict##*"$newline"}" != no ]
}

# reachable makes a folder for files that etcd must read.
reachable() {
	make_dir "$1" 755
	may -x "$1" || fail "etcd runs as $owner, who may not enter $1; give that user access with chmod or chown on that folder and the folders above"
}

# owner is the user who must own etcd's files. It is empty if that is the user who runs this script.
owner=
set_owner() {
	owner=$1
	if [ -z "$1" ] || [ "$(id -u -- "$1" 2>/dev/null || echo "$1")" = "$(id -u)" ]; then owner=; fi
}

owner_of_process() { set_owner "$(stat -c %u -- "/proc/$1" 2>/dev/null || true)"; }

write_secret() { write "$1" 600 "$owner"; }

# write_like PATH MODEL gives a new file the mode of another.
write_like() { write "$1" "$(stat -c %a -- "$2")"; }
