# The default image. It has no user: the guest adds one when a box starts.
ARG BASE=docker.io/library/debian:stable-slim
FROM ${BASE}

# bootstrap.sh reads this line too.
ARG PACKAGES="ca-certificates curl git git-lfs less nano ncurses-base openssh-client procps sudo"

# A bootstrapped base has them all, and then the build needs no network.
RUN if ! dpkg --status ${PACKAGES} >/dev/null 2>&1; then \
        apt-get update \
        && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends ${PACKAGES} \
        && rm -rf /var/lib/apt/lists/*; \
    fi
