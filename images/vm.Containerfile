# What runs a box with `isolation: vm`: QEMU, virtiofsd and the guest's kernel. The box never writes this image.
ARG BASE=docker.io/library/debian:13
FROM ${BASE}

# bootstrap.sh reads this line too. The kernel needs some maker of an initramfs, and this is the smallest.
ARG PACKAGES="busybox-static linux-image-cloud-amd64 qemu-system-x86 tiny-initramfs virtiofsd"

# A bootstrapped base has them all, and then the build needs no network.
RUN if ! dpkg --status ${PACKAGES} >/dev/null 2>&1; then \
        apt-get update \
        && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends ${PACKAGES} \
        && rm -rf /var/lib/apt/lists/*; \
    fi
