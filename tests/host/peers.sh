#!/usr/bin/env bash
# Installs the other tools that the benchmark measures. Runs as root, from the checkout.
set -euo pipefail
# shellcheck source=tests/host/common.sh
source tests/host/common.sh

umask 022
# sandbox-runtime needs these.
install_packages socat ripgrep
command -v npm >/dev/null || install_packages npm
[[ -d $CACHE/peers/compose ]] || /usr/bin/python3 -m pip install --quiet --target "$CACHE/peers/compose" podman-compose==1.6.0

project=$CACHE/peers/project
if [[ ! -d $project ]]; then
    say "fetching a project's 400 packages"
    rm -rf "$project.part"
    mkdir -p "$project.part"
    echo 2025-06-01 >"$project.part/before"
    echo '{"dependencies": {"express": "4", "jest": "29", "eslint": "8", "typescript": "5", "axios": "1", "lodash": "4", "react-dom": "18"}}' >"$project.part/package.json"
    (
        PATH=$(mirror_directory)/runtime/bin:$PATH
        npm install --silent --package-lock-only --before "$(<"$project.part/before")" --prefix "$project.part"
        node tests/bench/registry.mjs fetch "$project.part"
    )
    mv "$project.part" "$project"
fi

[[ ! -x $CACHE/peers/node_modules/.bin/srt ]] || exit 0
say "installing the benchmark's peers in $CACHE/peers"
# The newest that run on Node.js 20.
npm install --silent --ignore-scripts --prefix "$CACHE/peers" \
    @anthropic-ai/sandbox-runtime@0.0.78 @devcontainers/cli@0.91.0
