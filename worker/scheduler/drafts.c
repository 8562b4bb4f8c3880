#include "scheduler/drafts.h"

#include "base/memory.h"

/* A step with more rows than this many times the free ones has nothing to gain. */
static const float BUSY = 8;
/* However cheap rows are, a longer shot is not worth leaving the usual course of steps. */
static const float LEAST_CHANCE = 0.15F;

enum {
    LOOKAHEAD_TOKENS = 3 /* that must look good for a pipelined device to wait */
};

/* What a step is expected to get done, and what it costs, both in rows. */
struct estimate {
    float gain;
    float cost;
    int room;     /* for more drafted rows */
    bool replays; /* with recurrent state, a row that is kept runs again */
};

static float price_of(const struct estimate *estimate, float chance) {
    return estimate->replays ? 1 + chance : 1;
}

/* Whether a row with this chance of being kept raises the ratio. Under load that ratio is near 1. */
static bool pays(const struct estimate *estimate, float chance) {
    return estimate->room > 0 && chance > LEAST_CHANCE &&
           chance * estimate->cost > estimate->gain * price_of(estimate, chance);
}

static bool will_sample(const struct chunk *chunk) {
    return chunk->first_position + chunk->row_count == chunk->sequence->length;
}

static struct estimate estimate_without_drafts(const struct plan *plan, const struct speculation *speculation,
                                               const struct step_limits *limits,
                                               const struct block_pool *pool) {
    int rows = 0;
    int replayed = 0; /* the step that drafted them has paid for them */
    for (int i = 0; i < plan->chunk_count; i++) {
        rows += plan->chunks[i].row_count;
        replayed += plan->chunks[i].replayed;
    }
    return (struct estimate){
        .gain = (float)(rows - replayed),
        .cost = (float)(rows - replayed) + speculation->free_rows,
        .room = MIN(limits->rows - rows, limits->spans - plan->chunk_count - plan->logprob_rows),
        .replays = block_pool_groups(pool)->state_blocks > 0};
}

/* A draft takes no block that a running sequence might need next. */
static bool has_room(struct sequence *sequence, int drafted, const struct plan *plan,
                     struct block_pool *pool) {
    int positions = sequence->length + drafted;
    return positions < sequence->max_length &&
           block_table_allocate(&sequence->table, pool, positions, plan->chunk_count);
}

static float chance_at(const struct draft *draft, int index) {
    return index < draft->length ? draft->chances[index] : 0;
}

/* Returns whether the chunk's draft grew by a token. */
static bool lengthen(struct plan *plan, struct chunk *chunk, struct estimate *estimate,
                     struct block_pool *pool) {
    struct sequence *sequence = chunk->sequence;
    float chance = chunk->draft_chance * chance_at(sequence->draft, chunk->drafted);
    if (!pays(estimate, chance) || !has_room(sequence, chunk->drafted + 1, plan, pool) ||
        !sequence_take_budget(sequence)) {
        return false;
    }
    chunk->drafted++;
    chunk->draft_chance = chance;
    estimate->gain += chance;
    estimate->cost += price_of(estimate, chance);
    estimate->room--;
    plan->is_awaited = true;
    return true;
}

/* A draft must follow the latest token. If that is still being sampled, and the draft looks good past it, the
 * device had better wait for the host next time. */
static void consider(struct plan *plan, struct chunk *chunk, const struct estimate *estimate) {
    struct sequence *sequence = chunk->sequence;
    if (sequence->length == (int)sequence->tokens.count) {
        chunk->draft_chance = 1;
        return;
    }
    float chance = 1;
    for (int i = 0; i < LOOKAHEAD_TOKENS; i++) {
        chance *= chance_at(sequence->draft, i);
    }
    plan->is_awaited |= pays(estimate, chance);
}

static void propose(struct plan *plan, const struct speculation *speculation) {
    struct sequence **sequences = memory_new(plan->chunk_count, sizeof *sequences);
    int count = 0;
    for (int i = 0; i < plan->chunk_count; i++) {
        if (will_sample(&plan->chunks[i])) {
            sequences[count++] = plan->chunks[i].sequence;
        }
    }
    speculation->proposer->propose(speculation->proposer, sequences, count,
                                   MAX(speculation->most_tokens, LOOKAHEAD_TOKENS));
    free(sequences);
}

void drafts_add(struct plan *plan, const struct speculation *speculation, const struct step_limits *limits,
                struct block_pool *pool) {
    struct estimate estimate = estimate_without_drafts(plan, speculation, limits, pool);
    if (speculation->most_tokens == 0 || estimate.gain > BUSY * speculation->free_rows) {
        return;
    }
    propose(plan, speculation);
    for (int i = 0; i < plan->chunk_count; i++) {
        if (will_sample(&plan->chunks[i])) {
            consider(plan, &plan->chunks[i], &estimate);
        }
    }
    /* A token for each in turn, since the first tokens of a draft are the likeliest. */
    bool grew = true;
    for (int length = 0; grew && length < speculation->most_tokens; length++) {
        grew = false;
        for (int i = 0; i < plan->chunk_count; i++) {
            if (plan->chunks[i].draft_chance > 0 && plan->chunks[i].drafted == length) {
                grew |= lengthen(plan, &plan->chunks[i], &estimate, pool);
            }
        }
    }
}
