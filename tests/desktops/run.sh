#!/usr/bin/env bash
# Clicks Litterbox's prompts on real GNOME and Plasma, inside the test host. Runs as root, from the checkout.
#
# Usage: tests/desktops/run.sh LITTERBOX_BINARY [FILTER...]
# A filter is a part of a check's name, such as `plasma::` or `push`.
set -euo pipefail
# shellcheck source=tests/host/common.sh
source tests/host/common.sh
binary=$1
shift
umask 022

tree=$CACHE/desktops-$(digest <tests/desktops/tree.sh)
(
    flock 9
    install_packages mmdebstrap debian-archive-keyring bubblewrap python3-jeepney wl-clipboard
    if [[ ! -d $tree ]]; then
        say "bootstrapping Debian 13 with GNOME and Plasma, once"
        tests/desktops/tree.sh "$tree" >"$CACHE/desktops.log" 2>&1 || fail "$(tail "$CACHE/desktops.log")"
    fi
) 9>"$CACHE/desktops.lock"

results=$STATE/$(pwd -P | digest)-desktops
install -d -o "$ACCOUNT" "$results"

exec unshare --mount --net --pid --fork --kill-child --mount-proc \
    tests/host/start.sh system "$binary" \
    env LITTERBOX_TEST_TREE="$tree" python3 -B tests/desktops/main.py "$results" "$@"
