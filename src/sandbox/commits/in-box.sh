# What the host asks of the box's own git. The first argument names the job.
# shellcheck shell=sh
set -eu
command -v git >/dev/null || { echo "git is not installed" >&2; exit 1; }
head=$(git rev-parse --quiet --verify HEAD) || head=
branch=$(git symbolic-ref --quiet HEAD) || branch=
detached=
[ -n "$branch" ] || detached=HEAD

# Of the ids on standard input, those that exist here, as exclusions.
exclusions() {
    git cat-file --batch-check='^%(objectname)' | grep '^\^' || true
}

case $1 in
unpushed)
    exclusions | git log --no-show-signature --format='%h %s' --max-count="$2" --stdin --branches --tags $detached --not --remotes
    git stash list --format='%gd %s'
    # `git submodule` is slow to find that it has nothing to do.
    staged=$(git ls-files --stage)
    printf %s "$staged" | grep -q '^160000 ' || exit 0
    git submodule --quiet foreach --recursive "git log --format='%h %s' --max-count=$2 HEAD --branches --not --remotes --tags"
    ;;
bundle)
    known=$(exclusions)
    new=$(printf %s "$known" | git rev-list --max-count=1 --stdin --branches $detached)
    [ -z "$new" ] || printf %s "$known" | git bundle create --quiet - --branches $detached --stdin
    ;;
position)
    echo "$branch"
    echo "$head"
    git rev-list --max-count=1000 --all
    ;;
follow)
    # Only the branch and the index move. The host merges the working files afterwards.
    git index-pack --stdin >/dev/null
    target=$2
    git update-ref refs/host/HEAD "$target"
    if [ -n "$head" ] && git merge-base --is-ancestor "$target" "$head"; then exit; fi
    for state in rebase-merge rebase-apply MERGE_HEAD CHERRY_PICK_HEAD; do
        [ ! -e "$(git rev-parse --git-path $state)" ] || { echo "a merge or rebase is unfinished" >&2; exit 1; }
    done
    outcome=forwarded
    if [ -n "$head" ] && ! git merge-base --is-ancestor "$head" "$target"; then
        aside=$(mktemp -d)
        trap 'git worktree remove --force "$aside" 2>/dev/null || rm -rf "$aside"' EXIT
        export GIT_LFS_SKIP_SMUDGE=1
        git -c core.hooksPath=/dev/null worktree add --quiet --detach "$aside" "$head"
        if ! said=$(git -C "$aside" -c core.hooksPath=/dev/null -c rebase.updateRefs=false rebase --quiet "$target" 2>&1); then
            files=$(git -C "$aside" diff --name-only --diff-filter=U)
            echo "${files:+its commits conflict with those of the host in }${files:-$said}" >&2
            exit 1
        fi
        target=$(git -C "$aside" rev-parse HEAD)
        outcome=rebased
    fi
    git update-ref -m "litterbox sync" HEAD "$target" "$head"
    git read-tree -i -m ${head:+"$head"} "$target" 2>/dev/null || git reset --quiet
    echo $outcome
    ;;
esac
