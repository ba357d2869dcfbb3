#!/usr/bin/env bash
# Builds a release tarball and a .deb, and prints their paths. Needs no root.
set -euo pipefail

usage() {
    cat <<'END'
Usage: packaging/build.sh [--debug] [DIRECTORY]

Writes both files to DIRECTORY, by default target/dist. With --debug they hold
the unoptimised build, and are hardly compressed.
END
}

fail() {
    printf 'packaging: %s\n' "$*" >&2
    exit 1
}

profile=release
compression=9
output=
for argument; do
    case $argument in
    --debug) profile=dev compression=1 ;;
    -h | --help) usage && exit ;;
    -*) usage >&2 && exit 2 ;;
    *) output=$(realpath --canonicalize-missing "$argument") ;;
    esac
done
cd "$(dirname "$0")/.."
output=${output:-$PWD/target/dist}

for program in cargo jq dpkg-shlibdeps strip; do
    command -v "$program" >/dev/null || fail "$program is missing; this needs Rust, and the packages jq and dpkg-dev"
done

umask 022
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

version=$(cargo metadata --no-deps --format-version 1 | jq --raw-output '.packages[0].version')
# Debian sorts a pre-release first only after a tilde.
deb_version=${version/-/\~}
name=${DEBFULLNAME:-$(git config user.name 2>/dev/null || id -un)}
maintainer="$name <${DEBEMAIL:-$(git config user.email 2>/dev/null || echo "$(id -un)@$(uname -n)")}>"
# Not exported: a changed SOURCE_DATE_EPOCH has cargo rebuild ring and all that uses it.
epoch=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct 2>/dev/null || date +%s)}

built() {
    jq --raw-output --arg name "$1" 'select(.executable and .target.name == $name) | .executable' "$work/built.json"
}

# Fills PREFIX with what both packages hold.
install_into() {
    local share=$1/share litterbox
    litterbox=$(built litterbox)
    install -D --strip "$litterbox" "$1/bin/litterbox"
    "$(built man-pages)" "$share/man/man1" "$(date --utc --date="@$epoch" +%F)"

    mkdir -p "$share"/{bash-completion/completions,zsh/site-functions,fish/vendor_completions.d,doc/litterbox/docs}
    "$litterbox" completions bash >"$share/bash-completion/completions/litterbox"
    "$litterbox" completions zsh >"$share/zsh/site-functions/_litterbox"
    "$litterbox" completions fish >"$share/fish/vendor_completions.d/litterbox.fish"

    install -m 644 README.md LICENSE "$share/doc/litterbox"
    install -m 644 docs/* "$share/doc/litterbox/docs"
    packaging/notices.sh >"$share/doc/litterbox/THIRD-PARTY-NOTICES"
}

# Moves the files beneath ROOT to where Debian's policy wants them.
follow_debian_policy() {
    local doc=$1/usr/share/doc/litterbox
    mv "$1"/usr/share/zsh/{site-functions,vendor-completions}
    rm "$doc/LICENSE"
    install -m 644 packaging/copyright "$doc"
    install -D -m 644 packaging/lintian-overrides "$1/usr/share/lintian/overrides/litterbox"
    printf 'litterbox (%s) unstable; urgency=medium\n\n  * Release %s.\n\n -- %s  %s\n' \
        "$deb_version" "$version" "$maintainer" "$(date --utc --rfc-email --date="@$epoch")" >"$doc/changelog"
    gzip -9 --no-name "$1"/usr/share/man/man1/* "$doc/changelog" "$doc/THIRD-PARTY-NOTICES"
}

write_control_files() {
    local root=$1 libraries size
    # dpkg-shlibdeps insists on a source package around it.
    install -D /dev/null "$work/debian/control"
    mkdir "$root/DEBIAN"
    libraries=$(cd "$work" && dpkg-shlibdeps -O "$root/usr/bin/litterbox")
    size=$(du --summarize --apparent-size -k "$root/usr" | cut -f 1)
    {
        printf '%s\n' "Package: litterbox" "Version: $deb_version" "Architecture: $(dpkg --print-architecture)" \
            "Maintainer: $maintainer" "Installed-Size: $size"
        sed -e '/^#/d' -e "s/@LIBRARIES@/${libraries#*Depends=}/" packaging/control
    } >"$root/DEBIAN/control"
    (cd "$root" && find usr -type f -exec md5sum {} + | LC_ALL=C sort -k 2 >DEBIAN/md5sums)
}

cargo build --locked --profile "$profile" --bin litterbox --example man-pages \
    --message-format=json-render-diagnostics >"$work/built.json"

release=litterbox-$version-$(uname -m)-linux
tarball=$output/$release.tar.gz
deb=$output/litterbox_${deb_version}_$(dpkg --print-architecture).deb
mkdir -p "$output" "$work/root"

install_into "$work/$release"
# Only files: an entry for a directory would reset the mode of ~/.local/share, or replace a link there.
(cd "$work" && find "$release" -type f | LC_ALL=C sort |
    tar --create --owner=0 --group=0 --numeric-owner --mtime="@$epoch" --files-from=-) |
    gzip "-$compression" --no-name >"$tarball.part"

mv "$work/$release" "$work/root/usr"
follow_debian_policy "$work/root"
write_control_files "$work/root"
SOURCE_DATE_EPOCH=$epoch dpkg-deb --root-owner-group -Zxz "-z$compression" --build "$work/root" "$deb.part" >/dev/null

for file in "$tarball" "$deb"; do
    mv "$file.part" "$file"
    echo "$file"
done
