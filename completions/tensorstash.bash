# Completion for tensorstash, which itself says what may come next.
# shellcheck shell=bash

_tensorstash() {
  # Bash's own words are still quoted, and are split at : and = too. `eval` would run what is in them.
  local line=${COMP_LINE:0:COMP_POINT} typed=$2 words=() word='' begun='' quote='' letter i
  for ((i = 0; i < ${#line}; i++)); do
    letter=${line:i:1}
    if [[ $letter == \\ && ($quote == '' || ($quote == \" && ${line:i+1:1} == [\$\`\"\\])) ]]; then
      ((++i < ${#line})) || typed=${typed%\\}
      word+=${line:i:1}
    elif [[ $letter == "$quote" ]]; then
      quote=''
    elif [[ -z $quote && $letter == [\"\'] ]]; then
      quote=$letter
    elif [[ -z $quote && $letter == [[:space:]] ]]; then
      [[ -z $begun ]] || words+=("$word")
      word='' begun=''
      continue
    elif [[ -z $begun && ${line:i:2} == \~/ ]]; then
      word=$HOME
    else
      word+=$letter
    fi
    begun=yes
  done

  local kind candidate rest
  COMPREPLY=()
  {
    read -r kind
    [[ $kind != files ]] || compopt -o default
    while IFS=$'\t' read -r candidate _; do
      # What has been typed stays as it is, and the rest is quoted to suit it.
      rest=${candidate#"$word"}
      if [[ $quote == \' ]]; then
        rest=${rest//\'/"'\\''"}
      elif [[ $quote == \" ]]; then
        for letter in \\ \$ \` \"; do rest=${rest//"$letter"/"\\$letter"}; done
        rest=${rest//!/'"\!"'}
      elif [[ -n $rest ]]; then
        printf -v rest %q "$rest"
      fi
      # Readline would take a last quotation mark for the closing one.
      [[ -z $quote || $rest != *"$quote" ]] || rest+=$quote
      COMPREPLY+=("$typed$rest")
    done
  } < <("${words[0]}" --complete "${words[@]:1}" "$word" 2>/dev/null)
}

complete -F _tensorstash tensorstash
