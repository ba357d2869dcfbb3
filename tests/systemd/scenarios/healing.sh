# A killed helper comes back, with no command to bring it back.
# shellcheck shell=bash

# Usage: is_replaced HELPER OLD_PID
is_replaced() {
    local pid
    pid=$($1) && [[ $pid != "$2" ]]
}

# Usage: logged_since LINES PATTERN
logged_since() {
    litterbox log box | tail -n "+$(($1 + 1))" | grep -Ei "$2"
}

define_box 'image: localhost/busybox'
start_network_probe
check "the box has a network" box_has_network
instance=$(instances)

declare -A news=([uplink]='(pasta|uplink).*(again|restart)' [supervisor]='supervisor.*(again|restart)')
for helper in uplink supervisor; do
    lines=$(litterbox log box | wc -l)
    killed=$($helper)
    kill -KILL "$killed"
    check "a killed $helper comes back" eventually is_replaced "$helper" "$killed"
    check "the box has its network again" box_has_network
    check "the log says so" eventually logged_since "$lines" "${news[$helper]}"
done
check "one uplink runs" eventually is_single uplink
check "the box itself ran throughout" prints "$instance" instances

litterbox stop box
check "no supervisor is left after a stop" eventually fails supervisor
