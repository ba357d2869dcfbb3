# A desktop stops a terminal's scope, with all that is in it, when its window closes.
# shellcheck shell=bash

in_own_scope() {
    [[ $(unit_of "$1") == litterbox-*.scope ]]
}

define_box 'image: localhost/debian'
attach_key
# Whatever these commands have left running is to start anew, from the terminal.
systemctl stop user-1000.slice user-runtime-dir@1000.service
log_in

as_alice systemd-run --user --scope --unit=terminal \
    litterbox enter box -- sh -c "$SIGN; exec sleep 1d" 3>&- &
terminal=$!
eventually read_request
allow_request
start_network_probe

declare -A pids
for helper in supervisor keeper uplink; do
    pids[$helper]=$($helper)
    check "the $helper has a scope of Litterbox's" in_own_scope "${pids[$helper]}"
done

as_alice systemctl --user stop terminal.scope
check "the terminal's command ends with its scope" fails wait "$terminal"
check "the box still has its network" box_has_network
for helper in supervisor keeper uplink; do
    check "the same $helper still runs" prints "${pids[$helper]}" "$helper"
done
# Podman's own helpers may have ended with the terminal.
litterbox stop box
check "the box still stops" fails instances
check "and starts again" in_box true
