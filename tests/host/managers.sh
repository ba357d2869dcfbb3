#!/usr/bin/env bash
# Fetches real package managers, and real packages for the tests' own registries. Runs as root, from the checkout.
#
# Usage: tests/host/managers.sh OUTPUT_DIRECTORY MICROMAMBA
set -euo pipefail
# shellcheck source=tests/host/common.sh
source tests/host/common.sh

PATH=$(mirror_directory)/runtime/bin:$PATH
work=$1.part
rm -rf "$work"
mkdir -p "$work"/{npm,pypi,cargo,scratch/src}
cd "$work"

create=("$2" create --quiet --yes --root-prefix "$CACHE/mamba" --channel conda-forge)
"${create[@]}" --prefix "$work/tools" --no-deps uv gh go-nocgo go rust "rust-std-$(uname -m)-unknown-linux-gnu"
"${create[@]}" --prefix "$work/scratch/python" 'python=3.12' pip
rm -rf tools/share/doc tools/go/test
PATH=$work/tools/bin:$PATH

npm install --silent --ignore-scripts --prefix node pnpm@10.18.0 yarn@1.22.22 berry@npm:@yarnpkg/cli-dist@4.9.2
npm pack --silent --pack-destination npm left-pad@1.2.0 left-pad@1.3.0 ms@2.1.2 ms@2.1.3 isarray@2.0.4 isarray@2.0.5 \
    @types/ms@0.7.33 @types/ms@0.7.34

for wanted in six==1.16.0 six==1.17.0 pip==25.2; do
    scratch/python/bin/python -m pip download --quiet --no-deps --dest pypi "$wanted"
done

: >scratch/src/lib.rs
for wanted in 'itoa="=1.0.10"' 'itoa="=1.0.11"'; do
    printf '[package]\nname="a"\nversion="0.0.0"\n[workspace]\n[dependencies]\n%s\n' "$wanted" >scratch/Cargo.toml
    CARGO_HOME=$work/scratch/cargo cargo fetch --quiet --manifest-path scratch/Cargo.toml
done
cp scratch/cargo/registry/cache/*/*.crate cargo

rm -rf scratch
chmod -R a+rX "$work"
mv "$work" "$1"
