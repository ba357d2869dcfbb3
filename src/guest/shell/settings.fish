# Written by Litterbox.

# The host name is the box's name. A prompt that lacks it gets it in front.
function _litterbox_prompt --on-event fish_prompt
    functions fish_prompt | string match --quiet --regex 'prompt_login|hostname|LITTERBOX'; and return
    functions --erase _litterbox_own_prompt
    functions --copy fish_prompt _litterbox_own_prompt
    function fish_prompt
        set --local own (_litterbox_own_prompt | string collect)
        printf '[%s] %s' $LITTERBOX "$own"
    end
end
