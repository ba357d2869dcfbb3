# The engine of a box with `docker: true`: Podman, and Docker's own clients.
ARG BASE=docker.io/library/debian:13
FROM ${BASE}

# bootstrap.sh reads this line too.
ARG PACKAGES="aardvark-dns ca-certificates catatonit crun docker-cli docker-compose netavark nftables passt podman"

# A bootstrapped base has them all, and then the build needs no network.
RUN if ! dpkg --status ${PACKAGES} >/dev/null 2>&1; then \
        apt-get update \
        && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends ${PACKAGES} \
        && rm -rf /var/lib/apt/lists/*; \
    fi
