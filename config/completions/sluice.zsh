#compdef sluice sluice-worker
# Installed as _sluice. The programs answer from their own option tables.

local -a lines
lines=(${(f)"$(${~words[1]} --complete "${(@Q)words[2,CURRENT-1]}" "$PREFIX" 2>/dev/null)"})
if [[ $lines[1] == :files ]]; then
    compset -P '*='
    _files
else
    lines=(${lines%$'\t'})
    lines=(${lines/$'\t'/:})
    _describe sluice lines
fi
