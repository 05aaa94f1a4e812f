# Starts and stops etcd.

# alive PID STARTED is false for a zombie, and for a later process with that pid.
alive() { look_up "$1" && [ "$started" = "$2" ] && [ -z "$ended" ]; }

ended_within() {
	deadline "$3"
	while alive "$1" "$2"; do in_time || return 1; done
}

signal() {
	alive "$1" "$2" || return 0
	kill "-$4" "$3" 2>/dev/null || said=$(kill "-$4" "$3" 2>&1) || ! alive "$1" "$2" ||
		fail "cannot signal process $1: $said; use ssh.sudo, or stop the process by hand"
}

# end PID STARTED TARGET WAIT GRACE ends a process, and kills it after GRACE seconds. It first
# gives the kubelet WAIT seconds to do that. TARGET is the pid, or minus the pid for its group.
end() {
	if [ "$4" != 0 ]; then
		signal "$1" "$2" "$3" CONT
		ended_within "$1" "$2" "$4" && return
	fi
	if [ "$5" != 0 ]; then
		signal "$1" "$2" "$3" TERM
		# A frozen process acts on TERM only once it continues.
		signal "$1" "$2" "$3" CONT
	fi
	deadline "$5"
	while alive "$1" "$2" || left_child "$@"; do
		[ "$5" != 0 ] && in_time && continue
		signal "$1" "$2" "$3" KILL
		ended_within "$1" "$2" 20 || fail "process $1 is still there 20s after being killed, probably stuck on its disk; check the disk"
		if left_child "$@"; then kill -KILL "$3" 2>/dev/null || true; fi
		return
	done
}

# left_child PID STARTED TARGET is true if a wrapper that Quorate started has left a child, which shares its lock on the pid file.
# It is false if the pid has gone to another process, because the process group with that ID is then not the wrapper's.
left_child() {
	[ "$3" = "-$1" ] && [ -f "$records/etcd.pid" ] || return 1
	if look_up "$1" && [ "$started" != "$2" ]; then return 1; fi
	! flock -n -s 8 8<"$records/etcd.pid"
}

# reserve takes the room for the pid file and the first lines of the log in a rehearsal, and frees that room for the real start.
reserve() {
	if [ -n "$rehearsal" ]; then
		head -c 131072 /dev/zero >"$records/reserve"
	elif exists "$records/reserve"; then
		rm -f -- "$records/reserve" 2>/dev/null || true
	fi
}

# detach MARK LIMIT COMMAND... runs etcd in a session of its own, after rotating a log of LIMIT bytes and writing
# MARK to the log. etcd holds a lock on its pid file for life, and does not inherit the host's lock.
detach() {
	has setsid || fail "setsid is not installed; install util-linux"
	output=$records/etcd.log pid_file=$records/etcd.pid
	if [ -f "$output" ] && [ "$(stat -c %s -- "$output")" -ge "$2" ]; then mv -f -- "$output" "$output.1"; fi
	printf '\n%s\n' "$1" >>"$output"
	shift 2
	if exists "$pid_file.new"; then rm -f -- "$pid_file.new"; fi
	exec 3>"$pid_file.new"
	flock -n 3
	mv -f -- "$pid_file.new" "$pid_file"
	# The substitution waits until the new session gives up its standard output, which it does after it has recorded its pid.
	: "$(new_session "$@")"
	exec 3>&-
	[ -s "$pid_file" ] || fail "etcd did not record its pid in $pid_file; check that the file system has room"
}

# new_session COMMAND... starts a command that first writes its pid to descriptor 3. It is for a subshell of detach.
new_session() {
	variables=
	case $(export -p) in *ETCD_*) variables=$(env | sed -n 's/^\(ETCD_[A-Za-z0-9_]*\)=.*/\1/p') ;; esac
	unset NOTIFY_SOCKET $variables
	exec </dev/null 2>>"$output" 4>&- 5>&- 6>&- 7>&- 8>&- 9>&-
	setsid sh -c 'echo $$ >&3 && exec "$@" >&2' sh "$@" &
}

idle() {
	property "$1" ActiveState
	case $value in '' | inactive | failed) return 0 ;; esac
	return 1
}

# stop_unit UNIT GRACE stops a unit, and kills it after GRACE seconds. It also cancels a restart or a start that is pending.
stop_unit() {
	property "$1" LoadState
	if [ -z "$value" ] && [ -d /run/systemd/system ] && has systemctl; then try systemctl show -p LoadState -- "$1"; fi
	if [ "${value:-not-found}" = not-found ] && idle "$1"; then return; fi
	try systemctl --no-ask-password --no-block stop -- "$1"
	[ "$2" != 0 ] && stopped_within "$1" "$2" && return
	systemctl --no-ask-password kill -s KILL -- "$1" >/dev/null 2>&1 || true
	stopped_within "$1" 20 || fail "$1 has not stopped; see why with: systemctl status $1"
}

stopped_within() {
	deadline "$2"
	until idle "$1"; do in_time || return 1; done
}

# no_command_runs fails while a command that maintain.sh has begun still has the host.
no_command_runs() {
	! command_runs ||
		fail "a maintenance command still runs on the member's host; let the command finish, or end it. The command's output is in $records/maintain.log"
}

still_idle() { idle "$1" || fail "$1 was started by something else just now; run the command again"; }

