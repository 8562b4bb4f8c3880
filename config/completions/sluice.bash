# shellcheck shell=bash
# Completion of sluice and sluice-worker. The programs answer from their own option tables.

_sluice() {
    local word words=() candidate
    # Bash makes three words of --name=value.
    for word in "${COMP_WORDS[@]:1:COMP_CWORD-1}"; do
        [[ $word == = ]] || words+=("$word")
    done
    COMPREPLY=()
    while IFS=$'\t' read -r candidate _; do
        if [[ $candidate == :files ]]; then
            compopt -o default
        else
            COMPREPLY+=("$candidate")
        fi
    done < <("${1/#\~/$HOME}" --complete "${words[@]}" "${2#=}" 2>/dev/null)
}

complete -F _sluice sluice sluice-worker
