/* What a seed decides before its run begins. Each run has only some of the faults: with all of them at once,
 * the rough ones would hide what the subtle ones do. */
#pragma once

#include <stddef.h>

#include "tests/simulator/world/report.h"

/* When a rolling restart begins. The first workers have joined and settled by then. */
#define FIRST_ROLL_US (6 * SECOND)

/* The runs that are not plain cost more, and are rare. */
enum theme {
    THEME_PLAIN,
    THEME_POISON,          /* a job kills every worker that runs it */
    THEME_EVICTION,        /* a long unstreamed job's worker is stopped again and again */
    THEME_ROLLING_RESTART, /* with no other fault, and perhaps to other weights */
    THEME_LOST_STATE,      /* the commits topic goes, with states that were only there, and all workers die */
    THEME_BIG_ANSWERS,     /* which pass a topic's limit */
    THEME_REPLY_OUTAGE,    /* a reply topic's broker is down until all other jobs have ended */
    THEME_REPLY_FLOOD,     /* the same, with more jobs for it than a worker would claim */
    THEME_MANY_PARTITIONS, /* of the requests topic */
};

struct scenario {
    enum theme theme;
    bool has_fault[FAULT_COUNT];
    int64_t calm_us; /* the time at which faults stop */
    int64_t over_us; /* and at which the last of them will have passed, as far as is known */
    int fault_count; /* of scheduled faults */
    int job_count;
    bool evicts_by_crash;
    bool rolls_to_other_weights;

    int workers;
    int slots;
    int64_t step_us;
    int stream_interval_ms;
    bool moves_jobs;

    int request_partitions;
    int work_partitions;
    int reply_partitions;
    int64_t session_us;
    int64_t heartbeat_us;
    size_t max_metadata_bytes;
    bool throttles_commits;
    size_t max_reply_bytes;
    bool replies_have_broker_time;
    bool requests_have_broker_time;
};

/* Of the present run. */
extern struct scenario scenario;

/* `left_out` is by fault. */
void scenario_draw(const bool left_out[FAULT_COUNT]);

/* Whether it has hundreds of jobs, which are then small. */
bool scenario_is_crowded(void);

/* Whether to inject the fault now: this run has it, faults have not stopped, and a random draw says so. If
 * so, it is counted. */
bool scenario_strikes(enum sim_event fault, int one_in);

/* Whether a topic has been deleted in this run, the reply topic aside. */
bool scenario_has_deleted(void);

/* Notes that a fault lasts so long from now, and returns that duration. */
int64_t scenario_last_for(int64_t duration_us);

/* Of one message between a worker and a broker. */
int64_t scenario_latency_us(void);
