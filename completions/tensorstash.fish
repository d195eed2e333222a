# Completion for tensorstash, which itself says what may come next.

function __tensorstash_ask
    set -l before (commandline --current-process --tokenize --cut-at-cursor | string replace --regex -- '^~/' "$HOME/")
    # Fish does the matching and the quoting, so only an option's name is passed on.
    set -l option (commandline --current-token --cut-at-cursor | string match --regex -- '^--[^=]*=|^-')
    $before[1] --complete $before[2..-1] "$option" 2>/dev/null
end

function __tensorstash_wants_files
    set -l answer (__tensorstash_ask)
    test "$answer[1]" = files
end

complete --command tensorstash --no-files --arguments '(__tensorstash_ask)[2..-1]'
complete --command tensorstash --force-files --condition __tensorstash_wants_files
