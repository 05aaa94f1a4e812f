# Every script starts with this file. Go sets the variables data, wal and records before it, and
# appends calls of the functions. All variables are global, because POSIX has no others.

LC_ALL=C
PATH=$PATH:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
export LC_ALL PATH
unset CDPATH QUOTING_STYLE
newline='
'
db=$data/member/snap/db
# kept_in is the quarantine folder, as in datadir.Dir.Quarantine.
kept_in=$data.quarantine
if [ -L "$data" ] && cd -P -- "$data" 2>/dev/null; then kept_in=$PWD.quarantine; fi
cd /

fail() {
	printf '%s\n' "$*" >&2
	exit 1
}

has() { command -v "$1" >/dev/null 2>&1; }

# exists is also true of a link that leads nowhere.
exists() { [ -e "$1" ] || [ -L "$1" ]; }

# absent PATH is true only if the path is known not to exist, and not if it merely cannot be seen. It sets why to the error of ls.
absent() {
	why=$(ls -dL -- "$1" 2>&1 >/dev/null) && return 1
	case $why in *': No such file or directory') return 0 ;; esac
	return 1
}

parent_of() {
	parent=${1%/*}
	parent=${parent:-/}
}

# find_newest sets newest to the last segment in a log's folder, or to nothing.
find_newest() {
	newest=
	for segment in "$1"/????????????????-????????????????.wal; do
		if exists "$segment"; then newest=$segment; fi
	done
}

# command_runs is true while a command that maintain.sh has begun has not exited.
command_runs() {
	! [ -e "$records/maintain.status" ] && [ -e "$records/maintain.lock" ] && ! flock -n -s 8 8<"$records/maintain.lock"
}

# locks FILE... prints "PID READ|WRITE SURE" for each lock on the files, and takes no lock. The pid of a lock on the log is -1.
# Some file systems report another device in /proc/locks than to stat. Only the inode then matches, and SURE is 0.
locks() {
	stat -L -c '%d %i' -- "$@" 2>/dev/null | awk '
		FILENAME != "/proc/locks" { device[$2] = $1; next }
		$2 != "->" && split($6, id, ":") == 3 && (id[3] in device) {
			d = device[id[3]]
			print $5, $4, (sprintf("%02x:%02x", int(d / 256) % 4096, d % 256 + int(d / 1048576) * 256) == id[1] ":" id[2])
		}' - /proc/locks
}

# data_files PID LOG prints "LINK NAME STATE" for the db and each log segment that an etcd has open. See datadir.Descriptor.
data_files() {
	ls -l "/proc/$1/fd" 2>/dev/null | grep ' -> /' | while IFS= read -r line; do
		fd=${line%% -> *} name=${line% (deleted)}
		fd=${fd##* } name=${name##*/} place=$db
		case $name in
		db.tmp* | etcd.pid) continue ;;
		????????????????-????????????????.wal) place=$2/$name ;;
		db | db[._-]*) name=db ;;
		*)
			# A db that was moved away under any name is recognised by etcd's lock on it.
			if [ -e "$db" ] || ! grep -qs 'FLOCK.*WRITE' "/proc/$1/fdinfo/$fd"; then continue; fi
			name=db
			;;
		esac
		case $line in *' (deleted)') state=unlinked ;; *) state=elsewhere ;; esac
		if [ "/proc/$1/fd/$fd" -ef "$place" ]; then state=in-place; fi
		if [ -f "/proc/$1/fd/$fd" ]; then echo "/proc/$1/fd/$fd $name $state"; fi
	done
}

# The kernel and fstab write some characters of a mount point in octal.
unescape='function unescape(s,  out, at, code) {
	while ((at = match(s, /\\[0-3][0-7][0-7]/)) > 0) {
		code = substr(s, at + 1, 1) * 64 + substr(s, at + 2, 1) * 8 + substr(s, at + 3, 1)
		out = out substr(s, 1, at - 1) sprintf("%c", code)
		s = substr(s, at + 4)
	}
	return out s
}'

# property UNIT NAME sets value to a property of the unit. The value is empty on a host without systemd.
property() {
	value=$(systemctl show -p "$2" -- "$1" 2>/dev/null) || value=
	value=${value#*=}
}
