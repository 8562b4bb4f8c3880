#include "tests/simulator/world/report.h"

#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include "tests/simulator/world/random.h"
#include "tests/simulator/world/timeline.h"

static const char *const NAMES[SIM_EVENT_COUNT] = {
    [FAULT_CRASH] = "crash",
    [FAULT_CRASH_AT_CALL] = "crash-at-call",
    [FAULT_FREEZE] = "freeze",
    [FAULT_FREEZE_AT_CALL] = "freeze-at-call",
    [FAULT_CUT_OFF] = "cut-off",
    [FAULT_SIGTERM] = "sigterm",
    [FAULT_JOIN] = "join",
    [FAULT_BROKER_OUTAGE] = "broker-outage",
    [FAULT_RESET] = "reset",
    [FAULT_EXPIRY] = "expiry",
    [FAULT_RECREATED_REQUESTS] = "recreated-requests",
    [FAULT_RECREATED_WORK] = "recreated-work",
    [FAULT_RECREATED_TOKENS] = "recreated-tokens",
    [FAULT_RECREATED_COMMITS] = "recreated-commits",
    [FAULT_DELETED_REPLIES] = "deleted-replies",
    [FAULT_ADDED_PARTITIONS] = "added-partitions",
    [FAULT_JOB_RETENTION] = "job-retention",
    [FAULT_STREAM_RETENTION] = "stream-retention",
    [FAULT_COMPACTION] = "compaction",
    [FAULT_DELAY] = "delay",
    [FAULT_STUCK_CONNECTION] = "stuck-connection",
    [FAULT_LOST_ACKNOWLEDGEMENT] = "lost-acknowledgement",
    [FAULT_DUPLICATE] = "duplicate",
    [FAULT_LOST_COMMIT] = "lost-commit",
    [FAULT_COMMIT_STORED_UNKNOWN] = "commit-stored-unknown",
    [FAULT_REPEATED_COMMIT] = "repeated-commit",
    [FAULT_SKEWED_CLOCK] = "skewed-clock",
    [FAULT_OTHER_WEIGHTS] = "other-weights",
    [FAULT_OTHER_ARITHMETIC] = "other-arithmetic",
    [FAULT_OTHER_PROFILE] = "other-profile",
    [FAULT_ODD_TIMESTAMP] = "odd-timestamp",
    [FAULT_TRANSACTION] = "transaction",
    [FAULT_FEWER_PARTITIONS] = "fewer-partitions",
    [SEEN_POISON_DEATH] = "poison-death",
    [SEEN_EVICTION] = "eviction",
    [SEEN_ROLLING_RESTART] = "rolling-restart",
    [SEEN_LOST_STATE] = "lost-state",
    [SEEN_REPLY_OUTAGE] = "reply-outage",
    [SEEN_MANY_PARTITIONS] = "many-partitions",
    [SEEN_METADATA_REFUSED] = "metadata-refused",
    [SEEN_COMMIT_THROTTLED] = "commit-throttled",
    [SEEN_ZOMBIE_COMMIT] = "zombie-commit",
    [SEEN_RECORD_TOO_LARGE] = "record-too-large",
    [SEEN_REBALANCE] = "rebalance",
    [SEEN_EXPULSION] = "expulsion",
    [SEEN_ORDERLY_STOP] = "orderly-stop",
    [SEEN_DRAINING] = "draining",
    [SEEN_MOVE] = "move",
    [SEEN_TAKEOVER] = "takeover",
    [SEEN_UNSTREAMED_TAKEOVER] = "unstreamed-takeover",
    [SEEN_PINNED_PROFILE] = "pinned-profile",
    [SEEN_STALE_RECORD] = "stale-record",
    [SEEN_SPLIT_ANSWER] = "split-answer",
    [SEEN_REDIRECTED] = "redirected",
    [SEEN_ANSWER] = "answer",
    [SEEN_INEXACT_ANSWER] = "inexact-answer",
    [SEEN_CANCELLED] = "cancelled",
    [SEEN_INVALID_REQUEST] = "invalid-request",
    [SEEN_DEADLINE_EXCEEDED] = "deadline-exceeded",
    [SEEN_TOO_MANY_ATTEMPTS] = "too-many-attempts",
    [SEEN_MODEL_CHANGED] = "model-changed",
    [SEEN_INTERNAL_ERROR] = "internal-error",
    [SEEN_REPORTED_LOSS] = "reported-loss",
};

static struct report *current;
static bool is_tracing;

const char *sim_event_name(enum sim_event sim_event) {
    return NAMES[sim_event];
}

void report_begin(struct report *report, bool tracing) {
    *report = (struct report){0};
    current = report;
    is_tracing = tracing;
}

bool report_is_tracing(void) {
    return is_tracing;
}

__attribute__((format(printf, 2, 0))) static void print(const char *label, const char *format,
                                                        va_list arguments) {
    const struct process *process = process_running();
    printf("%10.6f %-4s %s%s", (double)(now_us() - START_US) / SECOND, process ? process->name : "", label,
           *label ? ": " : "");
    vprintf(format, arguments);
    putchar('\n');
    fflush(stdout);
}

void report_line(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    print("", format, arguments);
    va_end(arguments);
}

void report_count(enum sim_event sim_event, const char *format, ...) {
    current->counts[sim_event]++;
    if (is_tracing) {
        va_list arguments;
        va_start(arguments, format);
        print(NAMES[sim_event], format, arguments);
        va_end(arguments);
    }
}

int64_t report_count_of(enum sim_event sim_event) {
    return current->counts[sim_event];
}

void report_digest(uint64_t value) {
    current->digest = random_mix(current->digest, value);
}

void report_violation(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(current->violation, sizeof current->violation, format, arguments);
    va_end(arguments);
    report_trace("violation: %s", current->violation);
    _exit(1);
}
