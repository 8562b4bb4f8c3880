#include "engine/kv_cache_manager.h"

#include <sys/param.h>

static void note_event(void *context, const struct cache_event *event) {
    struct kv_cache_manager *manager = context;
    report_add_event(manager->outbox, event, block_pool_block_size(manager->pool));
}

static void copy_to_host(void *runner, int host_block, int32_t block) {
    runner_swap_out(runner, host_block, block);
}

static void copy_to_device(void *runner, int host_block, int32_t block) {
    runner_swap_in(runner, host_block, block);
}

static bool add_host_tier(struct kv_cache_manager *manager, const struct engine_settings *settings,
                          struct error *error) {
    if (!settings->prefix_caching) {
        return error_set(error, ERROR_SETUP,
                         "--swap-space extends the prefix cache; leave out either it or "
                         "--no-enable-prefix-caching");
    }
    size_t block_bytes = runner_block_bytes(manager->runner);
    int host_block_count = (int)MIN(settings->swap_bytes / block_bytes, INT32_MAX);
    if (host_block_count == 0) {
        return error_set(error, ERROR_SETUP, "--swap-space has no room for one KV block, which takes %zu KiB",
                         howmany(block_bytes, 1024));
    }
    struct error cause;
    if (!runner_reserve_swap(manager->runner, host_block_count, &cause)) {
        return error_set(error, ERROR_SETUP, "--swap-space is too large: %s", cause.message);
    }
    block_pool_add_host_tier(manager->pool, host_block_count,
                             &(struct block_copier){copy_to_host, copy_to_device, manager->runner});
    return true;
}

bool kv_cache_manager_open(struct kv_cache_manager *manager, struct runner *runner,
                           const struct engine_settings *settings, struct report_builder *outbox,
                           struct error *error) {
    const struct model_info *info = runner_model_info(runner);
    *manager = (struct kv_cache_manager){
        .pool = block_pool_new(info->block_count, info->block_size, &info->cache_groups, note_event, manager),
        .runner = runner,
        .outbox = outbox,
    };
    if (settings->swap_bytes > 0 && !add_host_tier(manager, settings, error)) {
        kv_cache_manager_close(manager);
        return false;
    }
    return true;
}

void kv_cache_manager_close(struct kv_cache_manager *manager) {
    block_pool_free(manager->pool);
}
