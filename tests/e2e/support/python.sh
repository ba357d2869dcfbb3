#!/bin/sh
# Runs the test host's Python in a box that has /usr mounted at /host/usr.
libraries=$(echo /host/usr/lib/*-linux-gnu)
# shellcheck disable=SC2211 # The loader's name depends on the architecture.
exec "$libraries"/ld-linux-*.so.? --library-path "$libraries" /host/usr/bin/python3 "$@"
