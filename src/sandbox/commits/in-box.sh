# What the host asks of the box's own git. The first argument names the job.
# shellcheck shell=sh
set -eu
if ! command -v git >/dev/null; then
    case $1 in
    known | unpushed) echo no-git && exit ;;
    *) echo "git is not installed" >&2 && exit 1 ;;
    esac
fi
export LC_ALL=C GIT_EDITOR=true GIT_LFS_SKIP_SMUDGE=1 GIT_LITERAL_PATHSPECS=1
head=$(git rev-parse --quiet --verify HEAD) || head=
branch=$(git symbolic-ref --quiet HEAD) || branch=
detached=
[ -n "$branch" ] || detached=HEAD

# Of the ids on standard input, those that exist here, as exclusions.
exclusions() {
    git cat-file --batch-check='^%(objectname)' | grep '^\^' || true
}

# Ends the job with a word that the host explains.
answer() {
    printf '%s\n' "$@"
    exit
}

# Answers unless git is at rest, and HEAD is the branch $1 at the commit $2.
expect_at() {
    for name in index HEAD $branch; do
        lock=$(git rev-parse --git-path "$name.lock") waited=0
        while [ -e "$lock" ]; do
            [ $((waited += 1)) -le 50 ] || answer locked "$lock"
            sleep 0.1
        done
    done
    for state in rebase-merge rebase-apply MERGE_HEAD CHERRY_PICK_HEAD REVERT_HEAD BISECT_LOG; do
        [ ! -e "$(git rev-parse --git-path $state)" ] || answer unfinished
    done
    [ -z "$(git ls-files --unmerged)" ] || answer unfinished
    [ "$(git symbolic-ref --quiet HEAD || true) $(git rev-parse --quiet --verify HEAD || true)" = "$1 $2" ] || answer moved
}

in_aside() {
    git -C "$aside" -c core.hooksPath=/dev/null -c rebase.updateRefs=false -c rebase.autoSquash=false \
        -c rerere.enabled=false -c gc.auto=0 "$@"
}

remove_aside() {
    git worktree remove --force --force "$aside" 2>/dev/null || rm -rf "$aside"
}

# Commits are merged in a working tree of their own, so a conflict leaves the box's as it was.
check_out_aside() {
    aside=$(cd "$(git rev-parse --git-common-dir)" && pwd)/litterbox/aside
    remove_aside
    trap remove_aside EXIT
    git var GIT_COMMITTER_IDENT >/dev/null 2>&1 ||
        export GIT_COMMITTER_NAME=Litterbox GIT_COMMITTER_EMAIL=litterbox@localhost
    git -c core.hooksPath=/dev/null worktree add --quiet --force --detach "$aside" "$1"
}

# Takes "ours" or "theirs" for each whole file that is still in conflict.
take_whole_files() {
    # shellcheck disable=SC2016
    in_aside diff --name-only -z --diff-filter=U | (cd "$aside" && xargs -0 -r -n 1 sh -c \
        'if git -c core.hooksPath=/dev/null checkout "--$0" -- "$1"; then git add -f -- "$1"; else git rm -qf -- "$1"; fi' "$1")
}

# Puts the commits after $2 onto $1. In a conflict $3 wins, if it is given.
rebase_aside() {
    in_aside rebase --quiet --rebase-merges ${3:+-X "$3"} ${signing:+"$signing"} --onto "$1" "$2" && return
    while [ -n "$3" ] && [ -n "$(in_aside ls-files --unmerged)" ]; do
        take_whole_files "$3" || return
        in_aside rebase --continue && return
    done
    return 1
}

case $1 in
unpushed)
    echo commits
    known=$(exclusions)
    printf %s "$known" | git log --no-show-signature --format='%h %s' --max-count="$2" --stdin --branches --tags $detached --not --remotes
    # git logs the id of a detached HEAD when it is left. All else that only the log has was rewritten or dropped.
    left=$(git reflog --format=%gs 2>/dev/null | sed -n 's/^checkout: moving from \([0-9a-f]\{40,\}\) to .*/\1/p')
    [ -z "$left" ] || printf '%s\n' "$left" ${known:+"$known"} | git log --no-show-signature --ignore-missing --max-count="$2" \
        --format='%h %s (on no branch; "git branch NAME %h" puts it on one)' --stdin --not --all
    { git diff --cached --name-only --diff-filter=d && git -c core.fsmonitor= diff-files --name-only; } | sort | uniq -d |
        while read -r name; do git diff --quiet -- "$name" || echo "the staged version of $name"; done
    # `git submodule` is slow to find that it has nothing to do.
    staged=$(git ls-files --stage)
    printf %s "$staged" | grep -q '^160000 ' || exit 0
    git submodule --quiet foreach --recursive "git log --format='%h %s' --max-count=$2 HEAD --branches --not --remotes --tags
        git stash list --format='%gd %s'"
    ;;
