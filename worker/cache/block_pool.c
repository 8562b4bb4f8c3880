#include "cache/block_pool.h"

#include <assert.h>
#include <string.h>
#include <sys/queue.h>

#include "base/map.h"
#include "base/memory.h"
#include "cache/host_tier.h"

enum block_state {
    BLOCK_UNCACHED,
    BLOCK_PASSED, /* cached in a windowed group, and so far released only as passed */
    BLOCK_REUSABLE,
    BLOCK_STATE_COUNT
};

struct block {
    TAILQ_ENTRY(block) link; /* while none holds it */
    int ref_count;
    enum block_state state;
    struct block_key key;       /* if cached */
    const struct block *parent; /* if cached; NULL for the first of a prefix */
    const char *adapter;        /* if cached */
    struct buffer salt;         /* if cached, and the first of a prefix */
};

struct block_pool {
    struct block *blocks; /* [block_count] untouched from `used_count` on, so they cost no memory */
    int block_count;
    int block_size;
    int used_count;
    int active_count;
    struct cache_groups groups;
    TAILQ_HEAD(, block) unheld[BLOCK_STATE_COUNT]; /* the next to be allocated first: LRU order, if cached */
    struct map index;                              /* the cached blocks, by key */
    cache_listener *listener;
    void *context;

    struct host_tier *host; /* NULL without one, as are the next two */
    struct block_copier copier;
    int32_t *tokens; /* [block_count][block_size] of cached blocks, for the host tier's events */
};

