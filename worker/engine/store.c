#include "engine/store.h"

#include <string.h>

#include "base/memory.h"

enum {
    PIECE_BYTES = 16 << 20
};

static void note_event(void *context, const struct cache_event *event) {
    struct kv_store *store = context;
    report_add_event(store->news, event, block_pool_block_size(store->pool));
}

/* The host never touches the tier's memory, so it need not wait for these two. */
static void copy_to_host(void *context, int slot, int32_t block) {
    struct kv_store *store = context;
    store->backend->ops->export_block(store->backend, store->host_blocks + slot * store->block_bytes,
                                      store->device_blocks, block);
}

static void copy_to_device(void *context, int slot, int32_t block) {
    struct kv_store *store = context;
    store->backend->ops->import_block(store->backend, store->device_blocks, block,
                                      store->host_blocks + slot * store->block_bytes);
}

static bool add_host_tier(struct kv_store *store, const struct engine_settings *settings,
                          struct error *error) {
    if (!settings->prefix_caching) {
        return error_set(error, ERROR_SETUP,
                         "--swap-space extends the prefix cache; leave out either it or "
                         "--no-enable-prefix-caching");
    }
    int slot_count = (int)MIN(settings->swap_bytes / store->block_bytes, INT32_MAX);
    if (slot_count == 0) {
        return error_set(error, ERROR_SETUP, "--swap-space has no room for one KV block, which takes %zu KiB",
                         howmany(store->block_bytes, 1024));
    }
    struct error cause;
    store->host_blocks =
        store->backend->ops->new_host_memory(store->backend, slot_count * store->block_bytes, &cause);
    if (!store->host_blocks) {
        return error_set(error, ERROR_SETUP, "--swap-space is too large: %s", cause.message);
    }
    block_pool_add_host_tier(store->pool, slot_count,
                             &(struct block_copier){copy_to_host, copy_to_device, store});
    return true;
}

bool kv_store_open(struct kv_store *store, const struct model *model, const struct engine_settings *settings,
                   struct report_builder *news, struct error *error) {
    const struct model_facts *facts = model_facts(model);
    struct backend *backend = model_backend(model);
    size_t block_bytes = facts->kv_bytes / facts->block_count;
    *store = (struct kv_store){
        .pool = block_pool_new(facts->block_count, facts->block_size, note_event, store),
        .backend = backend,
        .device_blocks = model_kv_pool(model),
        .piece_blocks = (int)MAX(1, PIECE_BYTES / block_bytes),
        .block_bytes = block_bytes,
        .news = news,
    };
    store->piece = backend->ops->new_host_memory(backend, store->piece_blocks * block_bytes, error);
    if (!store->piece || (settings->swap_bytes > 0 && !add_host_tier(store, settings, error))) {
        kv_store_close(store);
        return false;
    }
    return true;
}

void kv_store_close(struct kv_store *store) {
    block_pool_free(store->pool);
}

bool kv_store_read(struct kv_store *store, struct buffer *out, const int32_t *blocks, int count,
                   struct error *error) {
    struct backend *backend = store->backend;
    for (int i = 0; i < count; i++) {
        backend->ops->export_block(backend, store->piece + i * store->block_bytes, store->device_blocks,
                                   blocks[i]);
    }
    if (!backend->ops->finish_copies(backend, error)) {
        return false;
    }
    buffer_append(out, store->piece, count * store->block_bytes);
    return true;
}

bool kv_store_write(struct kv_store *store, const int32_t *blocks, int count, const char *bytes,
                    struct error *error) {
    struct backend *backend = store->backend;
    memcpy(store->piece, bytes, count * store->block_bytes);
    for (int i = 0; i < count; i++) {
        backend->ops->import_block(backend, store->device_blocks, blocks[i],
                                   store->piece + i * store->block_bytes);
    }
    return backend->ops->finish_copies(backend, error);
}
