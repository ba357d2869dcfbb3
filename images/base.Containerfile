# The default image. It has no user: the guest adds one when a box starts.
ARG BASE=docker.io/library/debian:stable
FROM ${BASE}

# bootstrap.sh reads this line too.
ARG PACKAGES="bash-completion ca-certificates curl git git-lfs git-man less man-db nano ncurses-base openssh-client procps rsync sudo tzdata"

# A bootstrapped base has them all, and then the build needs no network.
# A slim base tells dpkg to leave out manual pages.
RUN if ! dpkg --status ${PACKAGES} >/dev/null 2>&1; then \
        find /etc/dpkg/dpkg.cfg.d -type f -exec sed -i '\,path-exclude.*/usr/share/\(man\|groff\),d' {} + \
        && apt-get update \
        && DEBIAN_FRONTEND=noninteractive apt-get install --yes --reinstall --no-install-recommends ${PACKAGES} \
        && rm -rf /var/lib/apt/lists/*; \
    fi
