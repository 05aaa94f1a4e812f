# Runs a person's command for `quorate maintain`, and tells how that stands. The command outlives the connection and Quorate.
# maintain.begun has the name of the attempt and the ID of the boot in which it began. The command and its children hold a lock on
# maintain.lock, its output goes to maintain.log, and maintain.status appears when it exits.

work=$records/maintain

boot_id() { cat /proc/sys/kernel/random/boot_id 2>/dev/null || echo unknown; }

read_attempt() {
	attempt= boot=
	if [ -f "$work.begun" ]; then read -r attempt boot <"$work.begun" || true; fi
}

# has_program PROGRAM fails if the command could not even be started.
has_program() {
	case $1 in
	*/*) if [ -f "$1" ] && [ -x "$1" ]; then return; fi ;;
	*) if env sh -c 'command -v -- "$1"' sh "$1" >/dev/null 2>&1; then return; fi ;;
	esac
	fail "the member's host has no program \"$1\". No shell reads the command, so write a line of shell as: sh -c 'LINE'"
}

# begin_command ATTEMPT NODE COMMAND... starts the command, unless this attempt has done so already.
begin_command() {
	read_attempt
	[ "$attempt" != "$1" ] || return 0
	has setsid || fail "setsid is not installed; install util-linux"
	no_command_runs
	attempt=$1 node=$2
	shift 2
	rm -f -- "$work.lock" "$work.status" "$work.log"
	: >"$work.log"
	exec 3>"$work.lock"
	# The file is new, so only a survey can have it locked, and only for a moment.
	flock 3
	content() { echo "$attempt $(boot_id)"; }
	write "$work.begun" 600
	# The substitution waits until the new session gives up its standard output.
	: "$(
		trap - HUP PIPE
		umask 022
		unset LC_ALL
		export QUORATE_NODE="$node"
		exec </dev/null 2>>"$work.log" 9>&-
		setsid sh -c 'exec >&2; file=$1; shift; (exec "$@"); echo $? >"$file.new"; sync -- "$file.new"; mv -f -- "$file.new" "$file"; sync -- "${file%/*}"' sh "$work.status" "$@" &
	)"
	exec 3>&-
}

system_state() { if [ -d /run/systemd/system ]; then systemctl is-system-running 2>/dev/null || true; fi; }

# going_down is true from the moment at which a reboot was asked for. `systemctl reboot` returns before anything stops,
# `shutdown -r +1` only schedules the reboot, and logind waits for programs such as the kubelet before it tells systemd.
going_down() {
	[ -d /run/systemd/system ] || return 1
	[ -e /run/systemd/shutdown/scheduled ] ||
		[ "$(busctl --auto-start=no get-property org.freedesktop.login1 /org/freedesktop/login1 org.freedesktop.login1.Manager PreparingForShutdown 2>/dev/null)" = "b true" ] ||
		[ "$(system_state)" = stopping ]
}

# booting is true while systemd starts the host's units, but for at most two minutes, since a unit may be waiting for etcd.
booting() {
	case $(system_state) in initializing | starting) ;; *) return 1 ;; esac
	read_clock
	look_up 1 && [ $((clock - started / 100)) -lt 120 ]
}

# command_state ATTEMPT prints "STATE REBOOTED STATUS", and then the end of the command's output. The status is -1 if there is none.
# The order of the questions matters: a command asks for a reboot before it exits, and writes its status before it gives up the lock.
command_state() {
	read_attempt
	state=over rebooted=0 status=-1 locked=
	if [ -e "$work.lock" ] && ! flock -n -s 8 8<"$work.lock"; then locked=1; fi
	if [ -s "$work.status" ]; then read -r status <"$work.status"; fi
	if [ "$boot" != "$(boot_id)" ]; then rebooted=1; fi
	if [ -n "$locked" ] && [ "$status" = -1 ]; then
		state=running
	elif going_down; then
		state=going-down
	elif [ $rebooted = 1 ] && booting; then
		state=booting
	elif [ "$attempt" != "$1" ]; then
		state=unknown
	elif [ -n "$locked" ] && [ $(($(date +%s) - $(date -r "$work.status" +%s))) -lt 60 ]; then
		# A child may be about to reboot the host. A child that stays for longer is taken for a daemon.
		state=lingering
	fi
	echo "$state $rebooted $status"
	tail -n 5 "$work.log" 2>/dev/null | tail -c 1000
}
