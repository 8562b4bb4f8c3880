#include "cache/block_table.h"

#include <assert.h>

#include "base/memory.h"

struct block_table block_table_for(const struct block_hashes *hashes) {
    return (struct block_table){
        .root = hashes->root,
        .labels = {.adapter = hashes->adapter, .salt = buffer_copy(&hashes->salt)},
        .prompt_blocks = hashes->count,
        .hashes = memory_copy(hashes->items, hashes->count * sizeof *hashes->items),
        .hash_count = hashes->count,
        .hash_capacity = hashes->count,
    };
}

const struct digest *block_table_hash(struct block_table *table, const struct block_pool *pool,
                                      const int32_t *tokens, int end) {
    for (; table->hash_count < end; table->hash_count++) {
        int next = table->hash_count;
        int block_size = block_pool_block_size(pool);
        table->hashes = memory_grow(table->hashes, &table->hash_capacity, next + 1, sizeof *table->hashes);
        const struct digest *parent = next == 0 ? &table->root : &table->hashes[next - 1];
        table->hashes[next] = block_hash(parent, tokens + next * block_size, block_size);
    }
    return &table->hashes[end - 1];
}

static struct block_key key_at(struct block_table *table, const struct block_pool *pool,
                               const int32_t *tokens, int group, int index) {
    return (struct block_key){*block_table_hash(table, pool, tokens, index + 1), group};
}

int block_table_count(struct block_table *table, const struct block_pool *pool, const int32_t *tokens,
                      int token_count, enum residency residency) {
    int most = token_count / block_pool_block_size(pool);
    int count = MIN(table->last_counts[residency], most);
    while (count > 0 && block_pool_locate(pool, key_at(table, pool, tokens, 0, count - 1)) < residency) {
        count--;
    }
    while (count < most && block_pool_locate(pool, key_at(table, pool, tokens, 0, count)) >= residency) {
        count++;
    }
    table->last_counts[residency] = count;
    return count;
}

/* Goes back from `hit`. A block that is missing from a window ends the hit before it. */
static int find_windows(struct block_table *table, const struct block_pool *pool, const int32_t *tokens,
                        int hit, enum residency residency) {
    const struct cache_groups *groups = block_pool_groups(pool);
    bool is_read = true;
    for (int index = hit - 1; is_read && index >= 0; index--) {
        is_read = false;
        for (int group = 1; group < groups->count && index < hit; group++) {
            if (index >= cache_groups_first_read(groups, group, hit)) {
                is_read = true;
                struct block_key key = key_at(table, pool, tokens, group, index);
                hit = block_pool_locate(pool, key) < residency ? index : hit;
            }
        }
    }
    return hit;
}

int block_table_find_hit(struct block_table *table, const struct block_pool *pool, const int32_t *tokens,
                         int token_count, enum residency residency) {
    for (int hit = block_table_count(table, pool, tokens, token_count, residency); hit > 0; hit--) {
        hit = find_windows(table, pool, tokens, hit, residency);
        if (hit == 0 || snapshot_count(pool, block_table_hash(table, pool, tokens, hit), residency) ==
                            block_pool_groups(pool)->state_blocks) {
            return hit;
        }
    }
    return 0;
}

static bool is_held(const struct block_pool *pool, struct block_key key, const bool *held) {
    return block_pool_locate(pool, key) == RESIDENCY_HELD && (!held || held[block_pool_find(pool, key)]);
}

int block_table_demand(struct block_table *table, const struct block_pool *pool, const int32_t *tokens,
                       int token_count, int positions, const bool *held) {
    const struct cache_groups *groups = block_pool_groups(pool);
    int end = howmany(positions, block_pool_block_size(pool));
    int hit = block_table_find_hit(table, pool, tokens, token_count, RESIDENCY_HOST);
    int shared = block_table_count(table, pool, tokens, hit * block_pool_block_size(pool), RESIDENCY_HELD);
    while (shared > 0 && !is_held(pool, key_at(table, pool, tokens, 0, shared - 1), held)) {
        shared--;
    }
    int demand = end - shared + groups->state_blocks; /* a snapshot that none holds can be taken over */
    for (int group = 1; group < groups->count; group++) {
        int unshared = end - hit;
        for (int index = cache_groups_first_read(groups, group, hit); index < hit; index++) {
            unshared += !is_held(pool, key_at(table, pool, tokens, group, index), held);
        }
        demand += MIN(unshared, groups->most_blocks[group]);
    }
    return demand;
}

