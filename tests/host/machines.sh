# Two more machines on the test host's network: one behind sshd, and a cluster's node.
# Starting either takes root and time, so a process of root's waits until a test asks.
# shellcheck shell=bash

# Takes the named requests in turn, and runs VERB_MACHINE for each.
serve_requests() {
    local machine=$1 directory=$INSIDE/requests/$1 verb id status
    shift
    while read -r -u 3 verb id; do
        [[ $verb =~ ^[a-z]+$ && " $* " == *" $verb "* && $id =~ ^[0-9]+$ ]] || continue
        status=0
        # As a job, since `||` would turn off errexit in the function.
        "${verb}_$machine" 3<&- &
        wait $! || status=$?
        echo "$status" >"$directory/$id"
    done 3<>"$directory/pipe"
}

# Adds a tool VERB-MACHINE for each verb.
offer() {
    local machine=$1 directory=$INSIDE/requests/$1 verb
    shift
    install -d "$directory" "$INSIDE/$machine"
    mkfifo -m 600 "$directory/pipe"
    chown "$ACCOUNT" "$directory/pipe"
    serve_requests "$machine" "$@" </dev/null &>>"$INSIDE/$machine/log" &
    for verb; do
        add_tool "$verb-$machine" <<END
id=\$\$\$(date +%s%N)
echo "$verb \$id" >$directory/pipe || exit
until [ -s "$directory/\$id" ]; do sleep 0.05; done
[ "\$(cat "$directory/\$id")" = 0 ] && exit
echo "$verb-$machine failed. The end of $INSIDE/$machine/log:" >&2
tail -n 60 $INSIDE/$machine/log >&2
exit 1
END
    done
}

# Prints the pid of the machine's `unshare`, if it is up.
running() {
    local pid
    [[ -e $INSIDE/requests/$1/pid ]] && pid=$(<"$INSIDE/requests/$1/pid") && [[ -e /proc/$pid/ns/net ]] && echo "$pid"
}

# Ends the machine's first process, and with it all others.
halt() {
    local pid
    while pid=$(running "$1"); do
        pkill --signal KILL --parent "$pid" || true
        sleep 0.05
    done
    rm -f "$INSIDE/requests/$1/pid"
    unplug "$1"
}

# Runs CMD, which prints a line when it has its namespaces and another when it is ready.
boot() {
    local machine=$1 address=$2 pid
    shift 2
    # A job ignores SIGINT and SIGQUIT, and would pass that on to every program of the machine.
    # shellcheck disable=SC2016 # The inner shell expands these.
    exec 4< <(setsid env --default-signal sh -c 'echo $$; exec "$@"' sh "$@")
    read -r -u 4 pid
    echo "$pid" >"$INSIDE/requests/$machine/pid"
    if ! { read -r -u 4 -t 30 && plug "$machine" "$pid" "$address" && read -r -u 4 -t 180; }; then
        halt "$machine"
        fail "the $machine machine did not come up"
    fi
}

start_far() {
    local keys=$INSIDE/far
    ! running far >/dev/null || return 0
    halt far
    if [[ ! -e $keys/ssh_config ]]; then
        ssh-keygen -q -t ed25519 -N '' -C '' -f "$keys/host_key"
        ssh-keygen -q -t ed25519 -N '' -C '' -f "$keys/identity"
        chown "$ACCOUNT" "$keys/identity"
        echo "$FAR_NAME,$FAR_ADDRESS $(<"$keys/host_key.pub")" >"$keys/known_hosts"
        cat >"$keys/ssh_config" <<END
Host $FAR_NAME $FAR_ADDRESS
    User $FAR_ACCOUNT
    IdentityFile $keys/identity
    IdentitiesOnly yes
    UserKnownHostsFile $keys/known_hosts
    StrictHostKeyChecking yes
END
    fi
    boot far "$FAR_ADDRESS" unshare --mount --net --uts --ipc --pid --fork --kill-child --mount-proc \
        tests/host/far.sh "$MACHINES-far"
}

start_cluster() {
    ! running cluster >/dev/null || return 0
    stop_cluster
    install -d -m 700 -o "$ACCOUNT" -g "$(id -g "$ACCOUNT")" "$MACHINES-node"
    install -m 600 -o "$ACCOUNT" -g "$(id -g "$ACCOUNT")" /dev/null "$INSIDE/cluster/kubeconfig"
    install -d /run/containerd
    # The account owns the node's namespaces, so `in-node` needs no privilege.
    boot cluster "$NODE_ADDRESS" setpriv --reuid "$ACCOUNT" --regid "$(id -g "$ACCOUNT")" --clear-groups \
        env --ignore-environment --chdir="$INSIDE/checkout" PATH=/usr/sbin:/usr/bin:/sbin:/bin \
        unshare --map-auto --map-root-user --mount --net --uts --ipc --pid --fork --kill-child --mount-proc \
        tests/host/node.sh "$MACHINES-node"
}

stop_cluster() {
    halt cluster
    rm -rf "$MACHINES-node"
}

# The machines keep their files in directories whose names start with the argument.
offer_machines() {
    MACHINES=$1
    offer far start
    offer cluster start stop
    ln -s "$(kubernetes_directory)/conda/bin/kubectl" "$TOOLS/kubectl"
    add_tool in-node <<END
pid=\$(cat $INSIDE/requests/cluster/pid 2>/dev/null) || { echo "in-node: run start-cluster first" >&2; exit 1; }
exec nsenter --target "\$pid" --user --mount --net --uts --pid="/proc/\$pid/ns/pid_for_children" -- "\$@"
END
}
