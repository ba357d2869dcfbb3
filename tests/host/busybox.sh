#!/usr/bin/env bash
# Makes the smallest image that a box must work in: one static program, with
# no C library, no /etc/passwd and no sudo.
#
# Usage: tests/host/busybox.sh OUTPUT.tar
set -euo pipefail

tree=$(mktemp -d)
trap 'rm -rf "$tree"' EXIT
chmod 755 "$tree"
install -D "$(command -v busybox)" "$tree/bin/busybox"
install -d -m 1777 "$tree/tmp"
for applet in $(busybox --list); do
    [[ $applet == busybox ]] || ln -s busybox "$tree/bin/$applet"
done
tar -C "$tree" -cf "$1.part" .
mv "$1.part" "$1"
