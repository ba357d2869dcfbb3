#!/bin/sh
# Runs, in a build, the install.sh of the Dev Container feature that lies beside this file.
#
# Usage: install-feature.sh NUMBER
set -e
here=${0%/*}
id=$(cat "$here/$1.id")

home_of() {
    [ -r /etc/passwd ] || return 0
    while IFS=: read -r name _ uid _ _ home _; do
        if [ "$name" = "$1" ] || [ "$uid" = "$1" ]; then
            echo "$home"
            return
        fi
    done </etc/passwd
}

echo "Installing the feature $id"
(
    set -a
    # shellcheck source=/dev/null
    . "$here/$1.env"
    _CONTAINER_USER_HOME=$(home_of "$_CONTAINER_USER")
    _REMOTE_USER_HOME=$(home_of "$_REMOTE_USER")
    cd "${0%/*}/$1" && ./install.sh
) || {
    echo "The feature $id failed to install" >&2
    exit 1
}
rm -rf "$here"
