# Runs Litterbox on a box's other machine, and takes a copy of it first if need be. It arrives on standard input,
# after the values of `data`, `build` and `architecture`. A shell reads all of a group before it runs any of it.
# shellcheck shell=sh disable=SC2154
{
    export LITTERBOX_FAR="$data"
    copy=$data/guest/$build
    if [ "$(uname -sm)" != "$architecture" ]; then
        PATH=$PATH:$HOME/.local/bin:$HOME/.cargo/bin
        echo && echo "litterbox-other $(uname -sm)"
        exec litterbox far
    fi
    if [ ! -e "$copy/start" ]; then
        (umask 077 && mkdir -p "$data") && mkdir -p "$data/guest" "$data/arriving/$$" || exit
        echo && echo litterbox-lacking
        read -r length
        # Some tars leave the end of their input unread.
        head -c "$length" | { tar -xzomf - -C "$data/arriving/$$" && cat >/dev/null; } &&
            { mv -T "$data/arriving/$$" "$copy" 2>/dev/null || [ -e "$copy/start" ]; }
        status=$?
        rm -rf "$data/arriving/$$"
        [ $status = 0 ] || exit
    fi
    # A login may have printed half a line.
    echo && exec "$copy/start" far
}
