/* Who holds which KV blocks, and which blocks are cached under which key. Only numbers: the keys and values
 * are the back end's. One thread at a time.
 *
 * In cache group 0, whoever holds a cached block also holds its parent, and releases the child first. So
 * eviction takes a prefix from its deepest block up, and a cached block's parent is always cached.
 *
 * With a host tier, an evicted block is copied there, and the tier forgets first those that have been away
 * from the device longest. So that, too, takes a prefix from its end, and every parent is in one tier or the
 * other.
 *
 * The blocks of windowed groups and of snapshots have no parent, and no events. */
#pragma once

#include "base/error.h"
#include "cache/block_hash.h"
#include "cache/cache_event.h"
#include "cache/cache_groups.h"
#include "kernels/backend.h"

typedef void cache_listener(void *context, const struct cache_event *event);

/* Copies between a block and a host block, in order with each other and with the steps. */
struct block_copier {
    void (*to_host)(void *context, int host_block, int32_t block);
    void (*to_device)(void *context, int host_block, int32_t block);
    void *context;
};

/* How near to hand a key's block is. A parent is never further than its child. */
enum residency {
    RESIDENCY_NONE,
    RESIDENCY_HOST,
    RESIDENCY_DEVICE,
    RESIDENCY_HELD,
    RESIDENCY_COUNT
};

/* What events say of a sequence's blocks, besides their tokens. */
struct prefix_labels {
    const char *adapter; /* borrowed from the model, or NULL */
    struct buffer salt;
};

/* What a block holds. */
struct block_content {
    struct block_key key;
    int32_t parent;        /* a cached block, or NO_BLOCK */
    const int32_t *tokens; /* these two only in group 0 */
    const struct prefix_labels *labels;
};

struct block_pool;

/* `listener` hears of each change to the cached set as it happens. */
struct block_pool *block_pool_new(int block_count, int block_size, const struct cache_groups *groups,
                                  cache_listener *listener, void *context);
void block_pool_free(struct block_pool *pool);

/* Called at most once, before any block is cached. */
void block_pool_add_host_tier(struct block_pool *pool, int host_block_count,
                              const struct block_copier *copier);

enum residency block_pool_locate(const struct block_pool *pool, struct block_key key);

/* The block that is cached under `key` on the device, or NO_BLOCK. */
int32_t block_pool_find(const struct block_pool *pool, struct block_key key);

int block_pool_ref_count(const struct block_pool *pool, int32_t block);

int block_pool_block_size(const struct block_pool *pool);
const struct cache_groups *block_pool_groups(const struct block_pool *pool);

/* How many blocks someone holds, and how many none does. */
int block_pool_active(const struct block_pool *pool);
int block_pool_available(const struct block_pool *pool);

/* Holds an available block to write into. To touch as little memory as it can, it prefers a freed block, then
 * the lowest never used; failing those it evicts the least recently used. */
int32_t block_pool_allocate(struct block_pool *pool);

/* Holds the block that is cached under `key`, to read from; NO_BLOCK if there is none. */
int32_t block_pool_acquire_cached(struct block_pool *pool, struct block_key key);

/* Brings a block that only the host tier has back to the device, and holds it. NO_BLOCK if the tier lacks it,
 * or no block is available. */
int32_t block_pool_swap_in(struct block_pool *pool, const struct block_content *content);

/* Holds the block from the device, or if `residency` is RESIDENCY_HOST from either tier. */
int32_t block_pool_fetch(struct block_pool *pool, const struct block_content *content,
                         enum residency residency);

/* A block is passed if its window has moved on, and no prefix hit is expected to need it. Unless another
 * holder has said otherwise, it then ages faster than others, and is not evicted to the host tier. */
void block_pool_release(struct block_pool *pool, int32_t block);
void block_pool_release_passed(struct block_pool *pool, int32_t block);

/* Takes a cached block after group 0 out of the cache, as eviction would, so that its one holder may write
 * it. */
void block_pool_take_over(struct block_pool *pool, int32_t block);

/* Frees the block that is cached under `key`, if it is passed and none holds it. */
void block_pool_forget_passed(struct block_pool *pool, struct block_key key);

/* If a block after group 0 is cached under `key` on the device, it is now reusable, and the last to be
 * evicted. */
void block_pool_renew(struct block_pool *pool, struct block_key key);

/* Caches a block that was allocated and filled. False, with no change, if another block has that key. */
bool block_pool_cache(struct block_pool *pool, int32_t block, const struct block_content *content);

/* Checks every invariant, given how many hold each block: `holders` is [block count]. */
bool block_pool_check(const struct block_pool *pool, const int *holders, struct error *error);
