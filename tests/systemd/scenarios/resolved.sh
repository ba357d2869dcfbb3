# systemd-resolved replaces its stub file, which undoes any mount on it, in the middle of a template's build.
# shellcheck shell=bash

stub_inode() {
    stat --dereference --format=%i /etc/resolv.conf
}

# A template's first step runs dpkg, and a later one the package manager. Here dpkg waits for the new file.
make_base_image() {
    local tree
    tree=$(mktemp -d)
    chmod 755 "$tree"
    install -d -m 1777 "$tree/tmp"
    as_alice podman run --rm --network=none --log-driver=none localhost/busybox tar -c bin | tar -C "$tree" -x
    # busybox's shell would run its own dpkg.
    ldd /bin/dash | grep -o '/[^ ]*' | xargs cp --parents --target-directory="$tree"
    rm -f "$tree"/bin/{sh,dpkg}
    cp /bin/dash "$tree/bin/sh"
    install /dev/stdin "$tree/bin/dpkg" <<'END'
#!/bin/sh
until wget -q -O- http://203.0.113.10/replaced; do sleep 1; done
END
    install /dev/stdin "$tree/bin/apk" <<'END'
#!/bin/sh
wget -q -O /fetched http://www.example.test/
END
    tar -C "$tree" -c . | as_alice podman import --quiet - localhost/litterbox-base
}

# After a failed build, `enter` would build again.
build_has_fetched() {
    wait "$build" && prints hello in_box 'cat /fetched'
}

rm -f /srv/www/replaced
make_base_image
define_box 'template: python'
litterbox build box 3>&- &
build=$!
eventually pgrep --full '^/bin/sh /bin/dpkg'

old_inode=$(stub_inode)
resolvectl domain uplink "d$RANDOM.example.test"
check "resolved replaces its file" eventually fails prints "$old_inode" stub_inode
touch /srv/www/replaced
check "the build's later step still looks up a name" build_has_fetched

resolvectl domain uplink ''
as_alice podman untag localhost/litterbox-base
