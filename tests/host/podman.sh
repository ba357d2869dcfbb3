# Rootless Podman for the test account, and the images that tests start from.
# shellcheck shell=bash

# Makes the kernel's interfaces what a desktop machine's are.
mount_for_podman() {
    # crun refuses the hybrid cgroup layout.
    [[ -e /sys/fs/cgroup/cgroup.controllers ]] || mount -t cgroup2 cgroup2 /sys/fs/cgroup
    # Podman keeps its locks here, by uid.
    mount -t tmpfs -o mode=1777 tmpfs /dev/shm
    mkdir -p /dev/net
    mount -t tmpfs -o mode=755 tmpfs /dev/net
    mknod -m 666 /dev/net/tun c 10 200
}

write_podman_config() {
    as_account install -D -m 644 /dev/null "$ACCOUNT_HOME/.config/containers/$1"
    as_account tee "$ACCOUNT_HOME/.config/containers/$1" >/dev/null
}

configure_podman() {
    local engine=$1 prefix=$CACHE/podman5
    write_podman_config storage.conf <<<$'[storage]\ndriver = "overlay"'
    write_podman_config registries.conf <<'END'
[[registry]]
location = "127.0.0.1"
insecure = true
[[registry]]
prefix = "*.example.test"
insecure = true
END
    {
        printf '[engine]\ncgroup_manager = "cgroupfs"\nevents_logger = "file"\n'
        [[ $engine == system ]] || cat <<END
conmon_path = ["$prefix/bin/conmon"]
helper_binaries_dir = ["$prefix/bin", "$prefix/libexec/podman", "$prefix/lib/podman"]
runtime = "crun"
[engine.runtimes]
crun = ["$prefix/bin/crun"]
[network]
network_backend = "netavark"
network_config_dir = "$ACCOUNT_HOME/.config/containers/networks"
END
    } | write_podman_config containers.conf
}

add_podman_tools() {
    local engine=$1 runtime_dir=$2 prefix=$CACHE/podman5
    if [[ $engine == podman5 ]]; then
        ln -s "$prefix/bin/podman" "$INSIDE/podman"
        ln -s "$prefix/bin/pasta" "$TOOLS/pasta"
    else
        ln -s "$(command -v podman)" "$INSIDE/podman"
    fi

    # Each test has its own home, but a store of its own would cost it an import.
    add_tool podman <<END
unset XDG_CONFIG_HOME XDG_DATA_HOME XDG_STATE_HOME XDG_CACHE_HOME DBUS_SESSION_BUS_ADDRESS
HOME=$ACCOUNT_HOME XDG_RUNTIME_DIR=$runtime_dir exec $(readlink "$INSIDE/podman") "\$@"
END
}

# The second name records which tarball the image came from. Further arguments change its settings.
import_image() {
    local name=$1 tarball=$2 versioned
    versioned=localhost/test-host:$(basename "$tarball" .tar)
    shift 2
    (($# == 0)) || versioned+=-$(digest <<<"$*")
    if ! as_account podman tag "$versioned" "$name" 2>/dev/null; then
        say "importing $name"
        as_account podman import --quiet "${@/#/--change=}" "$tarball" "$versioned" >/dev/null
        as_account podman tag "$versioned" "$name"
    fi
}

reset_store() {
    as_account podman rm --all --force --time 0 >/dev/null 2>&1 || say "could not clear old containers"
    # Files made under sudo in a box can be removed only in Podman's user namespace.
    as_account podman unshare sh -c \
        'cd && rm -rf tmp .ssh .gitconfig .config/litterbox .local/*/litterbox && mkdir tmp'
    # Recent images stay: the first container of each costs a full copy.
    as_account podman image prune --all --force --filter until=24h >/dev/null
    import_image localhost/litterbox-base "$(base_tarball)"
    import_image localhost/busybox "$(busybox_tarball)"
    # This offers it to the repositories that tests make, with no grant.
    as_account podman tag localhost/busybox localhost/litterbox-base:busybox
}

import_other_images() {
    import_image localhost/litterbox-desktop "$(desktop_tarball)"
    import_image localhost/litterbox-vm "$(vm_tarball)"
    import_image localhost/litterbox-engine "$(engine_tarball)"
    import_image localhost/litterbox-base:clients "$(databases_tarball)"
    import_image localhost/litterbox-base:postgres "$(databases_tarball)" 'ENTRYPOINT ["start-postgres"]' \
        'CMD ["postgres"]' 'VOLUME /var/lib/postgresql/data' 'EXPOSE 5432' 'STOPSIGNAL SIGINT'
    import_image localhost/litterbox-base:redis "$(databases_tarball)" 'CMD ["redis-server", "--protected-mode", "no"]' \
        'USER redis' 'WORKDIR /data' 'VOLUME /data' 'EXPOSE 6379'
}
