#include "scheduler/scheduler.h"

#include <assert.h>

#include "base/memory.h"
#include "scheduler/snapshots.h"

struct scheduler {
    struct step_limits limits;
    struct slots slots;
    bool stalled[PRIORITY_COUNT];

    int64_t batch_credit; /* interactive starts, less batch samples */
    const struct sequence *promoted;

    struct plan plans[PLANS_IN_FLIGHT];
    struct plan *latest;
    struct plan *next;
    int rows_left;     /* in `next` */
    int outputs_left;  /* likewise */
    bool has_decoding; /* likewise */
};

struct scheduler *scheduler_new(struct block_pool *pool, const struct step_limits *limits,
                                bool prefix_caching) {
    struct scheduler *scheduler = memory_new(1, sizeof *scheduler);
    scheduler->limits = *limits;
    slots_init(&scheduler->slots, pool, limits->spans, prefix_caching);
    for (int index = 0; index < PLANS_IN_FLIGHT; index++) {
        plan_init(&scheduler->plans[index], limits, index);
    }
    scheduler->latest = &scheduler->plans[0];
    scheduler->next = &scheduler->plans[1];
    return scheduler;
}

void scheduler_free(struct scheduler *scheduler) {
    assert(scheduler->slots.running_count == 0 && scheduler_counts(scheduler).waiting == 0);
    for (int index = 0; index < PLANS_IN_FLIGHT; index++) {
        plan_free(&scheduler->plans[index]);
    }
    free(scheduler);
}

struct scheduler_counts scheduler_counts(const struct scheduler *scheduler) {
    struct scheduler_counts counts = {.running = scheduler->slots.running_count,
                                      .preemptions = scheduler->slots.preemptions};
    for (enum priority priority = 0; priority < PRIORITY_COUNT; priority++) {
        counts.waiting += scheduler->slots.waiting[priority].count;
    }
    return counts;
}

bool scheduler_wants(const struct scheduler *scheduler, enum priority priority) {
    const struct queue *queue = &scheduler->slots.waiting[priority];
    return queue->count <= MAX(queue->lookahead, scheduler->limits.spans);
}

struct demand scheduler_demand(const struct scheduler *scheduler, enum priority priority) {
    struct demand demand = {.waiting = scheduler->slots.waiting[priority].count,
                            .stalled = scheduler->stalled[priority]};
    demand.free_slots = scheduler->limits.spans - demand.waiting;
    const struct sequence *sequence;
    TAILQ_FOREACH (sequence, &scheduler->slots.running[priority], link) {
        demand.free_slots -= !sequence_is_complete(sequence);
    }
    return demand;
}

void scheduler_add(struct scheduler *scheduler, struct sequence *sequence) {
    const struct block_pool *pool = scheduler->slots.pool;
    int positions = sequence->max_length - 1; /* the last token is sampled, and never run */
    sequence->length = sequence->tokens.count;
    sequence->logprobs_planned = sequence->logprobs_done;
    assert(sequence->length > 0 && sequence->length <= positions && positions <= scheduler->limits.positions);
    assert(
        howmany(positions, block_pool_block_size(pool)) <=
        cache_groups_longest(block_pool_groups(pool), block_pool_active(pool) + block_pool_available(pool)));

    slots_add(&scheduler->slots, sequence);
}

static void take_out(struct scheduler *scheduler, struct sequence *sequence) {
    slots_remove(&scheduler->slots, sequence);
    if (sequence == scheduler->promoted) {
        scheduler->promoted = NULL;
    }
    for (int index = 0; index < PLANS_IN_FLIGHT; index++) {
        plan_forget(&scheduler->plans[index], sequence);
    }
}

void scheduler_suspend(struct scheduler *scheduler, struct sequence *sequence) {
    scheduler->slots.preemptions += sequence->state == SEQUENCE_RUNNING;
    take_out(scheduler, sequence);
}

void scheduler_remove(struct scheduler *scheduler, struct sequence *sequence) {
    take_out(scheduler, sequence);
    block_table_free(&sequence->table);
    if (sequence->draft) {
        sequence->draft->free(sequence->draft);
        sequence->draft = NULL;
    }
}

