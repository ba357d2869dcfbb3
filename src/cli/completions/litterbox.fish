# Completion of litterbox for fish.

function __litterbox_words
    set --local word (commandline --current-token --cut-at-cursor)
    command litterbox complete-word -- (commandline --current-process --tokenize --cut-at-cursor) "$word" 2>/dev/null
end

complete --command litterbox --no-files --arguments '(__litterbox_words)'
complete --command litterbox --force-files --condition '__litterbox_words >/dev/null; test $status = 3'
