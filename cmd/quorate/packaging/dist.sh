#!/usr/bin/env bash
# Usage: dist.sh FOLDER OS-ARCH...
# Builds what `make dist` leaves in FOLDER. Run it at the top of the checkout.
set -euo pipefail
out=$1
shift
export CGO_ENABLED=0 LC_ALL=C

build() { # OS-ARCH FILE
	GOOS=${1%-*} GOARCH=${1#*-} go build -trimpath -buildvcs=true -ldflags "-s -w ${STAMP-}" -o "$2" ./cmd/quorate
}

# The licences of what is linked in ask that their texts go with a binary.
notices() {
	for platform; do
		GOOS=${platform%-*} GOARCH=${platform#*-} go list -deps -f '{{with .Module}}{{if not .Main}}{{.Path}}@{{.Version}} {{.Dir}}{{end}}{{end}}' ./cmd/quorate
	done | { sort -u; echo "go $(go env GOROOT)"; } | while read -r module dir; do
		find "$dir/" -maxdepth 1 -type f \( -iname 'licen[cs]e*' -o -iname 'copying*' -o -iname 'notice*' \) | sort | while read -r file; do
			printf '\n==== %s: %s\n\n' "$module" "${file##*/}"
			cat "$file"
		done
	done
}

# Nothing is written inside the checkout until all is built, or Go would call it modified.
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir "$work/out"
for platform; do
	echo "building quorate-$platform"
	build "$platform" "$work/out/quorate-$platform"
done
cp LICENSE "$work/out"
notices "$@" >"$work/out/NOTICES"

# Man pages and completions come from a binary that runs here.
host=$(go env GOHOSTOS)-$(go env GOHOSTARCH)
native=$work/out/quorate-$host
for platform; do
	[[ $platform == linux-* ]] || continue
	if ! command -v dpkg-deb >/dev/null; then
		echo "no Debian package for $platform: dpkg-deb is not installed" >&2
		continue
	fi
	[ -e "$native" ] || { native=$work/quorate && build "$host" "$native"; }
	NATIVE=$native NOTICES=$work/out/NOTICES "$(dirname "$0")/deb.sh" "$work/out/quorate-$platform" "${platform#*-}" "$work/out"
done

(cd "$work/out" && if command -v sha256sum >/dev/null; then sha256sum -- *; else shasum -a 256 -- *; fi) >"$work/SHA256SUMS"
mkdir -p "$out"
rm -f "$out"/quorate_*.deb "$out"/quorate-{linux,darwin}-*
mv "$work"/out/* "$work/SHA256SUMS" "$out"
cat "$out/SHA256SUMS"
