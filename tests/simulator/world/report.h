/* A run's report: how often each event happened, a trace, and the first violated invariant. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Many seeds together must meet every one of these, or the simulator has stopped testing something. */
enum sim_event {
    /* Scheduled in time (injector.c). */
    FAULT_CRASH,
    FAULT_CRASH_AT_CALL,
    FAULT_FREEZE,
    FAULT_FREEZE_AT_CALL,
    FAULT_CUT_OFF,
    FAULT_SIGTERM,
    FAULT_JOIN,
    FAULT_BROKER_OUTAGE,
    FAULT_RESET,
    FAULT_EXPIRY,
    FAULT_RECREATED_REQUESTS,
    FAULT_RECREATED_WORK,
    FAULT_RECREATED_TOKENS,
    FAULT_RECREATED_COMMITS,
    FAULT_DELETED_REPLIES,
    FAULT_ADDED_PARTITIONS,
    FAULT_JOB_RETENTION,
    FAULT_STREAM_RETENTION,
    FAULT_COMPACTION,

    /* On a message's way, or when a worker or a job is made. */
    FAULT_DELAY,
    FAULT_STUCK_CONNECTION,
    FAULT_LOST_ACKNOWLEDGEMENT,
    FAULT_DUPLICATE,
    FAULT_LOST_COMMIT,
    FAULT_COMMIT_STORED_UNKNOWN,
    FAULT_REPEATED_COMMIT,
    FAULT_SKEWED_CLOCK,
    FAULT_OTHER_WEIGHTS,
    FAULT_OTHER_ARITHMETIC,
    FAULT_OTHER_PROFILE,
    FAULT_ODD_TIMESTAMP,
    FAULT_TRANSACTION,
    FAULT_FEWER_PARTITIONS,
    FAULT_COUNT,

    SEEN_POISON_DEATH = FAULT_COUNT,
    SEEN_EVICTION,
    SEEN_ROLLING_RESTART,
    SEEN_LOST_STATE,
    SEEN_REPLY_OUTAGE,
    SEEN_MANY_PARTITIONS,
    SEEN_METADATA_REFUSED,
    SEEN_COMMIT_THROTTLED,
    SEEN_ZOMBIE_COMMIT,
    SEEN_RECORD_TOO_LARGE,
    SEEN_REBALANCE,
    SEEN_EXPULSION,
    SEEN_ORDERLY_STOP,
    SEEN_DRAINING,
    SEEN_MOVE,
    SEEN_TAKEOVER,
    SEEN_UNSTREAMED_TAKEOVER,
    SEEN_PINNED_PROFILE,
    SEEN_STALE_RECORD,
    SEEN_SPLIT_ANSWER,
    SEEN_REDIRECTED,
    SEEN_ANSWER,
    SEEN_INEXACT_ANSWER,
    SEEN_CANCELLED,
    SEEN_INVALID_REQUEST,
    SEEN_DEADLINE_EXCEEDED,
    SEEN_TOO_MANY_ATTEMPTS,
    SEEN_MODEL_CHANGED,
    SEEN_INTERNAL_ERROR,
    SEEN_REPORTED_LOSS,
    SIM_EVENT_COUNT
};

struct report {
    int64_t counts[SIM_EVENT_COUNT];
    uint64_t digest; /* of every record and its time: equal for equal runs */
    char violation[512];
};

const char *sim_event_name(enum sim_event sim_event);

/* Empties `report`, and fills it from now on. With `tracing`, all that happens is printed. */
void report_begin(struct report *report, bool tracing);

bool report_is_tracing(void);
void report_line(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Its arguments are not evaluated unless it prints. */
#define report_trace(...) (report_is_tracing() ? report_line(__VA_ARGS__) : (void)0)

void report_count(enum sim_event sim_event, const char *format, ...) __attribute__((format(printf, 2, 3)));
int64_t report_count_of(enum sim_event sim_event);

void report_digest(uint64_t value);

/* Ends the simulator's process. */
_Noreturn void report_violation(const char *format, ...) __attribute__((format(printf, 1, 2)));
