# Completion of litterbox for bash.
# shellcheck shell=bash

_litterbox() {
    # Bash cuts words at = and :, so join the pieces that no space parts.
    local rest=${COMP_LINE:0:COMP_POINT} words=() piece
    for piece in "${COMP_WORDS[@]:0:COMP_CWORD+1}"; do
        if [[ ${#words[@]} == 0 || $rest == [[:space:]]* ]]; then
            words+=("")
            rest=${rest#"${rest%%[![:space:]]*}"}
        fi
        words[-1]+=${rest:0:${#piece}}
        rest=${rest:${#piece}}
    done

    local lines word status=0
    lines=$(command litterbox complete-word -- "${words[@]}" 2>/dev/null) || status=$?
    COMPREPLY=()
    if ((status == 3)); then
        compopt -o default
    elif [[ $lines ]]; then
        # Only $2, the end of the word, is replaced.
        while IFS=$'\t' read -r word _; do
            COMPREPLY+=("${word:${#words[-1]}-${#2}}")
        done <<<"$lines"
    fi
}

complete -F _litterbox litterbox
