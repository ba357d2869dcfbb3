#!/bin/sh
# Prints the settings of the box's package managers, each after a line `@NAME`.
part() {
    printf '\n@%s\n' "$1"
    shift
    for file; do
        [ ! -f "$file" ] || { head -c 32768 "$file" && echo; }
    done
}
exec 2>/dev/null
part apt /etc/apt/sources.list /etc/apt/sources.list.d/*.list /etc/apt/sources.list.d/*.sources
part dnf /etc/yum.repos.d/*.repo
part zypper /etc/zypp/repos.d/*.repo
part apk /etc/apk/repositories
part pacman /etc/pacman.conf /etc/pacman.d/mirrorlist
part npm ~/.npmrc ~/.yarnrc.yml
npm config get registry --no-update-notifier
part pip /etc/pip.conf ~/.pip/pip.conf ~/.config/pip/pip.conf ~/.config/uv/uv.toml
echo "${PIP_EXTRA_INDEX_URL-} ${UV_DEFAULT_INDEX-}"
# Only its help tells the index that pip uses when none is set.
COLUMNS=500 pip install --help | grep -e '--index-url <'
part cargo "${CARGO_HOME:-$HOME/.cargo}/config.toml"
part go
go env GOPROXY
part gem ~/.gemrc
part conda ~/.condarc
