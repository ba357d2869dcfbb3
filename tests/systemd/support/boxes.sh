# Each scenario has one box, called "box".
# shellcheck shell=bash

BOX_HOME=$ALICE_HOME/.local/share/litterbox/homes/box

# Each argument is a line of the definition.
define_box() {
    printf '%s\n' 'version: 1' 'stop_after: 1h' "$@" | write_file .config/litterbox/boxes/box.yaml
}

in_box() {
    litterbox enter box -- sh -c "$1"
}

# Leaves a program in the box that `box_has_network` can ask. A new `enter` would repair what it is to observe.
start_network_probe() {
    # shellcheck disable=SC2016
    in_box 'fetch="curl -fsS -m 20"
        command -v curl || fetch="timeout 20 wget -q -O-"
        cd && while sleep 1; do
            [ -e question ] && $fetch http://www.example.test/ >page && rm question && mv page answer
        done </dev/null >/dev/null 2>&1 &'
}

box_has_network() {
    rm -f "$BOX_HOME/answer"
    touch "$BOX_HOME/question"
    eventually grep -qsx hello "$BOX_HOME/answer"
}
