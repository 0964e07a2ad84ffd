#compdef gpuhour
# Completion for gpuhour. Load it, after compinit, with: eval "$(gpuhour completion zsh)"
_gpuhour() {
    local -a replies
    replies=("${(@f)$(${~words[1]} __complete "${(@Q)words[2,CURRENT]}" 2>/dev/null)}")
    [[ $PREFIX == --*=* ]] && compset -P 1 '*='
    if [[ $replies[-1] == :0 ]]; then
        _files
    else
        replies=("${(@)${(@)replies[1,-2]//:/\\:}/$'\t'/:}")
        _describe gpuhour replies
    fi
}
if [[ $funcstack[1] == _gpuhour ]]; then _gpuhour; else compdef _gpuhour gpuhour; fi
