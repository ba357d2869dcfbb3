#!/usr/bin/env bash
# Runs every test program inside the test host, ignored tests included.
set -euo pipefail
shopt -s extglob nullglob

# One more than the cores, since some tests mostly wait: one of them for over two minutes.
export RUST_TEST_THREADS=${RUST_TEST_THREADS:-$(($(nproc) + 1))}

status=0
for program in "$LITTERBOX_TEST_HOST"/tests/!(e2e-*) "$LITTERBOX_TEST_HOST"/tests/e2e-*; do
    echo "     Running ${program##*/}"
    # Tests send signals, which a caller such as nohup would have them ignore.
    env --default-signal "$program" --include-ignored "$@" || status=$?
done
exit "$status"
