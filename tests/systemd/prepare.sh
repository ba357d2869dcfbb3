# Makes QEMU and the VM's disk, once. Each is named after its recipe.
# shellcheck shell=bash

QEMU=$CACHE/systemd-qemu-$(digest <tests/systemd/qemu.sh)
PACKAGES=$CACHE/systemd-packages-$(digest <tests/systemd/packages.sh).tar
MACHINE=$CACHE/systemd-machine-$({
    echo "$PACKAGES" && base_tarball && busybox_tarball && engine_tarball
    cat tests/systemd/disk.sh tests/systemd/machine/*
} | digest)

# Usage: make_once WHAT OUTPUT COMMAND...
make_once() {
    [[ ! -e $2 ]] || return 0
    say "making $1, once"
    "${@:3}" >"$CACHE/systemd.log" 2>&1 9>&- || fail "$(tail -n 20 "$CACHE/systemd.log")"
}

prepare() (
    umask 022
    exec 9>"$CACHE/systemd.lock"
    flock 9
    install_packages mmdebstrap debian-archive-keyring e2fsprogs openssh-client iproute2
    make_once QEMU "$QEMU" tests/systemd/qemu.sh "$QEMU"
    make_once "a Debian 13 tree" "$PACKAGES" tests/systemd/packages.sh "$PACKAGES"
    make_once "the VM's disk" "$MACHINE" \
        unshare --mount --net --pid --fork --kill-child --mount-proc tests/systemd/disk.sh "$MACHINE" "$PACKAGES"
)
