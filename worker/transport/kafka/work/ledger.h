/* The state of a work partition, committed as the metadata of its lowest unfinished offset.
 *
 * A job writes nothing until a commit lists it as unfinished, and stays listed until its last record is
 * acknowledged. So the next owner must take over exactly the listed jobs: every other one before `next` is
 * finished, and none after it has begun. */
#pragma once

#include <stdint.h>

#include "transport/kafka/stored.h"

/* With these the stored form fits the commit; when it would not, the oldest marks are left out. */
enum {
    MAX_LEDGER_JOBS = 448,
    MAX_LEDGER_MARKS = 256
};

struct ledger_job {
    int64_t offset;
    bool begun; /* its stream is known to have a record */
};

/* The highest counter that has been seen from a partition of the requests topic. */
struct ledger_mark {
    int32_t source;
    int64_t counter;
};

struct ledger {
    int64_t epoch;    /* rises with each owner; the `attempt` of the jobs that this one takes over */
    int64_t next;     /* negative until the partition's first job */
    int64_t since_ms; /* no unfinished job has a record older than this */
    struct ledger_job jobs[MAX_LEDGER_JOBS]; /* ascending */
    int job_count;
    struct ledger_mark marks[MAX_LEDGER_MARKS]; /* as of `next`, the latest first */
    int mark_count;
};

/* Makes the next owner's ledger from the metadata committed at `offset`. Unless the status is STORED_READ, it
 * has no jobs and `next` is `offset`. */
enum stored_status ledger_inherit(struct ledger *ledger, const char *metadata, int64_t offset);

/* Returns the offset to commit it at. */
int64_t ledger_write(struct buffer *out, const struct ledger *ledger);

/* Whether intake has forwarded this job before. If not, it is marked as seen. */
bool ledger_is_repeat(struct ledger *ledger, int32_t source, int64_t counter);
