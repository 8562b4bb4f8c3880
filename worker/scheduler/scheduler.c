#include "scheduler/scheduler.h"

#include <assert.h>

#include "base/memory.h"
#include "scheduler/queue.h"

static const int WINDOWS[PRIORITY_COUNT] = {
    [PRIORITY_INTERACTIVE] = INTERACTIVE_WINDOW, [PRIORITY_BATCH] = BATCH_WINDOW};

struct scheduler {
    struct block_pool *pool;
    struct step_limits limits;
    bool prefix_caching;

    /* In the order in which they started. A sequence starts only on rows that those of its priority left
     * over, so those that decode come first. */
    struct sequence_list running[PRIORITY_COUNT];
    struct queue waiting[PRIORITY_COUNT];
    TAILQ_HEAD(, hold) holds; /* the newest first */
    int running_count;
    int64_t preemptions;
    bool stalled[PRIORITY_COUNT];

    int64_t batch_credit; /* interactive starts, less batch draws */
    const struct sequence *promoted;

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
    for (enum priority priority = 0; priority < PRIORITY_COUNT; priority++) {
        TAILQ_INIT(&scheduler->running[priority]);
        queue_init(&scheduler->waiting[priority], prefix_caching ? WINDOWS[priority] : 1);
    }
    TAILQ_INIT(&scheduler->holds);
    for (int slot = 0; slot < PLANS_IN_FLIGHT; slot++) {
        plan_init(&scheduler->plans[slot], limits, slot);
    }
    scheduler->latest = &scheduler->plans[0];
    scheduler->next = &scheduler->plans[1];
    return scheduler;
}

void scheduler_free(struct scheduler *scheduler) {
    assert(scheduler->running_count == 0 && scheduler_counts(scheduler).waiting == 0);
    for (int slot = 0; slot < PLANS_IN_FLIGHT; slot++) {
        plan_free(&scheduler->plans[slot]);
    }
    free(scheduler);
}

struct scheduler_counts scheduler_counts(const struct scheduler *scheduler) {
    struct scheduler_counts counts = {.running = scheduler->running_count,
                                      .preemptions = scheduler->preemptions};
    for (enum priority priority = 0; priority < PRIORITY_COUNT; priority++) {
        counts.waiting += scheduler->waiting[priority].count;
    }
    return counts;
}

bool scheduler_wants(const struct scheduler *scheduler, enum priority priority) {
    const struct queue *queue = &scheduler->waiting[priority];
    return queue->count <= MAX(queue->window, scheduler->limits.spans);
}

struct demand scheduler_demand(const struct scheduler *scheduler, enum priority priority) {
    struct demand demand = {.waiting = scheduler->waiting[priority].count,
                            .stalled = scheduler->stalled[priority]};
    demand.free_places = scheduler->limits.spans - demand.waiting;
    const struct sequence *sequence;
    TAILQ_FOREACH (sequence, &scheduler->running[priority], link) {
        demand.free_places -= !sequence_is_complete(sequence);
    }
    return demand;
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
        TAILQ_REMOVE(&scheduler->running[sequence->priority], sequence, link);
        scheduler->running_count--;
    } else if (sequence->state == SEQUENCE_WAITING) {
        queue_remove(&scheduler->waiting[sequence->priority], sequence);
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
    queue_add(&scheduler->waiting[sequence->priority], sequence);
}

static void take_out(struct scheduler *scheduler, struct sequence *sequence) {
    unschedule(scheduler, sequence);
    if (sequence == scheduler->promoted) {
        scheduler->promoted = NULL;
    }
    for (int slot = 0; slot < PLANS_IN_FLIGHT; slot++) {
        plan_forget(&scheduler->plans[slot], sequence);
    }
}

void scheduler_suspend(struct scheduler *scheduler, struct sequence *sequence) {
    scheduler->preemptions += sequence->state == SEQUENCE_RUNNING;
    take_out(scheduler, sequence);
}

void scheduler_remove(struct scheduler *scheduler, struct sequence *sequence) {
    take_out(scheduler, sequence);
    block_table_free(&sequence->table);
    guesser_free(&sequence->guesser);
}

void scheduler_add_hold(struct scheduler *scheduler, struct hold *hold) {
    TAILQ_INSERT_HEAD(&scheduler->holds, hold, link);
}

void scheduler_remove_hold(struct scheduler *scheduler, struct hold *hold) {
    TAILQ_REMOVE(&scheduler->holds, hold, link);
    block_table_release(&hold->table, scheduler->pool);
    block_table_free(&hold->table);
}

/* A sequence whose last draw is in flight makes way without waiting for it. */
static void retire_complete(struct scheduler *scheduler, enum priority priority) {
    struct sequence *sequence = TAILQ_FIRST(&scheduler->running[priority]);
    while (sequence) {
        struct sequence *next = TAILQ_NEXT(sequence, link);
        if (sequence_is_complete(sequence)) {
            unschedule(scheduler, sequence);
        }
        sequence = next;
    }
}

