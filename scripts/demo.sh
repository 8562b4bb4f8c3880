#!/usr/bin/env bash
# A tour of Sluice on a private stack, which is gone again when the script ends.
set -euo pipefail
source "$(dirname "$0")/common.sh"

QUESTIONS=("What is the capital of France?" "Why is the sky blue?" "Write a haiku about rivers.")
STORY=(--temperature 0.7 --seed 7 --min-tokens 200 --max-tokens 200 "Tell a story about a lighthouse keeper.")
CHARACTERS_BEFORE_KILL=150

heading() {
    printf '\n== %s\n' "$*"
}

stack() {
    "$SCRIPTS/stack.sh" "$1" "$folder" "${@:2}"
}

# Each job ends by itself, should its worker never come.
send() {
    "$BUILD/sluice" send --timeout 300 "$@" 2>>"$folder/send.log"
}

redis() {
    redis-cli -u "$SLUICE_REDIS" "$@"
}

clean_up() {
    local status=$? clients
    trap '' INT TERM
    if ((status == 1)); then
        tail -n 20 "$folder"/{send,worker-*}.log >&2 2>/dev/null || true
    fi
    mapfile -t clients < <(jobs -p)
    kill "${clients[@]}" 2>/dev/null || true
    stack down
    rm -rf "$folder"
    say "Everything is stopped."
}

stream_concurrent_answers() {
    local number clients=()
    for number in "${!QUESTIONS[@]}"; do
        : >"$folder/answer-$number"
        send --temperature 0 --max-tokens 80 "${QUESTIONS[number]}" >>"$folder/answer-$number" &
        clients+=($!)
    done
    for number in "${!QUESTIONS[@]}"; do
        printf '\n> %s\n' "${QUESTIONS[number]}"
        tail --bytes=+1 --follow --sleep-interval=0.05 --pid="${clients[number]}" "$folder/answer-$number"
        wait "${clients[number]}"
        echo
    done
}

show_redis() {
    local worker
    for worker in $(redis zrange llm:workers 0 -1); do
        echo "llm:worker:$worker"
        redis hgetall "llm:worker:$worker" | paste - - | sed 's/^/    /' | expand -t 32
        echo "llm:worker:$worker:blocks has $(redis scard "llm:worker:$worker:blocks") cached blocks"
    done
}

# Copies the story from standard input to the screen, and replaces the worker part of the way through.
disturb() {
    local character count
    for ((count = 0; count < CHARACTERS_BEFORE_KILL; count++)); do
        read -r -N 1 character
        printf %s "$character"
    done
    stack kill-worker 1
    while read -r -N 1 -t 1 character; do
        printf %s "$character"
    done
    printf ' <<kill -9; starting a new worker>> '
    stack start-worker 2 </dev/null
    tee "$folder/continuation"
}

folder=$(mktemp -d -t sluice-demo.XXXXXX)
trap clean_up EXIT
trap 'exit 130' INT TERM

heading "Starting Kafka, Redis and a worker"
stack up 1 >/dev/null
# shellcheck source=/dev/null
source "$folder/env"

heading "Three jobs at once, in one batch"
stream_concurrent_answers

heading "A sampled story, undisturbed"
send "${STORY[@]}" | tee "$folder/undisturbed"
echo

heading "What Redis knows"
show_redis

heading "The same job, but its worker is killed in mid-sentence (Kafka takes 6 s to notice)"
send "${STORY[@]}" | tee "$folder/disturbed" | disturb
echo

[[ -s $folder/continuation ]] || die "the story was over before the worker was killed"
cmp "$folder/undisturbed" "$folder/disturbed" || die "the two stories differ"
heading "The two stories are equal, byte for byte"
