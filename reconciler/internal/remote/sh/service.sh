# Starts and stops etcd.

# alive PID STARTED is false for a later process with that pid, and for a zombie whose last thread has ended.
alive() {
	stat=$(cat "/proc/$1/stat" 2>/dev/null) || return 1
	set -- "$2" ${stat##*) }
	[ "${21-}" = "$1" ] && ! { [ "$2" = Z ] && [ "${19}" = 1 ]; }
}

ended_within() {
	deadline "$3"
	while alive "$1" "$2"; do in_time || return 1; done
}

signal() {
	alive "$1" "$2" || return 0
	said=$(kill "-$4" "$3" 2>&1) || ! alive "$1" "$2" ||
		fail "cannot signal process $1: $said; use ssh.sudo, or stop it by hand"
}

# end PID STARTED TARGET WAIT first gives another WAIT seconds to do it. TARGET is the pid, or its group.
end() {
	if [ "$4" != 0 ]; then
		signal "$1" "$2" "$3" CONT
		ended_within "$1" "$2" "$4" && return
	fi
	signal "$1" "$2" "$3" TERM
	# A frozen process acts on TERM only once it continues.
	signal "$1" "$2" "$3" CONT
	# A leader tries for seven seconds to hand over.
	ended_within "$1" "$2" 10 && return
	signal "$1" "$2" "$3" KILL
	ended_within "$1" "$2" 20 || fail "process $1 is still there 20s after being killed, probably stuck on its disk; check the disk"
}

# detach MARK LIMIT COMMAND... runs etcd in a session of its own. It keeps the lock on its pid file, and no other.
detach() {
	has setsid || fail "setsid is not installed; install util-linux"
	output=$records/etcd.log pid_file=$records/etcd.pid
	if [ -f "$output" ] && [ "$(stat -c %s -- "$output")" -ge "$2" ]; then mv -f -- "$output" "$output.1"; fi
	printf '\n%s at %s\n' "$1" "$(date -u +%Y-%m-%dT%H:%M:%SZ)" >>"$output"
	shift 2
	rm -f -- "$pid_file.new"
	(
		unset NOTIFY_SOCKET $(env | sed -n 's/^\(ETCD_[A-Za-z0-9_]*\)=.*/\1/p')
		exec 3>"$pid_file.new"
		flock -n 3
		mv -f -- "$pid_file.new" "$pid_file"
		exec </dev/null >>"$output" 2>&1 4>&- 5>&- 6>&- 7>&- 8>&- 9>&-
		setsid sh -c 'echo $$ >&3 && exec "$@"' sh "$@" &
	)
	deadline 10
	until [ -s "$pid_file" ]; do
		in_time || fail "etcd did not record its pid in $pid_file; check that the file system has room"
	done
}

idle() {
	property "$1" ActiveState
	case $value in '' | inactive | failed) return 0 ;; esac
	return 1
}

# stop_unit UNIT GRACE also ends a wait to be restarted, and cancels a start that is queued.
stop_unit() {
	property "$1" LoadState
	if [ -z "$value" ] && [ -d /run/systemd/system ] && has systemctl; then try systemctl show -p LoadState -- "$1"; fi
	if [ "${value:-not-found}" = not-found ] && idle "$1"; then return; fi
	try systemctl --no-ask-password --no-block stop -- "$1"
	stopped_within "$1" "$2" && return
	systemctl --no-ask-password kill -s KILL -- "$1" >/dev/null 2>&1 || true
	stopped_within "$1" 20 || fail "$1 has not stopped; see what holds it with: systemctl status $1"
}

stopped_within() {
	deadline "$2"
	until idle "$1"; do in_time || return 1; done
}

still_idle() { idle "$1" || fail "$1 was started by something else just now; run again"; }

# owner_of_unit makes the user of a unit that is yet to be written.
owner_of_unit() {
	property "$1" LoadState
	loaded=$value
	property "$1" UnitFileState
	if [ "$loaded" != not-found ] && [ "$value" != generated ]; then
		property "$1" User
		id -u -- "${value:-root}" >/dev/null 2>&1 || fail "$1 runs as $value, and there is no such user; create it"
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

# give_data LOG hands etcd its folders. It creates a log by replacing the log's folder, so it must be able to write beside that.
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
	may -w "$data" || fail "etcd runs as $owner, who may not reach $data; let it enter the folders above"
	find_newest "$1"
	if [ -n "$wal" ] && [ -z "$newest" ] && ! may -w "$beside"; then
		for entry in "$beside"/* "$beside"/.[!.]*; do
			case $entry in
			"$1" | "$1.tmp" | "$1.quarantine" | "$beside/lost+found") ;;
			*) ! exists "$entry" || fail "etcd runs as $owner, who may not write to $beside, where it prepares its log; let it, or set walDir to $1/wal" ;;
			esac
		done
		chown -- "$whose" "$beside"
	fi
}

# parses PROGRAM FLAG... fails with etcd's own objection. It reads its flags before it prints its version.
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

# start_unit UNIT FIRST returns once systemd has a process, or is waiting for what that needs.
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
		# The unit itself removes the file when its turn comes.
		in_time || return 0
	done
	rm -f -- "$2"
}

disable_unit() {
	try systemctl --no-ask-password --no-reload disable -- "$1"
	reload
	systemctl reset-failed -- "$1" >/dev/null 2>&1 || true
}
