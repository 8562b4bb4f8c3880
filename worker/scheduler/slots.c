#include "scheduler/slots.h"

#include "base/memory.h"
#include "scheduler/snapshots.h"

static const int LOOKAHEADS[PRIORITY_COUNT] = {
    [PRIORITY_INTERACTIVE] = INTERACTIVE_LOOKAHEAD, [PRIORITY_BATCH] = BATCH_LOOKAHEAD};

static int state_blocks(const struct slots *slots) {
    return block_pool_groups(slots->pool)->state_blocks;
}

void slots_init(struct slots *slots, struct block_pool *pool, int count, bool prefix_caching) {
    *slots = (struct slots){.pool = pool, .count = count, .prefix_caching = prefix_caching, .round = 1};
    slots->takes_snapshots = prefix_caching && state_blocks(slots) > 0;
    for (enum priority priority = 0; priority < PRIORITY_COUNT; priority++) {
        TAILQ_INIT(&slots->running[priority]);
        TAILQ_INIT(&slots->waiting[priority].sequences);
        slots->waiting[priority].lookahead = prefix_caching ? LOOKAHEADS[priority] : 1;
    }
    TAILQ_INIT(&slots->holds);
}

static void queue_add(struct queue *queue, struct sequence *sequence) {
    sequence->overtakes_left = 2 * queue->lookahead;
    TAILQ_INSERT_TAIL(&queue->sequences, sequence, link);
    queue->count++;
}

static void queue_remove(struct queue *queue, struct sequence *sequence) {
    TAILQ_REMOVE(&queue->sequences, sequence, link);
    queue->count--;
}

/* A block on the host counts for half: it needs a copy, and room. Only cache group 0 is asked. */
static int cache_score(struct sequence *sequence, const struct block_pool *pool) {
    int known = sequence_first_output(sequence);
    return block_table_count(&sequence->table, pool, sequence->tokens.ids, known, RESIDENCY_HOST) +
           block_table_count(&sequence->table, pool, sequence->tokens.ids, known, RESIDENCY_DEVICE);
}

struct sequence *slots_choose(const struct slots *slots, enum priority priority) {
    const struct queue *queue = &slots->waiting[priority];
    /* Whoever overtakes a sequence also overtakes those ahead of it, so the first is first to reach its
     * limit. */
    struct sequence *sequence = TAILQ_FIRST(&queue->sequences);
    if (!sequence || sequence->overtakes_left == 0) {
        return sequence && !slots_is_deferred(slots, sequence) ? sequence : NULL;
    }
    struct sequence *chosen = NULL;
    int most_cache_score = -1;
    for (int i = 0; sequence && i < queue->lookahead; i++) {
        int its_cache_score = slots_is_deferred(slots, sequence) ? -1 : cache_score(sequence, slots->pool);
        if (its_cache_score > most_cache_score) {
            chosen = sequence;
            most_cache_score = its_cache_score;
        }
        sequence = TAILQ_NEXT(sequence, link);
    }
    return chosen;
}

void slots_add(struct slots *slots, struct sequence *sequence) {
    sequence->state = SEQUENCE_WAITING;
    queue_add(&slots->waiting[sequence->priority], sequence);
}

/* A block that ends in a token still being sampled has no hash yet, and waits for the next call. So does one
 * whose rows will run again for the state. */
static void cache_full_blocks(struct slots *slots, struct sequence *sequence, bool swaps_twins) {
    if (slots->prefix_caching) {
        int known = MIN(sequence->computed, (int)sequence->tokens.count);
        known = state_blocks(slots) > 0 ? MIN(known, sequence->table.state.position) : known;
        block_table_cache_full_blocks(&sequence->table, slots->pool, sequence->tokens.ids, known,
                                      swaps_twins);
    }
}

void slots_cache_full_blocks(struct slots *slots, struct sequence *sequence) {
    cache_full_blocks(slots, sequence, false);
}

/* One that missed a window or a snapshot has computed twins of group 0's blocks, and its own can be cached
 * only after them. */
void slots_settle(struct slots *slots, struct sequence *sequence) {
    if (cache_groups_are_plain(block_pool_groups(slots->pool))) {
        return;
    }
    struct state_table *state = &sequence->table.state;
    if (state_blocks(slots) > 0) {
        state_table_settle(state, slots->pool);
        sequence->replayed += sequence->computed - state->position;
        sequence->computed = state->position;
    }
    cache_full_blocks(slots, sequence, true);
    if (slots->takes_snapshots) {
        snapshots_take(sequence, slots->pool);
    }
    block_table_slide(&sequence->table, slots->pool, sequence->computed);
}

