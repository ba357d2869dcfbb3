#!/usr/bin/env bash
# Plays one scenario on a cleared account. Runs as root, in the VM.
#
# Usage: tests/systemd/support/play.sh SCENARIO
set -Eeuo pipefail
# shellcheck source=tests/systemd/support/checks.sh
source tests/systemd/support/checks.sh
# shellcheck source=tests/systemd/support/account.sh
source tests/systemd/support/account.sh
# shellcheck source=tests/systemd/support/boxes.sh
source tests/systemd/support/boxes.sh
# shellcheck source=tests/systemd/support/processes.sh
source tests/systemd/support/processes.sh
# shellcheck source=tests/systemd/support/requests.sh
source tests/systemd/support/requests.sh

finish() {
    local status=$?
    ((status || failed_checks)) || return 0
    echo "--- what the commands printed"
    tail -n 40 "$TRANSCRIPT"
    echo "--- the logs of the boxes"
    find "$ALICE_HOME/.local/state/litterbox/logs" -type f -exec cat {} + 2>/dev/null | sort | tail -n 20 || true
    echo "--- the account's processes"
    ps -U alice -o pid,label:24,uunit:40,unit:20,args | cut -c 1-180 || true
    exit 1
}

# What commands print is shown only after a failure.
exec 3>&1 &>"$TRANSCRIPT"
trap 'finish >&3' EXIT
trap 'exit 1' TERM
trap '((BASH_SUBSHELL)) || report "cannot go on after ${BASH_SOURCE[0]##*/}:$LINENO: $BASH_COMMAND"' ERR

clear_account
# shellcheck source=/dev/null
source "tests/systemd/scenarios/$1.sh"
