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

/* Whether `other` could start from the snapshot at `end` that has this hash. */
static bool could_start(struct sequence *other, const struct block_pool *pool, int end,
                        const struct digest *hash) {
    return end * block_pool_block_size(pool) <= sequence_first_output(other) &&
           memcmp(hash, hash_at(other, pool, end), sizeof *hash) == 0;
}

/* The next after `previous`, or the first, of the waiting sequences that could start from the sequence's
 * snapshot at `end` and are no more urgent. The queues are short: see scheduler_wants. */
static struct sequence *next_follower(const struct slots *slots, struct sequence *sequence, int end,
                                      const struct sequence *previous) {
    const struct digest *hash = hash_at(sequence, slots->pool, end);
    for (enum priority priority = (previous ? previous : sequence)->priority; priority < PRIORITY_COUNT;
         priority++, previous = NULL) {
        struct sequence *other =
            previous ? TAILQ_NEXT(previous, link) : TAILQ_FIRST(&slots->waiting[priority].sequences);
        for (; other; other = TAILQ_NEXT(other, link)) {
            if (could_start(other, slots->pool, end, hash)) {
                return other;
            }
        }
    }
    return NULL;
}

/* The last place up to `most` that the two share, given that they share `least`. */
static int last_shared(struct sequence *sequence, struct sequence *other, const struct block_pool *pool,
                       int least, int most) {
    for (int tried = most; least < most; tried = (least + most + 1) / 2) {
        if (could_start(other, pool, tried, hash_at(sequence, pool, tried))) {
            least = tried;
        } else {
            most = tried - 1;
        }
    }
    return least;
}

/* Returns the next cut, which all its followers share. They are deferred. */
static int choose_cut(struct slots *slots, struct sequence *sequence) {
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
    for (struct sequence *other = NULL; (other = next_follower(slots, sequence, first, other));) {
        cut = last_shared(sequence, other, pool, first, cut);
        other->deferred_in = slots->round;
        is_wanted = true;
    }
    return is_wanted ? cut : 0;
}

/* A pin is taken as the state moves on from a lasting snapshot, and looked at again once a block. */
static void update_pin(struct slots *slots, struct sequence *sequence) {
    struct state_table *pinned = &sequence->table.pinned;
    const struct state_table *state = &sequence->table.state;
    int block_size = block_pool_block_size(slots->pool);
    if (pinned->count > 0 && sequence->computed % block_size == 0 &&
        !next_follower(slots, sequence, pinned->position / block_size, NULL)) {
        state_table_release(pinned, slots->pool);
    }
    int end = state->position / block_size;
    if (pinned->count == 0 && state->cached_count > 0 && !state->is_passed &&
        next_follower(slots, sequence, end, NULL)) {
        state_table_gather(pinned, slots->pool, hash_at(sequence, slots->pool, end), RESIDENCY_DEVICE);
        pinned->position = state->position;
    }
}

void snapshots_look_ahead(struct slots *slots, struct sequence *sequence) {
    update_pin(slots, sequence);
    sequence->snapshots.next_cut = choose_cut(slots, sequence);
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

/* A state that is at the end of a block makes a snapshot at no cost. A prefill worker counts on that. */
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
