#!/usr/bin/env bash
# Prints the path of the nvcc in CUDA_HOME or on the path. Prints none if there is none that has C++20.
set -euo pipefail
source "$(dirname "$0")/common.sh"

OLDEST_RELEASE=12

nvcc=${CUDA_HOME:+$CUDA_HOME/bin/nvcc}
if [[ ! -x $nvcc ]]; then
    nvcc=$(command -v nvcc) || exit 0
fi
if [[ $("$nvcc" --version 2>&1) =~ release\ ([0-9]+) ]] && ((BASH_REMATCH[1] >= OLDEST_RELEASE)); then
    realpath "$nvcc"
else
    say "$nvcc is not CUDA $OLDEST_RELEASE or later, so the worker is built for the CPU only: set CUDA_HOME to a newer toolkit"
fi
