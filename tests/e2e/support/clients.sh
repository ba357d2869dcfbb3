#!/bin/sh
# Prints the name of each client that reaches its server. Python and Node are the test host's, mounted at /host/usr.
#
# Usage: clients.sh SITE SSH_TARGET
exec 2>/dev/null
url=https://$1 certificate=/site/cert.pem
borrowed() {
    libraries=$(echo /host/usr/lib/*-linux-gnu)
    # shellcheck disable=SC2211 # The loader's name depends on the architecture.
    "$libraries"/ld-linux-*.so.? --library-path "$libraries" "$@"
}
curl -fs --cacert $certificate "$url" | grep -q served && echo curl
GIT_SSL_CAINFO=$certificate git ls-remote "$url/repo.git" && echo git
ssh -n -i key -o IdentityAgent=none -o KnownHostsCommand=none -o BatchMode=yes -o StrictHostKeyChecking=no "$2" true && echo ssh
SSL_CERT_FILE=$certificate borrowed /host/usr/bin/python3 -c \
    "import urllib.request as r; assert b'served' in r.urlopen('$url').read()" && echo python
NODE_EXTRA_CA_CERTS=$certificate borrowed /host/usr/bin/node -e \
    "fetch('$url').then(r => r.text()).then(t => process.exit(+!t.includes('served')))" && echo node
true
