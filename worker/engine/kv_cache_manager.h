/* The block pool that keeps the books of the runner's KV pool and swap space. It belongs to the engine's
 * thread. */
#pragma once

#include "cache/block_pool.h"
#include "engine/report_builder.h"

struct kv_cache_manager {
    struct block_pool *pool;
    struct runner *runner;
    struct report_builder *outbox;
};

/* Cache events go to `outbox`. A manager must not move. If this fails, there is nothing to close. */
bool kv_cache_manager_open(struct kv_cache_manager *manager, struct runner *runner,
                           const struct engine_settings *settings, struct report_builder *outbox,
                           struct error *error);
void kv_cache_manager_close(struct kv_cache_manager *manager);