struct block_pool *block_pool_new(int block_count, int block_size, const struct cache_groups *groups,
                                  cache_listener *listener, void *context) {
    struct block_pool *pool = memory_new(1, sizeof *pool);
    pool->blocks = memory_new(block_count, sizeof *pool->blocks);
    pool->block_count = block_count;
    pool->block_size = block_size;
    pool->listener = listener;
    pool->context = context;
    pool->groups = *groups;
    for (enum block_state state = 0; state < BLOCK_STATE_COUNT; state++) {
        TAILQ_INIT(&pool->unheld[state]);
    }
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

const struct cache_groups *block_pool_groups(const struct block_pool *pool) {
    return &pool->groups;
}

int block_pool_active(const struct block_pool *pool) {
    return pool->active_count;
}

int block_pool_available(const struct block_pool *pool) {
    return pool->block_count - pool->active_count;
}

static struct block *find_cached(const struct block_pool *pool, struct block_key key) {
    return map_get(&pool->index, &key, sizeof key);
}

int32_t block_pool_find(const struct block_pool *pool, struct block_key key) {
    const struct block *block = find_cached(pool, key);
    return block ? (int32_t)(block - pool->blocks) : NO_BLOCK;
}

static int find_host_block(const struct block_pool *pool, struct block_key key) {
    return pool->host ? host_tier_find(pool->host, key) : NO_HOST_BLOCK;
}

enum residency block_pool_locate(const struct block_pool *pool, struct block_key key) {
    const struct block *block = find_cached(pool, key);
    if (block) {
        return block->ref_count > 0 ? RESIDENCY_HELD : RESIDENCY_DEVICE;
    }
    return find_host_block(pool, key) == NO_HOST_BLOCK ? RESIDENCY_NONE : RESIDENCY_HOST;
}

/* `tokens` is NULL for a removal, and then only the block's key counts. */
static void emit(const struct block_pool *pool, enum cache_tier tier, const struct block *block,
                 const int32_t *tokens) {
    if (block->key.group > 0) {
        return;
    }
    struct cache_event event = {.kind = CACHE_BLOCK_REMOVED, .tier = tier, .hash = block->key.hash};
    event.changes_union = tier == CACHE_TIER_DEVICE ? find_host_block(pool, block->key) == NO_HOST_BLOCK
                                                    : !find_cached(pool, block->key);
    if (tokens) {
        event.kind = CACHE_BLOCK_STORED;
        event.has_parent = block->parent != NULL;
        event.parent = block->parent ? block->parent->key.hash : (struct digest){0};
        event.tokens = tokens;
        event.adapter = block->adapter;
        event.salt = block->salt;
    }
    pool->listener(pool->context, &event);
}

static void swap_out(struct block_pool *pool, const struct block *block) {
    int host_block = find_host_block(pool, block->key);
    if (host_block != NO_HOST_BLOCK) {
        host_tier_touch(pool->host, host_block);
        return;
    }
    const struct block_key *victim = host_tier_victim(pool->host);
    if (victim) {
        emit(pool, CACHE_TIER_HOST, &(struct block){.key = *victim}, NULL);
    }
    int32_t number = block - pool->blocks;
    pool->copier.to_host(pool->copier.context, host_tier_add(pool->host, block->key), number);
    emit(pool, CACHE_TIER_HOST, block, pool->tokens + number * pool->block_size);
}

static struct block *evict(struct block_pool *pool) {
    struct block *block =
        TAILQ_FIRST(&pool->unheld[TAILQ_EMPTY(&pool->unheld[BLOCK_PASSED]) ? BLOCK_REUSABLE : BLOCK_PASSED]);
    assert(block);
    if (pool->host && block->state == BLOCK_REUSABLE) {
        swap_out(pool, block);
    }
    TAILQ_REMOVE(&pool->unheld[block->state], block, link);
    map_remove(&pool->index, &block->key, sizeof block->key);
    block->state = BLOCK_UNCACHED;
    buffer_free(&block->salt);
    emit(pool, CACHE_TIER_DEVICE, block, NULL);
    return block;
}

int32_t block_pool_allocate(struct block_pool *pool) {
    struct block *block = TAILQ_FIRST(&pool->unheld[BLOCK_UNCACHED]);
    if (block) {
        TAILQ_REMOVE(&pool->unheld[BLOCK_UNCACHED], block, link);
    } else if (pool->used_count < pool->block_count) {
        block = &pool->blocks[pool->used_count++];
    } else {
        block = evict(pool);
    }
    block->ref_count = 1;
    pool->active_count++;
    return block - pool->blocks;
}

int32_t block_pool_acquire_cached(struct block_pool *pool, struct block_key key) {
    struct block *block = find_cached(pool, key);
    if (!block) {
        return NO_BLOCK;
    }
    if (block->ref_count == 0) {
        TAILQ_REMOVE(&pool->unheld[block->state], block, link);
        pool->active_count++;
    }
    block->ref_count++;
    return block - pool->blocks;
}

void block_pool_release_passed(struct block_pool *pool, int32_t block) {
    struct block *released = &pool->blocks[block];
    assert(released->ref_count > 0);
    released->ref_count--;
    if (released->ref_count > 0) {
        return;
    }
    pool->active_count--;
    if (released->state == BLOCK_UNCACHED) {
        TAILQ_INSERT_HEAD(&pool->unheld[BLOCK_UNCACHED], released, link);
    } else {
        TAILQ_INSERT_TAIL(&pool->unheld[released->state], released, link);
    }
}

void block_pool_release(struct block_pool *pool, int32_t block) {
    if (pool->blocks[block].state == BLOCK_PASSED) {
        pool->blocks[block].state = BLOCK_REUSABLE;
    }
    block_pool_release_passed(pool, block);
}

bool block_pool_cache(struct block_pool *pool, int32_t block, const struct block_content *content) {
    if (find_cached(pool, content->key)) {
        return false;
    }
    struct block *cached = &pool->blocks[block];
    cached->state = content->key.group == 0 ? BLOCK_REUSABLE : BLOCK_PASSED;
    cached->key = content->key;
    cached->adapter = content->labels->adapter;
    if (content->key.group == 0 && content->parent == NO_BLOCK) {
        cached->salt = buffer_copy(&content->labels->salt);
    }
    cached->parent = content->parent == NO_BLOCK ? NULL : &pool->blocks[content->parent];
    map_put(&pool->index, &cached->key, sizeof cached->key, cached);
    if (pool->host) {
        memcpy(pool->tokens + block * pool->block_size, content->tokens,
               pool->block_size * sizeof *pool->tokens);
    }
    /* The host's copy saves another when the block is evicted again, but is now the one that it can best
     * spare. */
    int host_block = find_host_block(pool, content->key);
    if (host_block != NO_HOST_BLOCK) {
        host_tier_demote(pool->host, host_block);
    }
    emit(pool, CACHE_TIER_DEVICE, cached, content->tokens);
    return true;
}

int32_t block_pool_swap_in(struct block_pool *pool, const struct block_content *content) {
    int host_block = find_host_block(pool, content->key);
    if (host_block == NO_HOST_BLOCK || block_pool_available(pool) == 0) {
        return NO_BLOCK;
    }
    /* Allocating may swap another block out. That replaces this one only if the host has no other. */
    host_tier_touch(pool->host, host_block);
    int32_t block = block_pool_allocate(pool);
    if (find_host_block(pool, content->key) == NO_HOST_BLOCK) {
        block_pool_release(pool, block);
        return NO_BLOCK;
    }
    pool->copier.to_device(pool->copier.context, host_block, block);
    block_pool_cache(pool, block, content);
    return block;
}

/* What is wrong with one block, or NULL. */
static const char *block_fault(const struct block_pool *pool, const struct block *block, int holders) {
    if (block->ref_count != holders) {
        return "its references are not its holders";
    }
    if (block->state == BLOCK_UNCACHED) {
        return holders > 1 ? "it is shared but not cached" : NULL;
    }
    if (find_cached(pool, block->key) != block) {
        return "its key does not lead to it";
    }
    if (block->key.group == 0 ? block->state == BLOCK_PASSED
                              : block->parent || block->key.group >= pool->groups.count) {
        return "it breaks its cache group's rule";
    }
    if (block->parent && (block->parent->state == BLOCK_UNCACHED || block->parent->key.group > 0 ||
                          block->parent->ref_count < holders)) {
        return "it could outlast its parent";
    }
    return NULL;
}

/* How many blocks none holds; -1 if one is in the wrong list, or follows its parent. */
static int count_unheld(const struct block_pool *pool) {
    bool *seen = memory_new(pool->block_count, sizeof *seen);
    int count = 0;
    bool in_place = true;
    for (enum block_state state = 0; state < BLOCK_STATE_COUNT; state++) {
        const struct block *block;
        TAILQ_FOREACH (block, &pool->unheld[state], link) {
            bool follows_parent =
                state != BLOCK_UNCACHED && block->parent && seen[block->parent - pool->blocks];
            in_place &= block->ref_count == 0 && block->state == state && !follows_parent;
            seen[block - pool->blocks] = true;
            count++;
        }
    }
    free(seen);
    return in_place ? count : -1;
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
        cached += pool->blocks[i].state != BLOCK_UNCACHED;
    }
    int unheld = count_unheld(pool);
    if (pool->host && !host_tier_is_consistent(pool->host)) {
        return error_set(error, ERROR_INTERNAL, "the host tier's index does not match its slots");
    }
    if (unheld < 0) {
        return error_set(error, ERROR_INTERNAL, "a KV block is out of place in the lists of available ones");
    }
    if (active != pool->active_count || cached != pool->index.count || active + unheld != pool->used_count) {
        return error_set(error, ERROR_INTERNAL, "the counts of KV blocks do not add up");
    }
    return true;
}
