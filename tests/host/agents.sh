#!/usr/bin/env bash
# Fetches the real coding agents, which tests serve from an npm registry of their own. Runs as root, from the checkout.
#
# Usage: tests/host/agents.sh OUTPUT_DIRECTORY
set -euo pipefail
# shellcheck source=tests/host/common.sh
source tests/host/common.sh

claude_code=2.1.358
codex=0.177.3
opencode=1.19.5

PATH=$(mirror_directory)/runtime/bin:$PATH
platform=linux-$(node --print process.arch)
work=$1.part
rm -rf "$work"
mkdir -p "$work"
cd "$work"

# Each agent is a small package that depends on one with the program for this platform.
npm pack --loglevel=error \
    "@anthropic-ai/claude-code@$claude_code" "@anthropic-ai/claude-code-$platform@$claude_code" \
    "@openai/codex@$codex" "@openai/codex@$codex-$platform" \
    "opencode-ai@$opencode" "opencode-$platform@$opencode"
for tarball in *.tgz; do
    tar -xOf "$tarball" package/package.json >"${tarball%.tgz}.json"
done
chmod -R a+rX "$work"
mv "$work" "$1"
