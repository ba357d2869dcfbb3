#!/usr/bin/env bash
# Fetches the programs of a cluster. Runs as root, from the checkout.
#
# Usage: tests/host/kubernetes.sh OUTPUT_DIRECTORY MICROMAMBA
set -euo pipefail
# shellcheck source=tests/host/common.sh
source tests/host/common.sh

work=$1.part
rm -rf "$work"
mkdir -p "$work"
cd "$work"

"$2" create --quiet --yes --root-prefix "$CACHE/mamba" --prefix "$work/conda" --override-channels \
    --channel conda-forge kubernetes-{server,node,client}=1.34 etcd

# Installing containerd would start it on the machine.
packages=(containerd containernetworking-plugins)
apt-get download -qq "${packages[@]}" || { apt-get update -qq && apt-get download -qq "${packages[@]}"; }
for package in ./*.deb; do
    dpkg-deb --extract "$package" debian
    rm "$package"
done

chmod -R a+rX "$work"
mv "$work" "$1"
