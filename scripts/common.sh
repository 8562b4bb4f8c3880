# shellcheck shell=bash disable=SC2034 # The scripts that source this file use its variables.
# What all the scripts share: paths, messages, free ports and background processes.

SCRIPTS=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
ROOT=$(dirname "$SCRIPTS")
CACHE=${CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/sluice}
BUILD=${BUILD:-$ROOT/build}
MODEL=${MODEL:-HuggingFaceTB/SmolLM2-135M-Instruct}
KAFKA_VERSION=4.1.1
KAFKA_JARS=$CACHE/kafka-$KAFKA_VERSION

say() {
    printf '%s\n' "$*" >&2
}

die() {
    say "${0##*/}: $*"
    exit 1
}

port_is_taken() {
    grep -qs "^ *[0-9]*: [0-9A-F]*:$(printf %04X "$1") " /proc/net/tcp /proc/net/tcp6
}

# free_port [PREFERRED]: the others lie below the range that Linux gives to outgoing connections, so that
# a service finds its port still free when it restarts. A port is not taken until its service has started, so
# callers that run at the same time keep apart by each having a PORT_LANE, from 0 to 7.
free_port() {
    local port=${1:-}
    while [[ -z $port ]] || port_is_taken "$port"; do
        port=$((20000 + SRANDOM % 1500 * 8 + ${PORT_LANE:-$SRANDOM} % 8))
    done
    echo "$port"
}

# A background process is named by a path, and has the files PATH.pid and PATH.log.

# A process id may have been reused, so it counts only while its process writes to the log.
process_runs() {
    [[ -f $1.pid && /proc/$(<"$1.pid")/fd/2 -ef $1.log ]]
}

# process_start PATH COMMAND...
process_start() {
    local process=$1
    shift
    if [[ -f $process.log ]]; then
        cat "$process.log" >>"$process.earlier.log"
    fi
    {
        setsid "$@" </dev/null &
        echo $! >"$process.pid"
        disown
    } >"$process.log" 2>&1
}

# process_await PATH WORDS SECONDS: waits until the log has these words.
process_await() {
    local process=$1 words=$2 deadline=$((SECONDS + $3))
    until grep -qw "$words" "$process.log"; do
        if ! process_runs "$process" || ((SECONDS > deadline)); then
            process_stop "$process" KILL
            tail -n 20 "$process.log" >&2
            die "${process##*/} did not start; those were the last lines of $process.log"
        fi
        sleep 0.05
    done
}

# process_stop PATH [SIGNAL]: returns when it has ended, and kills it if that takes 30 seconds.
process_stop() {
    local process=$1 deadline=$((SECONDS + 30))
    if process_runs "$process"; then
        kill -s "${2:-TERM}" "$(<"$process.pid")" 2>/dev/null || true
    fi
    while process_runs "$process"; do
        if ((SECONDS > deadline)); then
            kill -s KILL "$(<"$process.pid")" 2>/dev/null || true
        fi
        sleep 0.05
    done
    rm -f "$process.pid"
}
