#!/usr/bin/env bash
# Makes the lasting changes to the machine: packages, two accounts and the cache.
# Runs as root, from the checkout.
#
# Usage: tests/host/prepare.sh system|podman5 [MICROMAMBA]
set -euo pipefail
# shellcheck source=tests/host/common.sh
source tests/host/common.sh
engine=$1
micromamba=${2:-}

umask 022
mkdir -p "$CACHE" "$STATE"
exec 9>"$CACHE/lock"
flock 9

mapfile -t packages < <(grep -v '^#' tests/host/packages.txt | xargs -n 1)
install_packages "${packages[@]}"

for account in "$ACCOUNT" "$FAR_ACCOUNT"; do
    ! id "$account" &>/dev/null || continue
    say "creating the unprivileged account $account"
    # A uid as large as a company directory's shows that nothing depends on 1000.
    useradd --create-home --home-dir "/home/$account" --shell /bin/bash --password '*' \
        --no-log-init --key UID_MIN=700000000 --key UID_MAX=700001000 "$account"
done

if [[ ! -f $(base_tarball) ]]; then
    say "bootstrapping the base image, once"
    images/bootstrap.sh "$(base_tarball)" >"$CACHE/bootstrap.log" 2>&1 ||
        fail "$(tail "$CACHE/bootstrap.log")"
fi
if [[ ! -f $(node_tarball) ]]; then
    say "bootstrapping the node template's packages, once"
    images/bootstrap.sh "$(node_tarball)" "$(node_packages)" >"$CACHE/bootstrap.log" 2>&1 ||
        fail "$(tail "$CACHE/bootstrap.log")"
fi
if [[ ! -d $(mirror_directory) ]]; then
    [[ $micromamba ]] || fail "the tests need micromamba on PATH, to get a real Node.js from conda-forge"
    say "fetching mise, Node.js and the Dev Container CLI, once"
    tests/host/mirror.sh "$(mirror_directory)" "$micromamba" >"$CACHE/bootstrap.log" 2>&1 ||
        fail "$(tail "$CACHE/bootstrap.log")"
fi
if [[ ! -d $(agents_directory) ]]; then
    say "fetching Claude Code, Codex and OpenCode, once"
    tests/host/agents.sh "$(agents_directory)" >"$CACHE/bootstrap.log" 2>&1 || fail "$(tail "$CACHE/bootstrap.log")"
fi
if [[ ! -d $(managers_directory) ]]; then
    [[ $micromamba ]] || fail "the tests need micromamba on PATH, to get real package managers from conda-forge"
    say "fetching package managers and packages, once"
    tests/host/managers.sh "$(managers_directory)" "$micromamba" >"$CACHE/bootstrap.log" 2>&1 ||
        fail "$(tail "$CACHE/bootstrap.log")"
fi
[[ -f $(busybox_tarball) ]] || tests/host/busybox.sh "$(busybox_tarball)"
# The bootstraps that follow leave a core idle.
{
    if [[ ! -f $(vm_tarball) ]]; then
        say "bootstrapping the image that runs VMs, once"
        images/bootstrap.sh --vm "$(vm_tarball)" >"$CACHE/vm.log" 2>&1 || fail "$(tail "$CACHE/vm.log")"
    fi
    [[ -d $(registry_directory) ]] || tests/host/registry.sh "$(registry_directory)"
    if [[ ! -d $(kubernetes_directory) ]]; then
        [[ $micromamba ]] || fail "the tests need micromamba on PATH, to get Kubernetes from conda-forge"
        say "fetching Kubernetes and containerd, once"
        tests/host/kubernetes.sh "$(kubernetes_directory)" "$micromamba" >"$CACHE/kubernetes.log" 2>&1 ||
            fail "$(tail "$CACHE/kubernetes.log")"
    fi
} &
cluster=$!
if [[ ! -f $(desktop_tarball) ]]; then
    say "bootstrapping the desktop image, once"
    tests/host/desktop.sh "$(desktop_tarball)" >"$CACHE/bootstrap.log" 2>&1 || fail "$(tail "$CACHE/bootstrap.log")"
fi
if [[ ! -f $(engine_tarball) ]]; then
    say "bootstrapping the image of a box's engine, once"
    images/bootstrap.sh --engine "$(engine_tarball)" >"$CACHE/bootstrap.log" 2>&1 || fail "$(tail "$CACHE/bootstrap.log")"
fi
if [[ ! -f $(databases_tarball) ]]; then
    say "bootstrapping PostgreSQL, Redis and testcontainers, once"
    tests/host/databases.sh "$(databases_tarball)" >"$CACHE/bootstrap.log" 2>&1 || fail "$(tail "$CACHE/bootstrap.log")"
fi
wait "$cluster"

if [[ $engine == podman5 && ! -x $CACHE/podman5/bin/podman ]]; then
    [[ $micromamba ]] || fail "--podman5 needs micromamba on PATH"
    say "installing Podman 5 from conda-forge in $CACHE/podman5"
    "$micromamba" create --quiet --yes --root-prefix "$CACHE/mamba" --prefix "$CACHE/podman5" \
        --channel conda-forge 'podman=5' crun passt
fi
