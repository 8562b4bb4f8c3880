#include "engine/kv_cache_manager.h"

#include <string.h>

#include "base/memory.h"

enum {
    PIECE_BYTES = 16 << 20
};

static void note_event(void *context, const struct cache_event *event) {
    struct kv_cache_manager *manager = context;
    report_add_event(manager->outbox, event, block_pool_block_size(manager->pool));
}

/* The host never touches the tier's memory, so it need not wait for these two. */
static void copy_to_host(void *context, int host_block, int32_t block) {
    struct kv_cache_manager *manager = context;
    manager->backend->ops->export_block(manager->backend,
                                        manager->host_blocks + host_block * manager->block_bytes,
                                        manager->device_blocks, block);
}

static void copy_to_device(void *context, int host_block, int32_t block) {
    struct kv_cache_manager *manager = context;
    manager->backend->ops->import_block(manager->backend, manager->device_blocks, block,
                                        manager->host_blocks + host_block * manager->block_bytes);
}

static bool add_host_tier(struct kv_cache_manager *manager, const struct engine_settings *settings,
                          struct error *error) {
    if (!settings->prefix_caching) {
        return error_set(error, ERROR_SETUP,
                         "--swap-space extends the prefix cache; leave out either it or "
                         "--no-enable-prefix-caching");
    }
    int host_block_count = (int)MIN(settings->swap_bytes / manager->block_bytes, INT32_MAX);
    if (host_block_count == 0) {
        return error_set(error, ERROR_SETUP, "--swap-space has no room for one KV block, which takes %zu KiB",
                         howmany(manager->block_bytes, 1024));
    }
    struct error cause;
    manager->host_blocks = manager->backend->ops->new_host_memory(
        manager->backend, host_block_count * manager->block_bytes, &cause);
    if (!manager->host_blocks) {
        return error_set(error, ERROR_SETUP, "--swap-space is too large: %s", cause.message);
    }
    block_pool_add_host_tier(manager->pool, host_block_count,
                             &(struct block_copier){copy_to_host, copy_to_device, manager});
    return true;
}

bool kv_cache_manager_open(struct kv_cache_manager *manager, const struct model *model,
                           const struct engine_settings *settings, struct report_builder *outbox,
                           struct error *error) {
    const struct model_info *info = model_info(model);
    struct backend *backend = model_backend(model);
    size_t block_bytes = info->kv_bytes / info->block_count;
    *manager = (struct kv_cache_manager){
        .pool = block_pool_new(info->block_count, info->block_size, note_event, manager),
        .backend = backend,
        .device_blocks = model_kv_pool(model),
        .piece_blocks = (int)MAX(1, PIECE_BYTES / block_bytes),
        .block_bytes = block_bytes,
        .outbox = outbox,
    };
    manager->piece = backend->ops->new_host_memory(backend, manager->piece_blocks * block_bytes, error);
    if (!manager->piece || (settings->swap_bytes > 0 && !add_host_tier(manager, settings, error))) {
        kv_cache_manager_close(manager);
        return false;
    }
    return true;
}

void kv_cache_manager_close(struct kv_cache_manager *manager) {
    block_pool_free(manager->pool);
}

bool kv_cache_manager_read(struct kv_cache_manager *manager, struct buffer *out, const int32_t *blocks,
                           int count, struct error *error) {
    struct backend *backend = manager->backend;
    for (int i = 0; i < count; i++) {
        backend->ops->export_block(backend, manager->piece + i * manager->block_bytes, manager->device_blocks,
                                   blocks[i]);
    }
    if (!backend->ops->finish_copies(backend, error)) {
        return false;
    }
    buffer_append(out, manager->piece, count * manager->block_bytes);
    return true;
}

bool kv_cache_manager_write(struct kv_cache_manager *manager, const int32_t *blocks, int count,
                            const char *bytes, struct error *error) {
    struct backend *backend = manager->backend;
    memcpy(manager->piece, bytes, count * manager->block_bytes);
    for (int i = 0; i < count; i++) {
        backend->ops->import_block(backend, manager->device_blocks, blocks[i],
                                   manager->piece + i * manager->block_bytes);
    }
    return backend->ops->finish_copies(backend, error);
}