void scheduler_add_hold(struct scheduler *scheduler, struct hold *hold) {
    TAILQ_INSERT_HEAD(&scheduler->slots.holds, hold, link);
}

void scheduler_remove_hold(struct scheduler *scheduler, struct hold *hold) {
    TAILQ_REMOVE(&scheduler->slots.holds, hold, link);
    block_table_release(&hold->table, scheduler->slots.pool);
}

/* Releases what no later step reads. A sequence whose last sample is in flight makes way without waiting. */
static void release_finished(struct scheduler *scheduler, enum priority priority) {
    struct sequence *sequence = TAILQ_FIRST(&scheduler->slots.running[priority]);
    while (sequence) {
        struct sequence *next = TAILQ_NEXT(sequence, link);
        if (sequence_is_complete(sequence)) {
            slots_remove(&scheduler->slots, sequence);
        } else {
            slots_settle(&scheduler->slots, sequence);
        }
        sequence = next;
    }
}

bool scheduler_has_rows(const struct scheduler *scheduler, enum priority priority) {
    int64_t prompt_rows = 0;
    const struct sequence *sequence;
    TAILQ_FOREACH (sequence, &scheduler->slots.running[priority], link) {
        prompt_rows += MAX(sequence->length - sequence->computed - 1, 0);
    }
    return prompt_rows < scheduler->limits.rows &&
           (priority == PRIORITY_INTERACTIVE || scheduler->slots.waiting[PRIORITY_INTERACTIVE].count == 0);
}

bool scheduler_is_deferred(const struct scheduler *scheduler, const struct sequence *sequence) {
    return slots_is_deferred(&scheduler->slots, sequence);
}

bool scheduler_start_early(struct scheduler *scheduler, struct sequence *sequence) {
    for (enum priority priority = 0; priority < PRIORITY_COUNT; priority++) {
        release_finished(scheduler, priority);
    }
    bool starts = slots_start(&scheduler->slots, sequence, true);
    scheduler->batch_credit += starts && sequence->priority == PRIORITY_INTERACTIVE;
    return starts;
}

int scheduler_lacking_blocks(const struct scheduler *scheduler, struct sequence *sequence) {
    return slots_lacking_blocks(&scheduler->slots, sequence);
}

/* Those that it shares come first in each group. One more of each is kept spare for it. */
int scheduler_freeable_blocks(const struct scheduler *scheduler, const struct sequence *sequence) {
    const struct block_pool *pool = scheduler->slots.pool;
    int freeable = block_pool_groups(pool)->state_blocks;
    for (int group = 0; group < block_pool_groups(pool)->count; group++) {
        const struct group_table *own = &sequence->table.groups[group];
        int shared = own->count;
        while (shared > own->first && block_pool_ref_count(pool, own->blocks[shared - 1]) == 1) {
            shared--;
        }
        freeable += own->count - shared + 1;
    }
    return freeable;
}

void scheduler_preempt(struct scheduler *scheduler, struct sequence *sequence) {
    slots_preempt(&scheduler->slots, sequence);
}

static void promote_if_starved(struct scheduler *scheduler) {
    struct sequence *running = TAILQ_FIRST(&scheduler->slots.running[PRIORITY_BATCH]);
    struct sequence *oldest =
        running ? running : TAILQ_FIRST(&scheduler->slots.waiting[PRIORITY_BATCH].sequences);
    if (!oldest) {
        scheduler->batch_credit = 0;
    }
    if (!oldest || scheduler->batch_credit < STARTS_PER_PROMOTION || scheduler->promoted) {
        return;
    }
    slots_promote(&scheduler->slots, oldest);
    scheduler->promoted = oldest;
    scheduler->batch_credit = 0;
}

