#!/usr/bin/env bash
# Runs scenarios in a Debian 13 VM with systemd, AppArmor and Podman 5, under
# software emulation. Runs as root, from the checkout.
#
# Usage: tests/systemd/run.sh LITTERBOX [SCENARIO...]     all in scenarios/, or those named
#        tests/systemd/run.sh LITTERBOX --shell [CMD...]  root's shell or CMD in the VM
set -euo pipefail
# shellcheck source=tests/host/common.sh
source tests/host/common.sh
# shellcheck source=tests/systemd/prepare.sh
source tests/systemd/prepare.sh
# shellcheck source=tests/systemd/vm.sh
source tests/systemd/vm.sh

SCENARIO_DEADLINE=30m
binary=${1:?usage: tests/systemd/run.sh LITTERBOX [SCENARIO...]}
scenarios=("${@:2}")
((${#scenarios[@]})) || mapfile -t scenarios < <(basename --suffix=.sh tests/systemd/scenarios/*.sh)
if [[ ${scenarios[0]} != --shell ]]; then
    for scenario in "${scenarios[@]}"; do
        [[ -f tests/systemd/scenarios/$scenario.sh ]] || fail "tests/systemd/scenarios has no $scenario.sh"
    done
fi

# In namespaces of its own, QEMU ends with this script and opens no port on the machine.
if (($$ != 1)); then
    [[ $(uname -m) == x86_64 ]] || fail "the VM needs an x86-64 machine"
    prepare
    exec unshare --net --pid --fork --kill-child --mount-proc "$0" "$@"
fi

console=$(mktemp)
trap 'rm -f "$console"' EXIT
trap 'exit 130' INT TERM
say "booting the VM"
boot "$console"
in_vm install /dev/stdin /usr/local/bin/litterbox <"$binary"
tar -c tests/systemd | in_vm tar -x

if [[ ${scenarios[0]} == --shell ]]; then
    in_vm -t "${scenarios[@]:1}"
    exit
fi

failed=()
for scenario in "${scenarios[@]}"; do
    echo "$scenario"
    started=$SECONDS outcome=ok
    in_vm -n timeout --kill-after=1m "$SCENARIO_DEADLINE" tests/systemd/support/play.sh "$scenario" ||
        { outcome=FAILED && failed+=("$scenario"); }
    echo "$scenario: $outcome ($((SECONDS - started)) s)"
done
((${#failed[@]} == 0)) || fail "${#failed[@]} of ${#scenarios[@]} scenarios failed: ${failed[*]}"
say "all ${#scenarios[@]} scenarios passed"