static void append(struct group_table *own, int32_t block) {
    own->blocks = memory_grow(own->blocks, &own->capacity, own->count + 1, sizeof *own->blocks);
    own->blocks[own->count++] = block;
}

/* The block that a group is to cache, or take from the cache, next. */
static struct block_content next_content(struct block_table *table, const struct block_pool *pool,
                                         const int32_t *tokens, int group) {
    int index = table->groups[group].cached_count;
    return (struct block_content){
        .key = key_at(table, pool, tokens, group, index),
        .parent = group > 0 || index == 0 ? NO_BLOCK : table->groups[0].blocks[index - 1],
        .tokens = tokens + index * block_pool_block_size(pool),
        .labels = &table->labels,
    };
}

/* False if the cache does not have the group's next block that near. */
static bool take_next(struct block_table *table, struct block_pool *pool, const int32_t *tokens, int group,
                      enum residency residency) {
    struct group_table *own = &table->groups[group];
    struct block_content content = next_content(table, pool, tokens, group);
    int32_t block = block_pool_fetch(pool, &content, residency);
    if (block == NO_BLOCK) {
        return false;
    }
    if (own->cached_count < own->count) {
        block_pool_release(pool, own->blocks[own->cached_count]);
        own->blocks[own->cached_count] = block;
    } else {
        append(own, block);
    }
    own->cached_count++;
    return true;
}

/* Those on the device come first, or swapping the others in could evict them. */
int block_table_gather(struct block_table *table, struct block_pool *pool, const int32_t *tokens, int end) {
    const struct cache_groups *groups = block_pool_groups(pool);
    int least = 0;
    for (enum residency residency = RESIDENCY_DEVICE; residency >= RESIDENCY_HOST; residency--) {
        least = INT32_MAX;
        for (int group = 0; group < groups->count; group++) {
            struct group_table *own = &table->groups[group];
            while (own->count < cache_groups_first_read(groups, group, end)) {
                append(own, NO_BLOCK);
                own->first = own->cached_count = own->count;
            }
            while (own->cached_count < end && take_next(table, pool, tokens, group, residency)) {
            }
            least = MIN(least, own->cached_count);
        }
        if (end > 0) {
            state_table_gather(&table->state, pool, block_table_hash(table, pool, tokens, end), residency);
        }
    }
    table->state.position = end * block_pool_block_size(pool);
    return least < end ? least : least + table->state.cached_count;
}

/* With windows or state a hit is of use only whole, and swapping in can fail. So a sequence that has begun
 * looks only on the device, and one that has not falls back on that. */
int block_table_reuse_cached(struct block_table *table, struct block_pool *pool, const int32_t *tokens,
                             int token_count) {
    int block_size = block_pool_block_size(pool);
    const struct group_table *full = &table->groups[0];
    if (token_count < (full->cached_count + 1) * block_size) {
        return full->cached_count * block_size;
    }
    const struct cache_groups *groups = block_pool_groups(pool);
    if (cache_groups_are_plain(groups)) {
        return block_table_gather(table, pool, tokens, token_count / block_size) * block_size;
    }
    enum residency residency = RESIDENCY_DEVICE;
    if (full->count == 0) {
        residency = RESIDENCY_HOST;
        table->branch_blocks = block_table_count(table, pool, tokens, token_count, residency);
    }
    for (; residency <= RESIDENCY_DEVICE &&
           block_table_count(table, pool, tokens, token_count, residency) > full->cached_count;
         residency++) {
        int hit = block_table_find_hit(table, pool, tokens, token_count, residency);
        if (hit > full->cached_count) {
            block_table_release(table, pool);
            if (block_table_gather(table, pool, tokens, hit) < cache_groups_prefix_parts(groups, hit)) {
                block_table_release(table, pool);
            }
        }
    }
    return full->cached_count * block_size;
}

