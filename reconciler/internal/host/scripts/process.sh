# Gathers facts about processes, and about what starts them. It uses the functions of survey.sh.

named() { grep -lsE "^($1)" /proc/[0-9]*/comm | sed 's|^/proc/||; s|/comm$||'; }

# opened PID TEXT sets theirs to the path of the first open file in the listing files that has
# TEXT in its name. It reads the link itself, because ls may have garbled the name.
opened() {
	theirs=${files%%"$2"*}
	theirs=${theirs% -> *}
	theirs=$(readlink "/proc/$1/fd/${theirs##* }" 2>/dev/null)
}

# find_use PID sets use to how the process uses the data dir (see process.Use), and files to the listing of its open files.
find_use() {
	use= files=
	if ! [ -r "/proc/$1/fd" ]; then
		if [ -d "/proc/$1" ]; then use=hidden; fi
		return
	fi
	if [ -e "$db" ] || [ -n "$newest" ]; then
		for fd in "/proc/$1/fd"/*; do
			if [ "$fd" -ef "$db" ] || [ "$fd" -ef "$newest" ]; then
				use=open
				break
			fi
		done
	fi
	# Unless something has locked the files, they may have been deleted or replaced under a running etcd.
	[ -n "$use$all" ] || [ -z "${held-}" ] || ! [ -e "$db" ] || return 0
	files=$(ls -l "/proc/$1/fd" 2>/dev/null | grep -v ' -> socket:')
	case $use:$files in
	:*'/member/snap/db (deleted)'*)
		opened "$1" '/member/snap/db (deleted)'
		theirs=${theirs%/member/snap/db*}
		if [ "/proc/$1/root$theirs" -ef "$data" ]; then
			use=deleted
		elif [ "$theirs" = "$real_data" ]; then
			if [ "/proc/$1/root" -ef / ] || grep -qsF "//deleted $theirs " "/proc/$1/mountinfo"; then use=deleted; fi
		fi
		;;
	open:*[0-9a-f].wal"$newline"* | open:*[0-9a-f].wal)
		files=$files$newline
		opened "$1" ".wal$newline"
		theirs=${theirs%/*}
		if [ -n "$newest" ] && [ -n "$theirs" ] && [ -d "/proc/$1/root$theirs" ] && ! [ "/proc/$1/root$theirs" -ef "$log" ]; then
			part other-log "$1"
			printf %s "$theirs"
		fi
		;;
	esac
}

describe() {
	part use "$1"
	printf %s "$use"
	for about in stat cmdline cgroup; do
		part $about "$1"
		cat "/proc/$1/$about" 2>/dev/null
	done
	case $files in *.quorate/etcd.pid*) part detached "$1" ;; esac
	case $files in */member/snap/db*)
		opened "$1" /member/snap/db
		part data-dir "$1"
		printf %s "${theirs%/member/snap/db*}"
		;;
	esac
	# Other variables may be secrets, and stay on the host. A newline in a value travels as byte 1.
	part environ "$1"
	{ tr '\000\n' '\n\001' <"/proc/$1/environ" | grep -a '^ETCD_'; } 2>/dev/null
	for about in exe cwd; do
		part $about "$1"
		readlink "/proc/$1/$about" 2>/dev/null
	done
	if [ "/proc/$1/fd/3" -ef "$records/etcd.pid" ]; then
		part recorded "$1"
		printf %s "${recorded-}"
	fi
	if [ -d "/proc/$1/root/" ] && ! [ "/proc/$1/root" -ef / ]; then
		part container "$1"
		awk 'NR == FNR { used[$3]; print "inner", $3, $4, $5; next }
			$3 in used { print "outer", $3, $4, $5 }' "/proc/$1/mountinfo" /proc/self/mountinfo 2>/dev/null
	fi
}

# describe_files PID lists the open db and segments. If one of them is no longer in the data
# dir, it also sends the heads of the segments, which say whose the data is.
describe_files() {
	open_files=$(data_files "$1" "$log")
	part data-files "$1"
	printf %s "$open_files"
	case $open_files in *unlinked* | *elsewhere*) ;; *) return 0 ;; esac
	for link in $(echo "$open_files" | awk '$2 != "db" { print $1 }'); do show head "$link" head -c "$head_size" --; done
}

# processes describes the processes that use the data dir, the one that Quorate started, and if all is set, every other etcd.
processes() {
	resolve "$data"
	real_data=$resolved recorded=
	{ read -r recorded <"$records/etcd.pid"; } 2>/dev/null
	case $recorded in *[!0-9]*) recorded= ;; esac
	held=$(locks "$db" "$newest")
	seen=' 0 -1 '
	for pid in ${main-} $recorded $(echo "$held" | cut -d ' ' -f 1) $(named 'etcd|builtin-etcd|quorate|k3s'); do
		case $seen in *" $pid "*) continue ;; esac
		seen="$seen$pid "
		find_use "$pid"
		if [ -n "$use$all" ] || [ "$pid" = "$recorded" ]; then describe "$pid"; fi
		case $use:$pid in open:* | deleted:* | :"$recorded") describe_files "$pid" ;; esac
	done
	# Only a lock that was held throughout shows that its holder was overlooked. If etcd has ended meanwhile, its log is sent too.
	part locks ''
	if [ -n "$held" ] && held=$(locks "$db" "$newest" | grep -Fx -- "$held"); then printf '%s\n' "$held"; fi
	return 0
}

