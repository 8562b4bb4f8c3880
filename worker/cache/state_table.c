#include "cache/state_table.h"

#include <assert.h>

#include "base/memory.h"

static int size_of(const struct block_pool *pool) {
    return block_pool_groups(pool)->state_blocks;
}

static struct block_key key_of(const struct block_pool *pool, const struct digest *hash, int index) {
    return (struct block_key){*hash, block_pool_groups(pool)->count + index};
}

/* Blocks are released from the first, so that is the first to be evicted, and a miss is found at once. */
int snapshot_count(const struct block_pool *pool, const struct digest *hash, enum residency residency) {
    int count = 0;
    while (count < size_of(pool) && block_pool_locate(pool, key_of(pool, hash, count)) >= residency) {
        count++;
    }
    return count;
}

void snapshot_renew(struct block_pool *pool, const struct digest *hash) {
    for (int i = 0; i < size_of(pool); i++) {
        block_pool_renew(pool, key_of(pool, hash, i));
    }
}

/* From the last, so that they are allocated again in their order. */
void snapshot_forget_passed(struct block_pool *pool, const struct digest *hash) {
    for (int i = size_of(pool) - 1; i >= 0; i--) {
        block_pool_forget_passed(pool, key_of(pool, hash, i));
    }
}

static void append(int32_t **blocks, int *count, const struct block_pool *pool, int32_t block) {
    if (!*blocks) {
        *blocks = memory_new(size_of(pool), sizeof **blocks);
    }
    (*blocks)[(*count)++] = block;
}

void state_table_gather(struct state_table *table, struct block_pool *pool, const struct digest *hash,
                        enum residency residency) {
    for (; table->count < size_of(pool); table->cached_count++) {
        const struct block_content content = {key_of(pool, hash, table->count), NO_BLOCK};
        int32_t block = block_pool_fetch(pool, &content, residency);
        if (block == NO_BLOCK) {
            return;
        }
        append(&table->blocks, &table->count, pool, block);
    }
}

void state_table_extend(struct state_table *table, struct block_pool *pool, int count) {
    while (table->count < count) {
        append(&table->blocks, &table->count, pool, block_pool_allocate(pool));
    }
}

/* A twin has the same bits, and stands in for the table's own block. */
void state_table_cache(struct state_table *table, struct block_pool *pool, const struct digest *hash) {
    for (; table->cached_count < table->count; table->cached_count++) {
        int32_t *block = &table->blocks[table->cached_count];
        const struct block_content content = {key_of(pool, hash, table->cached_count), NO_BLOCK};
        if (!block_pool_cache(pool, *block, &content)) {
            block_pool_release(pool, *block);
            *block = block_pool_acquire_cached(pool, content.key);
        }
    }
}

static bool take_over(struct state_table *table, struct block_pool *pool) {
    bool is_alone = table->count > 0;
    for (int i = 0; is_alone && i < table->count; i++) {
        is_alone = block_pool_ref_count(pool, table->blocks[i]) == 1;
    }
    if (is_alone) {
        for (int i = 0; i < table->count; i++) {
            block_pool_take_over(pool, table->blocks[i]);
        }
        table->cached_count = 0;
        table->is_passed = false;
    }
    return is_alone;
}

bool state_table_allocate(struct state_table *table, struct block_pool *pool, int spare) {
    int size = size_of(pool);
    bool is_writable = table->next_count > 0 || (table->count == size && table->cached_count == 0);
    if (is_writable || (block_pool_available(pool) < size + spare && take_over(table, pool))) {
        return true;
    }
    if (block_pool_available(pool) < size) {
        return false;
    }
    while (table->next_count < size) {
        append(&table->next, &table->next_count, pool, block_pool_allocate(pool));
    }
    return true;
}

void state_table_advance(struct state_table *table, int position) {
    table->position = position;
    table->has_moved = table->next_count > 0;
}

static void release_blocks(struct state_table *table, struct block_pool *pool) {
    for (int i = 0; i < table->count; i++) {
        (table->is_passed ? block_pool_release_passed : block_pool_release)(pool, table->blocks[i]);
    }
    int32_t *released = table->blocks;
    *table = (struct state_table){table->position, table->next, table->next_count, .next = released};
}

void state_table_settle(struct state_table *table, struct block_pool *pool) {
    if (table->has_moved) {
        release_blocks(table, pool);
    }
}

bool state_table_release(struct state_table *table, struct block_pool *pool) {
    bool had_any = table->count + table->next_count > 0;
    while (table->count + table->next_count > 0) {
        release_blocks(table, pool);
    }
    table->position = 0;
    return had_any;
}

void state_table_free(struct state_table *table) {
    assert(table->count + table->next_count == 0);
    free(table->blocks);
    free(table->next);
}
