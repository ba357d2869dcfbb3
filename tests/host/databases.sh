#!/usr/bin/env bash
# Makes a file tree with PostgreSQL, Redis, and Python with testcontainers.
#
# Usage: tests/host/databases.sh OUTPUT.tar
set -euo pipefail

suite=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
grep -qx 'ID=debian' /etc/os-release || suite=stable
tree=$(mktemp -d)
trap 'rm -rf --one-file-system "$tree"' EXIT
chmod 755 "$tree"

# Unpacked but not installed, and without PostgreSQL's compiler: that takes a fraction of the time and space.
mmdebstrap --variant=extract --format=directory \
    --include=busybox-static,libc-bin,postgresql,redis-server,python3,util-linux,nftables "${suite:-stable}" "$tree"
rm -rf "$tree"/usr/share/{doc,locale,man,perl,i18n} "$tree"/usr/lib/*/{libLLVM*,libz3*,perl*} "${tree:?}"/dev \
    "$tree"/usr/lib/postgresql/*/lib/{bitcode,llvmjit*}
install -d -m 1777 "$tree/tmp" "$tree/var/run/postgresql"
install -d -m 700 -o 999 -g 999 "$tree/var/lib/postgresql/data"
install -d -o 998 -g 998 "$tree/data"
mkdir -p "$tree/bin" "$tree/usr/local/bin"
[[ -e $tree/bin/busybox ]] || ln -s ../usr/bin/busybox "$tree/bin/"
chroot "$tree" /bin/busybox --install -s /bin
chroot "$tree" /bin/sh -c 'ln -s /usr/lib/postgresql/*/bin/* /usr/local/bin/'
printf '%s\n' root:x:0:0::/root:/bin/sh postgres:x:999:999::/:/bin/sh redis:x:998:998::/:/bin/sh >"$tree/etc/passwd"
printf '%s\n' root:x:0: postgres:x:999: redis:x:998: >"$tree/etc/group"

# As the usual image does: as root it sets a cluster up, and then it becomes the database's user.
cat >"$tree/usr/local/bin/start-postgres" <<'END'
#!/bin/sh -e
export PGDATA=/var/lib/postgresql/data
if [ "$(id -u)" = 0 ]; then
    chown postgres $PGDATA
    exec /usr/bin/setpriv --reuid=postgres --regid=postgres --clear-groups "$0" "$@"
fi
if [ ! -e $PGDATA/PG_VERSION ]; then
    echo "$POSTGRES_PASSWORD" >/tmp/password
    initdb --no-sync --auth-host=scram-sha-256 --pwfile=/tmp/password
    pg_ctl start --options=--listen_addresses=
    for file in /docker-entrypoint-initdb.d/*.sql; do [ ! -e "$file" ] || psql --file="$file"; done
    pg_ctl stop
fi
exec "$@" -c listen_addresses='*'
END
chmod 755 "$tree/usr/local/bin/start-postgres"

python3 -m pip install --quiet --no-compile --only-binary=:all: --target="$tree/usr/lib/python3/dist-packages" \
    --python-version="$(basename "$tree"/usr/lib/python3.*/ | cut -c 7-)" 'testcontainers==4.*'
tar -C "$tree" -cf "$1.part" .
mv "$1.part" "$1"