void slots_remove(struct slots *slots, struct sequence *sequence) {
    if (sequence->state == SEQUENCE_RUNNING) {
        slots_settle(slots, sequence);
        slots_cache_full_blocks(slots, sequence);
        if (slots->takes_snapshots) {
            snapshots_leave(sequence, slots->pool);
        }
        block_table_release(&sequence->table, slots->pool);
        sequence->computed = sequence->replayed = 0;
        TAILQ_REMOVE(&slots->running[sequence->priority], sequence, link);
        slots->running_count--;
    } else if (sequence->state == SEQUENCE_WAITING) {
        queue_remove(&slots->waiting[sequence->priority], sequence);
    }
    sequence->state = SEQUENCE_UNSCHEDULED;
}

void slots_promote(struct slots *slots, struct sequence *sequence) {
    if (sequence->state == SEQUENCE_RUNNING) {
        TAILQ_REMOVE(&slots->running[PRIORITY_BATCH], sequence, link);
        TAILQ_INSERT_TAIL(&slots->running[PRIORITY_INTERACTIVE], sequence, link);
    } else {
        queue_remove(&slots->waiting[PRIORITY_BATCH], sequence);
        queue_add(&slots->waiting[PRIORITY_INTERACTIVE], sequence);
    }
    sequence->priority = PRIORITY_INTERACTIVE;
}

void slots_preempt(struct slots *slots, struct sequence *sequence) {
    slots_remove(slots, sequence);
    sequence->state = SEQUENCE_WAITING;
    sequence->overtakes_left = 0;
    TAILQ_INSERT_HEAD(&slots->waiting[sequence->priority].sequences, sequence, link);
    slots->waiting[sequence->priority].count++;
    slots->preemptions++;
}

static void preempt_newest(struct slots *slots, enum priority priority) {
    slots_preempt(slots, TAILQ_LAST(&slots->running[priority], sequence_list));
}

/* False if no hold of this priority has a block. */
static bool release_hold_of(struct slots *slots, enum priority priority) {
    struct hold *hold;
    TAILQ_FOREACH (hold, &slots->holds, link) {
        if (hold->priority == priority && block_table_release(&hold->table, slots->pool)) {
            return true;
        }
    }
    return false;
}

static bool release_a_hold(struct slots *slots) {
    return release_hold_of(slots, PRIORITY_BATCH) || release_hold_of(slots, PRIORITY_INTERACTIVE);
}

/* False if a lower priority has nothing to give up. */
static bool take_blocks_from_below(struct slots *slots, enum priority priority) {
    if (priority == PRIORITY_BATCH) {
        return false;
    }
    if (release_hold_of(slots, PRIORITY_BATCH)) {
        return true;
    }
    if (TAILQ_EMPTY(&slots->running[PRIORITY_BATCH])) {
        return false;
    }
    preempt_newest(slots, PRIORITY_BATCH);
    return true;
}

static bool unpin_if_alone(struct slots *slots, struct sequence *sequence) {
    return slots->running_count == 1 && state_table_release(&sequence->table.pinned, slots->pool);
}

static bool allocate(struct slots *slots, struct sequence *sequence) {
    int spare = (slots->running_count - 1) * block_pool_groups(slots->pool)->count;
    return block_table_allocate(&sequence->table, slots->pool, sequence->length, 0) &&
           state_table_allocate(&sequence->table.state, slots->pool, spare);
}

/* It skips what the cache has, but no row whose logits are needed. That row must store into a block that
 * nobody shares. */
bool slots_allocate_blocks(struct slots *slots, struct sequence *sequence) {
    if (slots->prefix_caching) {
        int cached = block_table_reuse_cached(&sequence->table, slots->pool, sequence->tokens.ids,
                                              sequence_first_output(sequence));
        if (cached > sequence->computed) {
            sequence->computed = cached;
            sequence->replayed = 0;
            if (slots->takes_snapshots) {
                snapshots_note_hit(sequence, slots->pool);
            }
        }
    }
    while (sequence->state == SEQUENCE_RUNNING && !allocate(slots, sequence)) {
        if (!take_blocks_from_below(slots, sequence->priority) && !release_a_hold(slots) &&
            !unpin_if_alone(slots, sequence)) {
            preempt_newest(slots, sequence->priority);
        }
    }
    if (sequence->state == SEQUENCE_RUNNING && slots->takes_snapshots) {
        snapshots_look_ahead(slots, sequence);
    }
    return sequence->state == SEQUENCE_RUNNING;
}

