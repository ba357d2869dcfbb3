#!/usr/bin/env bash
# The first process of the far machine: a second account with a Podman of its own, behind sshd.
# `start-far` runs it as root, from the checkout, in new namespaces.
#
# Usage: tests/host/far.sh KEPT_HOME
set -euo pipefail
# shellcheck source=tests/host/common.sh
source tests/host/common.sh
# shellcheck source=tests/host/network.sh
source tests/host/network.sh
# shellcheck source=tests/host/podman.sh
source tests/host/podman.sh

(($$ == 1)) || fail "this would change the machine's own mounts; use start-far"
exec 3>&1 >&2
echo >&3

near_home=$ACCOUNT_HOME
ACCOUNT=$FAR_ACCOUNT
ACCOUNT_HOME=/home/$ACCOUNT
runtime_dir=/run/user/$(id -u "$ACCOUNT")
environment=(PATH=/usr/local/bin:/usr/bin:/bin LANG=C.UTF-8 XDG_RUNTIME_DIR="$runtime_dir")

as_account() {
    setpriv --reuid "$ACCOUNT" --regid "$(id -g "$ACCOUNT")" --clear-groups \
        env --ignore-environment --chdir="$ACCOUNT_HOME" HOME="$ACCOUNT_HOME" "${environment[@]}" "$@" 3>&-
}

install -d /run/sshd /run/far
install -m 600 "$INSIDE/far/host_key" /run/far/host_key
install -m 644 "$INSIDE/far/identity.pub" /run/far/authorized_keys
install -d -m 700 -o "$ACCOUNT" -g "$(id -g "$ACCOUNT")" "$runtime_dir" "$1"
mount --bind "$1" "$ACCOUNT_HOME"
# No path of the test host's may work here by accident.
for directory in "$INSIDE" "$near_home"; do
    mount -t tmpfs -o mode=755 tmpfs "$directory"
done
for directory in /tmp /var/tmp /dev/shm; do
    mount -t tmpfs -o mode=1777 tmpfs "$directory"
done
mount -t tmpfs -o "mode=700,uid=$ACCOUNT,gid=$(id -g "$ACCOUNT")" tmpfs "$runtime_dir"
hostname far
replace_file /etc/hosts <<<"127.0.0.1 localhost far"

configure_podman system
reset_store
as_account podman unshare rm -rf .local/share/litterbox-far

# The default key exchange would be most of the time of a login.
cat >/run/far/sshd_config <<END
HostKey /run/far/host_key
AuthorizedKeysFile /run/far/authorized_keys
AllowUsers $ACCOUNT
AuthenticationMethods publickey
KexAlgorithms curve25519-sha256
MaxStartups 100
PidFile none
PrintMotd no
PrintLastLog no
SetEnv ${environment[*]}
Subsystem sftp internal-sftp
END
wait_for_link
env --ignore-environment /usr/sbin/sshd -D -e -f /run/far/sshd_config 3>&- &
until [[ $(ss --no-header --listening --tcp 'sport = 22') ]]; do
    kill -0 $!
    sleep 0.02
done
echo >&3
wait $!
