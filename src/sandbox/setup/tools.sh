#!/bin/sh
# Installs mise in the box's home, and then the tools that are asked for.
#
# Usage: tools.sh install|upgrade [TOOLS]
# TOOLS are lines of TOML. Without them, the files in the current directory name the versions.
set -eu

version=2026.9.15
# Of the program itself, which is the same in its makers' npm package and in their release archive.
x64_sha256=09ea631d6f3e7031d63606a0892dc4c796f9fb57f493bc45937f9f7113c88216

fail() {
    echo "$*" >&2
    exit 1
}

download() {
    if command -v curl >/dev/null; then
        curl --fail --location --silent --show-error --output "$2" "$1"
    else
        wget -q -O "$2" "$1"
    fi
}

install_mise() {
    case $(uname -m) in
    x86_64) platform=linux-x64 ;;
    aarch64) platform=linux-arm64 ;;
    *) fail "there is no mise for $(uname -m); put one in the image" ;;
    esac
    # The box's own npm registry comes first, since a company allows only its mirror.
    registry=${NPM_CONFIG_REGISTRY:-$(cd && npm config get registry 2>/dev/null)} || true
    if ls /lib/ld-musl-* >/dev/null 2>&1; then platform=$platform-musl registry=; fi
    url=https://github.com/jdx/mise/releases/download/v$version/mise-v$version-$platform.tar.gz
    [ -z "$registry" ] || url=${registry%/}/@jdxcode/mise-$platform/-/mise-$platform-$version.tgz

    echo "Downloading mise $version"
    work=${pinned%/*}/download
    rm -rf "$work"
    mkdir -p "$work"
    download "$url" "$work/archive" || fail "cannot download mise; check the box's network, and that it has curl or wget"
    tar -C "$work" -xzf "$work/archive"
    if [ $platform = linux-x64 ] && [ "$(cat "$work"/*/bin/mise | sha256sum)" != "$x64_sha256  -" ]; then
        rm -rf "$work"
        fail "the download is not mise $version: its checksum differs"
    fi
    mv "$work"/*/bin/mise "$pinned"
    rm -rf "$work"
}

pinned=$HOME/.local/share/litterbox/mise-$version
link=$HOME/.local/bin/mise
# A mise that the image or the user has installed is left in place.
case $(readlink "$link" || command -v mise || true) in
"" | "${pinned%-*}"-*)
    [ -x "$pinned" ] || install_mise
    mkdir -p "${link%/*}"
    ln -sf "$pinned" "$link"
    ;;
esac

# mise takes go.mod's `go` line for no version, though most projects have no other.
go_of_project() {
    {
        head -n 1 .go-version
        sed -n 's/^toolchain  *go//p' go.mod
        sed -n 's/^go  *//p' go.mod
    } 2>/dev/null | sed -n 's/^v\{0,1\}\([0-9][0-9a-z.]*\).*/go = "\1"/p' | head -n 1
}

settings=${XDG_CONFIG_HOME:-$HOME/.config}/mise/conf.d
mkdir -p "$settings"
set_defaults() {
    cat >"$settings/litterbox.toml" <<END
# Written by Litterbox, from the definition of this box.
[tools]
$1

# The words of nvm for the newest version.
[tool_alias.node.versions]
node = "latest"
stable = "latest"
END
}

set_defaults "${2-$(set +e && go_of_project)}"
mise install --yes
[ "$1" = install ] || mise upgrade --yes --no-prune
# Outside the project, where ssh starts, the box has the same versions.
[ $# = 2 ] || set_defaults "$(mise current | sed -n 's/^\([^ "]*\) \([^ "]*\).*/"\1" = "\2"/p')"
mise reshim
