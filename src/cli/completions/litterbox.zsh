#compdef litterbox
# Completion of litterbox for zsh.

_litterbox() {
    local lines
    lines=$(command litterbox complete-word -- "${(@Q)words[1,CURRENT-1]}" "${(Q)PREFIX}" 2>/dev/null)
    if (($? == 3)); then
        compset -P 1 '--*='
        _files
    else
        local -a described=(${(f)${lines//$'\t'/:}})
        _describe litterbox described
    fi
}

# Loaded from $fpath, this file is itself the function.
if [[ $funcstack[1] == _litterbox ]]; then
    _litterbox "$@"
else
    compdef _litterbox litterbox
fi
