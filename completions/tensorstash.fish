# Completion for tensorstash, which itself says what may come next.

function __tensorstash_complete
    set -l before (commandline --current-process --tokenize --cut-at-cursor | string replace --regex '^~/' "$HOME/")
    set -l typed (commandline --current-token --cut-at-cursor)
    # Fish does the matching and the quoting, so only an option's name is passed on.
    set -l option (string match --regex -- '^--[^=]*=|^-' "$typed")
    set -l lines ($before[1] --complete $before[2..-1] "$option" 2>/dev/null)
    if test "$lines[1]" = files
        __fish_complete_path (string replace -- "$option" '' "$typed") | string replace --regex '^' -- "$option"
    else
        string join -- \n $lines[2..-1]
    end
end

complete --command tensorstash --no-files --arguments '(__tensorstash_complete)'