/* A sequence starts only with blocks for all that it has so far, and a block of each group to spare for each
 * that runs. So one that was preempted stays out until another ends, and is not preempted again at once.
 * Beside others it also leaves room for a snapshot, or a full pool could not take even one that all start
 * from.
 */
static int blocks_to_start(const struct slots *slots, struct sequence *sequence, int running,
                           const bool *held) {
    int for_snapshot = running > 0 && slots->takes_snapshots ? state_blocks(slots) : 0;
    return running * block_pool_groups(slots->pool)->count + for_snapshot +
           block_table_demand(&sequence->table, slots->pool, sequence->tokens.ids,
                              sequence_first_output(sequence), sequence->length, held);
}

int slots_lacking_blocks(const struct slots *slots, struct sequence *sequence) {
    return blocks_to_start(slots, sequence, slots->running_count, NULL) - block_pool_available(slots->pool);
}

static bool fits(const struct slots *slots, struct sequence *sequence) {
    return slots->running_count < slots->count && slots_lacking_blocks(slots, sequence) <= 0;
}

/* Both return how many of the blocks were not marked before. */

static int mark_blocks(bool *marked, const int32_t *blocks, int first, int end) {
    int count = 0;
    for (int i = first; i < end; i++) {
        count += !marked[blocks[i]];
        marked[blocks[i]] = true;
    }
    return count;
}

static int mark_table(bool *marked, const struct block_table *table) {
    const struct state_table *state = &table->state;
    int count = mark_blocks(marked, state->blocks, 0, state->count) +
                mark_blocks(marked, state->next, 0, state->next_count) +
                mark_blocks(marked, table->pinned.blocks, 0, table->pinned.count);
    for (const struct group_table *own = table->groups; own < table->groups + MAX_CACHE_GROUPS; own++) {
        count += mark_blocks(marked, own->blocks, own->first, own->count);
    }
    return count;
}

/* What `fits` would say if no batch sequence or hold had anything. */
static bool fits_without_batch(const struct slots *slots, struct sequence *sequence) {
    const struct block_pool *pool = slots->pool;
    int running = 0;
    int available = block_pool_active(pool) + block_pool_available(pool);
    bool *kept = memory_new(available, sizeof *kept);
    const struct sequence *other;
    TAILQ_FOREACH (other, &slots->running[PRIORITY_INTERACTIVE], link) {
        available -= mark_table(kept, &other->table);
        running++;
    }
    const struct hold *hold;
    TAILQ_FOREACH (hold, &slots->holds, link) {
        available -= hold->priority == PRIORITY_INTERACTIVE ? mark_table(kept, &hold->table) : 0;
    }
    int needed = blocks_to_start(slots, sequence, running, kept);
    free(kept);
    return running < slots->count && needed <= available;
}

/* Whether others can give up enough for the sequence to fit. With nothing running, every hold would. */
static bool can_make_room(const struct slots *slots, struct sequence *sequence) {
    if (sequence->priority == PRIORITY_BATCH) {
        return slots->running_count == 0;
    }
    if (TAILQ_EMPTY(&slots->running[PRIORITY_INTERACTIVE])) {
        return true;
    }
    bool has_donor = !TAILQ_EMPTY(&slots->running[PRIORITY_BATCH]) || !TAILQ_EMPTY(&slots->holds);
    return has_donor && fits_without_batch(slots, sequence);
}

/* False if it cannot. That changes nothing, unless the blocks that others release move a windowed hit. */
static bool make_room(struct slots *slots, struct sequence *sequence) {
    if (!fits(slots, sequence) && !can_make_room(slots, sequence)) {
        return false;
    }
    if (slots->running_count == slots->count) {
        preempt_newest(slots, PRIORITY_BATCH);
    }
    while (!fits(slots, sequence)) {
        if (!take_blocks_from_below(slots, sequence->priority) && !release_a_hold(slots)) {
            return false;
        }
    }
    return true;
}

bool slots_start(struct slots *slots, struct sequence *sequence, bool is_early) {
    if (!make_room(slots, sequence)) {
        return false;
    }
    for (struct sequence *ahead = sequence; !is_early && (ahead = TAILQ_PREV(ahead, sequence_list, link));) {
        ahead->overtakes_left--;
    }
    slots_remove(slots, sequence);
    sequence->state = SEQUENCE_RUNNING;
    TAILQ_INSERT_TAIL(&slots->running[sequence->priority], sequence, link);
    slots->running_count++;
    bool starts = slots_allocate_blocks(slots, sequence);
    sequence->cached_tokens = sequence->computed;
    return starts;
}
