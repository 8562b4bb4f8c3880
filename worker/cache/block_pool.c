#include "cache/block_pool.h"

#include <assert.h>
#include <string.h>
#include <sys/queue.h>

#include "base/map.h"
#include "base/memory.h"
#include "cache/host_tier.h"

struct block {
    TAILQ_ENTRY(block) link; /* in `freed` or `evictable`, while none holds it */
    int ref_count;
    bool cached;
    struct digest hash;         /* if cached */
    const struct block *parent; /* if cached; NULL for the first of a prefix */
    const char *adapter;        /* if cached */
    struct buffer salt;         /* if cached, and the first of a prefix */
};

TAILQ_HEAD(block_list, block);

struct block_pool {
    struct block *blocks; /* [block_count] untouched from `used_count` on, so they cost no memory */
    int block_count;
    int block_size;
    int used_count;
    int active_count;
    struct block_list freed; /* not cached; the latest first */
    struct block_list lru;   /* cached; the latest last */
    struct map index;        /* hash to cached block */
    cache_listener *listener;
    void *context;

    struct host_tier *host; /* NULL without one, as are the next two */
    struct block_copier copier;
    int32_t *tokens; /* [block_count][block_size] of cached blocks, for the host tier's events */
};

struct block_pool *block_pool_new(int block_count, int block_size, cache_listener *listener, void *context) {
    struct block_pool *pool = memory_new(1, sizeof *pool);
    pool->blocks = memory_new(block_count, sizeof *pool->blocks);
    pool->block_count = block_count;
    pool->block_size = block_size;
    pool->listener = listener;
    pool->context = context;
    TAILQ_INIT(&pool->freed);
    TAILQ_INIT(&pool->lru);
    return pool;
}

void block_pool_free(struct block_pool *pool) {
    for (int i = 0; i < pool->used_count; i++) {
        buffer_free(&pool->blocks[i].salt);
    }
    map_free(&pool->index, NULL);
    host_tier_free(pool->host);
    free(pool->tokens);
    free(pool->blocks);
    free(pool);
}

void block_pool_add_host_tier(struct block_pool *pool, int host_block_count,
                              const struct block_copier *copier) {
    pool->host = host_tier_new(host_block_count);
    pool->copier = *copier;
    pool->tokens = memory_new(pool->block_count, pool->block_size * sizeof *pool->tokens);
}

