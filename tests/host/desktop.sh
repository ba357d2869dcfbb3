#!/usr/bin/env bash
# Makes an image with a graphical editor, Xwayland and Wayland's tools.
#
# Usage: tests/host/desktop.sh OUTPUT.tar
set -euo pipefail

suite=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
grep -qx 'ID=debian' /etc/os-release || suite=stable
tree=$(mktemp -d)
trap 'rm -rf --one-file-system "$tree"' EXIT
chmod 755 "$tree"

# Unpacked but not installed, and without Mesa's drivers: that takes a fraction of the time and space.
mmdebstrap --variant=extract --format=directory \
    --include=busybox-static,libc-bin,l3afpad,fonts-dejavu-core,xwayland,wayland-utils,grim,wtype,wl-clipboard \
    "${suite:-stable}" "$tree"
rm -rf "$tree"/usr/share/{doc,locale,man} "$tree"/usr/lib/*/{dri,libLLVM*,libgallium*,libz3*,perl*} "${tree:?}"/dev
install -d -m 1777 "$tree/tmp"
mkdir -p "$tree/bin"
[[ -e $tree/bin/busybox ]] || ln -s ../usr/bin/busybox "$tree/bin/"
chroot "$tree" /bin/busybox --install -s /bin
chroot "$tree" /bin/sh -c '/usr/lib/*/glib-2.0/glib-compile-schemas /usr/share/glib-2.0/schemas'
PKGSYSTEM_ENABLE_FSYNC=0 chroot "$tree" update-mime-database /usr/share/mime
tar -C "$tree" -cf "$1.part" .
mv "$1.part" "$1"
