#include "cache/block_pool.h"

#include <assert.h>
#include <sys/queue.h>

#include "base/map.h"
#include "base/memory.h"

struct block {
    TAILQ_ENTRY(block) link; /* in `freed` or `evictable`, while none holds it */
    int references;
    bool cached;
    struct digest hash;         /* if cached */
    const struct block *parent; /* if cached; NULL for the first of a chain */
};

TAILQ_HEAD(block_list, block);

struct block_pool {
    struct block *blocks; /* [block_count] untouched from `used_count` on, so they cost no memory */
    int block_count;
    int block_size;
    int used_count;
    int active_count;
    struct block_list freed;     /* not cached; the latest first */
    struct block_list evictable; /* cached; the latest last */
    struct map index;            /* hash to cached block */
    cache_listener *listener;
    void *context;
};

struct block_pool *block_pool_new(int block_count, int block_size, cache_listener *listener, void *context) {
    struct block_pool *pool = memory_new(1, sizeof *pool);
    pool->blocks = memory_new(block_count, sizeof *pool->blocks);
    pool->block_count = block_count;
    pool->block_size = block_size;
    pool->listener = listener;
    pool->context = context;
    TAILQ_INIT(&pool->freed);
    TAILQ_INIT(&pool->evictable);
    return pool;
}

void block_pool_free(struct block_pool *pool) {
    map_free(&pool->index, NULL);
    free(pool->blocks);
    free(pool);
}

int block_pool_block_size(const struct block_pool *pool) {
    return pool->block_size;
}

int block_pool_active(const struct block_pool *pool) {
    return pool->active_count;
}

int block_pool_available(const struct block_pool *pool) {
    return pool->block_count - pool->active_count;
}

static struct block *find_cached(const struct block_pool *pool, const struct digest *hash) {
    return map_get(&pool->index, hash, sizeof *hash);
}

static struct block *evict(struct block_pool *pool) {
    struct block *block = TAILQ_FIRST(&pool->evictable);
    assert(block);
    TAILQ_REMOVE(&pool->evictable, block, link);
    map_remove(&pool->index, &block->hash, sizeof block->hash);
    block->cached = false;
    pool->listener(
        pool->context,
        &(struct cache_event){.kind = CACHE_BLOCK_REMOVED, .changes_union = true, .hash = block->hash});
    return block;
}

int32_t block_pool_take(struct block_pool *pool) {
    struct block *block = TAILQ_FIRST(&pool->freed);
    if (block) {
        TAILQ_REMOVE(&pool->freed, block, link);
    } else if (pool->used_count < pool->block_count) {
        block = &pool->blocks[pool->used_count++];
    } else {
        block = evict(pool);
    }
    block->references = 1;
    pool->active_count++;
    return block - pool->blocks;
}

int32_t block_pool_share(struct block_pool *pool, const struct digest *hash) {
    struct block *block = find_cached(pool, hash);
    if (!block) {
        return NO_BLOCK;
    }
    if (block->references == 0) {
        TAILQ_REMOVE(&pool->evictable, block, link);
        pool->active_count++;
    }
    block->references++;
    return block - pool->blocks;
}

void block_pool_release(struct block_pool *pool, int32_t block) {
    struct block *released = &pool->blocks[block];
    assert(released->references > 0);
    released->references--;
    if (released->references > 0) {
        return;
    }
    pool->active_count--;
    if (released->cached) {
        TAILQ_INSERT_TAIL(&pool->evictable, released, link);
    } else {
        TAILQ_INSERT_HEAD(&pool->freed, released, link);
    }
}

bool block_pool_publish(struct block_pool *pool, int32_t block, int32_t parent, const struct digest *hash,
                        const int32_t *tokens) {
    if (find_cached(pool, hash)) {
        return false;
    }
    struct block *published = &pool->blocks[block];
    published->cached = true;
    published->hash = *hash;
    published->parent = parent == NO_BLOCK ? NULL : &pool->blocks[parent];
    map_put(&pool->index, hash, sizeof *hash, published);

    struct cache_event event = {
        .kind = CACHE_BLOCK_STORED, .changes_union = true, .hash = *hash, .tokens = tokens};
    if (published->parent) {
        event.has_parent = true;
        event.parent = published->parent->hash;
    }
    pool->listener(pool->context, &event);
    return true;
}

/* What is wrong with one block, or NULL. */
static const char *block_fault(const struct block_pool *pool, const struct block *block, int holders) {
    if (block->references != holders) {
        return "its references are not its holders";
    }
    if (!block->cached) {
        return holders > 1 ? "it is shared but not cached" : NULL;
    }
    if (find_cached(pool, &block->hash) != block) {
        return "its hash does not lead to it";
    }
    if (block->parent && (!block->parent->cached || block->parent->references < holders)) {
        return "it could outlast its parent";
    }
    return NULL;
}

/* The length of a list of blocks that none holds, or -1 if one does not belong there or follows its parent.
 */
static int count_list(const struct block_pool *pool, const struct block_list *list, bool cached) {
    bool *seen = memory_new(pool->block_count, sizeof *seen);
    int count = 0;
    const struct block *block;
    TAILQ_FOREACH (block, list, link) {
        bool follows_parent = block->cached && block->parent && seen[block->parent - pool->blocks];
        if (block->references != 0 || block->cached != cached || follows_parent) {
            count = -1;
            break;
        }
        seen[block - pool->blocks] = true;
        count++;
    }
    free(seen);
    return count;
}

bool block_pool_check(const struct block_pool *pool, const int *holders, struct error *error) {
    int active = 0;
    size_t cached = 0;
    for (int i = 0; i < pool->block_count; i++) {
        const char *fault = block_fault(pool, &pool->blocks[i], holders[i]);
        if (fault) {
            return error_set(error, ERROR_INTERNAL, "KV block %d is unsound: %s", i, fault);
        }
        active += holders[i] > 0;
        cached += pool->blocks[i].cached;
    }
    int freed = count_list(pool, &pool->freed, false);
    int evictable = count_list(pool, &pool->evictable, true);
    if (freed < 0 || evictable < 0) {
        return error_set(error, ERROR_INTERNAL, "a KV block is out of place in the lists of available ones");
    }
    if (active != pool->active_count || cached != pool->index.count ||
        active + freed + evictable != pool->used_count) {
        return error_set(error, ERROR_INTERNAL, "the counts of KV blocks do not add up");
    }
    return true;
}
