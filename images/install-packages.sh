#!/bin/sh
# Installs its arguments with the image's package manager, in a build or in a box.
set -eu

# An image that was saved from a box has its proxy variables emptied.
# shellcheck source=/dev/null
[ ! -e /run/litterbox/proxy.sh ] || . /run/litterbox/proxy.sh

has() {
    command -v "$1" >/dev/null
}

if has apt-get; then
    # With nothing to install, no network is needed.
    states=$(dpkg-query --show --showformat='${db:Status-Status}\n' "$@" 2>&1 | sort -u)
    [ "$states" != installed ] || exit 0
    apt-get update
    DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-remove --no-install-recommends \
        -o Dpkg::Options::=--force-confold -o APT::Cmd::Pattern-Only=true "$@"
    apt-get clean
    rm -rf /var/lib/apt/lists/*
elif has dnf; then
    dnf install --assumeyes "$@"
    dnf clean packages
elif has apk; then
    apk add --no-cache "$@"
elif has pacman; then
    # Arch does not support a refresh without an upgrade.
    pacman --sync --refresh --sysupgrade --needed --noconfirm "$@"
elif has zypper; then
    zypper --non-interactive install --no-recommends "$@"
else
    echo "the image has none of apt-get, dnf, apk, pacman and zypper" >&2
    exit 1
fi