# owner_of_unit UNIT sets owner to the unit's user. If Quorate has yet to write
# the unit, that is the user etcd, which is created if need be.
owner_of_unit() {
	property "$1" LoadState
	loaded=$value
	property "$1" UnitFileState
	if [ "$loaded" != not-found ] && [ "$value" != generated ]; then
		property "$1" User
		id -u -- "${value:-root}" >/dev/null 2>&1 || fail "$1 runs as $value, and there is no such user; create that user"
		set_owner "${value:-root}"
		return
	fi
	if id -u etcd >/dev/null 2>&1; then
		:
	elif has useradd; then
		if grep -qs '^etcd:' /etc/group; then set -- -g etcd; else set -- -U; fi
		try useradd --system "$@" --no-create-home --home-dir /nonexistent --shell /usr/sbin/nologin etcd
	else
		try adduser -S -D -H etcd
	fi
	set_owner etcd
}

# give_data LOG creates etcd's folders and gives them to its user. etcd creates a log by
# replacing the log's folder, so it must also be able to write to that folder's parent.
give_data() {
	make_dir "$data" 700
	if [ -n "$wal" ]; then
		parent_of "$1"
		beside=$parent
		make_dir "$beside" 755
	fi
	[ -n "$owner" ] || return 0
	whose=$owner:$(id -g -- "$owner" 2>/dev/null || echo "$owner")
	chown -- "$whose" "$data/."
	chmod 700 "$data/."
	for given in "$data/member" "$1"; do
		if [ -d "$given" ]; then chown -hR -- "$whose" "$given/."; fi
	done
	may -w "$data" || fail "etcd runs as $owner, who may not reach $data; let that user enter the folders above"
	find_newest "$1"
	if [ -n "$wal" ] && [ -z "$newest" ] && ! may -w "$beside"; then
		for entry in "$beside"/* "$beside"/.[!.]*; do
			case $entry in
			"$1" | "$1.tmp" | "$1.quarantine" | "$beside/lost+found") ;;
			*) ! exists "$entry" || fail "etcd runs as $owner, who may not write to $beside, where etcd prepares its log; give that user write access, or set walDir to $1/wal" ;;
			esac
		done
		chown -- "$whose" "$beside"
	fi
}

# give_logs FILE... creates the log files that are missing, and their folders, for etcd's user, who may not be able to.
give_logs() {
	for log_file in "$@"; do
		if exists "$log_file"; then continue; fi
		made=$log_file
		if ! [ -d "${log_file%/*}/" ]; then made=${log_file%/*}; fi
		[ "$made" = "$log_file" ] || make_dir "$made" 755
		: >"$log_file"
		if [ -n "$owner" ]; then chown -R -- "$owner" "$made"; fi
	done
}

# may_use TEST PATH... fails if etcd's user fails the test. It is for an etcd that is about to run as another user than it does now.
may_use() {
	access=$1
	shift
	for used in "$@"; do
		may "$access" "$used" || fail "etcd would run as $owner, who may not use $used; give that user access to it and to the folders above"
	done
}

# try_image MANIFEST LOGS PATIENCE has the kubelet run the pod that the function content prints, which prints etcd's version and ends.
# LOGS is the start of the name of that pod's log folder.
try_image() {
	write "$1" 600
	trial=$1
	trap 'rm -f -- "$trial"' EXIT
	deadline "$3"
	until grep -qs 'etcd Version' "$2"*/*/*.log; do
		in_time || fail "the kubelet has not run the new image within $3 seconds, so etcd was left running; pull the image on the host or correct etcd.image, and see why with: journalctl -u kubelet $(tail -qn 1 "$2"*/*/*.log 2>/dev/null)"
	done
}

# parses PROGRAM FLAG... fails with etcd's own message if etcd refuses a flag. etcd parses its flags before it prints its version.
parses() {
	said=$(env -i ETCD_UNSUPPORTED_ARCH="${ETCD_UNSUPPORTED_ARCH-}" PATH="$PATH" "$@" --version 2>&1 9>&-) ||
		fail "$1 refuses etcd.settings: ${said%%"$newline"*}"
}

# A drop-in is ignored until a reload, whatever systemd says about needing one.
reload() { try systemctl --no-ask-password daemon-reload; }

enable_unit() {
	# A unit without an [Install] section cannot be enabled, only wanted.
	try systemctl --no-ask-password --no-reload add-wants multi-user.target -- "$1"
	reload
	property "$1" LoadState
	[ "$value" = loaded ] || fail "systemd cannot load $1 ($value); see why with: systemctl status $1"
}

# start_unit UNIT FIRST returns once the unit has a process, or is queued behind its
# dependencies. FIRST is the file of a first start, which is deleted once it has been read.
start_unit() {
	systemctl reset-failed -- "$1" >/dev/null 2>&1 || true
	property "$1" ExecMainStartTimestampMonotonic
	before=$value
	try systemctl --no-ask-password --no-block start -- "$1"
	deadline 5
	while :; do
		property "$1" Job
		job=${value#0}
		property "$1" ExecMainStartTimestampMonotonic
		if [ "$value" != "$before" ]; then break; fi
		if [ -z "$job" ]; then
			rm -f -- "$2"
			fail "systemd did not start $1: $(journalctl --quiet --output cat --lines 4 --unit "$1" 2>&1 | tr '\n' ' ')"
		fi
		# If the start is still queued, the unit deletes that file itself after it has started.
		in_time || return 0
	done
	rm -f -- "$2"
}

disable_unit() {
	try systemctl --no-ask-password --no-reload disable -- "$1"
	reload
	systemctl reset-failed -- "$1" >/dev/null 2>&1 || true
}
