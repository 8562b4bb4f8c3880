/* An owned partition of a work topic: its prefetched jobs, its claimed jobs, and the ledger that its commits
 * store. */
#pragma once

#include "kafka/ledger.h"
#include "transport/kafka/group/group.h"
#include "transport/kafka/work/run.h"

enum {
    MAX_CLAIMED_BYTES = 32 << 20 /* of each priority */
};

struct work_partition {
    LIST_ENTRY(work_partition) in_work;
    struct runs *runs;
    struct group_partition *handle;
    enum priority priority;
    bool draining; /* it claims no more jobs */
    bool leaving;

    struct ledger ledger; /* its jobs and moves are those of the last commit that was begun */
    int64_t described;    /* commits begun */
    int64_t committed;    /* commits acknowledged */

    /* The previous owner's ledger. Its unfinished jobs are read first, and then this is NULL. */
    struct ledger *inherited;
    size_t inherited_read;
    size_t inherited_bytes;
    int64_t read_end; /* neither this owner nor the previous has read past this offset */

    struct run_list claimed; /* both in offset order */
    struct run_list queued;
    int claimed_count;
    int queued_count;
    size_t queued_bytes;
};

/* For a group's handler, whose other callbacks WORK_PARTITION_HANDLER has. */
struct work_partition *work_partition_new(struct runs *runs, struct group_partition *handle, int64_t offset,
                                          const json_t *state);
extern const struct group_handler WORK_PARTITION_HANDLER;

/* Fetches the previous owner's unfinished jobs, the bodies of jobs that were parked, and a bounded number of
 * new jobs. Returns false if it stopped early, to let the event loop run. */
bool work_partition_read(struct work_partition *partition);

/* The job that work_partition_claim would claim, or NULL. */
struct run *work_partition_next(const struct work_partition *partition);

/* Adds that job to the ledger, or drops it if it is a duplicate. */
void work_partition_claim(struct work_partition *partition);

/* Whether work_partition_move may be called. Only one set of moves is in flight, so that their counters
 * arrive in order. */
bool work_partition_can_move(const struct work_partition *partition);

/* For at most MAX_LEDGER_MOVES of its jobs at once, in the order of their offsets. */
void work_partition_move(struct work_partition *partition, struct run *run, int32_t destination);

/* Starts the claimed jobs that a commit now lists, and frees those that have finished. */
void work_partition_advance(struct work_partition *partition);

/* Whether the takeover of some of the previous owner's jobs has yet to begin. */
bool work_partition_is_inheriting(const struct work_partition *partition);
