#!/bin/sh
# Packs what a VM boots with. It runs in QEMU's container, and its arguments are the command of the VM's first process.
set -eu

mkdir -p "$WORK/tree/bin" "$WORK/tree/modules"
cd "$WORK/tree"
cp /usr/bin/busybox bin/
kernel=$(ls /usr/lib/modules)
ln -s "/boot/vmlinuz-$kernel" ../kernel
modules='failover net_failover virtio_net virtio_balloon'
for module in $modules; do
    busybox xzcat "$(find "/usr/lib/modules/$kernel" -name "$module.ko.xz")" >"modules/$module"
done

cat >init <<END
#!/bin/busybox sh
set -e
busybox mkdir -p /proc /sys /dev /share /cached
busybox mount -t proc proc /proc
busybox mount -t sysfs sysfs /sys
busybox mount -t devtmpfs devtmpfs /dev
exec >/dev/console 2>&1
for module in $modules; do
    busybox insmod /modules/\$module
done
busybox mount -t virtiofs share /share
busybox mount -t virtiofs cached /cached
busybox ip link set lo up
busybox ip address add 10.0.9.15/24 dev eth0
busybox ip link set eth0 up
busybox ip route add default via 10.0.9.2
exec $*
END
chmod +x init
find . | busybox cpio -o -H newc >../initramfs 2>/dev/null
cd ..
rm -r tree
