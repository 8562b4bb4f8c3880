/* An owned partition of a work topic: its prefetched jobs, its claimed jobs, and the ledger that its commits
 * store. */
#pragma once

#include "kafka/ledger.h"
#include "transport/kafka/group/group.h"
#include "transport/kafka/work/run.h"

enum {
    LAZY_COMMIT_MS = 200 /* a finished job left in the ledger only costs a takeover one more read */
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

LIST_HEAD(partition_list, work_partition);

struct work_partition *work_partition_new(struct runs *runs, struct group_partition *handle, int64_t offset,
                                          const json_t *state);
void work_partition_free(struct work_partition *partition);

/* For work_partition_read.c. */
void work_partition_add_claimed(struct work_partition *partition, struct run *run, int64_t since_ms);
void work_partition_drop_inherited(struct work_partition *partition);
void work_partition_count_lost(struct work_partition *partition, int64_t count);

/* Takes records from Kafka (work_partition_read.c), up to a bounded number ahead. Returns false if it stopped
 * to let others work. */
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

/* As struct group_handler has them. */
void work_partition_note_removal(struct work_partition *partition, int64_t first, int64_t end);
void work_partition_replace(struct work_partition *partition, int64_t unread);
json_t *work_partition_describe(struct work_partition *partition, int64_t *offset);
bool work_partition_is_idle(const struct work_partition *partition);
bool work_partition_drain(struct work_partition *partition);
void work_partition_note_commit(struct work_partition *partition);
void work_partition_hand_over(struct work_partition *partition);
bool work_partition_is_flushed(const struct work_partition *partition);
