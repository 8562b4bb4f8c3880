#!/usr/bin/env bash
# Where the files of an installation go. `make install` runs this, and then links the programs into bin/.
set -euo pipefail
source "$(dirname "$0")/common.sh"

USAGE="usage: PREFIX=FOLDER SYSCONFDIR=FOLDER [DESTDIR=FOLDER] $0 add|remove"

[[ ${PREFIX:-} == /* && ${SYSCONFDIR:-} == /* ]] || die "PREFIX and SYSCONFDIR must be absolute paths"
top=${DESTDIR:-}$PREFIX
settings=${DESTDIR:-}$SYSCONFDIR/sluice/worker.json
unit=$top/lib/systemd/system/sluice-worker.service
data=$top/share/sluice
manual=$top/share/doc/sluice

zsh_folder=site-functions
if [[ $PREFIX == /usr && -e /etc/debian_version ]]; then
    zsh_folder=vendor-completions
fi
# Bash and fish look for a file of the program's name.
declare -A COMPLETIONS=(
    [bash-completion/completions/sluice]=bash
    [bash-completion/completions/sluice-worker]=bash
    [fish/vendor_completions.d/sluice.fish]=fish
    [fish/vendor_completions.d/sluice-worker.fish]=fish
    [zsh/$zsh_folder/_sluice]=zsh
)

# copy_into FOLDER PATH...: the files keep their paths, and everyone may read them.
copy_into() {
    local folder=$1 file
    shift
    rm -rf "$folder"
    while read -r file; do
        install -D -m 644 "$ROOT/$file" "$folder/$file"
    done < <(cd "$ROOT" && find "$@" \( -name completions -o -name debian -o -name __pycache__ \) -prune \
        -o -type f -print)
}

add() {
    local place text
    umask 022
    mkdir -p "$top/bin" "${unit%/*}"
    copy_into "$data" config schemas
    copy_into "$manual" README.md CHANGELOG.md docs
    # For the manual's links.
    ln -s ../../sluice/config ../../sluice/schemas "$manual"
    for place in "${!COMPLETIONS[@]}"; do
        install -D -m 644 "$ROOT/config/completions/sluice.${COMPLETIONS[$place]}" "$top/share/$place"
    done
    text=$(<"$ROOT/config/sluice-worker.service")
    text=${text//\/etc\/sluice/"$SYSCONFDIR/sluice"}
    text=${text//\/usr\/bin\/sluice/"$PREFIX/bin/sluice"}
    echo "${text//\/usr\/share/"$PREFIX/share"}" >"$unit"
    [[ -e $settings ]] || install -D -m 644 "$ROOT/config/worker.json" "$settings"
}

remove() {
    local place
    rm -rf "$data" "$manual"
    rm -f "$top/bin/sluice" "$top/bin/sluice-worker" "$unit"
    for place in "${!COMPLETIONS[@]}"; do
        rm -f "$top/share/$place"
    done
    [[ ! -e $settings ]] || say "Kept $settings"
}

case ${1:-} in
add) add ;;
remove) remove ;;
*) die "$USAGE" ;;
esac
