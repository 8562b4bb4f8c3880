# Completion of sluice and sluice-worker. The programs answer from their own option tables.

function __sluice_candidates
    set -l words (commandline --current-process --tokenize --cut-at-cursor)
    set -l typed (commandline --current-token --cut-at-cursor)
    set -l program (string replace --regex '^~' $HOME -- $words[1])
    $program --complete $words[2..] "$typed" 2>/dev/null
end

for program in sluice sluice-worker
    complete --command $program --erase
    complete --command $program --no-files --arguments '(__sluice_candidates | string match --invert :files)'
    complete --command $program --force-files --condition 'contains -- :files (__sluice_candidates)'
end