# telling drops the lines of a log that never explain why etcd exited.
telling() { awk '!/level\\?":\\?"info/ || /signal|ready to serve/ { print substr($0, 1, 16000) }'; }

process_log() {
	[ -f "$records/etcd.log" ] || return 0
	part log ''
	[ -n "$held" ] || tail -c 524288 "$records/etcd.log" | telling
}

log_file() {
	part log-file ''
	tail -n 20 -- "$1" 2>/dev/null | telling
}

unit() {
	shown=$(systemctl show -p Id -p RefuseManualStart -p LoadState -p ActiveState -p SubState -p UnitFileState -p MainPID -p Job -p NRestarts \
		-p Result -p ExecMainStatus -p ExecMainCode -p ExecMainStartTimestampMonotonic -p ExecStart -p Environment \
		-p EnvironmentFiles -p WorkingDirectory -p FragmentPath -p DropInPaths -p NeedDaemonReload -- "$1" 2>&1) || {
		failed "$1" "$shown"
		return
	}
	part unit "$1"
	printf '%s\n' "$shown"
	main= ran= sources= variables=
	while IFS= read -r line; do
		case $line in
		MainPID=*) main=${line#*=} ;;
		ExecMainStartTimestampMonotonic=[1-9]*) ran=1 ;;
		FragmentPath=* | DropInPaths=*) sources="$sources ${line#*=}" ;;
		EnvironmentFile*) line=${line#*=} variables=$variables${line% (*}$newline ;;
		esac
	done <<EOT
$shown
EOT
	# The unit's own text also names the environment files that a drop-in has put out of use.
	part env-files "$1"
	sed -n 's/^[[:space:]]*EnvironmentFile[[:space:]]*=[[:space:]]*-\{0,1\}//p' $sources /dev/null 2>/dev/null
	for source in $sources; do file "$source"; done
	while IFS= read -r line; do
		case $line in /*) file "$line" ;; esac
	done <<EOT
$variables
EOT
}

# readers FILE lists the units' files and drop-ins that name it.
readers() {
	part readers "$1"
	grep -rlsF -- "$1" /etc/systemd/system /run/systemd/system /usr/lib/systemd/system /lib/systemd/system
}

# drop_ins FOLDER sends a unit's drop-ins, including those that systemd has yet to load.
drop_ins() {
	for drop_in in "$1"/*.conf; do
		if [ -f "$drop_in" ]; then file "$drop_in"; fi
	done
}

journal() {
	[ -n "${ran-}" ] && [ -z "$held" ] || return 0
	part log ''
	set -- --boot --quiet --no-pager --all --output json --lines 300 --unit "$1"
	# Before systemd 236, the fields could not be chosen.
	{ journalctl "$@" --output-fields MESSAGE,PRIORITY,SYSLOG_IDENTIFIER || journalctl "$@"; } 2>/dev/null | telling
}

kubelets() {
	part kubelets ''
	named 'kubelet$|hyperkube|kubelite|k3s'
}

# pod MANIFEST PATTERN CONTAINER sends the last log of the manifest's pod. A
# log folder that is older than the manifest is an earlier pod's.
pod() {
	show changed "$1" stat -L -c %Z --
	latest=
	for candidate in /var/log/pods/$2/"$3"/*.log; do
		if ! [ -s "$candidate" ] || [ "$1" -nt "${candidate%/*/*}" ]; then continue; fi
		if [ -z "$latest" ] || ! [ "$latest" -nt "$candidate" ]; then latest=$candidate; fi
	done
	[ -n "$latest" ] || return 0
	part log-path ''
	printf %s "$latest"
	part log ''
	[ -n "$held" ] || tail -c 524288 "$latest" | telling
}

# manifests shows each file in a kubelet's folder that may be etcd's.
manifests() {
	part manifests "$1"
	grep -ls etcd "$1"/*
	for manifest in "$1"/*; do
		if [ -f "$manifest" ] && grep -qs etcd "$manifest"; then file "$manifest"; fi
	done
}

# everyone describes every etcd, what started it, and where the kubelets look for pods.
everyone() {
	newest= real_data= all=1
	part cgroup self
	cat /proc/self/cgroup
	for pid in $({
		named 'etcd|builtin-etcd|quorate|k3s'
		awk '$2 == "FLOCK" && $4 == "WRITE" && $5 > 0 { print $5 }' /proc/locks
		grep -lsE 'advertise-client-url[s]|builtin-etc[d]' /proc/[0-9]*/cmdline | cut -d / -f 3
	} | sort -nu); do
		find_use "$pid"
		describe "$pid"
		part parent "$pid"
		cat "/proc/$(awk '/^PPid:/ { print $2 }' "/proc/$pid/status" 2>/dev/null)/comm" 2>/dev/null
	done
	part pod-folders ''
	for pid in $(named 'kubelet$|hyperkube|kubelite'); do
		tr '\000=' '\n\n' <"/proc/$pid/cmdline" | while IFS= read -r word; do
			case ${previous-} in
			--pod-manifest-path) printf '%s\n' "$word" ;;
			--config) sed -n 's/.*staticPodPath"\{0,1\}: *["'\'']\{0,1\}\([^"'\'',]*\).*/\1/p' "$word" ;;
			esac
			previous=$word
		done
	done 2>/dev/null
}
