#include "cache/block_table.h"

#include <assert.h>

#include "base/memory.h"

struct block_table block_table_for(const struct block_hashes *hashes) {
    return (struct block_table){
        .root = hashes->root,
        .labels = {.adapter = hashes->adapter, .salt = buffer_copy(&hashes->salt)},
        .hashes = memory_copy(hashes->items, hashes->count * sizeof *hashes->items),
        .hash_count = hashes->count,
        .hash_capacity = hashes->count,
    };
}

/* The hashes before `index` have been asked for. */
static const struct digest *hash_at(struct block_table *table, int index, const int32_t *tokens,
                                    int block_size) {
    if (index == table->hash_count) {
        table->hashes = memory_grow(table->hashes, &table->hash_capacity, index + 1, sizeof *table->hashes);
        const struct digest *parent = index == 0 ? &table->root : &table->hashes[index - 1];
        table->hashes[index] = block_hash(parent, tokens + index * block_size, block_size);
        table->hash_count++;
    }
    return &table->hashes[index];
}

int block_table_count(struct block_table *table, const struct block_pool *pool, const int32_t *tokens,
                      int token_count, enum residency residency) {
    int block_size = block_pool_block_size(pool);
    int most = token_count / block_size;
    int count = MIN(table->last_counts[residency], most);
    while (count > 0 && block_pool_locate(pool, &table->hashes[count - 1]) < residency) {
        count--;
    }
    while (count < most && block_pool_locate(pool, hash_at(table, count, tokens, block_size)) >= residency) {
        count++;
    }
    table->last_counts[residency] = count;
    return count;
}

static int32_t parent_of(const struct block_table *table, int index) {
    return index == 0 ? NO_BLOCK : table->blocks[index - 1];
}

static void append(struct block_table *table, int32_t block) {
    table->blocks = memory_grow(table->blocks, &table->capacity, table->count + 1, sizeof *table->blocks);
    table->blocks[table->count++] = block;
}

int block_table_reuse_cached(struct block_table *table, struct block_pool *pool, const int32_t *tokens,
                             int token_count) {
    int block_size = block_pool_block_size(pool);
    while (table->cached_count < token_count / block_size) {
        int index = table->cached_count;
        const struct digest *hash = hash_at(table, index, tokens, block_size);
        int32_t block = block_pool_acquire_cached(pool, hash);
        if (block == NO_BLOCK) {
            block = block_pool_swap_in(pool, parent_of(table, index), hash, tokens + index * block_size,
                                       &table->labels);
        }
        if (block == NO_BLOCK) {
            break;
        }
        if (index < table->count) {
            block_pool_release(pool, table->blocks[index]);
            table->blocks[index] = block;
        } else {
            append(table, block);
        }
        table->cached_count++;
    }
    return table->cached_count * block_size;
}

bool block_table_allocate(struct block_table *table, struct block_pool *pool, int positions, int spare) {
    int needed = howmany(positions, block_pool_block_size(pool));
    if (needed - table->count + spare > block_pool_available(pool)) {
        return false;
    }
    while (table->count < needed) {
        append(table, block_pool_allocate(pool));
    }
    return true;
}

void block_table_cache_full_blocks(struct block_table *table, struct block_pool *pool, const int32_t *tokens,
                                   int token_count) {
    int block_size = block_pool_block_size(pool);
    while (table->cached_count < token_count / block_size) {
        int index = table->cached_count;
        int32_t parent = parent_of(table, index);
        const struct digest *hash = hash_at(table, index, tokens, block_size);
        if (!block_pool_cache(pool, table->blocks[index], parent, hash, tokens + index * block_size,
                              &table->labels)) {
            break;
        }
        table->cached_count++;
    }
}

void block_table_release(struct block_table *table, struct block_pool *pool) {
    while (table->count > 0) {
        block_pool_release(pool, table->blocks[--table->count]);
    }
    table->cached_count = 0;
}

void block_table_free(struct block_table *table) {
    assert(table->count == 0);
    free(table->blocks);
    free(table->hashes);
    buffer_free(&table->labels.salt);
}
