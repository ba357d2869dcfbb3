#!/bin/sh
# Usage, in a new session and network namespace: build.sh RESOLV_CONF CMD...
# Says its pid, waits for a line that says that its network is up, and then becomes the build.
# A second line says that the build is over. If the input ends first, Litterbox has died.
set -eu

PATIENCE_TENTHS=600

children_of() {
    cat "$1"/task/*/children || true
}

# shellcheck disable=SC3013 # Every sh has -ef.
shares() {
    [ "$2/ns/$1" -ef "/proc/self/ns/$1" ]
}

# Of a build's processes, only steps have a pid namespace of their own.
kill_if_step() {
    shares pid "$1" || kill -KILL "${1##*/}" || true
}

kill_steps() {
    # A step may leave our network.
    for runtime in $(children_of .); do
        for process in $(children_of "/proc/$runtime"); do
            kill_if_step "/proc/$process"
        done
    done
    # It may also outlive Podman, and its own main thread.
    for thread in /proc/[0-9]*/task/*; do
        ! shares net "$thread" || kill_if_step "$thread"
    done
}

# Podman removes its working containers when a step fails, but not when it is signalled itself.
make_build_fail() {
    # A write that nobody reads would block Podman.
    cat <&4 &
    waited=0
    while [ -e status ]; do
        kill_steps
        [ $((waited += 1)) -le "$PATIENCE_TENTHS" ] || kill -TERM 0
        sleep 0.1
    done
}

echo "litterbox-build $$"
read -r _
mount --bind "$1" /etc/resolv.conf
shift
exec 3<&0 4</proc/self/fd/1
(
    # No later process with this pid can take over the open directory.
    cd "/proc/$$"
    exec >/dev/null 2>&1
    # A Podman that is killed leaves its step running.
    (
        trap kill_steps EXIT
        read -r _ <&3 || make_build_fail
    ) &
)
exec "$@" </dev/null 3<&- 4<&-
