#!/usr/bin/env bash
# Runs Kafka, Redis and workers on loopback, with everything that they write under FOLDER.
set -euo pipefail
source "$(dirname "$0")/common.sh"

USAGE="usage: $0 up FOLDER WORKERS | start-worker FOLDER NUMBER | kill-worker FOLDER NUMBER | down FOLDER

up prefers the ports \$KAFKA_PORT and \$REDIS_PORT, and writes FOLDER/env for a shell to source."

# In the foreground, so that the download's progress and any fault in the checkpoint show.
fetch_model() {
    "$BUILD/sluice-worker" --model "$MODEL" --log-level warning --prompt Hello \
        --override-generation-config '{"max_new_tokens": 1}' >/dev/null
}

start_services() {
    local brokers redis
    brokers=$(PREFERRED_PORT=${KAFKA_PORT:-} "$SCRIPTS/service.sh" start kafka "$folder")
    say "Kafka is on $brokers"
    redis=$(PREFERRED_PORT=${REDIS_PORT:-} "$SCRIPTS/service.sh" start redis "$folder")
    say "Redis is on $redis"
    echo "export SLUICE_BROKERS=$brokers SLUICE_REDIS=$redis" >"$folder/env"
}

start_worker() {
    local process=$folder/worker-$1
    # shellcheck source=/dev/null
    source "$folder/env"
    process_start "$process" "$BUILD/sluice-worker" --model "$MODEL" --name "worker-$1"
    process_await "$process" ready 600
}

suggest() {
    cat <<END

Try:
    source $folder/env
    $BUILD/sluice send "Why is the sky blue?"
    echo '{"prompt": "The capital of France is", "max_tokens": 8}' | kcat -P -b \$SLUICE_BROKERS -t llm.requests
    $BUILD/sluice tail
    redis-cli -u \$SLUICE_REDIS zrange llm:workers 0 -1

The logs are in $folder. \`make down\` stops everything.
END
}

up() {
    local number
    fetch_model
    mkdir -p "$folder"
    start_services
    for ((number = 1; number <= $1; number++)); do
        if process_runs "$folder/worker-$number"; then
            say "worker-$number is still running, with the build and the model that it started with"
        else
            start_worker "$number"
            say "worker-$number serves $MODEL"
        fi
    done
    suggest
}

# Only the files that these scripts write are deleted: the folder may hold others.
down() {
    local pid_file
    shopt -s nullglob
    for pid_file in "$folder"/worker-*.pid; do
        process_stop "${pid_file%.pid}"
    done
    "$SCRIPTS/service.sh" kill kafka "$folder"
    "$SCRIPTS/service.sh" kill redis "$folder"
    rm -rf "$folder"/{kafka,redis}.{address,conf,data,log,earlier.log} "$folder"/worker-*.log "$folder/env"
    rmdir "$folder" 2>/dev/null || true
}

(($# >= 2)) || die "$USAGE"
folder=$(realpath -m "$2")

case $1:$# in
up:3) up "$3" ;;
start-worker:3) start_worker "$3" ;;
kill-worker:3) process_stop "$folder/worker-$3" KILL ;;
down:2) down ;;
*) die "$USAGE" ;;
esac
