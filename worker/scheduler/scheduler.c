#include "scheduler/scheduler.h"

#include <assert.h>

#include "base/memory.h"

TAILQ_HEAD(sequence_list, sequence);

struct scheduler {
    struct block_pool *pool;
    struct step_limits limits;
    bool prefix_caching;

    /* Both oldest first; all that run are older than all that wait. A sequence starts only on rows that the
     * running ones left over, so each of them has a row, and only the newest can be short of its end. */
    struct sequence_list running;
    struct sequence_list waiting;
    struct scheduler_counts counts;

    struct plan plans[PLANS_IN_FLIGHT];
    struct plan *latest;
    struct plan *next;
    int rows_left; /* in `next` */
};

struct scheduler *scheduler_new(struct block_pool *pool, const struct step_limits *limits,
                                bool prefix_caching) {
    struct scheduler *scheduler = memory_new(1, sizeof *scheduler);
    scheduler->pool = pool;
    scheduler->limits = *limits;
    scheduler->prefix_caching = prefix_caching;
    TAILQ_INIT(&scheduler->running);
    TAILQ_INIT(&scheduler->waiting);
    for (int slot = 0; slot < PLANS_IN_FLIGHT; slot++) {
        plan_init(&scheduler->plans[slot], limits, slot);
    }
    scheduler->latest = &scheduler->plans[0];
    scheduler->next = &scheduler->plans[1];
    return scheduler;
}

void scheduler_free(struct scheduler *scheduler) {
    assert(scheduler->counts.running == 0 && scheduler->counts.waiting == 0);
    for (int slot = 0; slot < PLANS_IN_FLIGHT; slot++) {
        plan_free(&scheduler->plans[slot]);
    }
    free(scheduler);
}

struct scheduler_counts scheduler_counts(const struct scheduler *scheduler) {
    return scheduler->counts;
}

/* Skips what the cache has, but never the last token: its logits are needed, and its row must store into a
 * block that nobody shares. */
static void adopt_cached(struct scheduler *scheduler, struct sequence *sequence) {
    if (scheduler->prefix_caching) {
        int cached =
            block_table_adopt(&sequence->table, scheduler->pool, sequence->tokens.ids, sequence->length - 1);
        sequence->computed = MAX(sequence->computed, cached);
    }
}

/* A block that ends in a token still being drawn has no hash yet, and waits for the next call. */
static void publish_computed(struct scheduler *scheduler, struct sequence *sequence) {
    if (scheduler->prefix_caching) {
        int known = MIN(sequence->computed, (int)sequence->tokens.count);
        block_table_publish(&sequence->table, scheduler->pool, sequence->tokens.ids, known);
    }
}

static void release_blocks(struct scheduler *scheduler, struct sequence *sequence) {
    publish_computed(scheduler, sequence);
    block_table_release(&sequence->table, scheduler->pool);
    sequence->computed = 0;
}

static void unschedule(struct scheduler *scheduler, struct sequence *sequence) {
    if (sequence->state == SEQUENCE_RUNNING) {
        release_blocks(scheduler, sequence);
        TAILQ_REMOVE(&scheduler->running, sequence, link);
        scheduler->counts.running--;
    } else if (sequence->state == SEQUENCE_WAITING) {
        TAILQ_REMOVE(&scheduler->waiting, sequence, link);
        scheduler->counts.waiting--;
    }
    sequence->state = SEQUENCE_UNSCHEDULED;
}

void scheduler_add(struct scheduler *scheduler, struct sequence *sequence) {
    const struct block_pool *pool = scheduler->pool;
    int positions = sequence->max_length - 1; /* the last token is drawn, and never run */
    sequence->length = sequence->tokens.count;
    assert(sequence->length > 0 && sequence->length <= positions && positions <= scheduler->limits.positions);
    assert(howmany(positions, block_pool_block_size(pool)) <=
           block_pool_active(pool) + block_pool_available(pool));

    sequence->state = SEQUENCE_WAITING;
    TAILQ_INSERT_TAIL(&scheduler->waiting, sequence, link);
    scheduler->counts.waiting++;
}

