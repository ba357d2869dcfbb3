#!/usr/bin/env bash
# Gives the account its images. Under emulation this would take minutes.
set -euo pipefail

install -d -o alice -m 700 /run/user/1000
podman() {
    runuser -u alice -- env --chdir=/ XDG_RUNTIME_DIR=/run/user/1000 \
        podman --cgroup-manager=cgroupfs --events-backend=none "$@"
}

for image in busybox debian litterbox-engine; do
    podman import --quiet "/setup/$image.tar" "localhost/$image"
    # The first container with a box's ids costs a copy of the whole image.
    podman create --userns=keep-id:uid=1000,gid=1000 --network=none "localhost/$image" true
done
podman rm --all
