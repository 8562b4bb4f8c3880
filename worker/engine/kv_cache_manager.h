/* The model's KV pool and the host memory behind it, with the block pool that keeps their books.
 * It belongs to the engine's thread. */
#pragma once

#include "cache/block_pool.h"
#include "engine/report.h"

struct kv_cache_manager {
    struct block_pool *pool;
    struct backend *backend;
    struct kv_pool *device_blocks;
    char *host_blocks; /* the host tier's slots */
    char *piece;       /* [piece_blocks] on their way to or from another worker */
    int piece_blocks;
    size_t block_bytes;
    struct report_builder *outbox;
};

/* Cache events go to `news`. A store must not move. If this fails, there is nothing to close. */
bool kv_cache_manager_open(struct kv_cache_manager *manager, const struct model *model,
                           const struct engine_settings *settings, struct report_builder *outbox,
                           struct error *error);
void kv_cache_manager_close(struct kv_cache_manager *manager);

/* Both copy `count` blocks, a piece at most, and wait for the device. False means that it has failed. */
bool kv_cache_manager_read(struct kv_cache_manager *manager, struct buffer *out, const int32_t *blocks,
                           int count, struct error *error);
bool kv_cache_manager_write(struct kv_cache_manager *manager, const int32_t *blocks, int count,
                            const char *bytes, struct error *error);
