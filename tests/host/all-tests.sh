#!/usr/bin/env bash
# Runs every test program inside the test host, ignored tests included.
set -euo pipefail
shopt -s extglob nullglob

status=0
for program in "$LITTERBOX_TEST_HOST"/tests/!(e2e-*) "$LITTERBOX_TEST_HOST"/tests/e2e-*; do
    echo "     Running ${program##*/}"
    "$program" --include-ignored "$@" || status=$?
done
exit "$status"