filters)
    git config --get-regexp '^filter\..*\.(clean|process)$' | grep -v stand-in-filter || true
    ;;
bundle)
    known=$(exclusions)
    new=$(printf %s "$known" | git rev-list --max-count=1 --stdin --branches $detached)
    [ -z "$new" ] || printf %s "$known" | git -c pack.window=0 -c pack.compression=1 bundle create --quiet - --branches $detached --stdin
    ;;
position)
    answer "$branch" "$head"
    ;;
known)
    echo commits
    git for-each-ref --count=10000 --format='%(objectname)' refs/host refs/heads refs/remotes
    git rev-list --max-count=1000 --all
    ;;
receive)
    # The input is a line for each of the host's branches, an empty line and a pack. $2 says whether to set refs.
    updates=
    while read -r id name && [ -n "$id" ]; do
        updates="${updates}update refs/host/$name $id
"
    done
    git index-pack --stdin >/dev/null
    [ "$2" = set ] || exit 0
    git for-each-ref --format='%(refname)' refs/host | while read -r name; do
        case $updates in *"update $name "*) ;; *) echo "delete $name" ;; esac
    done | git update-ref --no-deref --stdin
    printf %s "$updates" | git update-ref --no-deref --stdin
    ;;
prepare)
    # Finds the commit that the branch would move to, and changes nothing.
    target=$4 own_after=$5 may_rewrite=$6 winner=$7 second_try=$8 signing=$9
    expect_at "$2" "$3"
    [ -n "$target" ] || answer stays
    if [ -z "$head" ] || git merge-base --is-ancestor "$head" "$target"; then answer forward "$target"; fi
    if [ -z "$may_rewrite" ]; then
        [ -n "$own_after" ] || answer unrelated
        [ -z "$(git rev-list --max-count=1 --merges "$target..$head")" ] || answer merges
        [ "$(git rev-list --count "$target..$head")" = "$(git rev-list --count "$target..$head" --not --remotes)" ] ||
            answer pushed
    fi
    [ "$own_after" != "$head" ] || answer rebase "$target"
    check_out_aside "$head"
    for side in "$winner" ${second_try:+"$second_try"}; do
        in_aside rebase --abort 2>/dev/null || true
        if said=$(rebase_aside "$target" "${own_after:-$target}" "$side" 2>&1); then
            answer rebase "$(in_aside rev-parse HEAD)"
        fi
    done
    files=$(in_aside diff --name-only --diff-filter=U)
    [ -z "$files" ] || answer conflict "$files"
    echo "$said" >&2
    exit 1
    ;;
move)
    # Only the branch and the index move. The host has merged the working files.
    expect_at "$2" "$3"
    old=${head:-$(git hash-object -t tree /dev/null)} new=$4
    if ! git read-tree -n -i -m "$old" "$new" 2>/dev/null; then
        # Staged changes are put on top of the new commit. What conflicts stays in that ref's log.
        old=$(git write-tree)
        check_out_aside "$4"
        staged=$(git -c user.name=Litterbox -c user.email=litterbox@localhost \
            commit-tree --no-gpg-sign ${head:+-p "$head"} -m "What was staged before a sync" "$old")
        git update-ref --create-reflog refs/litterbox/staged "$staged"
        in_aside cherry-pick --no-commit -X ours "$staged" >/dev/null 2>&1 || take_whole_files ours >/dev/null 2>&1
        new=$(in_aside write-tree)
    fi
    git read-tree -i -m "$old" "$new"
    if ! git update-ref -m "litterbox sync" HEAD "$4" "$head"; then
        git read-tree -i -m "$new" "$old"
        exit 1
    fi
    answer 'done'
    ;;
esac
