# Services and the engine under systemd's cgroups and AppArmor.
# shellcheck shell=bash disable=SC2016

service_container() {
    litterbox services box --json | grep -o "litterbox-box-[0-9a-f]*\.\.$1"
}

define_box 'image: localhost/busybox' 'docker: true' 'limits: { memory: 1G }' \
    'services: { web: { image: localhost/busybox, command: httpd -f -p 80 } }'
as_alice systemd-run --user --scope --unit=terminal litterbox enter box -- sh -c 'touch started; exec sleep 1d' 3>&- &
DEADLINE=900 eventually test -e "$BOX_HOME/started"
first=$(as_alice podman inspect --format '{{.State.Pid}}' "$(service_container web)")
as_alice systemctl --user stop terminal.scope
check "a service outlasts the terminal that started it" test -e "/proc/$first"
check "it has the box's limits of its own" prints 1073741824 as_alice podman exec "$(service_container web)" cat /sys/fs/cgroup/memory.max
check "it answers by name" in_box 'nc web 80 </dev/null'

in_box 'mkdir -p tree/bin && cp /bin/busybox tree/bin && tar -C tree -c . | docker import - small'
check "the engine runs a container, which reaches the Internet" \
    prints hello in_box 'docker run --rm --memory 99m small busybox wget -qO- http://www.example.test/'
check "and one that publishes a port" prints hello in_box 'docker run -d -p 81:80 small busybox sh -c "echo hello >/f; busybox httpd -f -h /" >&2
    for _ in $(seq 60); do wget -qO- localhost:81/f && exit; sleep 1; done; exit 1'
check "and a privileged one" in_box 'docker run --rm --privileged --network host small busybox true'
check "the probe finds no weakness" litterbox doctor box
litterbox stop box
check "no container is left" prints '' as_alice podman ps --quiet
