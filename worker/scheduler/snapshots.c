#include "scheduler/snapshots.h"

#include <string.h>

#include "base/memory.h"

enum {
    /* A chat template may write the end of a prompt otherwise in the next turn, as by dropping "<think>". */
    REWRITTEN_TOKENS = 8,
    SMALL_BLOCK_SIZE = 16,
};

/* The fewest blocks that a snapshot must save beside the one before it. */
static int least_gain(const struct block_pool *pool) {
    return block_pool_block_size(pool) <= SMALL_BLOCK_SIZE ? 2 : 1;
}

int snapshots_prompt_end(int prompt_length, int block_size) {
    return MAX(prompt_length - REWRITTEN_TOKENS, 0) / block_size;
}

void snapshots_note_hit(struct sequence *sequence, const struct block_pool *pool) {
    struct snapshots *snapshots = &sequence->snapshots;
    snapshots->latest = sequence->computed / block_pool_block_size(pool);
    snapshots->lasting = snapshots->latest;
}

/* The first place where another snapshot is worth taking. */
static int first_useful(const struct sequence *sequence, const struct block_pool *pool) {
    return MAX(sequence->snapshots.latest + least_gain(pool),
               sequence->computed / block_pool_block_size(pool) + 1);
}

static const struct digest *hash_at(struct sequence *sequence, const struct block_pool *pool, int end) {
    return block_table_hash(&sequence->table, pool, sequence->tokens.ids, end);
}

/* Whether `other` could start from the sequence's snapshot at `end`. */
static bool shares(struct sequence *sequence, struct sequence *other, const struct block_pool *pool,
                   int end) {
    return end * block_pool_block_size(pool) <= sequence_first_output(other) &&
           memcmp(hash_at(sequence, pool, end), hash_at(other, pool, end), sizeof(struct digest)) == 0;
}

/* The last place up to `most` that the two share, given that they share `least`. */
static int last_shared(struct sequence *sequence, struct sequence *other, const struct block_pool *pool,
                       int least, int most) {
    while (least < most) {
        int middle = (least + most + 1) / 2;
        if (shares(sequence, other, pool, middle)) {
            least = middle;
        } else {
            most = middle - 1;
        }
    }
    return least;
}

/* Only sequences that are no more urgent are considered, here and below. */
static int choose_cut(const struct slots *slots, struct sequence *sequence) {
    const struct block_pool *pool = slots->pool;
    bool has_next_turn = sequence->prompt_length > 0;
    int first = first_useful(sequence, pool);
    int last = snapshots_prompt_end(has_next_turn ? sequence->prompt_length : sequence->length,
                                    block_pool_block_size(pool));
    if (first > last) {
        return 0;
    }
    int branch = sequence->table.branch_blocks;
    bool is_wanted = has_next_turn || branch >= first;
    int cut = branch >= first ? MIN(branch, last) : last;
    for (enum priority priority = sequence->priority; priority < PRIORITY_COUNT; priority++) {
        struct sequence *other;
        TAILQ_FOREACH (other, &slots->waiting[priority].sequences, link) {
            if (shares(sequence, other, pool, first)) {
                cut = last_shared(sequence, other, pool, first, cut);
                is_wanted = true;
            }
        }
    }
    return is_wanted ? cut : 0;
}

static bool is_awaited(const struct slots *slots, struct sequence *sequence, int end) {
    for (enum priority priority = sequence->priority; priority < PRIORITY_COUNT; priority++) {
        struct sequence *other;
        TAILQ_FOREACH (other, &slots->waiting[priority].sequences, link) {
            if (shares(sequence, other, slots->pool, end)) {
                return true;
            }
        }
    }
    return false;
}

/* A pin is taken as the state moves on from a snapshot, and looked at again once a block. */
static void update_pin(struct slots *slots, struct sequence *sequence) {
    struct state_table *pinned = &sequence->table.pinned;
    const struct state_table *state = &sequence->table.state;
    int block_size = block_pool_block_size(slots->pool);
    if (pinned->count > 0 && sequence->computed % block_size == 0 &&
        !is_awaited(slots, sequence, pinned->position / block_size)) {
        state_table_release(pinned, slots->pool);
    }
    int end = state->position / block_size;
    if (pinned->count == 0 && state->cached_count > 0 && is_awaited(slots, sequence, end)) {
        state_table_gather(pinned, slots->pool, hash_at(sequence, slots->pool, end), RESIDENCY_DEVICE);
        pinned->position = state->position;
    }
}

