#!/usr/bin/env bash
# Installs what is missing, builds and installs Litterbox, and enters a box.
# It is safe to run again.
set -euo pipefail
cd "$(dirname "$0")"

BOX=demo
# Used only when root runs this script: boxes never run as root.
ROOTLESS_ACCOUNT=litterbox
LOCAL_BASE=localhost/litterbox-base

say() {
    printf 'quickstart: %s\n' "$*" >&2
}

fail() {
    say "$@"
    exit 1
}

has() {
    PATH=$PATH:/usr/sbin:/sbin command -v "$1" >/dev/null
}

as_root() {
    if ((EUID == 0)); then
        "$@"
    else
        has sudo || fail "this step needs root, and there is no sudo: $*"
        sudo "$@"
    fi
}

# Runs a command as the account that owns the boxes.
as_owner() {
    if ((EUID != 0)) && [[ -w /dev/net/tun ]]; then
        "$@"
        return
    fi

    local name environment=(HOME="$home" USER="$account" LOGNAME="$account" PATH="$owner_path")
    local inherited=(TERM LANG XDG_RUNTIME_DIR)
    ((EUID == 0)) || inherited+=(XDG_{CONFIG,DATA,STATE}_HOME DBUS_SESSION_BUS_ADDRESS {,WAYLAND_}DISPLAY)
    for name in "${inherited[@]}"; do
        [[ -z ${!name:-} ]] || environment+=("$name=${!name}")
    done
    local command=(setpriv --reuid "$account" --regid "$(id -g "$account")" --init-groups
        env --ignore-environment --chdir="$home" "${environment[@]}" "$@")

    if [[ $(stat -c %a /dev/net/tun 2>/dev/null) == 666 ]]; then
        as_root "${command[@]}"
    else
        # A box's network needs this device. The machine's own node stays as it is.
        as_root unshare --mount sh -c 'mount -t tmpfs -o mode=755,X-mount.mkdir tmpfs /dev/net &&
            mknod -m 666 /dev/net/tun c 10 200 && mount --make-rshared / && exec "$@"' sh "${command[@]}"
    fi
}

package_manager() {
    local manager
    for manager in apt-get dnf pacman zypper; do
        has "$manager" && echo "$manager" && return
    done
    echo none
}

# Prints the package that provides PROGRAM on this distribution.
package_of() {
    case $1:$manager in
    cc:apt-get) echo gcc libc6-dev ;;
    cc:*) echo gcc ;;
    bwrap:*) echo bubblewrap ;;
    nft:*) echo nftables ;;
    ip:dnf) echo iproute ;;
    ip:*) echo iproute2 ;;
    newuidmap:apt-get) echo uidmap ;;
    newuidmap:dnf) echo shadow-utils ;;
    newuidmap:*) echo shadow ;;
    pasta:*) echo passt ;;
    pinentry-gnome3:pacman) echo pinentry gcr ;;
    mmdebstrap:apt-get) echo mmdebstrap debian-archive-keyring ;;
    *) echo "$1" ;;
    esac
}

install_missing() {
    local program packages=()
    for program; do
        has "$program" || read -ra packages <<<"${packages[*]} $(package_of "$program")"
    done
    ((${#packages[@]})) || return 0

    [[ $manager != none ]] || fail "install these, then run this again: ${packages[*]}"
    say "installing with $manager: ${packages[*]}"
    case $manager in
    apt-get)
        as_root apt-get update -qq || say "some package lists could not be updated; trying those at hand"
        as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${packages[@]}"
        ;;
    dnf) as_root dnf install --assumeyes "${packages[@]}" ;;
    pacman) as_root pacman --sync --needed --noconfirm "${packages[@]}" ;;
    zypper) as_root zypper --non-interactive install "${packages[@]}" ;;
    esac </dev/null >&2
}

has_unified_cgroups() {
    [[ -e /sys/fs/cgroup/cgroup.controllers ]]
}

# Plain `pinentry` is often the one for terminals, which Litterbox never uses.
has_graphical_pinentry() {
    local flavour
    for flavour in gnome3 qt gtk-2 gtk fltk; do
        has "pinentry-$flavour" && return
    done
    return 1
}

install_programs() {
    local programs=(cc bwrap podman newuidmap git nft ip)
    [[ -z ${WAYLAND_DISPLAY:-}${DISPLAY:-} ]] || has_graphical_pinentry || programs+=(pinentry-gnome3)
    has_unified_cgroups || programs+=(runc)
    install_missing "${programs[@]}"
    # The pasta that comes with Podman 4 is too young to rely on.
    if [[ $(podman --version) == *' 4.'* ]]; then install_missing slirp4netns; else install_missing pasta; fi
}

choose_rust() {
    local needed found
    needed=$(sed -n 's/^rust-version = "\(.*\)"$/\1/p' Cargo.toml)
    has cargo || PATH=${CARGO_HOME:-$HOME/.cargo}/bin:$PATH
    found=$(cargo --version 2>/dev/null | cut -d ' ' -f 2) || found=0
    printf '%s\n' "$needed" "$found" | sort --check=quiet --version-sort && return

    has rustup || fail "Litterbox needs Rust $needed or later. Install it from https://rustup.rs and run this again."
    say "installing Rust $needed with rustup; your default toolchain stays as it is"
    rustup toolchain install --profile minimal "$needed" >&2
    export RUSTUP_TOOLCHAIN=$needed
}

