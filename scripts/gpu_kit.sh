#!/usr/bin/env bash
# Writes the GPU kit: the driver, and one archive of the stripped programs and their shared libraries.
set -euo pipefail
source "$(dirname "$0")/common.sh"

USAGE="usage: $0 FOLDER PROGRAM..."
MOST_MIB=${MOST_MIB:-48}
# The driver and cuBLASLt are built for the other machine's C and C++ runtimes, so those must be its own.
SYSTEM_LIBRARIES='/(ld-linux[^/]*|lib(c|m|dl|rt|pthread|resolv|util|anl|stdc\+\+|gcc_s))\.so'
# Each program has all the kernels. A dictionary longer than a program stores them once.
COMPRESS='xz --threads=1 --lzma2=preset=0,dict=128MiB'

(($# >= 2)) || die "$USAGE"
kit=$1
shift
[[ ! -e $kit || -e $kit/programs.tar.xz ]] || die "$kit is there already, and is no kit"
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
mkdir "$stage"/{kit,programs,programs/lib}

# Each keeps the name of its folder: gpu or emulated.
for program; do
    folder=$stage/programs/$(basename "$(dirname "$program")")
    mkdir -p "$folder"
    strip -o "$folder/${program##*/}" "$program"
done
ldd "$@" | awk '$2 == "=>" { print $3 }' | sort -u | grep -Ev "$SYSTEM_LIBRARIES" |
    xargs cp --dereference --target-directory="$stage/programs/lib"
tar --create --use-compress-program="$COMPRESS" --file="$stage/kit/programs.tar.xz" --directory="$stage/programs" .

(cd "$ROOT/tests" && cp --parents gpu_check/*.py support/*.py support/families/*.py "$stage/kit")
cp "$ROOT/tests/gpu_check/run" "$stage/kit"

mib=$(du --summarize --apparent-size --block-size=1M "$stage/kit" | cut -f1)
rm -rf "$kit"
((mib <= MOST_MIB)) || die "the kit would take $mib MiB, and may take $MOST_MIB"
mv "$stage/kit" "$kit"
echo "Wrote $kit, of $mib MiB. Copy it to a machine with a GPU, and start its \`run\`."