void scheduler_remove(struct scheduler *scheduler, struct sequence *sequence) {
    unschedule(scheduler, sequence);
    block_table_free(&sequence->table);
    for (int slot = 0; slot < PLANS_IN_FLIGHT; slot++) {
        plan_forget(&scheduler->plans[slot], sequence);
    }
}

/* A sequence whose last draw is in flight makes way without waiting for it. */
static void retire_complete(struct scheduler *scheduler) {
    struct sequence *sequence = TAILQ_FIRST(&scheduler->running);
    while (sequence) {
        struct sequence *next = TAILQ_NEXT(sequence, link);
        if (sequence->length == sequence->max_length) {
            unschedule(scheduler, sequence);
        }
        sequence = next;
    }
}

static void preempt(struct scheduler *scheduler, struct sequence *sequence) {
    unschedule(scheduler, sequence);
    sequence->state = SEQUENCE_WAITING;
    TAILQ_INSERT_HEAD(&scheduler->waiting, sequence, link);
    scheduler->counts.waiting++;
    scheduler->counts.preemptions++;
}

/* Finds blocks for a running sequence at the cost of newer ones, none of which is in the plan yet.
 * False if it had to go itself. */
static bool make_room(struct scheduler *scheduler, struct sequence *sequence) {
    while (!block_table_reserve(&sequence->table, scheduler->pool, sequence->length, 0)) {
        struct sequence *newest = TAILQ_LAST(&scheduler->running, sequence_list);
        preempt(scheduler, newest);
        if (newest == sequence) {
            return false;
        }
    }
    return true;
}

static void plan_sequence(struct scheduler *scheduler, struct sequence *sequence) {
    int row_count = MIN(sequence->length - sequence->computed, scheduler->rows_left);
    scheduler->rows_left -= row_count;
    plan_add(scheduler->next, sequence, row_count);
    publish_computed(scheduler, sequence);
}

static void plan_running(struct scheduler *scheduler) {
    struct sequence *sequence;
    TAILQ_FOREACH (sequence, &scheduler->running, link) {
        adopt_cached(scheduler, sequence);
        if (!make_room(scheduler, sequence)) {
            return;
        }
        plan_sequence(scheduler, sequence);
    }
}

/* A sequence starts only with blocks for all that it has so far, and a block to spare for each that runs.
 * So one that was preempted stays out until another ends, and is not preempted again at once. */
static bool start(struct scheduler *scheduler, struct sequence *sequence) {
    adopt_cached(scheduler, sequence);
    if (!block_table_reserve(&sequence->table, scheduler->pool, sequence->length,
                             scheduler->counts.running)) {
        release_blocks(scheduler, sequence);
        return false;
    }
    unschedule(scheduler, sequence);
    sequence->state = SEQUENCE_RUNNING;
    sequence->cached_tokens = sequence->computed;
    TAILQ_INSERT_TAIL(&scheduler->running, sequence, link);
    scheduler->counts.running++;
    return true;
}

static void plan_waiting(struct scheduler *scheduler) {
    while (scheduler->rows_left > 0 && scheduler->counts.running < scheduler->limits.spans) {
        struct sequence *sequence = TAILQ_FIRST(&scheduler->waiting);
        if (!sequence || !start(scheduler, sequence)) {
            return;
        }
        plan_sequence(scheduler, sequence);
    }
}

const struct plan *scheduler_plan(struct scheduler *scheduler) {
    struct plan *plan = scheduler->next;
    plan_clear(plan);
    scheduler->rows_left = scheduler->limits.rows;
    retire_complete(scheduler);
    plan_running(scheduler);
    plan_waiting(scheduler);
    if (plan->chunk_count == 0) {
        return NULL;
    }
    plan_lay_out(plan, scheduler->latest, block_pool_block_size(scheduler->pool));
    scheduler->next = scheduler->latest;
    scheduler->latest = plan;
    return plan;
}
