#!/usr/bin/env bash
# Furnishes new mount, network and pid namespaces, and runs CMD there as the test
# account. This is their first process, so all that CMD started ends with it.
#
# Usage: tests/host/start.sh system|podman5 PROGRAMS CMD...
# PROGRAMS lists what cargo built, one path a line.
set -euo pipefail
# shellcheck source=tests/host/common.sh
source tests/host/common.sh
# shellcheck source=tests/host/network.sh
source tests/host/network.sh
# shellcheck source=tests/host/podman.sh
source tests/host/podman.sh
# shellcheck source=tests/host/machines.sh
source tests/host/machines.sh

(($$ == 1)) || fail "this would change the machine's own mounts; use tests/run.sh"
engine=$1
programs=$2
shift 2
umask 022

home=$STATE/$(pwd -P | digest)-$engine
runtime_dir=/run/user/$(id -u "$ACCOUNT")

as_account() {
    setpriv --reuid "$ACCOUNT" --regid "$(id -g "$ACCOUNT")" --clear-groups \
        env --ignore-environment --chdir="$INSIDE/checkout" \
        HOME="$ACCOUNT_HOME" USER="$ACCOUNT" LOGNAME="$ACCOUNT" SHELL=/bin/bash \
        PATH="$TOOLS:/usr/sbin:/usr/bin:/sbin:/bin" LANG=C.UTF-8 TERM="${TERM:-dumb}" \
        XDG_RUNTIME_DIR="$runtime_dir" TMPDIR="$ACCOUNT_HOME/tmp" \
        LITTERBOX_TEST_HOST="$INSIDE" LITTERBOX_TEST_SHARED="$INSIDE/shared" \
        ${RUST_TEST_THREADS:+"RUST_TEST_THREADS=$RUST_TEST_THREADS"} \
        ${LITTERBOX_CHANNEL:+"LITTERBOX_CHANNEL=$LITTERBOX_CHANNEL"} \
        ${RUST_BACKTRACE:+"RUST_BACKTRACE=$RUST_BACKTRACE"} \
        LITTERBOX_TEST_SEED="${LITTERBOX_TEST_SEED:-1}" LITTERBOX_TEST_ROUNDS="${LITTERBOX_TEST_ROUNDS:-1}" \
        "$@" 9>&-
}

# Puts the shell script on standard input on the account's PATH.
add_tool() {
    { echo '#!/bin/sh' && cat; } >"$TOOLS/$1"
    chmod 755 "$TOOLS/$1"
}

mount_directories() {
    mount -t tmpfs -o mode=755 tmpfs /run
    install -d "$TOOLS" "$INSIDE/tests" /run/user
    install -d -m 700 -o "$ACCOUNT" -g "$(id -g "$ACCOUNT")" "$runtime_dir" "$home"
    mount --bind "$home" "$ACCOUNT_HOME"

    # The checkout may lie in a home that is closed to the account.
    mount --bind -o ro,X-mount.mkdir . "$INSIDE/checkout"
    ln -s "$(mirror_directory)" "$INSIDE/mirror"
    ln -s "$(agents_directory)" "$INSIDE/agents"
    ln -s "$(managers_directory)" "$INSIDE/managers"
    ln -s "$(node_tarball)" "$INSIDE/node-image.tar"
    # For trying things by hand. The tests never see it, so none can come to need it.
    [[ $1 == "$TOOLS/all-tests" || ! -d ../shared ]] || mount --bind -o ro,X-mount.mkdir ../shared/ "$INSIDE/shared"
}

# For tests that fill a disk, or need a home at a known path. Only what is written takes memory.
mount_disks() {
    local disk
    for disk in blocks inodes gates released; do
        mount -t tmpfs -o "X-mount.mkdir,size=400m,nr_inodes=10k,mode=755,uid=$ACCOUNT" tmpfs "$INSIDE/disks/$disk"
    done
}

copy_programs() {
    local program
    while read -r program; do
        case $program in
        */deps/*) install "$program" "$INSIDE/tests/" ;;
        # Each test copies it for its boxes, and symbols are half of it.
        *) install --strip "$program" "$TOOLS/" ;;
        esac
    done <<<"$programs"
    install tests/host/all-tests.sh "$TOOLS/all-tests"
    [[ -z ${LITTERBOX_TEST_OLDER:-} ]] || install "$LITTERBOX_TEST_OLDER" "$INSIDE/older"
}

exec 9>"$home.lock"
if ! flock --nonblock 9; then
    say "waiting for another run from this checkout"
    flock 9
fi

mount_directories "$1"
mount_disks
copy_programs
as_account mkdir -p "$ACCOUNT_HOME/tmp"
mount_for_podman
start_network 9>&-
offer_machines "$home" 9>&-
configure_podman "$engine"
add_podman_tools "$engine" "$runtime_dir"
reset_store </dev/null
import_other_images </dev/null

say "$(as_account podman --version), as the unprivileged account $ACCOUNT; its home is kept in $home"
as_account "$@"
