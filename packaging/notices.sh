#!/usr/bin/env bash
# Prints the licences of the crates that are compiled into the binary.
set -euo pipefail
cd "$(dirname "$0")/.."

linked=$(cargo tree --locked --edges normal,no-proc-macro --prefix none | cut -d ' ' -f 1,2)

cat <<'END'
The litterbox program contains Rust's standard library (MIT OR Apache-2.0,
copyright The Rust Project Contributors) and the crates below, all unmodified.
The source of each is published under its name and version.
END

cargo metadata --locked --format-version 1 --filter-platform "$(rustc --print host-tuple)" |
    jq --raw-output --arg linked "$linked" '
        .packages[] | select(.source and ("\(.name) v\(.version)" | IN($linked | split("\n")[]))) |
        [.manifest_path, "\(.name) \(.version)", .license, .repository // "", (.authors | join(", "))] | join("|")' |
    while IFS='|' read -r manifest crate licence repository authors; do
        printf '\n======== %s\nLicence: %s\n' "$crate" "$licence"
        [[ -z $repository ]] || echo "Source: $repository"
        [[ -z $authors ]] || echo "Authors: $authors"
        find "${manifest%/*}" -type f -regextype posix-extended -not -name '*.rs' \
            -iregex '.*/(licen[cs]e|copying|copyright|notice)([^/]*|s/[^/]*)' -printf '%P\n' | LC_ALL=C sort |
            while read -r file; do
                printf '\n---- %s\n\n' "$file"
                cat "${manifest%/*}/$file"
            done
    done