bool block_table_allocate(struct block_table *table, struct block_pool *pool, int positions, int spare) {
    const struct cache_groups *groups = block_pool_groups(pool);
    int ends[MAX_CACHE_GROUPS] = {howmany(positions, block_pool_block_size(pool))};
    int needed = ends[0] - table->groups[0].count + spare;
    for (int group = 1; group < groups->count; group++) {
        ends[group] = MIN(ends[0], table->groups[group].first + groups->most_blocks[group]);
        needed += MAX(ends[group] - table->groups[group].count, 0) + spare;
    }
    if (needed > block_pool_available(pool)) {
        return false;
    }
    for (int group = 0; group < groups->count; group++) {
        while (table->groups[group].count < ends[group]) {
            append(&table->groups[group], block_pool_allocate(pool));
        }
    }
    return true;
}

void block_table_cache_full_blocks(struct block_table *table, struct block_pool *pool, const int32_t *tokens,
                                   int token_count, bool swaps_twins) {
    int end = token_count / block_pool_block_size(pool);
    for (int group = 0; group < block_pool_groups(pool)->count; group++) {
        struct group_table *own = &table->groups[group];
        while (own->cached_count < end) {
            struct block_content content = next_content(table, pool, tokens, group);
            if (block_pool_cache(pool, own->blocks[own->cached_count], &content)) {
                own->cached_count++;
            } else if (!swaps_twins || !take_next(table, pool, tokens, group, RESIDENCY_DEVICE)) {
                break;
            }
        }
    }
}

/* Later hits most likely end where this prompt branched from earlier ones, or near its end: as for another
 * question on the same document, if that is no longer than the window. */
static bool is_likely_reused(const struct block_table *table, int index, int window_blocks) {
    return (index < table->branch_blocks && index >= table->branch_blocks - window_blocks) ||
           (index < table->prompt_blocks && index >= table->prompt_blocks - 2 * window_blocks);
}

/* It keeps the window of the last computed position's whole block, where a preempted sequence starts again.
 */
void block_table_slide(struct block_table *table, struct block_pool *pool, int computed) {
    const struct cache_groups *groups = block_pool_groups(pool);
    for (int group = 1; group < groups->count; group++) {
        struct group_table *own = &table->groups[group];
        int first = cache_groups_first_read(groups, group, (computed - 1) / block_pool_block_size(pool));
        for (; own->first < first; own->first++) {
            if (is_likely_reused(table, own->first, groups->window_blocks[group])) {
                block_pool_release(pool, own->blocks[own->first]);
            } else {
                block_pool_release_passed(pool, own->blocks[own->first]);
            }
            own->blocks[own->first] = NO_BLOCK;
        }
        own->cached_count = MAX(own->cached_count, own->first);
    }
}

void block_table_renew(struct block_table *table, struct block_pool *pool, const int32_t *tokens, int end) {
    const struct cache_groups *groups = block_pool_groups(pool);
    snapshot_renew(pool, block_table_hash(table, pool, tokens, end));
    for (int group = 1; group < groups->count; group++) {
        for (int index = cache_groups_first_read(groups, group, end); index < end; index++) {
            block_pool_renew(pool, key_at(table, pool, tokens, group, index));
        }
    }
}

/* From the end, in all groups together, which is how eviction then takes them. */
bool block_table_release(struct block_table *table, struct block_pool *pool) {
    struct group_table *end = table->groups + block_pool_groups(pool)->count;
    int longest = 0;
    bool had_any = state_table_release(&table->state, pool);
    had_any |= state_table_release(&table->pinned, pool);
    for (struct group_table *own = table->groups; own < end; own++) {
        longest = MAX(longest, own->count);
        had_any |= own->first < own->count;
        own->first = own->cached_count = 0;
    }
    for (int index = longest - 1; index >= 0; index--) {
        for (struct group_table *own = table->groups; own < end; own++) {
            if (own->count > index && own->blocks[--own->count] != NO_BLOCK) {
                block_pool_release(pool, own->blocks[index]);
            }
        }
    }
    return had_any;
}

void block_table_free(struct block_table *table) {
    for (int group = 0; group < MAX_CACHE_GROUPS; group++) {
        assert(table->groups[group].count == 0);
        free(table->groups[group].blocks);
    }
    state_table_free(&table->state);
    state_table_free(&table->pinned);
    free(table->hashes);
    buffer_free(&table->labels.salt);
}
