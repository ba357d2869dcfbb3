#!/usr/bin/env bash
# Makes the file tree of a Debian 13 machine, with nothing set up yet.
#
# Usage: tests/systemd/packages.sh OUTPUT.tar
set -euo pipefail

packages=(
    linux-image-cloud-amd64 initramfs-tools udev kmod
    systemd-sysv systemd-resolved libpam-systemd dbus dbus-user-session apparmor
    podman bubblewrap crun passt uidmap netavark nftables catatonit ca-certificates
    openssh-server openssh-client git dnsmasq-base busybox iproute2 procps jq
)

# shellcheck disable=SC2016 # mmdebstrap gives each hook the new tree as $1.
mmdebstrap --variant=minbase --format=tar --include="${packages[*]}" \
    --dpkgopt='path-exclude=/usr/share/doc/*' \
    --dpkgopt='path-exclude=/usr/share/locale/*' \
    --dpkgopt='path-exclude=/usr/share/man/*' \
    --essential-hook='mkdir -p "$1/etc/initramfs-tools/conf.d"' \
    --essential-hook='echo MODULES=list >"$1/etc/initramfs-tools/conf.d/small"' \
    --essential-hook='printf "%s\n" virtio_pci virtio_blk ext4 >"$1/etc/initramfs-tools/modules"' \
    --dpkgopt=force-confold \
    trixie "$1.part"
mv "$1.part" "$1"
