# Boots the VM, and runs commands in it. Its disk keeps no change.
# shellcheck shell=bash

BOOT_DEADLINE=900
SSH_PORT=2222
KERNEL_OPTIONS=(
    root=/dev/vda rw console=ttyS0 net.ifnames=0 mitigations=off panic=-1 quiet systemd.show_status=1
    "systemd.default_device_timeout_sec=$BOOT_DEADLINE" "systemd.default_timeout_start_sec=$BOOT_DEADLINE"
)

in_vm() {
    ssh -F /dev/null -i "$MACHINE/key" -p "$SSH_PORT" -o IdentitiesOnly=yes -o IdentityAgent=none -o BatchMode=yes \
        -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null -o LogLevel=ERROR -o ConnectTimeout=60 \
        root@127.0.0.1 "$@"
}

qemu() {
    local libraries=$QEMU/usr/lib/x86_64-linux-gnu
    "$libraries/ld-linux-x86-64.so.2" --library-path "$libraries" "$QEMU/usr/bin/qemu-system-x86_64" \
        -L "$QEMU/usr/share/qemu" -L "$QEMU/usr/share/seabios" "$@"
}

boot() {
    local console=$1 deadline=$((SECONDS + BOOT_DEADLINE))
    ip link set lo up
    qemu -accel tcg -M q35 -smp 1 -m 2G -nodefaults -no-user-config -display none -no-reboot -serial "file:$console" \
        -kernel "$MACHINE/kernel" -initrd "$MACHINE/initrd" -append "${KERNEL_OPTIONS[*]}" \
        -drive "file=$MACHINE/disk,format=raw,if=virtio,snapshot=on" -device virtio-rng-pci \
        -netdev "user,id=net,restrict=on,ipv6=off,net=192.0.2.0/24,hostfwd=tcp:127.0.0.1:$SSH_PORT-:22" \
        -device virtio-net-pci,netdev=net,romfile= </dev/null &
    until grep -qs 'Reached target.*multi-user' "$console"; do
        kill -0 $! 2>/dev/null || fail "QEMU has ended: $(tail -n 20 "$console")"
        ((SECONDS < deadline)) || fail "the VM did not boot: $(tail -n 20 "$console")"
        sleep 1
    done
}
