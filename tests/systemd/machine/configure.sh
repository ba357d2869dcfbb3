#!/usr/bin/env bash
# Sets up the VM's account, network and services, from inside its tree.
set -euo pipefail

echo vm >/etc/hostname
echo '127.0.0.1 localhost vm' >/etc/hosts
ln -sf ../run/systemd/resolve/stub-resolv.conf /etc/resolv.conf
systemd-machine-id-setup
useradd --create-home --uid 1000 --shell /bin/bash --password '*' alice
useradd --create-home --uid 1001 --password '*' git

echo 'AuthorizedKeysFile /etc/ssh/authorized_keys' >/etc/ssh/sshd_config.d/test.conf
install -m 600 /dev/stdin /root/.ssh/config <<END
IdentityFile ~/.ssh/key
StrictHostKeyChecking accept-new
LogLevel ERROR
END

install -D /setup/network.sh /usr/local/sbin/test-network
install -m 644 /setup/test-network.service /etc/systemd/system
systemctl enable test-network.service ssh.service systemd-resolved.service
systemctl mask apt-daily.timer apt-daily-upgrade.timer dpkg-db-backup.timer fstrim.timer getty.target ldconfig.service
