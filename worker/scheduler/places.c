#include "scheduler/places.h"

#include <assert.h>

#include "base/memory.h"

static const int WINDOWS[PRIORITY_COUNT] = {
    [PRIORITY_INTERACTIVE] = INTERACTIVE_WINDOW, [PRIORITY_BATCH] = BATCH_WINDOW};

void places_init(struct places *places, struct block_pool *pool, int count, bool prefix_caching) {
    *places = (struct places){.pool = pool, .count = count, .prefix_caching = prefix_caching};
    for (enum priority priority = 0; priority < PRIORITY_COUNT; priority++) {
        TAILQ_INIT(&places->running[priority]);
        queue_init(&places->waiting[priority], prefix_caching ? WINDOWS[priority] : 1);
    }
    TAILQ_INIT(&places->holds);
}

void places_add(struct places *places, struct sequence *sequence) {
    sequence->state = SEQUENCE_WAITING;
    queue_add(&places->waiting[sequence->priority], sequence);
}

/* Skips what the cache has, but no row whose logits are needed. That row must store into a block that
 * nobody shares. */
static void adopt_cached(struct places *places, struct sequence *sequence) {
    if (places->prefix_caching) {
        int cached = block_table_adopt(&sequence->table, places->pool, sequence->tokens.ids,
                                       sequence_first_output(sequence));
        sequence->computed = MAX(sequence->computed, cached);
    }
}

/* A block that ends in a token still being drawn has no hash yet, and waits for the next call. */
void places_publish(struct places *places, struct sequence *sequence) {
    if (places->prefix_caching) {
        int known = MIN(sequence->computed, (int)sequence->tokens.count);
        block_table_publish(&sequence->table, places->pool, sequence->tokens.ids, known);
    }
}

void places_remove(struct places *places, struct sequence *sequence) {
    if (sequence->state == SEQUENCE_RUNNING) {
        places_publish(places, sequence);
        block_table_release(&sequence->table, places->pool);
        sequence->computed = 0;
        TAILQ_REMOVE(&places->running[sequence->priority], sequence, link);
        places->running_count--;
    } else if (sequence->state == SEQUENCE_WAITING) {
        queue_remove(&places->waiting[sequence->priority], sequence);
    }
    sequence->state = SEQUENCE_UNSCHEDULED;
}

void places_promote(struct places *places, struct sequence *sequence) {
    if (sequence->state == SEQUENCE_RUNNING) {
        TAILQ_REMOVE(&places->running[PRIORITY_BATCH], sequence, link);
        TAILQ_INSERT_TAIL(&places->running[PRIORITY_INTERACTIVE], sequence, link);
    } else {
        queue_remove(&places->waiting[PRIORITY_BATCH], sequence);
        queue_add(&places->waiting[PRIORITY_INTERACTIVE], sequence);
    }
    sequence->priority = PRIORITY_INTERACTIVE;
}

void places_preempt(struct places *places, struct sequence *sequence) {
    places_remove(places, sequence);
    sequence->state = SEQUENCE_WAITING;
    queue_add_preempted(&places->waiting[sequence->priority], sequence);
    places->preemptions++;
}

static void preempt_newest(struct places *places, enum priority priority) {
    places_preempt(places, TAILQ_LAST(&places->running[priority], sequence_list));
}

/* False if no hold of this priority has a block. */
static bool release_hold_of(struct places *places, enum priority priority) {
    struct hold *hold;
    TAILQ_FOREACH (hold, &places->holds, link) {
        if (hold->priority == priority && hold->table.count > 0) {
            block_table_release(&hold->table, places->pool);
            return true;
        }
    }
    return false;
}

static bool release_a_hold(struct places *places) {
    return release_hold_of(places, PRIORITY_BATCH) || release_hold_of(places, PRIORITY_INTERACTIVE);
}

/* False if a lower priority has nothing to give up. */
static bool take_blocks_from_below(struct places *places, enum priority priority) {
    if (priority == PRIORITY_BATCH) {
        return false;
    }
    if (release_hold_of(places, PRIORITY_BATCH)) {
        return true;
    }
    if (TAILQ_EMPTY(&places->running[PRIORITY_BATCH])) {
        return false;
    }
    preempt_newest(places, PRIORITY_BATCH);
    return true;
}

