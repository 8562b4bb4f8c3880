/* The KV blocks of one sequence, in the order of its positions:
 *
 *     | cached, perhaps shared: read only | its own: to write into |
 *     0                              cached_count                count
 *
 * A zeroed table with `root` set is empty. `tokens` is always the same sequence, which only grows. */
#pragma once

#include <stddef.h>

#include "cache/block_hash.h"
#include "cache/block_pool.h"

struct block_table {
    struct digest root;          /* from block_hash_root */
    struct prefix_labels labels; /* it owns the salt */
    int32_t *blocks;             /* [count] */
    int count;
    int cached_count;
    size_t capacity;

    /* Kept when the blocks are released, so that each is computed once. */
    struct digest *hashes; /* [hash_count] */
    int hash_count;
    size_t hash_capacity;
    int last_counts[RESIDENCY_COUNT]; /* where block_table_count starts to look */
};

/* An empty table for tokens whose first blocks have these hashes, which it copies. */
struct block_table block_table_for(const struct block_hashes *hashes);

/* How many leading whole blocks of `tokens` [token_count] are at least as near as `residence`. Asking again
 * costs only as much as the answer has changed. */
int block_table_count(struct block_table *table, const struct block_pool *pool, const int32_t *tokens,
                      int token_count, enum residency residency);

/* Takes from the cache, in either tier, what it has of the whole blocks in `tokens` [token_count], in place
 * of any that the table had there. Returns how many positions cached blocks now cover. */
int block_table_reuse_cached(struct block_table *table, struct block_pool *pool, const int32_t *tokens,
                             int token_count);

/* Makes room for `positions`. False, with no change, if that would leave fewer than `spare` available. */
bool block_table_allocate(struct block_table *table, struct block_pool *pool, int positions, int spare);

/* Caches the whole blocks in `tokens` [token_count], whose keys and values must be stored before anyone reads
 * them. It stops at a block that the cache has a twin of, which block_table_reuse_cached can swap in later.
 */
void block_table_cache_full_blocks(struct block_table *table, struct block_pool *pool, const int32_t *tokens,
                                   int token_count);

/* Gives every block back. */
void block_table_release(struct block_table *table, struct block_pool *pool);

/* The table must hold no block. */
void block_table_free(struct block_table *table);