int block_pool_ref_count(const struct block_pool *pool, int32_t block) {
    return pool->blocks[block].ref_count;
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

int32_t block_pool_find(const struct block_pool *pool, const struct digest *hash) {
    const struct block *block = find_cached(pool, hash);
    return block ? (int32_t)(block - pool->blocks) : NO_BLOCK;
}

static int find_host_block(const struct block_pool *pool, const struct digest *hash) {
    return pool->host ? host_tier_find(pool->host, hash) : NO_HOST_BLOCK;
}

enum residency block_pool_locate(const struct block_pool *pool, const struct digest *hash) {
    const struct block *block = find_cached(pool, hash);
    if (block) {
        return block->ref_count > 0 ? RESIDENCY_HELD : RESIDENCY_DEVICE;
    }
    return find_host_block(pool, hash) == NO_HOST_BLOCK ? RESIDENCY_NONE : RESIDENCY_HOST;
}

static void emit(const struct block_pool *pool, struct cache_event *event) {
    event->changes_union = event->tier == CACHE_TIER_DEVICE
                               ? find_host_block(pool, &event->hash) == NO_HOST_BLOCK
                               : !find_cached(pool, &event->hash);
    pool->listener(pool->context, event);
}

static void emit_stored(const struct block_pool *pool, enum cache_tier tier, const struct block *block,
                        const int32_t *tokens) {
    struct cache_event event = {.kind = CACHE_BLOCK_STORED,
                                .tier = tier,
                                .hash = block->hash,
                                .tokens = tokens,
                                .adapter = block->adapter,
                                .salt = block->salt};
    if (block->parent) {
        event.has_parent = true;
        event.parent = block->parent->hash;
    }
    emit(pool, &event);
}

static void emit_removed(const struct block_pool *pool, enum cache_tier tier, const struct digest *hash) {
    emit(pool, &(struct cache_event){.kind = CACHE_BLOCK_REMOVED, .tier = tier, .hash = *hash});
}

static void swap_out(struct block_pool *pool, const struct block *block) {
    int host_block = find_host_block(pool, &block->hash);
    if (host_block != NO_HOST_BLOCK) {
        host_tier_touch(pool->host, host_block);
        return;
    }
    const struct digest *victim = host_tier_victim(pool->host);
    if (victim) {
        emit_removed(pool, CACHE_TIER_HOST, victim);
    }
    int32_t number = block - pool->blocks;
    pool->copier.to_host(pool->copier.context, host_tier_add(pool->host, &block->hash), number);
    emit_stored(pool, CACHE_TIER_HOST, block, pool->tokens + number * pool->block_size);
}

static struct block *evict(struct block_pool *pool) {
    struct block *block = TAILQ_FIRST(&pool->lru);
    assert(block);
    if (pool->host) {
        swap_out(pool, block);
    }
    TAILQ_REMOVE(&pool->lru, block, link);
    map_remove(&pool->index, &block->hash, sizeof block->hash);
    block->cached = false;
    buffer_free(&block->salt);
    emit_removed(pool, CACHE_TIER_DEVICE, &block->hash);
    return block;
}

int32_t block_pool_allocate(struct block_pool *pool) {
    struct block *block = TAILQ_FIRST(&pool->freed);
    if (block) {
        TAILQ_REMOVE(&pool->freed, block, link);
    } else if (pool->used_count < pool->block_count) {
        block = &pool->blocks[pool->used_count++];
    } else {
        block = evict(pool);
    }
    block->ref_count = 1;
    pool->active_count++;
    return block - pool->blocks;
}

int32_t block_pool_acquire_cached(struct block_pool *pool, const struct digest *hash) {
    struct block *block = find_cached(pool, hash);
    if (!block) {
        return NO_BLOCK;
    }
    if (block->ref_count == 0) {
        TAILQ_REMOVE(&pool->lru, block, link);
        pool->active_count++;
    }
    block->ref_count++;
    return block - pool->blocks;
}

void block_pool_release(struct block_pool *pool, int32_t block) {
    struct block *released = &pool->blocks[block];
    assert(released->ref_count > 0);
    released->ref_count--;
    if (released->ref_count > 0) {
        return;
    }
    pool->active_count--;
    if (released->cached) {
        TAILQ_INSERT_TAIL(&pool->lru, released, link);
    } else {
        TAILQ_INSERT_HEAD(&pool->freed, released, link);
    }
}

bool block_pool_cache(struct block_pool *pool, int32_t block, int32_t parent, const struct digest *hash,
                      const int32_t *tokens, const struct prefix_labels *labels) {
    if (find_cached(pool, hash)) {
        return false;
    }
    struct block *cached = &pool->blocks[block];
    cached->cached = true;
    cached->hash = *hash;
    cached->adapter = labels->adapter;
    if (parent == NO_BLOCK) {
        cached->salt = buffer_copy(&labels->salt);
    }
    cached->parent = parent == NO_BLOCK ? NULL : &pool->blocks[parent];
    map_put(&pool->index, hash, sizeof *hash, cached);
    if (pool->host) {
        memcpy(pool->tokens + block * pool->block_size, tokens, pool->block_size * sizeof *tokens);
    }
    /* The host's copy saves another when the block is evicted again, but is now the one that it can best
     * spare. */
    int host_block = find_host_block(pool, hash);
    if (host_block != NO_HOST_BLOCK) {
        host_tier_demote(pool->host, host_block);
    }
    emit_stored(pool, CACHE_TIER_DEVICE, cached, tokens);
    return true;
}

int32_t block_pool_swap_in(struct block_pool *pool, int32_t parent, const struct digest *hash,
                           const int32_t *tokens, const struct prefix_labels *labels) {
    int host_block = find_host_block(pool, hash);
    if (host_block == NO_HOST_BLOCK || block_pool_available(pool) == 0) {
        return NO_BLOCK;
    }
    /* Taking a block may push another to the host. That takes this slot only if there is no other. */
    host_tier_touch(pool->host, host_block);
    int32_t block = block_pool_allocate(pool);
    if (find_host_block(pool, hash) == NO_HOST_BLOCK) {
        block_pool_release(pool, block);
        return NO_BLOCK;
    }
    pool->copier.to_device(pool->copier.context, host_block, block);
    block_pool_cache(pool, block, parent, hash, tokens, labels);
    return block;
}

/* What is wrong with one block, or NULL. */
static const char *block_fault(const struct block_pool *pool, const struct block *block, int holders) {
    if (block->ref_count != holders) {
        return "its references are not its holders";
    }
    if (!block->cached) {
        return holders > 1 ? "it is shared but not cached" : NULL;
    }
    if (find_cached(pool, &block->hash) != block) {
        return "its hash does not lead to it";
    }
    if (block->parent && (!block->parent->cached || block->parent->ref_count < holders)) {
        return "it could outlast its parent";
    }
    return NULL;
}

/* The length of a list of blocks that none holds; -1 if one does not belong, or follows its parent. */
static int count_list(const struct block_pool *pool, const struct block_list *list, bool cached) {
    bool *seen = memory_new(pool->block_count, sizeof *seen);
    int count = 0;
    const struct block *block;
    TAILQ_FOREACH (block, list, link) {
        bool follows_parent = block->cached && block->parent && seen[block->parent - pool->blocks];
        if (block->ref_count != 0 || block->cached != cached || follows_parent) {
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
    int lru = count_list(pool, &pool->lru, true);
    if (pool->host && !host_tier_is_consistent(pool->host)) {
        return error_set(error, ERROR_INTERNAL, "the host tier's index does not match its slots");
    }
    if (freed < 0 || lru < 0) {
        return error_set(error, ERROR_INTERNAL, "a KV block is out of place in the lists of available ones");
    }
    if (active != pool->active_count || cached != pool->index.count ||
        active + freed + lru != pool->used_count) {
        return error_set(error, ERROR_INTERNAL, "the counts of KV blocks do not add up");
    }
    return true;
}
