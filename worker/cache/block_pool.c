#include "cache/block_pool.h"

#include <assert.h>
#include <string.h>
#include <sys/queue.h>

#include "base/map.h"
#include "base/memory.h"

enum {
    PASSED_AGING = 8 /* a passed block ages this many times as fast as a reusable one */
};

enum block_state {
    BLOCK_UNCACHED,
    BLOCK_PASSED, /* cached after group 0, and so far released only as passed */
    BLOCK_REUSABLE,
    BLOCK_STATE_COUNT
};

struct block {
    TAILQ_ENTRY(block) link; /* while none holds it */
    int64_t released_at;     /* likewise: the pool's `releases` then */
    int ref_count;
    enum block_state state;
    struct block_key key;       /* if cached */
    const struct block *parent; /* if cached; NULL for the first of a prefix */
    const char *adapter;        /* if cached */
    struct buffer salt;         /* if cached, and the first of a prefix */
};

struct host_block {
    TAILQ_ENTRY(host_block) link;
    struct block_key key;
};

/* The host tier (swap space). It is zeroed if there is none. */
struct host_tier {
    struct host_block *blocks; /* [block_count] untouched from `used_count` on */
    int block_count;
    int used_count;
    TAILQ_HEAD(, host_block) lru; /* the next to be replaced first */
    struct map index;             /* by key */
    struct block_copier copier;
    int32_t *tokens; /* [the pool's block_count][block_size] of cached blocks, for this tier's events */
};

struct block_pool {
    struct block *blocks; /* [block_count] untouched from `used_count` on, so they cost no memory */
    int block_count;
    int block_size;
    int used_count;
    int active_count;
    int64_t releases;
    struct cache_groups groups;
    TAILQ_HEAD(, block) unheld[BLOCK_STATE_COUNT]; /* the next to be allocated first: LRU order, if cached */
    struct map index;                              /* the cached blocks, by key */
    cache_listener *listener;
    void *context;
    struct host_tier host;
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
    map_free(&pool->host.index, NULL);
    free(pool->host.blocks);
    free(pool->host.tokens);
    free(pool->blocks);
    free(pool);
}