bool places_grow(struct places *places, struct sequence *sequence) {
    adopt_cached(places, sequence);
    while (sequence->state == SEQUENCE_RUNNING &&
           !block_table_reserve(&sequence->table, places->pool, sequence->length, 0)) {
        if (!take_blocks_from_below(places, sequence->priority) && !release_a_hold(places)) {
            preempt_newest(places, sequence->priority);
        }
    }
    return sequence->state == SEQUENCE_RUNNING;
}

/* A sequence starts only with blocks for all that it has so far, and a block to spare for each that runs.
 * So one that was preempted stays out until another ends, and is not preempted again at once. */
int places_lacking_blocks(const struct places *places, struct sequence *sequence) {
    const struct block_pool *pool = places->pool;
    int needed = howmany(sequence->length, block_pool_block_size(pool)) -
                 sequence_cached_blocks(sequence, pool, RESIDENCE_HELD);
    return needed + places->running_count - block_pool_available(pool);
}

static bool fits(const struct places *places, struct sequence *sequence) {
    return places->running_count < places->count && places_lacking_blocks(places, sequence) <= 0;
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
static bool fits_without_batch(const struct places *places, struct sequence *sequence) {
    const struct block_pool *pool = places->pool;
    int running = 0;
    int available = block_pool_active(pool) + block_pool_available(pool);
    bool *kept = memory_new(available, sizeof *kept);
    const struct sequence *other;
    TAILQ_FOREACH (other, &places->running[PRIORITY_INTERACTIVE], link) {
        available -= mark_blocks(kept, &other->table);
        running++;
    }
    const struct hold *hold;
    TAILQ_FOREACH (hold, &places->holds, link) {
        available -= hold->priority == PRIORITY_INTERACTIVE ? mark_blocks(kept, &hold->table) : 0;
    }
    int shared = sequence_cached_blocks(sequence, pool, RESIDENCE_HELD);
    while (shared > 0 && !kept[block_pool_find(pool, &sequence->table.hashes[shared - 1])]) {
        shared--;
    }
    free(kept);
    int needed = howmany(sequence->length, block_pool_block_size(pool)) - shared;
    return running < places->count && needed + running <= available;
}

/* Whether others can give up enough for the sequence to fit. With nothing running, every hold would. */
static bool can_clear_way(const struct places *places, struct sequence *sequence) {
    if (sequence->priority == PRIORITY_BATCH) {
        return places->running_count == 0;
    }
    if (TAILQ_EMPTY(&places->running[PRIORITY_INTERACTIVE])) {
        return true;
    }
    bool has_donor = !TAILQ_EMPTY(&places->running[PRIORITY_BATCH]) || !TAILQ_EMPTY(&places->holds);
    return has_donor && fits_without_batch(places, sequence);
}

/* False, with no change, if it cannot. */
static bool clear_way(struct places *places, struct sequence *sequence) {
    if (!fits(places, sequence) && !can_clear_way(places, sequence)) {
        return false;
    }
    if (places->running_count == places->count) {
        preempt_newest(places, PRIORITY_BATCH);
    }
    while (!fits(places, sequence)) {
        bool released = take_blocks_from_below(places, sequence->priority) || release_a_hold(places);
        assert(released);
    }
    return true;
}

static void start(struct places *places, struct sequence *sequence) {
    places_remove(places, sequence);
    adopt_cached(places, sequence);
    block_table_reserve(&sequence->table, places->pool, sequence->length, 0);
    sequence->state = SEQUENCE_RUNNING;
    sequence->cached_tokens = sequence->computed;
    TAILQ_INSERT_TAIL(&places->running[sequence->priority], sequence, link);
    places->running_count++;
}

bool places_start(struct places *places, struct sequence *sequence) {
    bool starts = clear_way(places, sequence);
    if (starts) {
        queue_overtake(sequence);
        start(places, sequence);
    }
    return starts;
}

bool places_start_early(struct places *places, struct sequence *sequence) {
    bool starts = clear_way(places, sequence);
    if (starts) {
        start(places, sequence);
    }
    return starts;
}
