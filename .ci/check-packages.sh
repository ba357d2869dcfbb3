#!/usr/bin/env bash
# Packs the debug build, unpacks the tarball and the .deb, and checks what they hold.
set -euo pipefail
cd "$(dirname "$0")/.."

fail() {
    echo "check-packages: $*" >&2
    exit 1
}

# Each command that `--help` lists, beneath the given one, has a page that renders cleanly.
check_pages() {
    local prefix=$1 page=$2 command complaints
    shift 2
    complaints=$(MANPATH=$prefix/share/man LC_ALL=C.UTF-8 man --warnings "$page" 2>&1 >/dev/null) || true
    [[ -z $complaints ]] || fail "$page: $complaints"
    echo "$page"
    for command in $("$prefix/bin/litterbox" help "$@" | sed -n '/^[A-Z][a-z ]*:$/,/^$/s/^  \([a-z][a-z-]*\).*/\1/p'); do
        [[ $command == help ]] || check_pages "$prefix" "$page-$command" "$@" "$command"
    done
}

check_prefix() {
    local prefix=$1 zsh_directory=$2 licence=$3 share=$1/share
    check_pages "$prefix" litterbox >"$scratch/commands"
    diff <(sort "$scratch/commands") <(find "$share/man/man1" -type f -printf '%f\n' | cut -d . -f 1 | sort) ||
        fail "$prefix has pages that are no visible command's"
    cmp src/cli/completions/litterbox.bash "$share/bash-completion/completions/litterbox"
    cmp src/cli/completions/litterbox.zsh "$share/zsh/$zsh_directory/_litterbox"
    cmp src/cli/completions/litterbox.fish "$share/fish/vendor_completions.d/litterbox.fish"
    grep -q 'Apache License' "$share/doc/litterbox/$licence" || fail "$prefix has no licence"
    zgrep -q 'Copyright.*Tokio Contributors' "$share"/doc/litterbox/THIRD-PARTY-NOTICES* || fail "$prefix lacks notices"
    echo "${prefix#"$scratch"/}: the binary, $(wc -l <"$scratch/commands") man pages, completions and licences"
}

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
packaging/build.sh --debug "$scratch"

install -d -m 700 "$scratch/tarball/share"
tar --extract --strip-components=1 --directory="$scratch/tarball" --file "$scratch"/*.tar.gz
[[ $(stat -c %a "$scratch/tarball/share") == 700 ]] || fail "the tarball opens up a private directory"
check_prefix "$scratch/tarball" site-functions LICENSE

dpkg-deb --extract "$scratch"/*.deb "$scratch/deb"
check_prefix "$scratch/deb/usr" vendor-completions copyright
apt-get install --simulate "$scratch"/*.deb >/dev/null || fail "apt cannot meet the .deb's dependencies"
