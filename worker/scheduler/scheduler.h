/* Decides what each step runs: continuous batching, by priority, and within one in the order of slots.h. One
 * thread at a time.
 *
 * Prompts take the rows that decoding leaves, and batch sequences what interactive ones leave. slots.h
 * decides which sequences run at all.
 *
 * The scheduler counts on two promises of a back end. A step stores all its keys and values before it
 * attends, so a block is cached, and may be shared, from the moment that the step which fills it is planned.
 * And steps and copies run in order, so a block that is released may be written by the next step even while
 * the last is in flight. In return, every plan must be run.
 *
 * Recurrent state cannot be taken back. It is stored before a step's drafted rows, and those that prove right
 * run again at the start of the sequence's next chunk. */
#pragma once

#include "scheduler/drafts.h"
#include "scheduler/slots.h"

enum {
    /* Beside interactive sequences, batch ones get only this fraction of the rows, to keep steps short. */
    BATCH_ROWS_DIVISOR = 8,

    /* Likewise resumed ones beside those that decode, so that a takeover does not stall other streams. */
    RESUMED_ROWS_DIVISOR = 4,

    /* When interactive starts outnumber batch samples by this many, the oldest batch sequence becomes
     * interactive, unless the last that did is still there. */
    STARTS_PER_PROMOTION = 16
};

struct scheduler_counts {
    int running;
    int waiting;
    int64_t preemptions;
};

/* What the sequences of one priority ask for. */
struct demand {
    int waiting;
    int free_slots; /* the spans, less those that wait or will run on; may be negative */
    bool stalled;   /* the latest plan had rows for one that did not fit */
};

struct scheduler;

/* The pool outlives the scheduler. Only its sequences and holds have blocks. */
struct scheduler *scheduler_new(struct block_pool *pool, const struct step_limits *limits,
                                bool prefix_caching);

/* Every sequence and hold must have been removed. */
void scheduler_free(struct scheduler *scheduler);

/* Whether another waiting sequence of this priority could make a difference to the next step. The choices of
 * one job, which are at most the spans, never make this false. */
bool scheduler_wants(const struct scheduler *scheduler, enum priority priority);

/* The sequence has a token, and room for another. At its longest it fits the pool and the limits. */
void scheduler_add(struct scheduler *scheduler, struct sequence *sequence);

struct demand scheduler_demand(const struct scheduler *scheduler, enum priority priority);

/* Takes a sequence out, to be added again later. A sample of it that is in flight is dropped. */
void scheduler_suspend(struct scheduler *scheduler, struct sequence *sequence);

/* Ends a sequence, in whatever state, and frees its table. */
void scheduler_remove(struct scheduler *scheduler, struct sequence *sequence);

/* Out of the queue's order, between plans, for engine/fair_share.h. */

/* Whether the next step has rows for a further prompt of this priority, and no higher one waits. */
bool scheduler_has_rows(const struct scheduler *scheduler, enum priority priority);

/* Whether a waiting sequence had better wait for the snapshot of one that has just started. */
bool scheduler_is_deferred(const struct scheduler *scheduler, const struct sequence *sequence);

/* Starts a waiting sequence. False if it lacks a slot or blocks. */
bool scheduler_start_early(struct scheduler *scheduler, struct sequence *sequence);

/* How many blocks a waiting sequence lacks, and how many fewer it would without a running one. */
int scheduler_lacking_blocks(const struct scheduler *scheduler, struct sequence *sequence);
int scheduler_freeable_blocks(const struct scheduler *scheduler, const struct sequence *sequence);

/* Sends a running sequence back to the front of its queue. */
void scheduler_preempt(struct scheduler *scheduler, struct sequence *sequence);

/* A hold's owner may add blocks once the latest plan has been submitted. Removing it releases them. */
void scheduler_add_hold(struct scheduler *scheduler, struct hold *hold);
void scheduler_remove_hold(struct scheduler *scheduler, struct hold *hold);

/* The next step, or NULL if there is nothing to run. The samples of every plan but the latest must have been
 * pushed. A plan lasts until the call after the one that returns the next. */
struct plan *scheduler_plan(struct scheduler *scheduler, const struct speculation *speculation);

struct scheduler_counts scheduler_counts(const struct scheduler *scheduler);
