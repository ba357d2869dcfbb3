# Assertions. A failed check lets the scenario go on; any other failed command ends it.
# shellcheck shell=bash disable=SC2034

TRANSCRIPT=/tmp/transcript
# Turns a hang into a failure.
DEADLINE=120
failed_checks=0

report() {
    echo "  $*"
    echo "  $*" >&3
}

# Usage: check CLAIM COMMAND...
check() {
    if "${@:2}" 3>&-; then
        report "ok      $1"
    else
        report "FAILED  $1"
        ((++failed_checks))
    fi
}

eventually() {
    local deadline=$((SECONDS + DEADLINE))
    until "$@" >/dev/null; do
        ((SECONDS < deadline)) || return 1
        sleep 1
    done
}

fails() {
    ! "$@"
}

# Usage: prints TEXT COMMAND...
prints() {
    local output
    output=$("${@:2}") && [[ $output == "$1" ]] && return
    echo "expected '$1' of '${*:2}', got '$output'"
    return 1
}
