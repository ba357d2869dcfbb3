#!/bin/sh
# Prints `KIND URL` for each registry that the box's package managers know, and `has KIND` for those of the image.
# It sends nothing to any registry.
#
# Usage: in-box.sh image|home [PROJECT]
# `image` leaves out the home, with its settings and programs. `home` asks only those that have either there, and reads
# the registries in the project's settings and Yarn's lockfile. It runs nothing of the project's.
exec 2>/dev/null
whose=$1 project=${2:-/nonexistent}
empty=$(mktemp -d) && cd "$empty" || exit 1
trap 'cd / && rm -rf "$empty"' EXIT
if [ "$whose" = image ]; then
    PATH=$(echo "$PATH" | tr : '\n' | grep '^/' | grep -v -F "$HOME/" | tr '\n' :)/bin
    HOME=$empty
    unset XDG_CONFIG_HOME XDG_CACHE_HOME XDG_DATA_HOME
else
    # mise's shims would want the project's settings.
    for tools in ~/.local/share/mise/installs/*/*/bin ~/.cargo/bin; do
        PATH=$tools:$PATH
    done
fi
export COREPACK_ENABLE_NETWORK=0 GOTOOLCHAIN=local RUSTUP_AUTO_INSTALL=0 COLUMNS=500

urls() {
    grep -o 'https\{0,1\}://[^]"'"'"' <>,|)\\]*' | sed "s/^/$1 /"
}

# Whether any of these programs or files is in the home.
asks() {
    [ "$whose" != image ] || return 0
    for name; do
        case $(command -v "$name" || ls -d ~/"$name") in "$HOME"/*) return 0 ;; esac
    done
    return 1
}

# What a setting replaces is named too, since a project can set it back.
of_npm() {
    npm config list --long --no-update-notifier | grep '^\(; \)\{0,1\}\(@[^ ]*:\)\{0,1\}registry = '
    yarn=$(command -v yarn || command -v yarnpkg)
    "$yarn" config get registry || "$yarn" config get npmRegistryServer
    pnpm config get registry
    # It names Yarn's registry as the place that it may not fetch Yarn from.
    corepack yarn@1.22.22 --version 2>&1 | sed -n 's,/yarn/-/.*,,p'
    echo "${NPM_CONFIG_REGISTRY-} ${npm_config_registry-} ${YARN_NPM_REGISTRY_SERVER-}"
    grep '^[^#]*npmRegistryServer' ~/.yarnrc.yml
}

of_pypi() {
    pip=$(command -v pip3 || command -v pip)
    "$pip" config list | grep 'index-url='
    # Only its help tells the index that it uses when none is set.
    PIP_CONFIG_FILE=/dev/null "$pip" --isolated install --help | grep -e '--index-url <'
    uv pip install --help | grep -A1 -e '--default-index <' | grep -o 'by default: <[^>]*'
    echo "${PIP_INDEX_URL-} ${UV_DEFAULT_INDEX-} ${UV_INDEX-} ${UV_INDEX_URL-} ${UV_EXTRA_INDEX_URL-}"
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

of_project() {
    head -c 65536 "$project/.npmrc" "$project/.yarnrc" "$project/.yarnrc.yml" | grep -i '^[^#;]*registry\(server\)\{0,1\}[" :=]\{1,4\}http'
    head -c 33554432 "$project/yarn.lock" | sed -n 's,/@[^/]*/,/,; s,^  resolved "\(.*\)/[^/]*/-/.*,\1,p' | sort -u | head -n 8
}

{
    ! asks npm yarn pnpm corepack .npmrc .yarnrc .yarnrc.yml || of_npm | urls npm &
    ! asks pip pip3 uv .pip .config/pip .config/uv || of_pypi | urls pypi &
    ! asks cargo .cargo/config.toml || of_cargo | urls cargo &
    ! asks go .config/go/env || go env GOPROXY | urls go
    [ "$whose" = image ] || of_project | urls npm
    for tool in npm:npm pip3:pypi pip:pypi uv:pypi cargo:cargo go:go; do
        [ "$whose" != image ] || ! command -v "${tool%:*}" >/dev/null || echo "has ${tool#*:}"
    done
    wait
} | sort -u
