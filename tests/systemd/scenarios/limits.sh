# The kernel holds a box to its `limits:`. Each probe first runs without them.
# shellcheck shell=bash disable=SC2016

# The kernel kills dd, for the size of its buffer.
status_after_filling_memory() {
    in_box 'dd if=/dev/zero of=/dev/null bs=200M count=1; echo $?'
}

starts_many_processes() {
    in_box 'for i in $(seq 80); do sleep 1000 >/dev/null 2>&1 & done'
}

# Counts the periods in which the kernel held the box back, which does not depend on the machine's speed.
is_throttled() {
    in_box 'timeout 3 sh -c "while :; do :; done"; grep "^nr_throttled [1-9]" /sys/fs/cgroup/cpu.stat'
}

define_box 'image: localhost/busybox'
check "without limits, a box fills 200 MB" prints 0 status_after_filling_memory
check "without limits, it is not throttled" fails is_throttled
check "without limits, it starts 80 processes" starts_many_processes
litterbox stop box

define_box 'image: localhost/busybox' 'limits: { memory: 128M, cpus: 0.5, processes: 64 }'
check "memory is limited" prints 137 status_after_filling_memory
check "the box has half a processor" prints '50000 100000' in_box 'cat /sys/fs/cgroup/cpu.max'
check "a busy box is throttled" is_throttled
check "processes are limited" fails starts_many_processes
check "the limit is what refused them" in_box 'read -r _ refused </sys/fs/cgroup/pids.events && [ "$refused" -gt 0 ]'
