# Stands in for a filter that only the host has, by way of the files that the host has filtered.
# The arguments are the direction, a place in .git and, for `clean`, the file's name.
# shellcheck shell=sh
set -eu
place=$(git rev-parse --git-common-dir)/$2

if [ "$1" = smudge ]; then
    committed=$(mktemp)
    trap 'rm -f "$committed"' EXIT
    cat >"$committed"
    working=$place/$(git hash-object --no-filters "$committed")
    [ -f "$working" ] || working=$committed
    cat "$working"
    exit
fi

id=$(git hash-object --stdin --no-filters)
staged=$(git rev-parse --quiet --verify ":0:$3") || staged=
# A checkout of a version that the host has not shown writes the committed form, which may go back in as it is.
if [ "$id" = "$staged" ] || grep -qx "$id $staged" "$place"; then
    exec git cat-file blob "$staged"
fi
committed=$(sed -n "s/^$id //p" "$place" | head -n 1)
if [ -n "$committed" ] && git cat-file -e "$committed" 2>/dev/null; then
    exec git cat-file blob "$committed"
fi
echo "litterbox: $3 is under a git filter that only the host has, and would be committed unfiltered." >&2
echo "litterbox: apply it and commit it on the host, or set that filter up in this repository." >&2
exit 1
