/* Admission and preemption. A running sequence has one of the running slots, its KV blocks, and any recurrent
 * state.
 *
 * When slots or blocks run out, the newest sequences of the lowest priority go back to wait, and later
 * compute again what the cache has not kept. So while a plan is made, sequences must join it by priority, and
 * then in the order of `running`: one that is in it may have cached blocks that are not filled yet. */
#pragma once

#include "scheduler/sequence.h"

enum {
    INTERACTIVE_LOOKAHEAD = 32,
    BATCH_LOOKAHEAD = 256,
};

/* The waiting sequences of one priority, and which of them should start next.
 *
 * Among the first `lookahead`, the one with the most blocks cached goes first, and the oldest of equals. So
 * the sequences that share a prefix start together, while it is there. None is overtaken more than twice
 * `lookahead` times, and one that was preempted never is. */
struct queue {
    struct sequence_list sequences;
    int count;
    int lookahead;
};

/* Cached blocks that are held for no sequence. They are released for a more urgent sequence, and for any
 * other rather than preempt one of that one's priority, or run nothing. */
struct hold {
    struct block_table table;
    enum priority priority;
    TAILQ_ENTRY(hold) link;
};

struct slots {
    struct block_pool *pool;
    int count;
    bool prefix_caching;
    bool takes_snapshots; /* with prefix caching, in a model with recurrent state */
    int64_t round;        /* from 1. A new one begins before each plan is made, and after */

    struct sequence_list running[PRIORITY_COUNT]; /* in the order in which they started */
    struct queue waiting[PRIORITY_COUNT];
    TAILQ_HEAD(, hold) holds; /* the newest first */
    int running_count;
    int64_t preemptions;
};

void slots_init(struct slots *slots, struct block_pool *pool, int count, bool prefix_caching);

/* The sequence waits. */
void slots_add(struct slots *slots, struct sequence *sequence);

/* It neither waits nor runs, and has no blocks. */
void slots_remove(struct slots *slots, struct sequence *sequence);

/* Makes a batch sequence, waiting or running, the newest interactive one. */
void slots_promote(struct slots *slots, struct sequence *sequence);

/* Whether a waiting sequence had better start after another's snapshot, which is on its way. */
static inline bool slots_is_deferred(const struct slots *slots, const struct sequence *sequence) {
    return sequence->deferred_in == slots->round;
}

/* The sequence of this priority that should start next; NULL if none should. */
struct sequence *slots_choose(const struct slots *slots, enum priority priority);

/* Lets a waiting sequence run. False if others cannot give up enough for it. One that `is_early` starts
 * before all that wait, and this does not count as overtaking them. */
bool slots_start(struct slots *slots, struct sequence *sequence, bool is_early);

/* How many more blocks must be available for a waiting sequence to start; none if it is 0 or less. */
int slots_lacking_blocks(const struct slots *slots, struct sequence *sequence);

/* Sends a running sequence back to the front of its queue. */
void slots_preempt(struct slots *slots, struct sequence *sequence);

/* Finds a running sequence the blocks for its new tokens. False if it had to go back to wait. */
bool slots_allocate_blocks(struct slots *slots, struct sequence *sequence);

/* Caches the whole blocks that the sequence has computed, or will have by the planned steps. */
void slots_cache_full_blocks(struct slots *slots, struct sequence *sequence);

/* Releases the blocks that its windows and its state have left, and goes back to where the state is. It is in
 * no plan that is still to be submitted. */
void slots_settle(struct slots *slots, struct sequence *sequence);
