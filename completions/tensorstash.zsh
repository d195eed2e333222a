#compdef tensorstash
# Completion for tensorstash, which itself says what may come next.

local -a before lines described
local line typed=${PREFIX%%[^-]*}
before=("${(@Q)words[1,CURRENT-1]}")
before=("${(@)before/#\~\//$HOME/}")
# Zsh does the matching, so only an option's name is passed on.
[[ $PREFIX == --*=* ]] && typed=${PREFIX%%=*}=
lines=("${(@f)$("$before[1]" --complete "${(@)before[2,-1]}" "$typed" 2>/dev/null)}")

if [[ $lines[1] == files ]]; then
  compset -P '--*='
  _files
elif [[ $lines[2] == *$'\t'* ]]; then
  for line in "${(@)lines[2,-1]}"; do described+=("${line/$'\t'/:}"); done
  _describe tensorstash described
else
  compadd -- "${(@)lines[2,-1]}"
fi
