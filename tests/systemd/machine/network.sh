#!/usr/bin/env bash
# The VM's default route leads to a namespace, the peer, which plays all other
# hosts and leads nowhere. eth0 carries only the test runner's ssh.
set -euo pipefail

ip netns add peer
ip -batch - <<END
link add uplink type veth peer name uplink netns peer
address add 203.0.113.2/24 dev uplink
link set uplink up
route add default via 203.0.113.1
address add 192.0.2.15/24 dev eth0
link set eth0 up
END
ip -netns peer -batch - <<END
link set lo up
link set uplink up
address add 203.0.113.1/24 dev uplink
address add 203.0.113.10/32 dev uplink
END

ip netns exec peer dnsmasq --conf-file=/dev/null --pid-file= --no-resolv --no-hosts --local=/#/ \
    --host-record=git.example.test,www.example.test,203.0.113.10 --listen-address=203.0.113.1 --bind-interfaces
resolvectl dns uplink 203.0.113.1

mkdir -p /srv/www
echo hello >/srv/www/index.html
ip netns exec peer busybox httpd -h /srv/www
mkdir -p /run/sshd
ip netns exec peer /usr/sbin/sshd -f /dev/null -o PidFile=none -o AuthenticationMethods=publickey
