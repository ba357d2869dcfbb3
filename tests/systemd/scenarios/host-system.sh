# A box on the host's own system, with pasta under AppArmor, an older Landlock, and limits from systemd.
# shellcheck shell=bash disable=SC2016

status_after_filling_memory() {
    in_box 'dd if=/dev/zero of=/dev/null bs=200M count=1; echo $?'
}

shows() {
    litterbox show box | grep -q "$1"
}

define_box 'host_system: true'
check "it reaches the Internet" prints hello in_box 'busybox wget -q -O- http://www.example.test/'
check "it has an uplink" in_box 'busybox ip route | grep -v "dev lo" | grep -q default'
check "its protections hold" litterbox doctor box
check "what Landlock lacks here is named" shows 'but not from a socket'
check "without limits, it fills 200 MB" prints 0 status_after_filling_memory
litterbox stop box

echo real | write_file note
echo key | write_file .aws/credentials
define_box 'host_system: true' 'home: overlay' 'limits: { memory: 128M, processes: 64 }'
check "the overlay has the home, and not its keys" prints real in_box 'cat ~/note ~/.aws/credentials 2>/dev/null; true'
check "memory is limited" prints 137 status_after_filling_memory
check "processes are limited" fails in_box 'for i in $(seq 80); do sleep 1000 >/dev/null 2>&1 & done'