void block_pool_add_host_tier(struct block_pool *pool, int host_block_count,
                              const struct block_copier *copier) {
    struct host_tier *host = &pool->host;
    host->blocks = memory_new(host_block_count, sizeof *host->blocks);
    host->block_count = host_block_count;
    host->copier = *copier;
    host->tokens = memory_new(pool->block_count, pool->block_size * sizeof *host->tokens);
    TAILQ_INIT(&host->lru);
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

static struct host_block *find_host_block(const struct block_pool *pool, struct block_key key) {
    return map_get(&pool->host.index, &key, sizeof key);
}

enum residency block_pool_locate(const struct block_pool *pool, struct block_key key) {
    const struct block *block = find_cached(pool, key);
    if (block) {
        return block->ref_count > 0 ? RESIDENCY_HELD : RESIDENCY_DEVICE;
    }
    return find_host_block(pool, key) ? RESIDENCY_HOST : RESIDENCY_NONE;
}

/* `tokens` is NULL for a removal, and then only the block's key counts. */
static void emit(const struct block_pool *pool, enum cache_tier tier, const struct block *block,
                 const int32_t *tokens) {
    if (block->key.group > 0) {
        return;
    }
    struct cache_event event = {.kind = CACHE_BLOCK_REMOVED, .tier = tier, .hash = block->key.hash};
    event.changes_union =
        tier == CACHE_TIER_DEVICE ? !find_host_block(pool, block->key) : !find_cached(pool, block->key);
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

static void touch_host_block(struct host_tier *host, struct host_block *copy) {
    TAILQ_REMOVE(&host->lru, copy, link);
    TAILQ_INSERT_TAIL(&host->lru, copy, link);
}

/* To the lowest host block never used, or else the least recently used. */
static void swap_out(struct block_pool *pool, const struct block *block) {
    struct host_tier *host = &pool->host;
    struct host_block *copy = find_host_block(pool, block->key);
    if (copy) {
        touch_host_block(host, copy);
        return;
    }
    if (host->used_count < host->block_count) {
        copy = &host->blocks[host->used_count++];
    } else {
        copy = TAILQ_FIRST(&host->lru);
        emit(pool, CACHE_TIER_HOST, &(struct block){.key = copy->key}, NULL);
        TAILQ_REMOVE(&host->lru, copy, link);
        map_remove(&host->index, &copy->key, sizeof copy->key);
    }
    copy->key = block->key;
    map_put(&host->index, &copy->key, sizeof copy->key, copy);
    TAILQ_INSERT_TAIL(&host->lru, copy, link);
    int32_t number = block - pool->blocks;
    host->copier.to_host(host->copier.context, (int)(copy - host->blocks), number);
    emit(pool, CACHE_TIER_HOST, block, host->tokens + number * pool->block_size);
}

static int64_t age_of(const struct block_pool *pool, const struct block *block) {
    return block ? pool->releases - block->released_at : -1;
}

static void uncache(struct block_pool *pool, struct block *block) {
    if (pool->host.blocks && block->state == BLOCK_REUSABLE) {
        swap_out(pool, block);
    }
    map_remove(&pool->index, &block->key, sizeof block->key);
    block->state = BLOCK_UNCACHED;
    buffer_free(&block->salt);
    emit(pool, CACHE_TIER_DEVICE, block, NULL);
}

static struct block *evict(struct block_pool *pool) {
    struct block *passed = TAILQ_FIRST(&pool->unheld[BLOCK_PASSED]);
    struct block *reusable = TAILQ_FIRST(&pool->unheld[BLOCK_REUSABLE]);
    struct block *block = PASSED_AGING * age_of(pool, passed) >= age_of(pool, reusable) ? passed : reusable;
    assert(block);
    TAILQ_REMOVE(&pool->unheld[block->state], block, link);
    uncache(pool, block);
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
    released->released_at = pool->releases++;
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

void block_pool_take_over(struct block_pool *pool, int32_t block) {
    assert(pool->blocks[block].ref_count == 1 && pool->blocks[block].key.group > 0);
    uncache(pool, &pool->blocks[block]);
}

void block_pool_forget_passed(struct block_pool *pool, struct block_key key) {
    struct block *block = find_cached(pool, key);
    if (block && block->state == BLOCK_PASSED && block->ref_count == 0) {
        TAILQ_REMOVE(&pool->unheld[BLOCK_PASSED], block, link);
        uncache(pool, block);
        TAILQ_INSERT_HEAD(&pool->unheld[BLOCK_UNCACHED], block, link);
    }
}

void block_pool_renew(struct block_pool *pool, struct block_key key) {
    int32_t block = block_pool_acquire_cached(pool, key);
    if (block != NO_BLOCK) {
        block_pool_release(pool, block);
    }
}

bool block_pool_cache(struct block_pool *pool, int32_t block, const struct block_content *content) {
    if (find_cached(pool, content->key)) {
        return false;
    }
    struct block *cached = &pool->blocks[block];
    cached->state = content->key.group == 0 ? BLOCK_REUSABLE : BLOCK_PASSED;
    cached->key = content->key;
    cached->adapter = content->key.group == 0 ? content->labels->adapter : NULL;
    if (content->key.group == 0 && content->parent == NO_BLOCK) {
        cached->salt = buffer_copy(&content->labels->salt);
    }
    cached->parent = content->parent == NO_BLOCK ? NULL : &pool->blocks[content->parent];
    map_put(&pool->index, &cached->key, sizeof cached->key, cached);
    if (pool->host.blocks && content->key.group == 0) {
        memcpy(pool->host.tokens + block * pool->block_size, content->tokens,
               pool->block_size * sizeof(int32_t));
    }
    /* The host's copy saves another when the block is evicted again, but is now the one that it can best
     * spare. */
    struct host_block *copy = find_host_block(pool, content->key);
    if (copy) {
        TAILQ_REMOVE(&pool->host.lru, copy, link);
        TAILQ_INSERT_HEAD(&pool->host.lru, copy, link);
    }
    emit(pool, CACHE_TIER_DEVICE, cached, content->tokens);
    return true;
}

int32_t block_pool_swap_in(struct block_pool *pool, const struct block_content *content) {
    struct host_block *copy = find_host_block(pool, content->key);
    if (!copy || block_pool_available(pool) == 0) {
        return NO_BLOCK;
    }
    /* Allocating may swap another block out. That replaces this one only if the host has no other. */
    touch_host_block(&pool->host, copy);
    int32_t block = block_pool_allocate(pool);
    if (!find_host_block(pool, content->key)) {
        block_pool_release(pool, block);
        return NO_BLOCK;
    }
    pool->host.copier.to_device(pool->host.copier.context, (int)(copy - pool->host.blocks), block);
    block_pool_cache(pool, block, content);
    return block;
}

int32_t block_pool_fetch(struct block_pool *pool, const struct block_content *content,
                         enum residency residency) {
    int32_t block = block_pool_acquire_cached(pool, content->key);
    return block == NO_BLOCK && residency == RESIDENCY_HOST ? block_pool_swap_in(pool, content) : block;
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
    if (block->key.group == 0
            ? block->state == BLOCK_PASSED
            : block->parent || block->key.group >= pool->groups.count + pool->groups.state_blocks) {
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

static bool host_tier_is_consistent(const struct block_pool *pool) {
    int count = 0;
    const struct host_block *copy;
    TAILQ_FOREACH (copy, &pool->host.lru, link) {
        if (find_host_block(pool, copy->key) != copy) {
            return false;
        }
        count++;
    }
    return count == pool->host.used_count && pool->host.index.count == (size_t)count;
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
    if (!host_tier_is_consistent(pool)) {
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
