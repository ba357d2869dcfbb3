#!/usr/bin/env bash
# Runs a program of the Debian 13 tree, with the test host's homes and sockets.
#
# Usage: tests/desktops/in-tree.sh CMD...
set -euo pipefail

exec bwrap --ro-bind "$LITTERBOX_TEST_TREE" / --dev /dev --bind /dev/shm /dev/shm --bind /proc /proc --tmpfs /tmp \
    --bind /run /run --bind /home /home --ro-bind /etc/passwd /etc/passwd --ro-bind /etc/group /etc/group \
    --setenv PATH /usr/bin --die-with-parent -- "$@"
