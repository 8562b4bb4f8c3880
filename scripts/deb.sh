#!/usr/bin/env bash
# Packs what `make deb` has installed in FOLDER/debian/sluice.
set -euo pipefail
source "$(dirname "$0")/common.sh"

(($# == 3)) || die "usage: $0 FOLDER VERSION OUTPUT_FOLDER"
version=$2
architecture=$(dpkg --print-architecture)
package=$(realpath "$3")/sluice_${version}_$architecture.deb
tree=debian/sluice

umask 022
cd "$1"
strip --strip-unneeded "$tree"/usr/bin/*
install -D -m 755 -t "$tree/DEBIAN" "$ROOT"/config/debian/{postinst,prerm}
echo /etc/sluice/worker.json >"$tree/DEBIAN/conffiles"
(cd "$tree" && find usr -type f -exec md5sum {} + | sort -k 2 >DEBIAN/md5sums)

# dpkg-shlibdeps insists on a source package's control file.
touch debian/control
libraries=$(dpkg-shlibdeps -O "$tree"/usr/bin/*)
sed -e "s/@VERSION@/$version/" -e "s/@ARCHITECTURE@/$architecture/" \
    -e "s/@LIBRARIES@/${libraries#shlibs:Depends=}/" -e "s/@KIB@/$(du -sk "$tree" | cut -f 1)/" \
    "$ROOT/config/debian/control" >"$tree/DEBIAN/control"
dpkg-deb --root-owner-group --build "$tree" "$package" >/dev/null
say "Wrote $package"
