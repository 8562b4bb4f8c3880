#!/usr/bin/env bash
# Installs what the named parts need and this Debian or Ubuntu machine lacks, after saying what that is.
set -euo pipefail
source "$(dirname "$0")/common.sh"

USAGE="usage: $0 build|kafka|redis|model|unit|client|python|lint|fuzz|arm|cuda|peers..."
REQUIREMENTS=$ROOT/tests/requirements.txt
VENV=$CACHE/venv
# A driver refuses PTX that is newer than itself, so this is the oldest release of its major version.
CUDA_TOOLKIT='cuda-toolkit[nvcc,cudart,cublas,cccl,crt,nvvm]==13.0.3'
CUDA_FOLDER=$CACHE/cuda-13.0
HUB_CACHE=${HF_HUB_CACHE:-${HF_HOME:-${XDG_CACHE_HOME:-$HOME/.cache}/huggingface}/hub}

apt_packages=()
python_packages=()
kafka_is_missing=false
model_is_missing=false
cuda_is_missing=false
promtool_is_missing=false

need_packages() {
    local package
    for package; do
        if [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) != installed* ]]; then
            apt_packages+=("$package")
        fi
    done
}

# need_program PROGRAM PACKAGE: a program counts wherever it came from.
need_program() {
    command -v "$1" >/dev/null || apt_packages+=("$2")
}

# need_python PATTERN: the pinned requirements whose names match.
need_python() {
    local installed requirement
    if ! installed=$("$VENV/bin/python" -m pip freeze 2>/dev/null); then
        python3 -c 'import ensurepip' 2>/dev/null || apt_packages+=(python3-venv)
    fi
    while read -r requirement; do
        grep -qixF "$requirement" <<<"$installed" || python_packages+=("$requirement")
    done < <(grep -E "^($1)==" "$REQUIREMENTS")
}

plan_build() {
    need_packages build-essential librdkafka-dev libhiredis-dev libjansson-dev libevent-dev libpcre2-dev \
        libutf8proc-dev libxxhash-dev libcsv-dev libssl-dev ca-certificates
    need_packages libnghttp2-dev libprotobuf-c-dev protobuf-c-compiler libzmq3-dev libmsgpack-dev
    need_packages liblapacke-dev zlib1g-dev libzstd-dev
    need_program pkg-config pkg-config
    pkg-config --exists libcurl 2>/dev/null || apt_packages+=(libcurl4-openssl-dev)
}

plan_kafka() {
    need_program java default-jre-headless
    if [[ ! -d $KAFKA_JARS ]]; then
        need_program mvn maven
        kafka_is_missing=true
    fi
}

plan_redis() {
    need_program redis-server redis-server
    need_program redis-cli redis-tools
}