void snapshots_look_ahead(struct slots *slots, struct sequence *sequence) {
    update_pin(slots, sequence);
    int cut = sequence->snapshots.next_cut = choose_cut(slots, sequence);
    for (enum priority priority = sequence->priority; cut > 0 && priority < PRIORITY_COUNT; priority++) {
        struct sequence *other;
        TAILQ_FOREACH (other, &slots->waiting[priority].sequences, link) {
            if (shares(sequence, other, slots->pool, cut)) {
                other->deferred_in = slots->round;
            }
        }
    }
}

/* Only as many sequences have rolling snapshots as leave room for one snapshot more. Otherwise they would
 * evict each other's, and all else. */
static bool may_roll(const struct slots *slots, struct sequence *sequence) {
    int room = block_pool_available(slots->pool) / block_pool_groups(slots->pool)->state_blocks - 1;
    for (enum priority priority = 0; priority < PRIORITY_COUNT; priority++) {
        const struct sequence *other;
        TAILQ_FOREACH (other, &slots->running[priority], link) {
            room -= other != sequence && other->snapshots.rolls;
        }
    }
    sequence->snapshots.rolls = room > 0;
    return sequence->snapshots.rolls;
}

/* An answer is not cut, which would cost it a step. Its rows past the snapshot run again in the next. */
int snapshots_plan(const struct slots *slots, struct sequence *sequence, int *row_count) {
    struct snapshots *snapshots = &sequence->snapshots;
    int block_size = block_pool_block_size(slots->pool);
    int end = sequence->computed + *row_count;
    if (snapshots->next_cut > 0 && snapshots->next_cut * block_size <= end) {
        snapshots->planned = SNAPSHOT_LASTING;
        *row_count = snapshots->next_cut * block_size - sequence->computed;
        return *row_count;
    }
    bool is_answering =
        end == sequence->length && sequence->prompt_length > 0 && end > sequence->prompt_length;
    if (is_answering && end / block_size >= first_useful(sequence, slots->pool) &&
        may_roll(slots, sequence)) {
        snapshots->planned = SNAPSHOT_ROLLING;
        return end / block_size * block_size - sequence->computed;
    }
    return *row_count;
}

/* Does nothing if the state has seen a token that never came back. */
static void take(struct sequence *sequence, struct block_pool *pool, enum snapshot_kind kind) {
    struct snapshots *snapshots = &sequence->snapshots;
    struct state_table *state = &sequence->table.state;
    if (state->position > (int)sequence->tokens.count) {
        return;
    }
    int end = snapshots->latest = state->position / block_pool_block_size(pool);
    state_table_cache(state, pool, hash_at(sequence, pool, end));
    state->is_passed = kind == SNAPSHOT_ROLLING;
    if (kind == SNAPSHOT_LASTING) {
        block_table_renew(&sequence->table, pool, sequence->tokens.ids, end);
        snapshots->lasting = end;
        return;
    }
    if (snapshots->rolling > 0) {
        snapshot_forget_passed(pool, hash_at(sequence, pool, snapshots->rolling));
    }
    snapshots->rolling = end;
}

void snapshots_take(struct sequence *sequence, struct block_pool *pool) {
    if (sequence->snapshots.planned != SNAPSHOT_NONE) {
        take(sequence, pool, sequence->snapshots.planned);
        sequence->snapshots.planned = SNAPSHOT_NONE;
    }
}

/* A state that happens to be at the end of a block is a snapshot for nothing. A prefill worker counts on it.
 */
void snapshots_leave(struct sequence *sequence, struct block_pool *pool) {
    const struct snapshots had = sequence->snapshots;
    int position = sequence->table.state.position;
    if (position > 0 && position % block_pool_block_size(pool) == 0) {
        take(sequence, pool, SNAPSHOT_LASTING);
    }
    if (had.rolling > 0) {
        block_table_renew(&sequence->table, pool, sequence->tokens.ids, had.rolling);
    }
    if (had.lasting > 0) {
        block_table_renew(&sequence->table, pool, sequence->tokens.ids, had.lasting);
    }
    sequence->snapshots = (struct snapshots){0};
}
