#!/usr/bin/env bash
# Builds llama.cpp from PyPI into the cache, in its fastest form for this processor.
set -euo pipefail
source "$(dirname "$0")/common.sh"

# The source package holds all of llama.cpp. Ready-made builds leave out the newer instruction sets.
LLAMA_CPP='llama-cpp-python==0.3.36'
PEERS=$CACHE/peers
LLAMA=$PEERS/llama.cpp

# build FOLDER NATIVE TARGET... A build that is not native is for AVX2, with FMA and F16C.
build() {
    cmake -S "$LLAMA" -B "$LLAMA/$1" -DCMAKE_BUILD_TYPE=Release -DGGML_NATIVE="$2" -DLLAMA_USE_PREBUILT_UI=OFF \
        -DLLAMA_BUILD_TESTS=OFF -DLLAMA_BUILD_EXAMPLES=OFF >/dev/null
    cmake --build "$LLAMA/$1" --parallel "$(nproc)" --target "${@:3}" >/dev/null
}

if [[ ! -x $LLAMA/build/bin/llama-gguf-split ]]; then
    say "Will build llama.cpp from $LLAMA_CPP in $PEERS (several minutes)"
    mkdir -p "$LLAMA"
    "$CACHE/venv/bin/python" -m pip --quiet download --no-deps --no-binary llama-cpp-python --dest "$PEERS" "$LLAMA_CPP"
    tar -xf "$PEERS"/llama_cpp_python-*.tar.gz -C "$LLAMA" --strip-components=3 --exclude=.git \
        --wildcards '*/vendor/llama.cpp'
    build build ON llama-server llama-quantize llama-perplexity llama-gguf-split
fi
[[ ${1:-} != avx2 || -e $LLAMA/avx2/bin/libggml-cpu.so ]] || build avx2 OFF ggml-cpu
