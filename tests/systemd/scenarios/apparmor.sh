# pasta's AppArmor profile takes no signal from a process with VS Code's label, and must end all the same.
# shellcheck shell=bash

in_vscode() {
    as_alice aa-exec -p vscode -- "$@"
}

start_box() {
    in_vscode litterbox enter box -- true
    check "pasta runs, confined" is_confined "$(uplink | tail -n 1)"
}

is_confined() {
    grep -E '^pas(ta|st) \(enforce\)' "/proc/$1/attr/current"
}

define_box 'image: localhost/busybox'
start_box
check "the supervisor has VS Code's label" grep '^vscode' "/proc/$(supervisor)/attr/current"
in_vscode litterbox stop box
check "pasta is gone after a stop" eventually fails uplink

start_box
in_vscode litterbox net box mode allowlist
check "pasta is gone after a switch to an allow-list" eventually fails uplink
