# Completion for gpuhour. Load it with: eval "$(gpuhour completion bash)"
_gpuhour() {
    local line=${COMP_LINE:0:COMP_POINT} words reply typed
    # COMP_WORDS is of no use: it is also split at = and :, which flags and contexts hold.
    read -ra words <<<"$line"
    [[ $line == *[[:space:]] ]] && words+=("")
    typed=${words[${#words[@]} - 1]}
    [[ $typed == --*=* ]] && typed=${typed#*=}
    COMPREPLY=()
    while IFS=$'\t' read -r reply _; do
        case $reply in
        :4) compopt +o default 2>/dev/null ;;
        :0) ;;
        *) printf -v reply %q "${reply#"${typed%"$2"}"}" && COMPREPLY+=("${reply//\\,/,}") ;;
        esac
    done < <("${1/#\~/$HOME}" __complete "${words[@]:1}" 2>/dev/null)
}
complete -o default -F _gpuhour gpuhour
