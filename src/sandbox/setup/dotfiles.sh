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

# The mark has the place of the last copy, and the time when that was complete.
mark=$state/dotfiles
if [ "$(cat $mark 2>/dev/null)" = "$place" ] && [ -z "$(find "$place" -newer $mark 2>/dev/null | head -n 1)" ]; then
    rm -rf "$place"
elif [ -e "$place" ] || [ -L "$place" ]; then
    keep "$place"
fi
mv $state/dotfiles.new "$place"
trap 'echo "$place" >"$HOME/$mark"' EXIT

for script in install.sh install bootstrap.sh bootstrap script/bootstrap setup.sh setup script/setup; do
    if [ -f "$place/$script" ]; then
        cd "$place"
        chmod +x $script
        ./$script </dev/null
        exit
    fi
done

# git's settings come from the host, without the helpers and paths that would fail here.
(cd "$place" && find . -path ./.git -prune -o -path './.*' ! -type d -print) | while read -r file; do
    case $file in
    ./.gitconfig | ./.config/git/config | ./.gitignore | ./.gitmodules | ./.gitattributes | ./.github/* | */.git) ;;
    *) link "${file#./}" ;;
    esac
done
