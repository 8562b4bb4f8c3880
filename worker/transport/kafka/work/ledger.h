/* The state of a work partition, committed as the metadata of its lowest unfinished offset.
 *
 * A job writes nothing until a commit lists it as unfinished, and stays listed until its last record is
 * acknowledged. So the next owner must take over exactly the listed jobs: every other one before `next` is
 * finished, and none after it has begun. */
#pragma once

#include <stdint.h>

#include "protocol/stored.h"

/* With these the stored form fits the commit; when it would not, the oldest marks are left out. */
enum {
    MAX_LEDGER_JOBS = 384,
    MAX_LEDGER_MOVES = 8,
    MAX_LEDGER_MARKS = 256
};

struct ledger_job {
    int64_t offset;
    bool begun; /* its stream is known to have a record */
};

/* An unfinished job that is to be forwarded to another partition, and not run. */
struct ledger_move {
    int64_t offset;
    int32_t partition;
    int64_t counter;
};

/* The highest counter that has been seen from a sender. */
struct ledger_mark {
    int32_t sender;
    int64_t counter;
};

struct ledger {
    int64_t epoch;    /* rises with each owner; the `attempt` of the jobs that this one takes over */
    int64_t next;     /* negative until the partition's first job */
    int64_t since_ms; /* no unfinished job has a record older than this */
    struct ledger_job jobs[MAX_LEDGER_JOBS]; /* ascending */
    int job_count;
    struct ledger_move moves[MAX_LEDGER_MOVES];
    int move_count;
    int64_t counter;                            /* the last that was given to a move */
    struct ledger_mark marks[MAX_LEDGER_MARKS]; /* as of `next`, the latest first */
    int mark_count;
};

/* Makes the next owner's ledger from the metadata committed at `offset`. Unless the status is STORED_READ, it
 * has no jobs and `next` is `offset`. */
enum stored_status ledger_inherit(struct ledger *ledger, const char *metadata, int64_t offset);

/* Returns the offset to commit it at. */
int64_t ledger_write(struct buffer *out, const struct ledger *ledger);

/* Whether this job has been forwarded here before. If not, it is marked as seen. */
bool ledger_is_repeat(struct ledger *ledger, int32_t sender, int64_t counter);
