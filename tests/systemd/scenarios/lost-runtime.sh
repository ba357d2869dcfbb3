# The last logout removes the runtime directory, and with it what Podman and Litterbox know of running boxes.
# shellcheck shell=bash

log_out_and_in() {
    log_out
    kill_session_leftovers
    eventually test ! -e "$RUNTIME_DIRECTORY"
    log_in
}

# As from cron or `su`: outside logind's units, so that a logout does not end the box.
start_outside_login() {
    systemd-run --quiet --unit="alice-$RANDOM" --uid=alice --service-type=oneshot --remain-after-exit \
        --setenv=XDG_RUNTIME_DIR="$RUNTIME_DIRECTORY" litterbox enter box -- true
}

define_box 'image: localhost/busybox'
in_box 'echo kept >~/file'
log_out_and_in
check "a box ends with an ordinary logout" eventually fails instances
check "it starts again at the next login" prints kept in_box 'cat ~/file'
litterbox delete box --yes

# Podman's systemd manager would move the box into the user's units.
printf '%s\n' '[engine]' 'cgroup_manager = "cgroupfs"' | write_file .config/containers/containers.conf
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
