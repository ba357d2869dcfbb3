# Stands in for a clean filter that only the host has. A file that is unchanged gives what is committed for it, and
# any other is refused. The arguments are a table in .git and the file's name.
# shellcheck shell=sh
set -eu
table=$(git rev-parse --git-common-dir)/$1
id=$(git hash-object --stdin --no-filters)
staged=$(git rev-parse --quiet --verify ":0:$2") || staged=
# A checkout in the box writes the committed form, which may go back in as it is.
if [ "$id" = "$staged" ] || grep -qx "$id $staged" "$table"; then
    exec git cat-file blob "$staged"
fi
committed=$(sed -n "s/^$id //p" "$table" | head -n 1)
if [ -n "$committed" ] && git cat-file -e "$committed" 2>/dev/null; then
    exec git cat-file blob "$committed"
fi
echo "litterbox: $2 is under a git filter that only the host has, and would be committed unfiltered." >&2
echo "litterbox: apply it and commit it on the host, or set that filter up in this repository." >&2
exit 1