choose_account() {
    if ((EUID != 0)); then
        account=$(id -un) home=$HOME prefix=${CARGO_HOME:-$HOME/.cargo}
        owner_path=$prefix/bin:$PATH
        return
    fi
    account=$ROOTLESS_ACCOUNT prefix=/usr/local
    owner_path=$prefix/bin:/usr/sbin:/usr/bin:/sbin:/bin
    say "boxes never run as root, so they belong to the unprivileged account $account"
    if ! id "$account" &>/dev/null; then
        say "creating the account $account"
        useradd --create-home --shell /bin/bash "$account"
    fi
    home=$(getent passwd "$account" | cut -d : -f 6)
    unset XDG_RUNTIME_DIR XDG_CONFIG_HOME XDG_DATA_HOME
}

ensure_runtime_dir() {
    [[ ! -d ${XDG_RUNTIME_DIR:-} ]] || return 0
    XDG_RUNTIME_DIR=/run/user/$(id -u "$account")
    export XDG_RUNTIME_DIR
    [[ ! -d $XDG_RUNTIME_DIR ]] || return 0
    say "creating $XDG_RUNTIME_DIR, which a login manager would have made"
    as_root install -d -m 700 -o "$account" -g "$(id -g "$account")" "$XDG_RUNTIME_DIR"
}

ensure_subordinate_ids() {
    local kind first
    for kind in uid gid; do
        grep -Eqs "^($account|$(id -u "$account")):" "/etc/sub$kind" && continue
        as_root touch "/etc/sub$kind"
        first=$(awk -F : -v free=100000 '$2 + $3 > free { free = $2 + $3 } END { print free }' "/etc/sub$kind")
        say "giving $account 65536 subordinate ${kind}s, from $first"
        as_root usermod "--add-sub${kind}s" "$first-$((first + 65535))" "$account"
        ids_are_new=true
    done
}

# Writes one of Podman's files for the owner, unless there is one already.
default_podman_config() {
    local file=${XDG_CONFIG_HOME:-$home/.config}/containers/$1 content=$2 reason=$3
    [[ ! -e $file ]] || return 0
    say "writing $file: $reason"
    as_owner install -D -m 644 /dev/null "$file"
    as_owner tee "$file" <<<"$content" >/dev/null
}

configure_podman() {
    # A store keeps the driver that it was made with.
    if [[ ! -e /etc/containers/storage.conf && ! -e ${XDG_DATA_HOME:-$home/.local/share}/containers/storage ]]; then
        default_podman_config storage.conf $'[storage]\ndriver = "overlay"' "Podman may otherwise pick the slow vfs driver"
    fi
    has_unified_cgroups ||
        default_podman_config containers.conf $'[engine]\nruntime = "runc"' "crun refuses this machine's cgroup layout"
    [[ -z ${ids_are_new:-} ]] || as_owner podman system migrate
}

ensure_base_image() {
    local public
    public=$(sed -n 's/^ARG BASE=//p' images/base.Containerfile)
    as_owner podman image exists "$LOCAL_BASE" && return
    as_owner podman image exists "$public" && return
    say "pulling $public"
    as_owner podman pull "$public" >&2 && return

    say "no image registry answers; making $LOCAL_BASE from Debian's signed packages"
    has mmdebstrap || [[ $manager == apt-get ]] || fail "that needs mmdebstrap. Install it, and run this again."
    install_missing mmdebstrap
    scratch=$(mktemp -d)
    trap 'rm -rf "$scratch"' EXIT
    as_root images/bootstrap.sh "$scratch/base.tar" >&2
    as_owner podman import --quiet - "$LOCAL_BASE" <"$scratch/base.tar" >/dev/null
    rm -rf "$scratch"
}

case ${1:---} in
--) ;;
-h | --help) echo "Usage: ./quickstart.sh [-- CMD...]" && exit ;;
*) fail "usage: ./quickstart.sh [-- CMD...]" ;;
esac
manager=$(package_manager)

# Standard input and output belong to CMD.
{
    choose_rust
    install_programs
    choose_account
    say "building Litterbox, and installing it in $prefix/bin"
    cargo install --locked --force --profile quick --path . --root "$prefix"
    ensure_runtime_dir
    ensure_subordinate_ids
    configure_podman
    ensure_base_image
} </dev/null >&2

if ((EUID == 0)); then
    say "entering the box $BOX; run this script again to return to it"
    say "for other commands: runuser -u $account -- env XDG_RUNTIME_DIR=$XDG_RUNTIME_DIR $prefix/bin/litterbox --help"
elif [[ ! -w /dev/net/tun ]]; then
    say "entering the box $BOX; only root may use /dev/net/tun here, so run this script again to return to it"
else
    say "entering the box $BOX; next time, run: litterbox enter $BOX"
fi
as_owner "$prefix/bin/litterbox" enter "$BOX" --create "$@"
