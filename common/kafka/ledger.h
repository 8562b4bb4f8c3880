/* The state of a work partition, stored in a commit at its lowest unfinished offset.
 *
 * A job writes nothing until a commit lists it as unfinished, and stays listed until its last record is
 * acknowledged. So the next owner must take over exactly the listed jobs: every other one before `next` is
 * finished, and none after it has begun. */
#pragma once

#include <stdint.h>

#include "protocol/stored_format.h"

enum {
    MAX_LEDGER_JOBS = 4096,
    MAX_LEDGER_MOVES = 8,
    MAX_LEDGER_MARKS = 16384, /* past which the sender that has been silent for longest is forgotten */
};

struct ledger_job {
    int64_t offset;
    bool begun; /* it is known to have streamed a record to its reader */
};

/* An unfinished job that is to be forwarded to another partition, and not run. */
struct ledger_move {
    int64_t offset;
    int32_t partition;
    int64_t counter;
};

/* The highest counter that has been seen from a sender. */
struct ledger_mark {
    int64_t sender;
    int64_t counter;
};

/* Owns its arrays. */
struct ledger {
    int64_t next;            /* negative until the partition has been read */
    int64_t since_ms;        /* no unfinished job has a record older than this */
    struct ledger_job *jobs; /* [job_count] ascending */
    size_t job_count;
    size_t job_capacity;
    int64_t lost_until; /* any job before this offset may have begun, since an earlier ledger was lost */
    int64_t orphans;    /* unfinished jobs of a topic that has been deleted, which no next owner can read */

    struct ledger_move moves[MAX_LEDGER_MOVES];
    int move_count;
    int64_t sender;  /* of the moves */
    int64_t counter; /* the last that was given to one */

    struct ledger_mark *marks; /* [mark_count] as of `next`, the latest first */
    size_t mark_count;
    size_t mark_capacity;
};

/* Reads the state that was stored for `offset` of a partition. False if that is NULL or damaged: the ledger
 * then has no jobs, and `next` is `offset`. */
bool ledger_read(struct ledger *ledger, const json_t *state, int32_t partition, int64_t offset);

/* Also sets the offset to store it for. */
json_t *ledger_write(const struct ledger *ledger, int64_t *offset);

void ledger_add_job(struct ledger *ledger, struct ledger_job job);

/* Whether this job has been forwarded here before. If not, it is marked as seen. */
bool ledger_is_repeat(struct ledger *ledger, int64_t sender, int64_t counter);

void ledger_free(struct ledger *ledger);
