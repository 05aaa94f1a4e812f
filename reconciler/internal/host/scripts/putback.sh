# Saves the db and log files that were deleted under a running etcd.

suspended() { awk '/^State:/ && $2 !~ /[TtZX]/ { busy = 1 } END { exit busy }' "/proc/$1/task/"*/status 2>/dev/null; }

# each_deleted FUNCTION calls it for each file in open_files that the data dir lacks. It sets link, place and copied.
each_deleted() {
	while read -r link file_name state; do
		case $file_name:$state:$open_files in
		:* | *:in-place:* | db:*' db in-place'*) continue ;;
		db:*) place=$db ;;
		*) place=$log/$file_name ;;
		esac
		copied=${place%/*}/.$file_name.quorate-new
		"$1"
	done <<EOT
$open_files
EOT
}

# copy_deleted copies one open file to a temporary name. Missing folders are made for
# etcd's user, because etcd exits if it is resumed and cannot read them.
copy_deleted() {
	for above in "$data" "$data/member" "${place%/*}"; do
		if ! [ -d "$above" ]; then
			make_dir "$above" 700
			chown -- "$(stat -L -c %u:%g -- "$link")" "$above"
		fi
	done
	rm -f -- "$copied"
	cp -pL -- "$link" "$copied"
	sync -- "$copied"
}

drop_copy() { rm -f -- "$copied"; }

# land_copy renames one copy into the data dir. A file that is in the way is quarantined, because it may be someone's only backup.
land_copy() {
	if exists "$place"; then
		case $place:$wal in
		"$db":*) root=$kept_in kept=member/snap ;;
		*:) root=$kept_in kept=member/wal ;;
		*) root=$log_kept_in kept=wal ;;
		esac
		claim "$root" "$aside"
		kept=$folder/$kept
		make_dir "$kept" 700
		carry "$place" "$kept/${place##*/}"
		sync_tree "$folder"
	fi
	mv -- "$copied" "$place"
	sync -- "${place%/*}/"
}

# put_back PID STARTED LOG NAME LOG_QUARANTINE copies while etcd is suspended, so the copies are what a crash would have left.
# etcd is then killed rather than resumed, or it would acknowledge writes that the copies lack.
put_back() {
	etcd=$1 etcd_started=$2 log=$3 aside=$4 log_kept_in=$5 open_files=
	trap 'each_deleted drop_copy; signal "$etcd" "$etcd_started" "$etcd" CONT' EXIT
	trap 'exit 1' INT TERM
	signal "$etcd" "$etcd_started" "$etcd" STOP
	deadline 30
	until suspended "$etcd"; do
		in_time || fail "process $etcd has ended, or is stuck on its disk; check the disk and run the command again"
	done
	open_files=$(data_files "$etcd" "$log")
	alive "$etcd" "$etcd_started" && [ -n "$open_files" ] || fail "process $etcd ended before its files could be copied"
	each_deleted copy_deleted
	# From here on the copies are never deleted, whatever fails.
	trap 'signal "$etcd" "$etcd_started" "$etcd" CONT' EXIT
	each_deleted land_copy
	signal "$etcd" "$etcd_started" "$etcd" KILL
	ended_within "$etcd" "$etcd_started" 20 || fail "process $etcd is still there 20s after being killed, probably stuck on its disk; check the disk"
}