static void plan_sequence(struct scheduler *scheduler, struct sequence *sequence) {
    bool decodes = sequence->length - sequence->computed - sequence->replayed == 1;
    if (sequence->is_resumed && !decodes && scheduler->has_decoding) {
        scheduler->rows_left =
            MIN(scheduler->rows_left, howmany(scheduler->limits.rows, RESUMED_ROWS_DIVISOR));
    }
    scheduler->has_decoding |= decodes;
    int row_count = MIN(sequence->length - sequence->computed, scheduler->rows_left);
    /* Only prompt log-probabilities take several output rows, which bound the logits' memory. */
    row_count =
        MIN(row_count, sequence_first_output(sequence) - sequence->computed + scheduler->outputs_left);
    /* The rows that a cut leaves go to no other, which might come to decode behind a long prompt. */
    scheduler->rows_left -= row_count;
    int state_rows = scheduler->slots.takes_snapshots
                         ? snapshots_plan(&scheduler->slots, sequence, &row_count)
                         : row_count;
    scheduler->outputs_left -= plan_add(scheduler->next, sequence, row_count, state_rows);
    scheduler->rows_left = scheduler->outputs_left > 0 ? scheduler->rows_left : 0;
    slots_cache_full_blocks(&scheduler->slots, sequence);
    if (sequence->priority == PRIORITY_BATCH && sequence->computed == sequence->length) {
        scheduler->batch_credit = MAX(0, scheduler->batch_credit - 1);
    }
}

/* A sequence starts only on rows that those of its priority left over, so those that decode come first. */
static void plan_running(struct scheduler *scheduler, enum priority priority) {
    struct sequence *sequence = TAILQ_FIRST(&scheduler->slots.running[priority]);
    for (; sequence && scheduler->rows_left > 0; sequence = TAILQ_NEXT(sequence, link)) {
        if (!sequence_take_budget(sequence)) {
            continue;
        }
        if (!slots_allocate_blocks(&scheduler->slots, sequence)) {
            return;
        }
        plan_sequence(scheduler, sequence);
    }
}

static void plan_waiting(struct scheduler *scheduler, enum priority priority) {
    while (scheduler->rows_left > 0 && scheduler->next->chunk_count < scheduler->limits.spans) {
        struct sequence *sequence = slots_choose(&scheduler->slots, priority);
        if (!sequence || !slots_start(&scheduler->slots, sequence, false)) {
            scheduler->stalled[priority] = sequence != NULL;
            return;
        }
        scheduler->batch_credit += priority == PRIORITY_INTERACTIVE;
        /* One that is past its token budget starts all the same, or it would hold up the queue. */
        if (sequence_take_budget(sequence)) {
            plan_sequence(scheduler, sequence);
        }
    }
}

static void plan_batch_sequences(struct scheduler *scheduler) {
    if (scheduler->next->chunk_count > 0) {
        scheduler->rows_left = MIN(scheduler->rows_left, howmany(scheduler->limits.rows, BATCH_ROWS_DIVISOR));
    }
    plan_running(scheduler, PRIORITY_BATCH);
    if (scheduler->slots.waiting[PRIORITY_INTERACTIVE].count == 0) {
        plan_waiting(scheduler, PRIORITY_BATCH);
    }
}

struct plan *scheduler_plan(struct scheduler *scheduler, const struct speculation *speculation) {
    struct plan *plan = scheduler->next;
    plan_clear(plan);
    scheduler->slots.round++;
    scheduler->rows_left = scheduler->limits.rows;
    scheduler->outputs_left = scheduler->limits.spans;
    scheduler->has_decoding = false;
    for (enum priority priority = 0; priority < PRIORITY_COUNT; priority++) {
        release_finished(scheduler, priority);
        scheduler->stalled[priority] = false;
    }
    promote_if_starved(scheduler);
    plan_running(scheduler, PRIORITY_INTERACTIVE);
    plan_waiting(scheduler, PRIORITY_INTERACTIVE);
    plan_batch_sequences(scheduler);
    scheduler->slots.round++;
    if (plan->chunk_count == 0) {
        return NULL;
    }
    drafts_add(plan, speculation, &scheduler->limits, scheduler->slots.pool);
    plan_lay_out(plan, scheduler->latest, scheduler->slots.pool);
    scheduler->next = scheduler->latest;
    scheduler->latest = plan;
    return plan;
}