plan_model() {
    [[ -d $MODEL || -d $HUB_CACHE/models--${MODEL//\//--} ]] || model_is_missing=true
}

plan_unit() {
    need_packages libcmocka-dev
}

plan_client() {
    need_python 'confluent-kafka|huggingface_hub|jsonschema|redis'
}

plan_python() {
    need_program kcat kcat
    need_program openssl openssl
    need_program zsh zsh
    need_program zstd zstd
    need_program fish fish
    PATH=$PATH:$CACHE/bin command -v promtool >/dev/null || promtool_is_missing=true
    need_python '[A-Za-z0-9_-]+'
}

plan_lint() {
    need_program clang-format clang-format
    need_program clang-tidy clang-tidy
    need_packages libclang-rt-dev # The fuzzers include its headers.
    need_program shellcheck shellcheck
    need_python 'ruff|mypy'
}

plan_fuzz() {
    need_packages clang libclang-rt-dev
    need_program python3 python3
}

plan_arm() {
    need_program aarch64-linux-gnu-gcc gcc-aarch64-linux-gnu
    need_program qemu-aarch64 qemu-user
    [[ $(uname -m) == aarch64 ]] || need_packages libc6-dev-arm64-cross
}

plan_peers() {
    need_program cmake cmake
    need_packages libtcmalloc-minimal4
}

# drop_repeats ARRAY: several parts may need one package.
drop_repeats() {
    local -n list=$1
    mapfile -t list < <(printf '%s\n' "${list[@]}" | awk 'NF && !seen[$0]++')
}

plan_cuda() {
    if [[ ! -d $CUDA_FOLDER && -z $("$SCRIPTS/find_nvcc.sh" 2>/dev/null) ]]; then
        python3 -c 'import ensurepip' 2>/dev/null || apt_packages+=(python3-venv)
        cuda_is_missing=true
    fi
}

announce() {
    if ((${#apt_packages[@]})); then
        say "Will install with apt: ${apt_packages[*]}"
    fi
    if ((${#python_packages[@]})); then
        say "Will install from PyPI into $VENV: ${python_packages[*]}"
    fi
    if [[ ${python_packages[*]} == *torch==* ]]; then
        say "  (torch, the tests' reference, takes several GB)"
    fi
    if $kafka_is_missing; then
        say "Will download Apache Kafka $KAFKA_VERSION from Maven Central into $KAFKA_JARS (43 MB)"
    fi
    if $cuda_is_missing; then
        say "Will install NVIDIA's CUDA Toolkit from PyPI into $CUDA_FOLDER (1 GB)"
    fi
    if $promtool_is_missing; then
        say "Will unpack promtool from its apt package into $CACHE/bin"
    fi
    if $model_is_missing; then
        say "Will download the model $MODEL into $HUB_CACHE"
    fi
}

install_apt_packages() {
    local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq)
    command -v apt-get >/dev/null || die "there is no apt here: install those packages' equivalents by hand"
    if ((EUID != 0)); then
        apt=(sudo "${apt[@]}")
    fi
    "${apt[@]}" update
    "${apt[@]}" install -y --no-install-recommends "${apt_packages[@]}" >/dev/null {lock}>&-
}

install_python_packages() {
    "$VENV/bin/python" -m pip --version &>/dev/null || python3 -m venv --clear "$VENV"
    "$VENV/bin/python" -m pip install --quiet --constraint "$REQUIREMENTS" "${python_packages[@]}"
}

# The jars get their final name only when all are there.
fetch_kafka() {
    local scratch=$KAFKA_JARS.partial
    mvn --quiet --batch-mode --file "$SCRIPTS/kafka/pom.xml" -Dkafka.version="$KAFKA_VERSION" \
        -Dmaven.repo.local="$scratch/repository" -DincludeScope=runtime -DoutputDirectory="$scratch/jars" \
        org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies >&2
    mv "$scratch/jars" "$KAFKA_JARS"
    rm -rf "$scratch"
}

# In a folder of its own, because torch needs other versions of the same packages.
fetch_cuda() {
    local scratch=$CUDA_FOLDER.partial
    python3 -m venv --clear "$scratch"
    "$scratch/bin/python" -m pip install --quiet --target "$scratch/toolkit" "$CUDA_TOOLKIT"
    mv "$scratch/toolkit" "$CUDA_FOLDER"
    rm -rf "$scratch"
}

# Debian 12 has it only in the package of Prometheus, which would start a server if it were installed.
fetch_promtool() {
    local package=prometheus scratch=$CACHE/promtool.partial
    if [[ $(apt-cache show promtool 2>/dev/null) ]]; then
        package=promtool
    fi
    mkdir -p "$scratch" "$CACHE/bin"
    (cd "$scratch" && apt-get -qq -o APT::Sandbox::User=root download "$package" && dpkg-deb --extract ./*.deb .)
    mv "$scratch/usr/bin/promtool" "$CACHE/bin"
    rm -rf "$scratch"
}

(($#)) || die "$USAGE"
mkdir -p "$CACHE"
exec {lock}>"$CACHE/setup.lock"
flock "$lock"
for part; do
    declare -F "plan_$part" >/dev/null || die "$USAGE"
    "plan_$part"
done
drop_repeats apt_packages
drop_repeats python_packages
announce
if ((${#apt_packages[@]})) || $promtool_is_missing; then
    install_apt_packages
fi
if ((${#python_packages[@]})); then
    install_python_packages
fi
if $kafka_is_missing; then
    fetch_kafka
fi
if $promtool_is_missing; then
    fetch_promtool
fi
if $cuda_is_missing; then
    fetch_cuda
fi
