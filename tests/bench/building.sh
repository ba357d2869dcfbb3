#!/usr/bin/env bash
# The processor time of the build in quickstart.sh, from nothing, beside the one that the first release had there.
set -euo pipefail
cd "$(dirname "$0")/../.."

FIRST_RELEASE=4b675b6

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir "$work/old"
git archive "$FIRST_RELEASE" | tar -x -C "$work/old"

# Prints the seconds that it takes to install SOURCE with PROFILE.
seconds() {
    local TIMEFORMAT='%U %S'
    cargo fetch --quiet --locked --manifest-path "$1/Cargo.toml"
    { time cargo install --quiet --locked --path "$1" --profile "$2" --root "$work/$2" --target-dir "$work/$2/target" \
        2>"$work/log"; } 2>&1 | awk '{ print $1 + $2 }'
}

old=$(seconds "$work/old" release)
new=$(seconds . quick)
awk -v old="$old" -v new="$new" 'BEGIN { printf "first release: %.0f s; now: %.0f s (%.2f×)\n", old, new, new / old }'
