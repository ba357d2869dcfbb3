#!/usr/bin/env bash
# Fuzzes each target, or those that are named. The corpus and any failing input stay in target/fuzz.
#
# Usage, from the checkout: tests/fuzz/run.sh [SECONDS [TARGET...]]
set -euo pipefail

seconds=${1:-300}
machine=$(rustc --print host-tuple)
directory=$PWD/target/fuzz
coverage=(-Cpasses=sancov-module -Cdebug-assertions -Coverflow-checks)
for option in level=4 inline-8bit-counters pc-table trace-compares; do
    coverage+=("-Cllvm-args=-sanitizer-coverage-$option")
done

# With a target named, build scripts are built without the coverage hooks, which they could not link.
RUSTFLAGS=${coverage[*]} CARGO_PROFILE_DEV_OPT_LEVEL=1 CARGO_INCREMENTAL=0 \
    cargo build --locked --features fuzz --example fuzz --target "$machine" --target-dir "$directory"
program=$directory/$machine/debug/examples/fuzz

targets=("${@:2}")
((${#targets[@]})) || mapfile -t targets < <("$program" 2>/dev/null)
status=0
for target in "${targets[@]}"; do
    mkdir -p "$directory/corpus/$target"
    log=$directory/$target.log
    if env --chdir="$directory/corpus/$target" LITTERBOX_FUZZ="$target" RUST_BACKTRACE=0 "$program" -max_total_time="$seconds" \
        -timeout=10 -max_len=8192 -artifact_prefix="$directory/$target-" . >"$log" 2>&1; then
        echo "$target: $(tail -n 1 "$log")"
    else
        echo "$target FAILED:" && tail -n 15 "$log"
        status=1
    fi
done
exit "$status"
