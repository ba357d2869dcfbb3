#!/usr/bin/env bash
# Makes a Debian 13 file tree with GNOME 48 and Plasma 6.
#
# Usage: tests/desktops/tree.sh OUTPUT_DIRECTORY
set -euo pipefail

packages=(
    gnome-shell gjs pinentry-gnome3 gcr adwaita-icon-theme librsvg2-common fonts-cantarell
    plasma-workspace plasma-desktop kwin-wayland qt6-wayland qt6-svg-plugins pinentry-qt breeze-icon-theme fonts-noto-core
    dbus-daemon libgl1-mesa-dri fonts-wqy-microhei
)

rm -rf --one-file-system "$1.part"
mmdebstrap --variant=apt --format=directory --include="${packages[*]}" \
    --dpkgopt=force-unsafe-io \
    --dpkgopt='path-exclude=/usr/share/doc/*' \
    --dpkgopt='path-exclude=/usr/share/help/*' \
    --dpkgopt='path-exclude=/usr/share/locale/*' \
    --dpkgopt='path-exclude=/usr/share/man/*' \
    trixie "$1.part"
mv "$1.part" "$1"
