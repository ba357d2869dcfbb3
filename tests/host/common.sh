# What the parts of the test host share.
# shellcheck shell=bash disable=SC2034

ACCOUNT=litterbox-test
ACCOUNT_HOME=/home/$ACCOUNT
# The user of the machine that tests reach over ssh.
FAR_ACCOUNT=litterbox-far
# Images and Podman 5, for all checkouts.
CACHE=/var/cache/litterbox-test
# One home for each checkout and engine.
STATE=/var/lib/litterbox-test
# These exist only inside a test host.
INSIDE=/run/test-host
TOOLS=$INSIDE/bin

say() {
    printf 'test host: %s\n' "$*" >&2
}

fail() {
    say "$@"
    exit 1
}

as_root() {
    if ((EUID == 0)); then
        "$@"
    else
        sudo --preserve-env=RUST_TEST_THREADS,RUST_BACKTRACE,http_proxy,https_proxy \
            --preserve-env=LITTERBOX_TEST_SEED,LITTERBOX_TEST_ROUNDS,LITTERBOX_TEST_OLDER,LITTERBOX_CHANNEL "$@"
    fi
}

digest() {
    sha256sum | cut -c 1-12
}

# Each tarball is named after its recipe, so a changed recipe makes a new one.
base_tarball() {
    echo "$CACHE/base-$({ grep '^ARG PACKAGES=' images/base.Containerfile && cat images/bootstrap.sh; } | digest).tar"
}

# The packages that the node template adds to the base.
node_packages() {
    sed -n 's/^const NODE_PACKAGES: &str = "\([^"]*\)".*/\1/p' src/definition/template.rs
}

node_tarball() {
    echo "$CACHE/node-$({ base_tarball && node_packages; } | digest).tar"
}

mirror_directory() {
    echo "$CACHE/mirror-$({ cat tests/host/mirror.sh && mise_version; } | digest)"
}

agents_directory() {
    echo "$CACHE/agents-$(digest <tests/host/agents.sh)"
}

managers_directory() {
    echo "$CACHE/managers-$(digest <tests/host/managers.sh)"
}

mise_version() {
    sed -n 's/^version=//p' src/sandbox/setup/tools.sh
}

busybox_tarball() {
    echo "$CACHE/busybox-$(digest <tests/host/busybox.sh).tar"
}

engine_tarball() {
    echo "$CACHE/engine-$({ grep '^ARG PACKAGES=' images/engine.Containerfile && cat images/bootstrap.sh; } | digest).tar"
}

vm_tarball() {
    echo "$CACHE/vm-$({ grep '^ARG PACKAGES=' images/vm.Containerfile && cat images/bootstrap.sh; } | digest).tar"
}

databases_tarball() {
    echo "$CACHE/databases-$(digest <tests/host/databases.sh).tar"
}

desktop_tarball() {
    echo "$CACHE/desktop-$(digest <tests/host/desktop.sh).tar"
}

kubernetes_directory() {
    echo "$CACHE/kubernetes-$(digest <tests/host/kubernetes.sh)"
}

registry_directory() {
    echo "$CACHE/registry-$({ cat tests/host/registry.sh && base_tarball && busybox_tarball; } | digest)"
}

# Installs those of the named Debian packages that are missing. Needs root.
install_packages() {
    local package missing=()
    command -v apt-get >/dev/null || fail "the tests need Debian or a system derived from it"
    for package; do
        [[ $(dpkg-query --show --showformat='${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
            missing+=("$package")
    done
    ((${#missing[@]})) || return 0

    say "installing ${missing[*]}"
    apt-get update -qq || say "some package lists could not be updated; trying those at hand"
    DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends \
        -o DPkg::Lock::Timeout=300 "${missing[@]}" >/dev/null

    # Tests start their own servers. Leave none listening on the machine.
    [[ -d /run/systemd/system ]] || return 0
    for package in "${missing[@]}"; do
        case $package in
        openssh-server) systemctl disable --now ssh.service ssh.socket ;;
        docker-registry) systemctl disable --now docker-registry.service ;;
        esac
    done
}
