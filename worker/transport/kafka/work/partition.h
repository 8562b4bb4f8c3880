/* One partition of the work topic: the jobs that are read ahead, those that are claimed, and its ledger. */
#pragma once

#include "transport/kafka/group.h"
#include "transport/kafka/work/ledger.h"
#include "transport/kafka/work/run.h"

TAILQ_HEAD(run_list, run);

struct work_partition {
    LIST_ENTRY(work_partition) in_work;
    struct runs *runs;
    struct group_partition *handle;
    bool leaving;

    struct ledger ledger;   /* its jobs are as last described */
    int64_t described_next; /* the ledger's `next` in the commit that is under way */

    /* The last owner's unfinished jobs, which come before any other. */
    struct ledger_job *inherited; /* [inherited_count] */
    int inherited_count;
    int inherited_read;
    int64_t inherited_since_ms;
    int64_t committed_next; /* a commit of this owner covers the jobs before it */

    struct run_list claimed; /* both ascending */
    struct run_list queued;
    int claimed_count;
    int queued_count;
    size_t queued_bytes;
};

struct work_partition *work_partition_new(struct runs *runs, struct group_partition *handle, int64_t offset,
                                          const char *metadata);
void work_partition_free(struct work_partition *partition);

/* Takes records from Kafka, up to a bounded number ahead. Returns false if it stopped to let others work. */
bool work_partition_read(struct work_partition *partition);

/* The job that work_partition_claim would claim, or NULL. */
struct run *work_partition_next(const struct work_partition *partition);

/* Enters that job in the ledger; or drops it, if intake has forwarded it before. */
void work_partition_claim(struct work_partition *partition);

/* Opens the jobs that a commit has covered, and forgets those that have finished. */
void work_partition_advance(struct work_partition *partition);

/* Whether some of the last owner's jobs are not being taken over yet. */
bool work_partition_is_inheriting(const struct work_partition *partition);

int64_t work_partition_describe(struct work_partition *partition, struct buffer *metadata);
void work_partition_note_commit(struct work_partition *partition);
void work_partition_hand_over(struct work_partition *partition);
bool work_partition_is_settled(const struct work_partition *partition);
