#!/usr/bin/env bash
# Fetches the real programs that tests serve from a mirror of their own, or compare with. Runs as root, from the checkout.
#
# Usage: tests/host/mirror.sh OUTPUT_DIRECTORY MICROMAMBA
set -euo pipefail
# shellcheck source=tests/host/common.sh
source tests/host/common.sh

version=$(mise_version)
work=$1.part
rm -rf "$work"
mkdir -p "$work"
cd "$work"

# Node.js, laid out as its own download site is.
"$2" create --quiet --yes --root-prefix "$CACHE/mamba" --prefix "$work/runtime" --channel conda-forge 'nodejs=22'
PATH=$work/runtime/bin:$PATH
node=$(node --version) platform=linux-$(node --print process.arch)
mkdir -p "node/$node"
tar -C runtime --transform="s,^,node-$node-$platform/,S" --exclude='*.a' -cf - bin include lib |
    gzip --fast >"node/$node/node-$node-$platform.tar.gz"
(cd "node/$node" && sha256sum ./*.tar.gz | sed 's, \./, ,' >SHASUMS256.txt)
echo "[{\"version\": \"$node\", \"date\": \"2025-01-01\", \"files\": [\"$platform\"]}]" >node/index.json

# mise, laid out as an npm registry is.
package=npm/@jdxcode/mise-$platform/-
mkdir -p "$package"
mv "$(npm pack --silent "@jdxcode/mise-$platform@$version")" "$package/mise-$platform-$version.tgz"
echo "{\"versions\": {\"$version\": {}}, \"time\": {\"$version\": \"2025-01-01T00:00:00Z\"}}" >"${package%/-}/index.html"

npm install --silent --ignore-scripts --prefix reference @devcontainers/cli@0.91.0
chmod -R a+rX "$work"
mv "$work" "$1"
