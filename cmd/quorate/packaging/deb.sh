#!/usr/bin/env bash
# Usage: deb.sh BINARY ARCH FOLDER
# Packs a built quorate as FOLDER/quorate_VERSION_ARCH.deb. It compiles nothing.
#   NATIVE    a build of the same commit that runs here, if BINARY does not
#   NOTICES   a file with the licences of its dependencies
#   COMPRESS  dpkg-deb's -Z; xz by default, which every dpkg reads
set -euo pipefail
binary=$1 arch=$2 out=$3 native=${NATIVE:-$1}
here=$(dirname "$0")
top=$here/../../..
umask 022
root=$(mktemp -d)
trap 'rm -rf "$root"' EXIT
chmod 755 "$root"

put() { # MODE PATH, with the content on stdin
	mkdir -p "$(dirname "$root/$2")"
	cat >"$root/$2"
	chmod "$1" "$root/$2"
}

put 755 usr/bin/quorate <"$binary"
sed 's,/usr/local/bin/quorate,/usr/bin/quorate,; s,^# docs/,# /usr/share/doc/quorate/docs/,' "$top/examples/service/quorate-watch.service" |
	put 644 usr/lib/systemd/system/quorate-watch.service

"$native" completion bash | put 644 usr/share/bash-completion/completions/quorate
"$native" completion zsh | put 644 usr/share/zsh/vendor-completions/_quorate
"$native" completion fish | put 644 usr/share/fish/vendor_completions.d/quorate.fish
"$native" man-pages "$root/usr/share/man/man1"
gzip -9n "$root"/usr/share/man/man1/*.1

(cd "$top" && find README.md docs examples -name '.*' -prune -o -name demo -prune -o -name pki -prune -o -type f -print) | while read -r file; do
	put 644 "usr/share/doc/quorate/$file" <"$top/$file"
done
cat "$top/LICENSE" ${NOTICES:+"$NOTICES"} | put 644 usr/share/doc/quorate/copyright
ln -s copyright "$root/usr/share/doc/quorate/LICENSE"

# Debian sorts "~" as Go sorts "-": before the release.
version=$("$native" --version | sed 's/.* //; s/^devel$/0.0.0-devel/; s/^v//; s/-/~/; s/-/./g')
size=$(du -sk "$root" | cut -f1)
sums=$(cd "$root" && find usr -type f -exec md5sum {} + | LC_ALL=C sort -k2)
echo "$sums" | put 644 DEBIAN/md5sums
sed "s/@VERSION@/$version/; s/@ARCH@/$arch/; s/@SIZE@/$size/" "$here/control" | put 644 DEBIAN/control
for script in postinst prerm postrm; do
	put 755 "DEBIAN/$script" <"$here/maintainer.sh"
done

# The commit's time makes two builds of it equal.
SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git -C "$top" log -1 --format=%ct 2>/dev/null || date +%s)} \
	dpkg-deb --root-owner-group -Z"${COMPRESS:-xz}" --build "$root" "$out/quorate_${version}_$arch.deb" >/dev/null
