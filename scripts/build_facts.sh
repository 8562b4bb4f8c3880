#!/usr/bin/env bash
# Writes the C header of what --version says about a build. A header that is right already is left alone.
set -euo pipefail
source "$(dirname "$0")/common.sh"

USAGE="usage: $0 HEADER [NVCC GENCODE_FLAG...]"

# `git archive` writes the commit into make/commit.txt.
find_commit() {
    local archived commit git=(git --no-optional-locks -C "$ROOT")
    archived=$(<"$ROOT/make/commit.txt")
    if [[ $archived =~ ^[0-9a-f]{12} ]]; then
        echo "${BASH_REMATCH[0]}"
    elif [[ -e $ROOT/.git ]] && commit=$("${git[@]}" rev-parse --short=12 HEAD 2>/dev/null); then
        [[ -z $("${git[@]}" status --porcelain --untracked-files=no) ]] || commit+=-modified
        echo "$commit"
    else
        echo unknown
    fi
}

describe_cuda() {
    local nvcc=${1:-} flag codes=
    if [[ -z $nvcc ]]; then
        echo "not in this build"
        return
    fi
    for flag in "${@:2}"; do
        codes+=,${flag##*code=}
    done
    codes=${codes//[][]/}
    [[ $("$nvcc" --version) =~ release\ ([0-9.]+) ]]
    echo "${BASH_REMATCH[1]}${codes//,/, }"
}

(($#)) || die "$USAGE"
header=$1
facts="#define BUILD_COMMIT \"${COMMIT:-$(find_commit)}\"
#define BUILD_CUDA \"$(describe_cuda "${@:2}")\""
if [[ ! -f $header || $(<"$header") != "$facts" ]]; then
    mkdir -p "$(dirname "$header")"
    echo "$facts" >"$header"
fi
