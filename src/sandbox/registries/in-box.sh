#!/bin/sh
# Prints `KIND URL` for each registry that the box's package managers know, and `has KIND` for those of the image.
# It sends nothing to any registry.
#
# Usage: in-box.sh image|home
# `image` leaves out the home, with its settings and programs. `home` asks only those that have settings there.
exec 2>/dev/null
whose=$1
empty=$(mktemp -d) && cd "$empty" || exit 1
trap 'cd / && rm -rf "$empty"' EXIT
if [ "$whose" = image ]; then
    PATH=$(echo "$PATH" | tr : '\n' | grep '^/' | grep -v -F "$HOME/" | tr '\n' :)/bin
    HOME=$empty
    unset XDG_CONFIG_HOME XDG_CACHE_HOME XDG_DATA_HOME
fi
export COREPACK_ENABLE_NETWORK=0 GOTOOLCHAIN=local RUSTUP_AUTO_INSTALL=0 COLUMNS=500

urls() {
    grep -o 'https\{0,1\}://[^]"'"'"' <>,|)\\]*' | sed "s/^/$1 /"
}

asks() {
    [ "$whose" != image ] || return 0
    for file; do
        [ ! -e "$file" ] || return 0
    done
    return 1
}

# What a setting replaces is named too, since a project can set it back.
of_npm() {
    npm config list --long --no-update-notifier | grep '^\(; \)\{0,1\}\(@[^ ]*:\)\{0,1\}registry = '
    yarn=$(command -v yarn || command -v yarnpkg)
    "$yarn" config get registry || "$yarn" config get npmRegistryServer
    pnpm config get registry
    grep '^[^#]*npmRegistryServer' ~/.yarnrc.yml
}

of_pypi() {
    pip=$(command -v pip3 || command -v pip)
    "$pip" config list | grep 'index-url='
    # Only its help tells the index that it uses when none is set.
    PIP_CONFIG_FILE=/dev/null "$pip" --isolated install --help | grep -e '--index-url <'
    uv pip install --help | grep -A1 -e '--default-index <' | grep -o 'by default: <[^>]*'
    echo "${UV_DEFAULT_INDEX-} ${UV_INDEX-} ${UV_INDEX_URL-} ${UV_EXTRA_INDEX_URL-}"
    grep -h '^ *\(extra-\)\{0,1\}\(index-\)\{0,1\}url *=' /etc/uv/uv.toml ~/.config/uv/uv.toml
}

# Cargo names its index only as it sets out for it, and with such a proxy it gets nowhere.
of_cargo() {
    mkdir src && : >src/lib.rs
    printf '[package]\nname = "a"\nversion = "0.0.0"\n[dependencies]\nb = "1"\n' >Cargo.toml
    no_proxy='' NO_PROXY='' CARGO_NET_OFFLINE=false CARGO_NET_RETRY=0 CARGO_HTTP_PROXY=none://none \
        CARGO_NET_GIT_FETCH_WITH_CLI=false CARGO_LOG=debug cargo generate-lockfile 2>&1 | sed -n 's,/config\.json.*,,p'
    { env && cat "${CARGO_HOME:-$HOME/.cargo}/config.toml"; } | grep '^[^#]*sparse+http'
}

{
    ! asks ~/.npmrc ~/.yarnrc ~/.yarnrc.yml || of_npm | urls npm &
    ! asks ~/.pip ~/.config/pip ~/.config/uv || of_pypi | urls pypi &
    ! asks ~/.cargo/config.toml || of_cargo | urls cargo &
    ! asks ~/.config/go/env || go env GOPROXY | urls go
    for tool in npm:npm pip3:pypi pip:pypi uv:pypi cargo:cargo go:go; do
        [ "$whose" != image ] || ! command -v "${tool%:*}" >/dev/null || echo "has ${tool#*:}"
    done
    wait
} | sort -u
