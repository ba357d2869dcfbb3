#!/usr/bin/env bash
# Makes the file tree of the base image, the engine's or the VM's, from Debian's signed
# packages, for machines that reach no image registry.
#
# Usage: images/bootstrap.sh [--engine|--vm] OUTPUT.tar [PACKAGE...]
set -euo pipefail

image=base suite=stable
if [[ ${1:-} == --engine || ${1:-} == --vm ]]; then
    image=${1#--} suite=trixie
    shift
elif grep -qx 'ID=debian' /etc/os-release; then
    # A Debian machine is sure to have the signing keys of its own release.
    suite=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
fi
output=${1:?usage: images/bootstrap.sh [--engine|--vm] OUTPUT.tar [PACKAGE...]}
packages=$(sed -n 's/^ARG PACKAGES="\(.*\)"$/\1/p' "$(dirname "$0")/$image.Containerfile")

# shellcheck disable=SC2016 # mmdebstrap gives each hook the new tree as $1.
mmdebstrap --variant=minbase --format=tar --include="$packages ${*:2}" \
    --dpkgopt='path-exclude=/usr/share/doc/*' \
    --dpkgopt='path-include=/usr/share/doc/*/copyright' \
    --dpkgopt='path-exclude=/usr/share/locale/*' \
    --customize-hook='rm -f "$1/etc/hostname" "$1/etc/resolv.conf"' \
    "${suite:-stable}" "$output.part"
mv "$output.part" "$output"
