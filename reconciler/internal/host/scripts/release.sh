# Installs a release of etcd. These functions come after those of transfer.sh. They take no lock: they work in a folder of their own, and end with renames.

# stage_release STAGES STAGE deletes what earlier attempts have left, and makes the folder of this attempt.
stage_release() {
	parent_of "$2"
	make_dir "$parent" 755
	rm -rf -- "$1"*
	mkdir -- "$2"
}

# land_release STAGE FOLDER VERSION RECORD SHA256 puts the programs in place, once etcd has shown that it runs here.
# etcd goes last, so a folder that has etcd is complete. An etcd that is there already may be running, and is not replaced.
land_release() {
	chmod 755 -- "$1"/*
	sync -- "$1"/*
	said=$(env -i PATH="$PATH" ETCD_UNSUPPORTED_ARCH="${ETCD_UNSUPPORTED_ARCH-}" "$1/etcd" --version 2>&1) ||
		fail "the archive's etcd does not run on the member's host ($said); check that the archive is for that host's architecture, and set etcd.release.dir to a folder that is not mounted noexec"
	case $newline$said$newline in
	*"${newline}etcd Version: $3$newline"*) ;;
	*) fail "the archive has \"${said%%"$newline"*}\", and not version $3; correct etcd.release" ;;
	esac
	if ! [ -x "$2/etcd" ]; then
		make_dir "$2" 755
		echo "$5" >"$1/$4"
		chmod 644 "$1/$4"
		sync -- "$1/$4"
		for piece in "$4" etcdctl etcdutl etcd; do
			if [ -e "$1/$piece" ]; then mv -f -- "$1/$piece" "$2/$piece"; fi
		done
		sync -- "$2/"
	fi
	rm -rf -- "$1"
}

# release_in_use FOLDER is true if a process runs that folder's etcd, or if a unit or a link in the PATH names that version.
# That protects the members of other clusters on this host, of which the files know nothing.
release_in_use() {
	for process in /proc/[0-9]*/exe; do
		if [ "$process" -ef "$1/etcd" ]; then return 0; fi
	done
	grep -rqsF -- "/${1##*/}/" /etc/systemd/system /run/systemd/system || ls -l /usr/local/bin/ /usr/bin/ 2>/dev/null | grep -qF -- "/${1##*/}/"
}

# drop_releases STAGE RECORD KEPT... deletes the releases beside the staging folder that Quorate has installed, unless they are among the kept
# folders or in use. Each is first renamed, so that no folder is ever left with a part of a release.
drop_releases() {
	stage=$1 record=$2
	shift 2
	parent_of "$stage"
	for old in "$parent"/etcd-v*; do
		if [ -L "$old" ] || ! [ -f "$old/$record" ] || release_in_use "$old"; then continue; fi
		for kept in "$@"; do
			if [ "$old" -ef "$kept" ]; then continue 2; fi
		done
		mv -- "$old" "$stage"
		rm -rf -- "$stage"
	done
}
