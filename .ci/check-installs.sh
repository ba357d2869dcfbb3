#!/usr/bin/env bash
# Installs Litterbox outside the checkout, from its crate and from a git URL, and has each
# binary enter a box from the embedded template and push through the gate.
#
# Usage: .ci/check-installs.sh [--only-crate]
set -euo pipefail
cd "$(dirname "$0")/.."

MAIN_JOB=git_gate::always_covers_fetches_of_one_repository_and_nothing_else

fail() {
    echo "check-installs: $*" >&2
    exit 1
}

target=$(cargo metadata --no-deps --format-version 1 | jq --raw-output .target_directory)
# At a fixed path, each run's build replaces the last one's.
sources=$target/install-sources
installed=$(mktemp -d)
trap 'rm -rf "$sources" "$installed"' EXIT
rm -rf "$sources"
mkdir -p "$sources"/{crate,repository}

# The dependencies are shared with the tests. Litterbox itself is not: without incremental
# compilation cargo keeps it apart from the checkout's build.
install_as() {
    CARGO_INCREMENTAL=0 cargo install --debug --locked --target-dir "$target" --root "$installed/$1" "${@:2}"
}

cargo package --locked --allow-dirty --no-verify --target-dir "$sources"
# Cargo would take the crate's old time stamps to mean that nothing has changed.
tar --extract --touch --strip-components=1 --directory="$sources/crate" --file "$sources"/package/*.crate
junk=$(comm -23 <(find "$sources/crate" -type f -printf '%P\n' | sort) \
    <({ git ls-files && printf '%s\n' .cargo_vcs_info.json Cargo.toml.orig; } | sort))
[[ -z $junk ]] || fail "the crate holds files that git does not track: $junk"
[[ -f $sources/crate/LICENSE ]] || fail "the crate has no licence"
install_as crate --path "$sources/crate"

ways=(crate)
if [[ ${1:-} != --only-crate ]]; then
    ways+=(git)
    # A repository of the tracked files as they are now, committed or not.
    git ls-files -z | xargs -0 cp --parents --target-directory="$sources/repository"
    in_repository=(git -C "$sources/repository" -c user.name=check -c user.email=check@example.test)
    "${in_repository[@]}" init --quiet
    "${in_repository[@]}" add --all
    "${in_repository[@]}" commit --quiet --no-verify --no-gpg-sign --message check
    install_as git --git "file://$sources/repository"
fi

rm -rf "$sources"
for way in "${ways[@]}"; do
    tests/run.sh --binary "$installed/$way/bin/litterbox" "$MAIN_JOB" | tee "$installed/log"
    grep -qF "test $MAIN_JOB ... ok" "$installed/log" || fail "$MAIN_JOB did not run"
done
