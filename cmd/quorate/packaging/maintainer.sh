#!/bin/sh
# The package's postinst, prerm and postrm. A watcher changes a cluster, so only a person starts or restarts one.
set -e
[ -z "${DPKG_ROOT-}" ] && [ -d /run/systemd/system ] || exit 0
case "$DPKG_MAINTSCRIPT_NAME $1" in
"prerm remove") systemctl disable --now quorate-watch.service || true ;;
"postinst configure" | "postrm remove") systemctl daemon-reload || true ;;
esac
