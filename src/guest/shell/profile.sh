# Written by Litterbox at each start.
# shellcheck shell=sh

# /etc/profile has just dropped the image's PATH.
if [ -n "${LITTERBOX_PATH-}" ]; then
    PATH=$LITTERBOX_PATH
    unset LITTERBOX_PATH
fi

# The host name is the box's name. A prompt that lacks it gets it in front.
_litterbox_prompt() {
    case ${PS1-} in
    "" | *\\[hH]* | *"[${LITTERBOX-}] "*) ;;
    *) PS1="[${LITTERBOX-}] $PS1" ;;
    esac
    return "$1"
}
if [ -n "${BASH_VERSION-}" ]; then
    # shellcheck disable=SC2016 # It is expanded before each prompt.
    PROMPT_COMMAND=${PROMPT_COMMAND:+$PROMPT_COMMAND
}'_litterbox_prompt $?'
elif [ -z "${ZSH_VERSION-}" ]; then
    _litterbox_prompt 0
fi
