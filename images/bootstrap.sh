#!/usr/bin/env bash
# Makes the base image's file tree from Debian's signed packages, for machines
# that reach no image registry.
#
# Usage: images/bootstrap.sh OUTPUT.tar [PACKAGE...]
set -euo pipefail

output=${1:?usage: images/bootstrap.sh OUTPUT.tar [PACKAGE...]}
packages=$(sed -n 's/^ARG PACKAGES="\(.*\)"$/\1/p' "$(dirname "$0")/base.Containerfile")

# A Debian machine is sure to have the signing keys of its own release.
suite=stable
if grep -qx 'ID=debian' /etc/os-release; then
    suite=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
fi

# shellcheck disable=SC2016 # mmdebstrap gives each hook the new tree as $1.
mmdebstrap --variant=minbase --format=tar --include="$packages ${*:2}" \
    --dpkgopt='path-exclude=/usr/share/doc/*' \
    --dpkgopt='path-include=/usr/share/doc/*/copyright' \
    --dpkgopt='path-exclude=/usr/share/locale/*' \
    --customize-hook='rm -f "$1/etc/hostname" "$1/etc/resolv.conf"' \
    "${suite:-stable}" "$output.part"
mv "$output.part" "$output"