static void promote_if_starved(struct scheduler *scheduler) {
    struct sequence *running = TAILQ_FIRST(&scheduler->running[PRIORITY_BATCH]);
    struct sequence *oldest = running ? running : TAILQ_FIRST(&scheduler->waiting[PRIORITY_BATCH].sequences);
    if (!oldest) {
        scheduler->batch_credit = 0;
    }
    if (!oldest || scheduler->batch_credit < STARTS_PER_PROMOTION || scheduler->promoted) {
        return;
    }
    if (running) {
        TAILQ_REMOVE(&scheduler->running[PRIORITY_BATCH], oldest, link);
        TAILQ_INSERT_TAIL(&scheduler->running[PRIORITY_INTERACTIVE], oldest, link);
    } else {
        queue_remove(&scheduler->waiting[PRIORITY_BATCH], oldest);
        queue_add(&scheduler->waiting[PRIORITY_INTERACTIVE], oldest);
    }
    oldest->priority = PRIORITY_INTERACTIVE;
    scheduler->promoted = oldest;
    scheduler->batch_credit = 0;
}

/* Never a sequence that is in the plan: the blocks that it has cached are not filled yet. */
static void preempt_newest(struct scheduler *scheduler, enum priority priority) {
    struct sequence *sequence = TAILQ_LAST(&scheduler->running[priority], sequence_list);
    unschedule(scheduler, sequence);
    sequence->state = SEQUENCE_WAITING;
    queue_add_preempted(&scheduler->waiting[priority], sequence);
    scheduler->preemptions++;
}

/* False if no hold of this priority has a block. */
static bool release_hold_of(struct scheduler *scheduler, enum priority priority) {
    struct hold *hold;
    TAILQ_FOREACH (hold, &scheduler->holds, link) {
        if (hold->priority == priority && hold->table.count > 0) {
            block_table_release(&hold->table, scheduler->pool);
            return true;
        }
    }
    return false;
}

static bool release_a_hold(struct scheduler *scheduler) {
    return release_hold_of(scheduler, PRIORITY_BATCH) || release_hold_of(scheduler, PRIORITY_INTERACTIVE);
}

/* False if a lower priority has nothing to give up. */
static bool take_blocks_from_below(struct scheduler *scheduler, enum priority priority) {
    if (priority == PRIORITY_BATCH) {
        return false;
    }
    if (release_hold_of(scheduler, PRIORITY_BATCH)) {
        return true;
    }
    if (TAILQ_EMPTY(&scheduler->running[PRIORITY_BATCH])) {
        return false;
    }
    preempt_newest(scheduler, PRIORITY_BATCH);
    return true;
}

/* Finds blocks for a running sequence. False if it had to go itself. */
static bool make_room(struct scheduler *scheduler, struct sequence *sequence) {
    while (sequence->state == SEQUENCE_RUNNING &&
           !block_table_reserve(&sequence->table, scheduler->pool, sequence->length, 0)) {
        if (!take_blocks_from_below(scheduler, sequence->priority) && !release_a_hold(scheduler)) {
            preempt_newest(scheduler, sequence->priority);
        }
    }
    return sequence->state == SEQUENCE_RUNNING;
}

static void plan_sequence(struct scheduler *scheduler, struct sequence *sequence) {
    int row_count = MIN(sequence->length - sequence->computed, scheduler->rows_left);
    scheduler->rows_left -= row_count;
    plan_add(scheduler->next, sequence, row_count);
    publish_computed(scheduler, sequence);
    if (sequence->priority == PRIORITY_BATCH && sequence->computed == sequence->length) {
        scheduler->batch_credit = MAX(0, scheduler->batch_credit - 1);
    }
}

static void plan_running(struct scheduler *scheduler, enum priority priority) {
    struct sequence *sequence = TAILQ_FIRST(&scheduler->running[priority]);
    for (; sequence && scheduler->rows_left > 0; sequence = TAILQ_NEXT(sequence, link)) {
        if (!sequence_take_ration(sequence)) {
            continue;
        }
        adopt_cached(scheduler, sequence);
        if (!make_room(scheduler, sequence)) {
            return;
        }
        plan_sequence(scheduler, sequence);
    }
}

/* A sequence starts only with blocks for all that it has so far, and a block to spare for each that runs.
 * So one that was preempted stays out until another ends, and is not preempted again at once. */
static bool fits(const struct scheduler *scheduler, struct sequence *sequence) {
    const struct block_pool *pool = scheduler->pool;
    int needed = howmany(sequence->length, block_pool_block_size(pool)) -
                 sequence_cached_blocks(sequence, pool, RESIDENCE_HELD);
    return scheduler->running_count < scheduler->limits.spans &&
           needed + scheduler->running_count <= block_pool_available(pool);
}

