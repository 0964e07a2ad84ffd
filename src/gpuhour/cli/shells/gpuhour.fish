# Completion for gpuhour. Load it with: gpuhour completion fish | source
function __gpuhour_complete
    set -l words (commandline -opc)
    set -l typed (commandline -ct)
    set -l flag (string match -r -- '^--[^=]+=' "$typed")
    set -l replies ($words[1] __complete $words[2..] "$typed" 2>/dev/null)
    if test "$replies[-1]" = :0
        set replies (__fish_complete_path (string replace -r -- '^--[^=]+=' '' "$typed"))
    else
        set -e replies[-1]
    end
    string join \n -- "$flag"$replies
end
complete -c gpuhour -f -a '(__gpuhour_complete)'
