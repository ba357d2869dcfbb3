# The test host's network: one link, to a namespace that plays all other hosts
# and leads nowhere. tests/e2e/support/peer.rs has the same addresses.
# shellcheck shell=bash

GATEWAY=203.0.113.1
OWN_ADDRESS=203.0.113.2
FAR_ADDRESS=203.0.113.3
FAR_NAME=far.example.test
NODE_ADDRESS=203.0.113.4
REGISTRY_NAME=registry.example.test
PRIVATE_ADDRESS=192.168.77.10
FAKE_ADDRESS=198.18.7.7

peer_names() {
    echo "203.0.113.10 git.example.test"
    echo "203.0.113.11 www.example.test"
    echo "$PRIVATE_ADDRESS private.example.test"
    echo "$FAKE_ADDRESS fake.example.test"
    for number in {20..250}; do
        echo "203.0.113.$number host$number.example.test"
    done
}

# Hides a file of the machine behind standard input.
replace_file() {
    local target copy=$INSIDE/${1##*/}
    cat >"$copy"
    # On many machines resolv.conf is a link into /run, which is empty here.
    target=$(readlink -m "$1")
    [[ -e $target ]] || install -D /dev/null "$target"
    mount --bind "$copy" "$target"
}

hardware_address() {
    printf '02:00:00:00:00:%02x' "${1##*.}"
}

# Joins the network namespace of PID to the network. A fixed hardware address keeps neighbours' caches true.
plug() {
    local machine=$1 pid=$2 address=$3
    nsenter --target "$PEER" --net ip -batch - <<END || return
link add $machine type veth peer name eth0 address $(hardware_address "$address") netns $pid
link set $machine master eth0 up
END
    nsenter --target "$pid" --net ip -batch - <<END
link set lo up
address add $address/24 dev eth0
link set eth0 up
route add default via $GATEWAY
END
}

# The kernel takes its time to remove the link of a namespace that has ended.
unplug() {
    nsenter --target "$PEER" --net ip link delete "$1" 2>/dev/null || true
}

wait_for_link() {
    until [[ $(ip route show default) ]]; do sleep 0.02; done
}

start_network() {
    # The account owns the peer's namespaces, so `in-peer` needs no privilege.
    read -r PEER < <(as_account unshare --map-current-user --net sh -c 'echo $$; exec sleep infinity')
    local in_peer=(nsenter --target "$PEER" --net)

    # If both ends had the same index, the bridge would learn of the carrier up to a second late.
    ip -batch - <<END
link set lo up
link add eth0 index 2 type veth peer name host index 3 netns $PEER
address add $OWN_ADDRESS/24 dev eth0
link set eth0 up
route add default via $GATEWAY
END
    peer_names >"$INSIDE/peer-names"
    {
        echo "link set lo up"
        echo "link set host up"
        # A bridge, so that other machines can join. Its address would otherwise change when one does.
        echo "link add eth0 address $(hardware_address "$GATEWAY") type bridge mcast_snooping 0"
        echo "link set host master eth0"
        echo "link set eth0 up"
        echo "address add $GATEWAY/24 dev eth0"
        awk '{ print "address add " $1 "/32 dev eth0" }' "$INSIDE/peer-names"
    } | "${in_peer[@]}" ip -batch -
    "${in_peer[@]}" sysctl --quiet net.ipv4.ip_unprivileged_port_start=0 net.ipv4.ip_forward=0

    printf '%s %s\n' "$FAR_ADDRESS" "$FAR_NAME" "$NODE_ADDRESS" "$REGISTRY_NAME" >>"$INSIDE/peer-names"
    # Tests add names of their own in the first, and see every query in the second.
    install -d -m 1777 "$INSIDE/names"
    install -m 666 /dev/null "$INSIDE/queries"
    "${in_peer[@]}" dnsmasq --conf-file=/dev/null --pid-file= --no-resolv --no-hosts --local=/#/ \
        --hostsdir="$INSIDE/names" --log-queries --log-facility="$INSIDE/queries" \
        --srv-host=_mongodb._tcp.db.example.test,shard.db.example.test,27017 --txt-record=db.example.test,replicaSet=one \
        --addn-hosts="$INSIDE/peer-names" --listen-address="$GATEWAY" --bind-interfaces
    replace_file /etc/resolv.conf <<<"nameserver $GATEWAY"$'\nsearch first.example.test second.example.test'
    replace_file /etc/hosts <<<"127.0.0.1 localhost $HOSTNAME"

    add_tool in-peer <<<"exec nsenter --target $PEER --user --net --preserve-credentials -- \"\$@\""
}
