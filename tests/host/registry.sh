#!/usr/bin/env bash
# Lays out docker-registry's storage with the cluster's images. Runs as root, from the checkout.
# A push would compress each layer, for every new node to expand again.
#
# Usage: tests/host/registry.sh OUTPUT_DIRECTORY
set -euo pipefail
shopt -s inherit_errexit
# shellcheck source=tests/host/common.sh
source tests/host/common.sh

work=$1.part
storage=$work/docker/registry/v2
architecture=$(dpkg --print-architecture)
rm -rf "$work"
mkdir -p "$work"

write() {
    install -D -m 644 <(printf %s "$2") "$1"
}

# Stores FILE, links it from PLACE in the repository, and prints its descriptor.
add_blob() {
    local repository=$1 place=$2 type=$3 file=$4 sum
    sum=$(sha256sum <"$file" | cut -c 1-64)
    mkdir -p "$storage/blobs/sha256/${sum::2}/$sum"
    ln --force "$file" "$storage/blobs/sha256/${sum::2}/$sum/data"
    write "$storage/repositories/$repository/$place/sha256/$sum/link" "sha256:$sum"
    echo "{\"mediaType\": \"application/vnd.oci.image.$type\", \"digest\": \"sha256:$sum\", \"size\": $(stat -c %s "$file")}"
}

add_image() {
    local repository=${1%:*} tag=${1#*:} tarball=$2 command=$3 layer config manifest
    layer=$(add_blob "$repository" _layers layer.v1.tar "$tarball")
    jq --arg architecture "$architecture" --argjson command "$command" \
        '{$architecture, os: "linux", config: {Cmd: $command}, rootfs: {type: "layers", diff_ids: [.digest]}}' \
        <<<"$layer" >"$work/config"
    config=$(add_blob "$repository" _layers config.v1+json "$work/config")
    jq --argjson config "$config" \
        '{schemaVersion: 2, mediaType: "application/vnd.oci.image.manifest.v1+json", $config, layers: [.]}' \
        <<<"$layer" >"$work/manifest"
    manifest=$(add_blob "$repository" _manifests/revisions manifest.v1+json "$work/manifest")
    write "$storage/repositories/$repository/_manifests/tags/$tag/current/link" "$(jq --raw-output .digest <<<"$manifest")"
    rm "$work/config" "$work/manifest"
}

add_image base:latest "$(base_tarball)" '["bash"]'
add_image busybox:latest "$(busybox_tarball)" '["sh"]'
# The node asks here for Docker Hub's images too.
add_image library/busybox:stable "$(busybox_tarball)" '["sh"]'
tar -C /usr/bin --dereference -cf "$work/pause.tar" catatonit
add_image pause:latest "$work/pause.tar" '["/catatonit", "-P"]'
rm "$work/pause.tar"

mv "$work" "$1"
