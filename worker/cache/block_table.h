/* The KV blocks of one sequence. For each cache group, in the order of its positions:
 *
 *     | before the window: NO_BLOCK | cached, perhaps shared: read only | its own: to write into |
 *     0                           first                            cached_count                count
 *
 * A prefix hit needs all of its blocks in group 0, and in each other group the window before its end. With
 * recurrent state it also needs a snapshot at its end.
 *
 * A zeroed table with `root` set is empty. `tokens` is always the same sequence, which only grows. */
#pragma once

#include <stddef.h>

#include "cache/block_hash.h"
#include "cache/state_table.h"

struct group_table {
    int32_t *blocks; /* [count] */
    int first;
    int cached_count;
    int count;
    size_t capacity;
};

struct block_table {
    struct digest root;          /* from block_hash_root */
    struct prefix_labels labels; /* it owns the salt */
    int prompt_blocks;
    int branch_blocks; /* how many group 0 had cached when the sequence started */

    /* Kept when the blocks are released, so that each is computed once. */
    struct digest *hashes; /* [hash_count] */
    int hash_count;
    size_t hash_capacity;
    int last_counts[RESIDENCY_COUNT]; /* where block_table_count starts to look */

    struct group_table groups[MAX_CACHE_GROUPS];
    struct state_table state;
    struct state_table pinned; /* a snapshot that it holds only to keep it from eviction */
};

/* An empty table for a prompt with these hashes, which it copies. */
struct block_table block_table_for(const struct block_hashes *hashes);

/* The hash of the prefix of `end` blocks, at least 1. It lasts until the next call about the table. */
const struct digest *block_table_hash(struct block_table *table, const struct block_pool *pool,
                                      const int32_t *tokens, int end);

/* How many leading whole blocks of `tokens` [token_count] group 0 has at least as near as `residency`. Asking
 * again costs only as much as the answer has changed. */
int block_table_count(struct block_table *table, const struct block_pool *pool, const int32_t *tokens,
                      int token_count, enum residency residency);

/* The same for the longest prefix hit, in all groups. */
int block_table_find_hit(struct block_table *table, const struct block_pool *pool, const int32_t *tokens,
                         int token_count, enum residency residency);

/* How many available blocks an empty table would take to reuse what is cached of `tokens` [token_count] and
 * compute up to `positions`. If `held` [block count] is given, the blocks not in it count as available. */
int block_table_demand(struct block_table *table, const struct block_pool *pool, const int32_t *tokens,
                       int token_count, int positions, const bool *held);

/* Takes the longest prefix hit in `tokens` [token_count], from either tier, in place of any blocks that the
 * table had there. Returns how many positions cached blocks now cover. */
int block_table_reuse_cached(struct block_table *table, struct block_pool *pool, const int32_t *tokens,
                             int token_count);

/* Takes what is cached of the blocks that a hit of `end` blocks needs, in each group up to the first that is
 * missing. Returns how many of the leading cache_groups_prefix_parts it holds. */
int block_table_gather(struct block_table *table, struct block_pool *pool, const int32_t *tokens, int end);

/* Makes room for the keys and values of `positions`, in a windowed group as far as one step can reach. False,
 * with no change, if that would not leave a block in each group for `spare` sequences. */
bool block_table_allocate(struct block_table *table, struct block_pool *pool, int positions, int spare);

/* Caches the whole blocks in `tokens` [token_count], whose keys and values must be stored before anyone reads
 * them. It stops at a block that the cache has a twin of, unless `swaps_twins`: then the table takes the
 * twin, so no step that is still being planned may write these blocks. */
void block_table_cache_full_blocks(struct block_table *table, struct block_pool *pool, const int32_t *tokens,
                                   int token_count, bool swaps_twins);

/* Releases the blocks that the windows have left, once the steps up to `computed` have been submitted. */
void block_table_slide(struct block_table *table, struct block_pool *pool, int computed);

/* Makes what a hit of `end` blocks needs after group 0 the last to be evicted. */
void block_table_renew(struct block_table *table, struct block_pool *pool, const int32_t *tokens, int end);

/* Gives every block back. Returns whether there was any. */
bool block_table_release(struct block_table *table, struct block_pool *pool);

/* The table must hold no block. */
void block_table_free(struct block_table *table);
