# The pids of Litterbox's processes. Each function fails if there is none.
# shellcheck shell=bash

supervisor() {
    pgrep --uid alice --full '^[^ ]*litterbox supervisor box '
}

keeper() {
    pgrep --uid alice --full '^[^ ]*litterbox keeper'
}

uplink() {
    pgrep --uid alice --full '^([^ ]*/)?pasta'
}

# The first process of each running container, whether or not Podman still knows of it.
instances() {
    { grep -hs '^NSpid:' /proc/[0-9]*/status || true; } | awk '$3 == 1 { print $2; found = 1 } END { exit !found }'
}

unit_of() {
    ps -o uunit= -p "$1"
}

# Usage: is_single FUNCTION
is_single() {
    [[ $($1) == +([0-9]) ]]
}