/* Returns how many of the table's blocks were not marked before. */
static int mark_blocks(bool *marked, const struct block_table *table) {
    int count = 0;
    for (int i = 0; i < table->count; i++) {
        count += !marked[table->blocks[i]];
        marked[table->blocks[i]] = true;
    }
    return count;
}

/* What `fits` would say if no batch sequence or hold had anything. */
static bool fits_without_batch(const struct scheduler *scheduler, struct sequence *sequence) {
    const struct block_pool *pool = scheduler->pool;
    int running = 0;
    int available = block_pool_active(pool) + block_pool_available(pool);
    bool *kept = memory_new(available, sizeof *kept);
    const struct sequence *other;
    TAILQ_FOREACH (other, &scheduler->running[PRIORITY_INTERACTIVE], link) {
        available -= mark_blocks(kept, &other->table);
        running++;
    }
    const struct hold *hold;
    TAILQ_FOREACH (hold, &scheduler->holds, link) {
        available -= hold->priority == PRIORITY_INTERACTIVE ? mark_blocks(kept, &hold->table) : 0;
    }
    int shared = sequence_cached_blocks(sequence, pool, RESIDENCE_HELD);
    while (shared > 0 && !kept[block_pool_find(pool, &sequence->table.hashes[shared - 1])]) {
        shared--;
    }
    free(kept);
    int needed = howmany(sequence->length, block_pool_block_size(pool)) - shared;
    return running < scheduler->limits.spans && needed + running <= available;
}

/* Whether others can give up enough for the sequence to fit. With nothing running, every hold would. */
static bool can_clear_way(const struct scheduler *scheduler, struct sequence *sequence) {
    if (sequence->priority == PRIORITY_BATCH) {
        return scheduler->running_count == 0;
    }
    if (TAILQ_EMPTY(&scheduler->running[PRIORITY_INTERACTIVE])) {
        return true;
    }
    bool has_donor = !TAILQ_EMPTY(&scheduler->running[PRIORITY_BATCH]) || !TAILQ_EMPTY(&scheduler->holds);
    return has_donor && fits_without_batch(scheduler, sequence);
}

static bool start(struct scheduler *scheduler, struct sequence *sequence) {
    if (!fits(scheduler, sequence) && !can_clear_way(scheduler, sequence)) {
        return false;
    }
    if (scheduler->running_count == scheduler->limits.spans) {
        preempt_newest(scheduler, PRIORITY_BATCH);
    }
    while (!fits(scheduler, sequence)) {
        bool released = take_blocks_from_below(scheduler, sequence->priority) || release_a_hold(scheduler);
        assert(released);
    }
    queue_overtake(sequence);
    unschedule(scheduler, sequence);
    adopt_cached(scheduler, sequence);
    block_table_reserve(&sequence->table, scheduler->pool, sequence->length, 0);
    sequence->state = SEQUENCE_RUNNING;
    sequence->cached_tokens = sequence->computed;
    TAILQ_INSERT_TAIL(&scheduler->running[sequence->priority], sequence, link);
    scheduler->running_count++;
    scheduler->batch_credit += sequence->priority == PRIORITY_INTERACTIVE;
    return true;
}

static void plan_waiting(struct scheduler *scheduler, enum priority priority) {
    while (scheduler->rows_left > 0 && scheduler->next->chunk_count < scheduler->limits.spans) {
        struct sequence *sequence = queue_choose(&scheduler->waiting[priority], scheduler->pool);
        if (!sequence || !start(scheduler, sequence)) {
            scheduler->stalled[priority] = sequence != NULL;
            return;
        }
        plan_sequence(scheduler, sequence);
    }
}

static void plan_batch_sequences(struct scheduler *scheduler) {
    if (scheduler->next->chunk_count > 0) {
        scheduler->rows_left = MIN(scheduler->rows_left, howmany(scheduler->limits.rows, BATCH_ROWS_DIVISOR));
    }
    plan_running(scheduler, PRIORITY_BATCH);
    if (scheduler->waiting[PRIORITY_INTERACTIVE].count == 0) {
        plan_waiting(scheduler, PRIORITY_BATCH);
    }
}

struct plan *scheduler_plan(struct scheduler *scheduler, const struct speculation *speculation) {
    struct plan *plan = scheduler->next;
    plan_clear(plan);
    scheduler->rows_left = scheduler->limits.rows;
    for (enum priority priority = 0; priority < PRIORITY_COUNT; priority++) {
        retire_complete(scheduler, priority);
        scheduler->stalled[priority] = false;
    }
    promote_if_starved(scheduler);
    plan_running(scheduler, PRIORITY_INTERACTIVE);
    plan_waiting(scheduler, PRIORITY_INTERACTIVE);
    plan_batch_sequences(scheduler);
    if (plan->chunk_count == 0) {
        return NULL;
    }
    drafts_add(plan, speculation, &scheduler->limits, scheduler->pool);
    plan_lay_out(plan, scheduler->latest, block_pool_block_size(scheduler->pool));
    scheduler->next = scheduler->latest;
    scheduler->latest = plan;
    return plan;
}
