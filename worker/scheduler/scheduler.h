/* Decides what each step runs: continuous batching, first come first served. One thread at a time.
 *
 * Every running sequence is in every step, and prompts take the rows that decoding leaves. When blocks run
 * out, the newest sequences go back to wait, and later compute again what the cache has not kept.
 *
 * The scheduler counts on two promises of a back end. A step stores all its keys and values before it
 * attends, so a block is cached, and may be shared, from the moment that the step which fills it is planned.
 * And steps run in order, so a block that is released may be written by the next step even while the last is
 * in flight. In return, every plan must be run. */
#pragma once

#include "scheduler/plan.h"

struct scheduler_counts {
    int running;
    int waiting;
    int64_t preemptions;
};

struct scheduler;

/* The pool outlives the scheduler, and has no other user. */
struct scheduler *scheduler_new(struct block_pool *pool, const struct step_limits *limits,
                                bool prefix_caching);

/* Every sequence must have been removed. */
void scheduler_free(struct scheduler *scheduler);

/* The sequence has at least one token and room for another. At its longest it fits the pool and the limits.
 */
void scheduler_add(struct scheduler *scheduler, struct sequence *sequence);

/* Ends a sequence that was added, in whatever state, and frees its table. */
void scheduler_remove(struct scheduler *scheduler, struct sequence *sequence);

/* The next step, or NULL if there is nothing to run. The draws of every plan but the latest must have been
 * pushed. A plan lasts until the call after the one that returns the next. */
const struct plan *scheduler_plan(struct scheduler *scheduler);

struct scheduler_counts scheduler_counts(const struct scheduler *scheduler);
