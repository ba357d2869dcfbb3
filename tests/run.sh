#!/usr/bin/env bash
# Builds Litterbox and runs its tests on real rootless Podman, in a test host
# that reaches nothing else. See docs/testing.md.
set -euo pipefail

usage() {
    cat <<'END'
Usage: tests/run.sh [--podman5] [FILTER...]       all tests but the slow ones, or those that match
       tests/run.sh [--podman5] --slow            the slow ones
       tests/run.sh [--podman5] --shell [CMD...]  a shell or CMD in the test host
       tests/run.sh [--podman5] --bench [ROW...]  the benchmark, on a release build
       tests/run.sh --fuzz [SECONDS [TARGET...]]  the fuzz targets, five minutes each
       tests/run.sh --desktops [ARG...]           prompts on real GNOME and Plasma
       tests/run.sh --systemd [ARG...]            the main job, limits, scopes and logout in a Debian 13 VM

With --multiplexed first, each box is served over one byte stream.
With --binary FILE first, the tests run that `litterbox` instead of the checkout's.
END
}

caller_directory=$PWD
cd "$(dirname "$0")/.."
# shellcheck source=tests/host/common.sh
source tests/host/common.sh

# CI has no time for these.
slow=(at_length agents::each_agent model:: load:: full_disk::without_free_blocks other_servers::every_ quarantine::large_metadata)
engine=system
mode=tests
binary=
while (($#)) && [[ $mode == tests ]]; do
    case $1 in
    --podman5) engine=podman5 ;;
    --multiplexed) export LITTERBOX_CHANNEL=multiplexed ;;
    --binary)
        [[ ${2:-} == ?(*/)litterbox ]] || fail "--binary takes a file named litterbox"
        binary=$(cd "$caller_directory" && realpath --canonicalize-existing --no-symlinks "$2")
        shift
        ;;
    --slow) set -- "$1" "${slow[@]}" "${@:2}" ;;
    --shell) mode=shell ;;
    --bench) mode=bench ;;
    --desktops | --systemd) mode=${1#--} ;;
    --fuzz)
        as_root bash -c 'source tests/host/common.sh && install_packages g++'
        exec tests/fuzz/run.sh "${@:2}"
        ;;
    -h | --help) usage && exit ;;
    *) break ;;
    esac
    shift
done

# Prints the path of each program that `cargo ARGS` builds and the jq condition accepts.
built() {
    local condition=$1
    shift
    cargo "$@" --locked --message-format=json-render-diagnostics |
        jq --raw-output "select(.executable and ($condition)) | .executable"
}

as_root tests/host/prepare.sh "$engine" "$(command -v micromamba || true)"

case $mode in
tests)
    programs=$(built '.profile.test or .target.name == "litterbox"' test --no-run)
    (($#)) || set -- "${slow[@]/#/--skip=}"
    command=("$TOOLS/all-tests" "$@")
    ;;
shell)
    # With the example come the tests' features, so nothing is compiled twice.
    programs=$(built true build --bins --examples)
    command=("${@:-bash}")
    ;;
desktops | systemd)
    as_root "tests/$mode/run.sh" "${binary:-$(built '.target.name == "litterbox"' build --bins --examples)}" "$@"
    exit
    ;;
bench)
    as_root tests/host/peers.sh
    programs=$(built true build --release --bin litterbox --example benchmark)
    command=(benchmark "$@")
    ;;
esac

if [[ $binary ]]; then
    programs=$(grep -v '/litterbox$' <<<"$programs")$'\n'$binary
fi

as_root unshare --mount --net --pid --fork --kill-child --mount-proc \
    tests/host/start.sh "$engine" "$programs" "${command[@]}"
