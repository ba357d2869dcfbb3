#!/usr/bin/env bash
# Makes the VM's disk, with its kernel, initrd and root's SSH key beside it.
# Needs mount, pid and network namespaces of its own.
#
# Usage: tests/systemd/disk.sh OUTPUT PACKAGES.tar
set -euo pipefail
# shellcheck source=tests/host/common.sh
source tests/host/common.sh
output=$1.part
tree=$output/tree

rm -rf --one-file-system "$output"
mkdir -p "$tree"
tar -C "$tree" --numeric-owner --xattrs --xattrs-include='*' -xf "$2"
cp "$tree"/boot/vmlinuz-* "$output/kernel"
cp "$tree"/boot/initrd.img-* "$output/initrd"
ssh-keygen -q -t ed25519 -N '' -C root -f "$output/key"

install -D -m 600 -t "$tree/root/.ssh" "$output/key"
install -m 644 "$output/key.pub" "$tree/etc/ssh/authorized_keys"
install -D -t "$tree/setup" tests/systemd/machine/*
install -m 644 "$(base_tarball)" "$tree/setup/debian.tar"
install -m 644 "$(busybox_tarball)" "$tree/setup/busybox.tar"
install -m 644 "$(engine_tarball)" "$tree/setup/litterbox-engine.tar"

# Not chroot, in which the kernel gives rootless Podman no user namespace.
# shellcheck disable=SC2016
unshare --mount env -i PATH=/usr/sbin:/usr/bin:/sbin:/bin bash -ec '
    mount --bind "$1" "$1" && cd "$1"
    mount -t proc proc proc
    mount --rbind /dev dev
    mount --rbind /sys sys
    mount -t cgroup2 cgroup2 sys/fs/cgroup
    mount -t tmpfs -o mode=1777 tmpfs dev/shm
    mount -t tmpfs -o mode=755 tmpfs run
    pivot_root . mnt && umount --lazy /mnt
    /setup/configure.sh && /setup/fill-store.sh' - "$tree"

rm -r "${tree:?}/setup"
mke2fs -q -t ext4 -d "$tree" "$output/disk" 6G
rm -rf --one-file-system "$tree"
mv "$output" "$1"
