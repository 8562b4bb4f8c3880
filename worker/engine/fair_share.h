/* Keeps jobs with many choices, or many texts, from holding up a small job of the same priority.
 *
 * A job that is at most half the size of such a job starts ahead of the queue. If it lacks a slot or blocks,
 * the larger job with the most sequences running gives one up. A larger job keeps at least one, and small
 * jobs take at most half of the slots in this way. Jobs of a like size keep the queue's order: to run one
 * choice of each would share no prompt's blocks. */
#pragma once

#include "engine/sequence_group.h"

/* One job. Its owner sets `job` in a zeroed one, and `group` when it opens the job. */
struct share_entry {
    const struct job *job;
    struct sequence_group *group;

    int64_t latest_plan; /* that had a sequence of it */
    int running;         /* as last counted */
    TAILQ_ENTRY(share_entry) link;
};

struct fair_share {
    struct scheduler *scheduler;
    int spans;
    /* Sets the entry's group. False if the job has failed, and has been removed. */
    bool (*open)(void *context, struct share_entry *entry);
    void *context;

    TAILQ_HEAD(share_entry_list, share_entry) entries[PRIORITY_COUNT]; /* in the order of arrival */
    int wide_count;                                                    /* of those with several choices */
    int64_t plan_count;
};

/* Once the first group of members is set. */
void fair_share_init(struct fair_share *share);

void fair_share_add(struct fair_share *share, struct share_entry *entry);
void fair_share_remove(struct fair_share *share, struct share_entry *entry);

/* Before each plan. */
void fair_share_start_small_jobs(struct fair_share *share);

/* After it, for each job that the plan has a sequence of. */
void fair_share_note_planned(const struct fair_share *share, struct share_entry *entry);
