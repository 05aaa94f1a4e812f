# Installs a release of etcd. These functions take no lock: they work in a folder of their own, and end with renames.

# stage_release STAGES STAGE deletes what earlier attempts have left, and makes the folder of this attempt.
stage_release() {
	parent_of "$2"
	make_dir "$parent" 755
	rm -rf -- "$1"*
	mkdir -- "$2"
}

# receive_program PATH stores its input as a program, and prints the checksum of what was stored.
receive_program() {
	cat >"$1"
	chmod 755 "$1"
	sync -- "$1"
	digest "$1"
	echo "$sum"
}

# land_release STAGE FOLDER VERSION RECORD SHA256 puts the programs in place, once etcd has shown that it runs here.
# etcd goes last, so a folder that has etcd is complete. An etcd that is there already may be running, and is not replaced.
land_release() {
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
