# The last logout removes the runtime directory, and with it what Podman and Litterbox know of running boxes.
# shellcheck shell=bash

log_out_and_in() {
    log_out
    kill_session_leftovers
    eventually test ! -e "$RUNTIME_DIRECTORY"
    log_in
}

# A logout ends all in the user's systemd and session. A box outlasts it if it is in neither, as when cron starts it
# for a user with no systemd.
start_outside_login() {
    systemctl stop user@1000.service
    rm -rf "${RUNTIME_DIRECTORY:?}"/{bus,systemd}
    systemd-run --quiet --unit="alice-$RANDOM" --uid=alice --service-type=oneshot --remain-after-exit \
        --setenv=XDG_RUNTIME_DIR="$RUNTIME_DIRECTORY" litterbox enter box -- true
}

define_box 'image: localhost/busybox'
in_box 'echo kept >~/file'
log_out_and_in
check "a box ends with an ordinary logout" eventually fails instances
check "it starts again at the next login" prints kept in_box 'cat ~/file'
litterbox delete box --yes

# This ends the Podman service that the login has started.
log_out_and_in
define_box 'image: localhost/busybox'
start_outside_login
survivor=$(instances)
log_out_and_in
check "a box from outside the login survives it" prints "$survivor" instances

check "enter works" prints kept in_box 'cat ~/file'
check "exactly one instance runs" is_single instances
check "exactly one supervisor runs" eventually is_single supervisor
litterbox delete box --yes
check "delete leaves no instance" fails instances
check "delete leaves no supervisor" eventually fails supervisor
check "delete leaves no uplink" eventually fails uplink

log_out_and_in
define_box 'image: localhost/busybox'
start_outside_login
log_out_and_in
check "another box survives a logout" instances
litterbox delete box --yes
check "delete with no enter before it leaves no instance" fails instances
