#!/bin/sh
# Puts the user's dotfiles at ~/PLACE, and runs their install script. With none, links them into the home.
#
# Usage: dotfiles.sh PLACE [GIT_URL]
# Without a URL they come as a tar archive on standard input.
set -eu
cd
place=$1
state=.local/state/litterbox
kept=$state/replaced-$(date +%Y%m%d-%H%M%S)-$$
mounts=$(cut -d ' ' -f 5 /proc/self/mountinfo)

# Whether a path in the home lies in a mount or holds one, and so may be the host's own.
touches_mount() {
    for mount in $mounts; do
        case $mount/ in
        "$HOME/$1"/*) return 0 ;;
        "$HOME"/?*) case $HOME/$1 in "$mount"/*) return 0 ;; esac ;;
        esac
    done
    return 1
}

keep() {
    mkdir -p "$(dirname "$kept/$1")"
    mv "$1" "$kept/$1"
    echo "The earlier ~/$1 is now ~/$kept/$1"
}

link() {
    if touches_mount "$1" || { [ -L "$1" ] && [ "$(readlink "$1")" = "$HOME/$place/$1" ]; }; then
        return
    fi
    mkdir -p "$(dirname "$1")"
    if [ -e "$1" ] || [ -L "$1" ]; then keep "$1"; fi
    ln -s "$HOME/$place/$1" "$1"
}

if touches_mount "$place"; then
    echo "The dotfiles would go to ~/$place, where the box has its project or a mount." >&2
    exit 1
fi
rm -rf $state/dotfiles.new
mkdir -p $state/dotfiles.new "$(dirname "$place")"
if [ $# = 2 ]; then
    git clone --quiet --recurse-submodules -- "$2" $state/dotfiles.new
else
    tar -C $state/dotfiles.new -xmof -
fi

# After a failure it matches no other.
checksum() {
    { tar -C "$HOME" -cf - "./$place" 2>/dev/null || echo "$kept"; } | sha256sum || echo "$kept"
}

# The last copy goes only if it is just as its installation left it.
mark=$state/dotfiles
if [ "$(cat $mark 2>/dev/null)" = "$(checksum)" ]; then
    rm -rf "$place"
elif [ -e "$place" ] || [ -L "$place" ]; then
    keep "$place"
fi
mv $state/dotfiles.new "$place"
trap 'checksum >"$HOME/$mark"' EXIT

for script in install.sh install bootstrap.sh bootstrap script/bootstrap setup.sh setup script/setup; do
    if [ -f "$place/$script" ]; then
        cd "$place"
        chmod +x $script
        echo "Running ~/$place/$script, with no input"
        ./$script </dev/null
        exit
    fi
done

# git's settings come from the host, without the helpers and paths that would fail here.
files=$(cd "$place" && find . -path ./.git -prune -o -path './.*' ! -type d -print)
[ -n "$files" ] || echo "Nothing is linked, since no path in ~/$place starts with a dot. Add an install.sh, which may run stow."
printf '%s\n' "$files" | while read -r file; do
    case $file in
    "" | ./.gitconfig | ./.config/git/config | ./.gitignore | ./.gitmodules | ./.gitattributes | ./.github/* | */.git) ;;
    # With those options ssh would pass over the box's agent.
    ./.ssh/config) grep -qiE 'IdentitiesOnly|IdentityAgent' "$place/$file" || link .ssh/config ;;
    *) link "${file#./}" ;;
    esac
done
