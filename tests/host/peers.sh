#!/usr/bin/env bash
# Installs the other tools that the benchmark measures. Runs as root, from the checkout.
set -euo pipefail
# shellcheck source=tests/host/common.sh
source tests/host/common.sh

umask 022
# sandbox-runtime needs these.
install_packages socat ripgrep
command -v npm >/dev/null || install_packages npm
[[ ! -x $CACHE/peers/node_modules/.bin/srt ]] || exit 0
say "installing the benchmark's peers in $CACHE/peers"
# The newest that run on Node.js 20.
npm install --silent --ignore-scripts --prefix "$CACHE/peers" \
    @anthropic-ai/sandbox-runtime@0.0.78 @devcontainers/cli@0.91.0
