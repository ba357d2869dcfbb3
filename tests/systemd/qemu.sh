#!/usr/bin/env bash
# Unpacks Debian 13's QEMU into a directory. Installing Debian 12's would
# remove a newer qemu-utils from the machine.
#
# Usage: tests/systemd/qemu.sh OUTPUT
set -euo pipefail

rm -rf --one-file-system "$1.part"
mmdebstrap --variant=extract --format=directory --include=qemu-system-x86 trixie "$1.part"
rm -rf "$1.part"/usr/share/{doc,locale,man} "${1:?}.part/dev"
mv "$1.part" "$1"
