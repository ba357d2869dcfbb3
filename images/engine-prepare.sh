#!/bin/sh
# Runs in the container of a box's engine, at each start: sets Podman up, and offers the box Docker's clients.
#
# Usage: engine-prepare.sh OFFER_DIRECTORY STORE_DIRECTORY VOLUMES_DIRECTORY
# BOX_HOME is the home of the box's user.
set -eu
offer=$1 store=$2 volumes=$3

# Podman takes an empty one as the sign of a new boot.
rm -rf "$XDG_RUNTIME_DIR"
install -d -m 700 "$XDG_RUNTIME_DIR"
rm -rf "$store/tmp"
mkdir -p "$store/tmp" "$XDG_CONFIG_HOME/containers"

# For containers that mount it.
ln -sf "$offer/docker.sock" /run/docker.sock

cat >"$XDG_CONFIG_HOME/containers/storage.conf" <<END
[storage]
driver = "overlay"
graphroot = "$store/images"
runroot = "$XDG_RUNTIME_DIR/containers"
END

# Its containers pass the same gate, which answers for registries and secrets' hosts with a certificate of its own.
trusted='' variables=''
if [ -n "${SSL_CERT_FILE-}" ]; then
    bundle=/run/litterbox-certificates.pem
    trusted=", \"$SSL_CERT_FILE:$bundle:ro\""
    for name in SSL_CERT_FILE CURL_CA_BUNDLE GIT_SSL_CAINFO REQUESTS_CA_BUNDLE PIP_CERT NODE_EXTRA_CA_CERTS CARGO_HTTP_CAINFO; do
        variables="$variables, \"$name=$bundle\""
    done
fi

# No setting gives a build variables, so the runtime adds them. An image's own come later, and win.
runtime=$XDG_CONFIG_HOME/containers/crun
cat >"$runtime" <<END
#!/bin/sh
for word; do
    [ "\${last-}" != --bundle ] || sed -i '0,\\|"env": *\\[|s||&${variables#,}${variables:+,}|' "\$word/config.json"
    last=\$word
done
exec /usr/bin/crun "\$@"
END
chmod +x "$runtime"

# The address is the one by which pasta offers the box's loopback. The others are for a box that has no uplink.
cat >"$XDG_CONFIG_HOME/containers/containers.conf" <<END
[containers]
log_driver = "k8s-file"
volumes = ["/sys:/sys:ro"$trusted]
env = ["PATH=$PATH"$variables]
host_containers_internal_ip = "169.254.1.2"
[engine]
cgroup_manager = "cgroupfs"
events_logger = "file"
image_copy_tmp_dir = "$store/tmp"
volume_path = "$volumes"
[engine.runtimes]
crun = ["$runtime"]
[network]
pasta_options = ["-4", "-a", "10.0.2.100", "-n", "24", "-g", "10.0.2.2", "--map-guest-addr", "none", "--map-host-loopback", "169.254.1.2"]
END

# As in Docker: a short name is Docker Hub's, and a registry on loopback needs no TLS.
cat >"$XDG_CONFIG_HOME/containers/registries.conf" <<END
unqualified-search-registries = ["docker.io"]
[[registry]]
location = "localhost"
insecure = true
[[registry]]
location = "127.0.0.1"
insecure = true
END
ln -sfn "$BOX_HOME/.config/containers/registries.conf.d" "$XDG_CONFIG_HOME/containers/"

# The clients must run in any image, so they bring their libraries.
clients="/usr/bin/docker /usr/libexec/docker/cli-plugins/docker-compose"
# shellcheck disable=SC2086 # No path has a space.
stamp=$(stat --format='%s %Y' $clients)
[ "$stamp" != "$(cat "$offer/stamp" 2>/dev/null)" ] || exit 0
rm -rf "${offer:?}/stamp" "${offer:?}/bin" "${offer:?}/lib"
mkdir "$offer/bin" "$offer/lib"
for client in $clients; do
    name=${client##*/}
    ldd "$client" | grep -o '/[^ ]*' | xargs cp --dereference --target-directory="$offer/lib" "$client"
    cat >"$offer/bin/$name" <<END
#!/bin/sh
export DOCKER_BUILDKIT="\${DOCKER_BUILDKIT-0}"
exec $(echo "$offer"/lib/ld-*) --library-path $offer/lib --argv0 "\$0" $offer/lib/$name "\$@"
END
done
chmod -R a+rX "$offer"
chmod 755 "$offer"/bin/*
echo "$stamp" >"$offer/stamp"
